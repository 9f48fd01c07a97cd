extends Node
## The autoload through which `policy-bridge play` drives a game's agents.
##
## It takes the place of any Sync or PolicyBridge node. Each message is JSON after its length.

const _AXES := {
	TYPE_VECTOR2: 2,
	TYPE_VECTOR2I: 2,
	TYPE_VECTOR3: 3,
	TYPE_VECTOR3I: 3,
	TYPE_VECTOR4: 4,
	TYPE_VECTOR4I: 4,
	TYPE_QUATERNION: 4,
}
const _IMAGE_FORMATS := {1: Image.FORMAT_L8, 3: Image.FORMAT_RGB8, 4: Image.FORMAT_RGBA8}
const _SYNC_PERIOD := 8
const _PATIENCE_TICKS := 1800
# AIController's control modes, and the PolicyBridge node's key orders.
const _HUMAN := 1
const _ONNX_INFERENCE := 3
const _RECORDS_DEMOS := 4
const _SORTED := 2

var _connection := StreamPeerTCP.new()
# Nodes are untyped here, since they may be freed. PolicyBridge nodes are keyed by agent group.
var _bridges := {}
var _sync: Variant
# The agent in each seat, and each agent's seat by instance id.
var _seated := []
var _seats: Dictionary[int, int] = {}
var _ticks_left := 0
var _idle_ticks := 0
var _error := ""


func _init() -> void:
	var words := OS.get_environment("POLICY_BRIDGE_PLAY").split(" ")
	seed(int(words[2]))
	process_mode = PROCESS_MODE_ALWAYS
	# After the agents have moved, where a Sync node at the end of the scene would run.
	process_physics_priority = 1 << 30
	_connection.connect_to_host("127.0.0.1", int(words[0]))
	while _connection.poll() == OK and _connection.get_status() == StreamPeerTCP.STATUS_CONNECTING:
		OS.delay_msec(1)
	_connection.set_no_delay(true)
	_connection.put_data(words[1].to_ascii_buffer())


func _enter_tree() -> void:
	get_tree().node_added.connect(_on_node_added)
	_await_actions()


func _physics_process(_delta: float) -> void:
	_ticks_left -= 1
	if _ticks_left > 0:
		return
	var agents := []
	for node: Node in _agent_nodes():
		agents.append(_observe(node))
	if _seated.is_empty():
		_idle_ticks += 1
		if _idle_ticks < _PATIENCE_TICKS:
			return
		_error = (
			"expected agents with get_obs() and set_action() in the group AGENT, got none in "
			+ "%d ticks. If they are in another scene, name it with --scene" % _PATIENCE_TICKS
		)
	var message := {"error": _error} if _error else {"agents": agents}
	_connection.put_utf8_string(JSON.stringify(message, "", false, true))
	_await_actions()


func _on_node_added(node: Node) -> void:
	if node.has_signal(&"fell_back") and "agent_group" in node:
		_bridges[node.agent_group] = node
		node.ready.connect(_silence_bridge.bind(node), CONNECT_ONE_SHOT)
	elif _is_sync(node):
		_sync = node
		node.ready.connect(_silence_sync.bind(node), CONNECT_ONE_SHOT)


## Without its `_sync` the node drives nobody, even when the game calls decide_now(). Its policy
## would otherwise act in the middle of random play.
func _silence_bridge(node: Node) -> void:
	node.set(&"_sync", null)
	node.set_physics_process(false)
	# A game may wait for this signal, and connect to it only after the node is ready.
	_announce_policy.call_deferred(node)


func _announce_policy(node: Variant) -> void:
	if is_instance_valid(node):
		var model := _first_model([node.model_path, _properties(_sync).get("onnx_model_path")])
		node.policy_loaded.emit(model.get_file().get_basename())


## The game may refer to the node, so it is not removed. Its _ready() awaits the scene and then
## looks for a trainer. Setting its script again cancels that wait.
static func _silence_sync(node: Node) -> void:
	var script: Script = node.get_script()
	var properties := _properties(node)
	node.set_script(null)
	node.set_script(script)
	for property: String in properties:
		node.set(property, properties[property])
	node.set_physics_process(false)


