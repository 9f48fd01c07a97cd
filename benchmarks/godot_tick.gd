extends SceneTree
## Times the node's whole tick against a loop that only calls the agents. See godot_tick.py.
##
## Its one argument is a JSON object: the number of `agents`, their `kinds`, and the node's
## properties for each of the `routes`.

const Bridge := preload("res://addons/policy_bridge/policy_bridge.gd")

const _OBSERVATIONS := 152
const _TURN_USEC := 15_000
const _ROUNDS := 25

var _ready_action := {"jump": [0.0], "move": [0.0], "turn": [0.0]}


func _initialize() -> void:
	await physics_frame
	var plan: Dictionary = JSON.parse_string(OS.get_cmdline_user_args()[0])
	var timings := {}
	var kinds := {
		"packed": Packer, "array": Controller, "joined": Joiner, "kept": Keeper, "ready": Walker
	}
	for kind: String in plan.kinds:
		var scene := Node.new()
		root.add_child(scene)
		for _index: int in plan.agents:
			scene.add_child(kinds[kind].new())
		var agents := scene.get_children()
		var calls := {"loop": _loop.bind(agents)}
		for route: String in plan.routes:
			calls[route] = _add_bridge(scene, plan.routes[route])._physics_process.bind(0.0)
		_check_agreement(calls, agents[-1])
		timings[kind] = _time(calls)
		scene.free()
	print("timings ", JSON.stringify(timings))
	quit()


func _add_bridge(scene: Node, properties: Dictionary) -> Bridge:
	var bridge := Bridge.new()
	bridge.decision_period = 1
	bridge.deadline_msec = 10_000
	for property: String in properties:
		bridge.set(property, properties[property])
	bridge.fell_back.connect(quit.bind(1).unbind(3))
	scene.add_child(bridge)
	return bridge


func _loop(agents: Array[Node]) -> void:
	for agent: Walker in agents:
		agent.get_obs()
		agent.set_action(_ready_action)


func _check_agreement(calls: Dictionary, agent: Walker) -> void:
	var moves: Array[float] = []
	for label: String in calls.keys().slice(1):
		agent.move = NAN
		calls[label].call()
		calls[label].call()
		moves.append(agent.move)
		assert(absf(agent.move - moves[0]) < 1e-4)


func _time(calls: Dictionary) -> Dictionary:
	var samples := {}
	for _round: int in _ROUNDS:
		for label: String in calls:
			var turn_end := Time.get_ticks_usec() + _TURN_USEC
			while Time.get_ticks_usec() < turn_end:
				var start := Time.get_ticks_usec()
				calls[label].call()
				var elapsed := Time.get_ticks_usec() - start
				samples.get_or_add(label, []).append(elapsed)
	return samples


## An agent that does nothing to observe: it hands over an array that it already has.
class Walker:
	extends Node

	var distances := PackedFloat32Array()
	var jump := 0.0
	var move := 0.0
	var turn := 0.0

	func _init() -> void:
		add_to_group(&"AGENT")
		for _index: int in _OBSERVATIONS:
			# Half of the rays hit nothing.
			distances.append(maxf(randf_range(-0.5, 0.5), 0.0))

	func get_obs() -> Dictionary:
		return {"obs": distances}

	func set_action(action: Dictionary) -> void:
		jump = action.jump[0]
		move = action.move[0]
		turn = action.turn[0]


## It changes a few numbers of an Array that it keeps.
class Keeper:
	extends Walker

	var own := Vector3(randf(), randf(), randf())
	var _obs := []

	func _ready() -> void:
		_obs = Array(distances)

	func get_obs() -> Dictionary:
		_obs[0] = own.x
		_obs[1] = own.y
		_obs[2] = own.z
		return {"obs": _obs}


## It joins a few numbers and the rays that a sensor already has, in a new Array.
class Joiner:
	extends Walker

	var own := Vector3(randf(), randf(), randf())
	var _rays := []

	func _ready() -> void:
		_rays = Array(distances.slice(3))

	func get_obs() -> Dictionary:
		var obs := [own.x, own.y, own.z]
		obs.append_array(_rays)
		return {"obs": obs}


## The least that works its numbers out: one multiplication each, into a packed array.
class Packer:
	extends Walker

	var _obs := PackedFloat32Array()

	func _ready() -> void:
		_obs.resize(_OBSERVATIONS)

	func get_obs() -> Dictionary:
		for index: int in _OBSERVATIONS:
			_obs[index] = distances[index] * 2.0
		return {"obs": _obs}


## The same work in the form of Godot RL Agents: a new Array, `done` and a model path of its own.
class Controller:
	extends Walker

	var onnx_model_path := ""
	var done := false

	func get_obs() -> Dictionary:
		var obs := []
		for distance: float in distances:
			obs.append(distance * 2.0)
		return {"obs": obs}

	func get_done() -> bool:
		return done

	func set_done_false() -> void:
		done = false

	func set_heuristic(_heuristic: String) -> void:
		pass
