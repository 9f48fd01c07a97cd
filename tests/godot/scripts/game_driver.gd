extends "line_driver.gd"
## A game that a test builds and advances, one real physics tick at a time.

const Bridge := preload("res://addons/policy_bridge/policy_bridge.gd")
const Channel := preload("res://addons/policy_bridge/internal/channel.gd")

const _PATIENCE_MSEC := 50_000

var _scene: Node
var _events := []


func op_start(command: Dictionary) -> Dictionary:
	_scene = Node.new()
	_scene.name = "Game"
	var bridge := Bridge.new()
	bridge.name = "Bridge"
	_assign(bridge, command.properties)
	bridge.policy_loaded.connect(_on_policy_loaded)
	bridge.fell_back.connect(_on_fell_back)
	_scene.add_child(bridge)
	for child: Dictionary in command.children:
		op_add(child)
	root.add_child(_scene)
	return {"ok": true, "pid": OS.get_process_id()}


func op_stop(_command: Dictionary) -> Dictionary:
	_scene.free()
	_events = []
	Engine.physics_ticks_per_second = 60
	Engine.time_scale = 1.0
	return {"ok": true}


func op_pace(command: Dictionary) -> Dictionary:
	for property: String in command.changes:
		Engine.set(property, command.changes[property])
	return {"ok": true, "pace": [Engine.physics_ticks_per_second, Engine.time_scale]}


## Calls one of the node's methods on an agent.
func op_direct(command: Dictionary) -> Dictionary:
	var arguments: Array = [_scene.get_node(command.agent)] + with_nans(command.arguments)
	return {"ok": true, "value": _scene.get_node("Bridge").callv(command.method, arguments)}


func op_may_sleep(command: Dictionary) -> Dictionary:
	var usual := Channel.sleep_usec
	Channel.sleep_usec = command.sleep_usec
	var may_sleep := Channel.may_sleep(command.usec_waited, command.usec_left)
	Channel.sleep_usec = usual
	return {"ok": true, "value": may_sleep}


func op_extension(command: Dictionary) -> Dictionary:
	var method := "load_extension" if command.is_loaded else "unload_extension"
	return {"ok": true, "status": GDExtensionManager.call(method, command.path)}


func op_add(command: Dictionary) -> Dictionary:
	var agent: Node = load("res://%s.gd" % command.script).new()
	agent.name = command.name
	_assign(agent, command.properties)
	_scene.add_child(agent)
	return {"ok": true}


func op_remove(command: Dictionary) -> Dictionary:
	_scene.get_node(command.name).free()
	return {"ok": true}


func op_get(command: Dictionary) -> Dictionary:
	return {"ok": true, "value": _scene.get_node(command.name).get(command.property)}


## Changes the nodes' properties, runs `ticks` ticks, and tells what happened. With `until_acting`,
## it goes on until every agent has had an action or the node has fallen back.
func op_tick(command: Dictionary) -> Dictionary:
	for name: String in command.changes:
		_assign(_scene.get_node(name), command.changes[name])
	for _tick: int in command.ticks:
		await physics_frame
	var give_up := Time.get_ticks_msec() + _PATIENCE_MSEC
	while command.until_acting and _is_waiting() and Time.get_ticks_msec() < give_up:
		OS.delay_msec(5)
		await physics_frame
	var answer := {"ok": true, "events": _events, "actions": {}}
	_events = []
	for agent: Node in get_nodes_in_group("AGENT"):
		answer.actions[agent.name] = agent.received
		agent.received = []
	return answer


func op_overlay(_command: Dictionary) -> Dictionary:
	for _frame: int in 10:
		await physics_frame
	var shown := {"ok": true, "text": "", "images": []}
	for label: Label in _scene.find_children("*", "Label", true, false):
		shown.text += label.text
	for frame: TextureRect in _scene.find_children("*", "TextureRect", true, false):
		shown.images.append(Array(frame.texture.get_image().get_data()))
	return shown


func _is_waiting() -> bool:
	var has_nothing := func(agent: Node) -> bool: return agent.received.is_empty()
	var is_fallback := func(event: Dictionary) -> bool: return event.has("code")
	return get_nodes_in_group("AGENT").any(has_nothing) and not _events.any(is_fallback)


func _on_policy_loaded(policy: String) -> void:
	_events.append({"loaded": policy})


func _on_fell_back(agents: Array[Node], code: String, message: String) -> void:
	var names := agents.map(func(agent: Node) -> String: return agent.name)
	_events.append({"agents": names, "code": code, "message": message})


static func _assign(node: Node, properties: Dictionary) -> void:
	for property: String in properties:
		assert(property in node, property)
		node.set(property, with_nans(properties[property]))