func _await_actions() -> void:
	var size := _connection.get_32()
	if _connection.get_status() != StreamPeerTCP.STATUS_CONNECTED or size <= 0:
		OS.kill(OS.get_process_id())
		return
	var request: Dictionary = JSON.parse_string(_connection.get_utf8_string(size))
	_ticks_left = int(request.ticks)
	for entry: Array in request.actions:
		var node: Variant = _seated[int(entry[0])]
		if is_instance_valid(node):
			node.set_action(_actions(entry[1], _is_controller(node)))


func _agent_nodes() -> Array:
	var members := {}
	for group: StringName in _bridges.keys() if _bridges else [&"AGENT"]:
		for node: Node in get_tree().get_nodes_in_group(group):
			var mode: Variant = node.get(&"control_mode") if _is_controller(node) else null
			if mode in [_HUMAN, _RECORDS_DEMOS]:
				# Some games freeze while `done` is set.
				_take_done(node)
			elif node.has_method(&"get_obs") and node.has_method(&"set_action"):
				if node.can_process():
					members[node] = true
	return members.keys()


func _observe(node: Node) -> Dictionary:
	var id := node.get_instance_id()
	# A pooled agent may find that another has taken its seat.
	var is_new := not _seats.has(id) or not is_same(_seated[_seats[id]], node)
	var agent := {}
	if is_new:
		_seats[id] = _take_seat(node)
		agent.role = _role(node)
	agent.seat = _seats[id]
	agent.reward = _take_reward(node)
	agent.first = _take_done(node) or is_new
	agent.obs = _encode(node, &"get_obs")
	if node.has_method(&"get_action_masks"):
		agent.masks = _encode(node, &"get_action_masks")
	if node.has_method(&"get_neutral_action"):
		agent.neutral = _encode(node, &"get_neutral_action")
	return agent


func _take_seat(node: Node) -> int:
	if _is_controller(node):
		node.set(&"control_mode", _ONNX_INFERENCE)
		node.set_heuristic("model")
	for seat: int in _seated.size():
		if not is_instance_valid(_seated[seat]) or not _seated[seat].is_inside_tree():
			_seated[seat] = node
			return seat
	_seated.append(node)
	return _seated.size() - 1


func _role(node: Node) -> Dictionary:
	var sync := _properties(_sync)
	var bridge := {}
	for group: StringName in _bridges:
		if node.is_in_group(group):
			bridge = _properties(_bridges[group])
	var model := _first_model(
		[node.get(&"onnx_model_path"), bridge.get("model_path"), sync.get("onnx_model_path")]
	)
	var actions: Dictionary = _declared(node, &"get_action_space")
	var order: Array = Array(bridge.get("action_order", []))
	if order.is_empty() and bridge.get("key_order") == _SORTED:
		order = actions.keys()
		order.sort()
	var ordered := {}
	for key: Variant in order + actions.keys():
		if actions.has(key):
			ordered[key] = actions[key]
	var period: int = bridge.get("decision_period", 0)
	return {
		"model": model,
		"policy": str(node.policy_name) if "policy_name" in node else "",
		"actions": ordered,
		"observations": _declared(node, &"get_obs_space"),
		"period": period if period > 0 else sync.get("action_repeat", 0),
		"usual_period": _SYNC_PERIOD if _is_controller(node) else 1,
		"samples": bridge.get("sampling_seed", -1) >= 0,
		"fixes_order": not order.is_empty() or bridge.get("key_order", 0) != 0,
	}


static func _first_model(paths: Array) -> String:
	for path: Variant in paths:
		if path is String and path.begins_with("uid://"):
			return ResourceUID.get_id_path(ResourceUID.text_to_id(path))
		if path is String and path:
			return path
	return ""


func _take_reward(node: Node) -> float:
	if not node.has_method(&"get_reward"):
		_error = "%s has no get_reward(), so it cannot be scored. Add one" % node.get_path()
		return 0.0
	var reward: Variant = node.get_reward()
	if node.has_method(&"zero_reward"):
		node.zero_reward()
	if (reward is float or reward is int) and is_finite(reward):
		return reward
	_error = "%s: expected a finite number from get_reward(), got %s" % [node.get_path(), reward]
	return 0.0


