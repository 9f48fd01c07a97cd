extends SceneTree
## Flies the demo's lander through 50 seeded episodes for each pilot, and prints the landings.

const Bridge := preload("res://addons/policy_bridge/policy_bridge.gd")
const Lander := preload("res://demo/lander.gd")

const _EPISODES := 50

var _landings := {}
var _flying := 0
var _random_pilots: Array[Lander] = []


func _initialize() -> void:
	seed(0)
	var bridge := Bridge.new()
	bridge.model_path = "res://demo/lander.onnx"
	bridge.deadline_msec = 20_000
	bridge.fell_back.connect(quit.bind(1).unbind(3))
	root.add_child(bridge)
	await physics_frame
	var landers := _fleet("policy")
	bridge.policy_loaded.connect(_begin.bind(landers).unbind(1))
	while _flying == 0:
		OS.delay_msec(5)
		await physics_frame
	while _flying > 0:
		if Engine.get_physics_frames() % 6 == 0:
			for lander: Lander in _random_pilots:
				lander.set_action({"engine": randi() % 2, "steer": randi() % 3})
		await physics_frame
	print("landings ", JSON.stringify(_landings))
	quit()


func _begin(landers: Array[Lander]) -> void:
	_launch(landers)
	_random_pilots = _launch(_fleet("random"))
	for engine: int in 2:
		for steer: int in 3:
			for lander: Lander in _launch(_fleet("constant %d %d" % [engine, steer])):
				lander.set_action({"engine": engine, "steer": steer})


func _fleet(pilot: String) -> Array[Lander]:
	var landers: Array[Lander] = []
	_landings[pilot] = 0
	for _episode: int in _EPISODES:
		var lander := Lander.new()
		lander.hide()
		lander.finished.connect(_on_finished.bind(lander, pilot))
		root.add_child(lander)
		if pilot != "policy":
			lander.remove_from_group(&"AGENT")
		landers.append(lander)
	return landers


func _launch(landers: Array[Lander]) -> Array[Lander]:
	for episode: int in landers.size():
		landers[episode].launch(episode)
	_flying += landers.size()
	return landers


func _on_finished(landed: bool, lander: Lander, pilot: String) -> void:
	assert(lander.get_reward() == (1.0 if landed else 0.0))
	_landings[pilot] += int(landed)
	_flying -= 1