## What a method returns, by name, as base64 of float64: JSON has no NaN.
func _encode(node: Node, method: StringName) -> Dictionary:
	var given: Variant = node.call(method)
	var named: Dictionary = given if given is Dictionary else {"": given}
	var encoded := {}
	for key: Variant in named:
		if named[key] == null and method == &"get_action_masks":
			continue
		if named[key] is Image and method == &"get_obs":
			encoded[key] = _encode_image(node, named[key])
			continue
		var flat := PackedFloat64Array()
		if not _flatten(named[key], flat):
			var found := str(named[key]).left(60)
			_error = "%s: expected numbers from %s(), got %s" % [node.get_path(), method, found]
		encoded[key] = Marshalls.raw_to_base64(flat.to_byte_array()) if flat else ""
	return encoded


## In each format that the add-on may convert it to, since only Python knows the policy's.
func _encode_image(node: Node, image: Image) -> Dictionary:
	if image.is_empty() or image.is_compressed():
		var found := "an empty" if image.is_empty() else "a compressed"
		_error = "%s: expected pixels from get_obs(), got %s Image" % [node.get_path(), found]
		return {}
	var formats := {}
	for channels: int in _IMAGE_FORMATS:
		var copy: Image = image.duplicate()
		copy.clear_mipmaps()
		copy.convert(_IMAGE_FORMATS[channels])
		formats[channels] = Marshalls.raw_to_base64(copy.get_data())
	return {"height": image.get_height(), "width": image.get_width(), "formats": formats}


static func _flatten(value: Variant, flat: PackedFloat64Array) -> bool:
	var type := typeof(value)
	if type == TYPE_FLOAT or type == TYPE_INT or type == TYPE_BOOL:
		flat.append(float(value))
	elif _AXES.has(type):
		for axis: int in _AXES[type]:
			flat.append(value[axis])
	elif type == TYPE_STRING:
		# Godot RL's camera sensors give their bytes as hex digits.
		return value.is_valid_hex_number() and _flatten(value.hex_decode(), flat)
	elif type >= TYPE_PACKED_BYTE_ARRAY and type <= TYPE_PACKED_FLOAT64_ARRAY:
		flat.append_array(PackedFloat64Array(Array(value)))
	elif type >= TYPE_ARRAY:
		for entry: Variant in value:
			if entry is float:
				flat.append(entry)
			elif not _flatten(entry, flat):
				return false
	else:
		return false
	return true


## As the add-on gives them: an AIController gets a lone choice as a float, as it did in training.
static func _actions(typed: Dictionary, is_controller: bool) -> Dictionary:
	var actions := {}
	for key: String in typed:
		var value: Variant = typed[key][0]
		if typed[key][1] and value is Array:
			value = Array(PackedInt64Array(value))
		elif typed[key][1] and not is_controller:
			value = int(value)
		actions[key] = value
	return actions


static func _take_done(node: Node) -> bool:
	if node.has_method(&"get_done") and node.has_method(&"set_done_false") and node.get_done():
		node.set_done_false()
		return true
	return false


static func _declared(node: Node, method: StringName) -> Dictionary:
	var declared: Variant = node.call(method) if node.has_method(method) else null
	return declared if declared is Dictionary else {}


static func _properties(node: Variant) -> Dictionary:
	var values := {}
	if not is_instance_valid(node):
		return values
	for property: Dictionary in node.get_property_list():
		if (
			property.usage & PROPERTY_USAGE_SCRIPT_VARIABLE
			and property.usage & PROPERTY_USAGE_STORAGE
		):
			values[property.name] = node.get(property.name)
	return values


static func _is_controller(node: Node) -> bool:
	return node.has_method(&"set_heuristic")


## Most copies of Godot RL Agents give Sync no class_name.
static func _is_sync(node: Node) -> bool:
	if "action_repeat" not in node or node.has_method(&"get_obs"):
		return false
	return "speed_up" in node or node.has_method(&"connect_to_server")
