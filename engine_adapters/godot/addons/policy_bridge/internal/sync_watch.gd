@tool
extends RefCounted
## Godot RL Agents' Sync node, if the scene has one: left alone if it trains, and else stopped.

const PBAgent := preload("agent.gd")
const PBDocuments := preload("documents.gd")
const PBModelFiles := preload("model_files.gd")
const PBSettings := preload("settings.gd")

## The only group that Sync drives.
const GROUP := &"AGENT"

# Sync's control modes.
const _HUMAN := 0
const _TRAINING := 1

var _sync: Node
var _is_stopped := false
# As they were before Sync applied its Speed Up.
var _ticks_per_second: int
var _time_scale: float


## Most copies of the plugin give Sync no class_name, so it is known by its settings.
static func is_sync(node: Node) -> bool:
	if &"action_repeat" not in node or node.has_method(&"get_obs"):
		return false
	return &"speed_up" in node or node.has_method(&"connect_to_server")


func watch(tree: SceneTree) -> void:
	tree.node_added.connect(_consider)
	for node: Node in tree.root.find_children("*", "", true, false):
		_consider(node)


## True until Sync has been stopped, or has looked for a trainer and found none.
func is_training() -> bool:
	if _is_stopped or not _is_present():
		return false
	if is_same(_sync.get(&"connected"), false) and _sync.get(&"initialized") != false:
		_stop()
	return not _is_stopped


## Adds Sync's mode, and its model and Action Repeat where `settings` has none.
func complete(settings: PBSettings) -> void:
	if not _is_present():
		settings.sync_mode = PBSettings.PBSyncMode.ABSENT
		return
	var is_human := is_same(_sync.get(&"control_mode"), _HUMAN)
	settings.sync_mode = PBSettings.PBSyncMode.HUMAN if is_human else PBSettings.PBSyncMode.POLICY
	if not settings.model_path:
		settings.model_path = PBDocuments.text(_sync.get(&"onnx_model_path"))
	if settings.decision_period <= 0:
		settings.decision_period = _sync.action_repeat


func _is_present() -> bool:
	return is_instance_valid(_sync) and _sync.is_inside_tree()


func _consider(node: Node) -> void:
	if not is_sync(node) or is_same(node, _sync):
		return
	_sync = node
	_is_stopped = false
	_ticks_per_second = Engine.physics_ticks_per_second
	_time_scale = Engine.time_scale
	if node.is_node_ready():
		_stop_unless_it_may_train(true)
		return
	# Sync starts no sooner than its parent is ready, and until then more controllers may come.
	var parent := node.get_parent()
	node.ready.connect(_stop_unless_it_may_train.bind(parent.is_node_ready()), CONNECT_ONE_SHOT)
	if not parent.is_node_ready():
		parent.ready.connect(_stop_unless_it_may_train.bind(true), CONNECT_ONE_SHOT)


func _stop_unless_it_may_train(has_all_controllers: bool) -> void:
	if _is_stopped or not _is_present() or _may_train(has_all_controllers):
		return
	if not _sync.get(&"initialized"):
		_cancel_start()
	_stop()


func _may_train(has_all_controllers: bool) -> bool:
	var control_mode: Variant = _sync.get(&"control_mode")
	# Before it had modes, Sync trained unless it had a model.
	var is_set_to_train: bool = (
		control_mode == _TRAINING if control_mode is int else not _sync.get(&"onnx_model_path")
	)
	# A trainer that starts an exported game names its port. A player's copy looks for none.
	var has_port := Array(OS.get_cmdline_args()).any(
		func(argument: String) -> bool: return argument.begins_with("--port=")
	)
	var is_for_play := PBModelFiles.is_exported or (has_all_controllers and _lacks_trainees())
	return is_set_to_train and (has_port or not is_for_play)


## Whether there are controllers, and each is set to something other than training. They may not
## have joined the group yet.
func _lacks_trainees() -> bool:
	var modes := []
	for node: Node in _sync.get_tree().root.find_children("*", "", true, false):
		if node.has_method(&"set_heuristic"):
			modes.append(node.get(&"control_mode"))
	return not modes.is_empty() and not modes.any(PBAgent.is_open_to_training)


## Sync's _ready() is waiting to pause the game and to load its model through .NET. A fresh instance
## of its script ends that wait, and the game's code still finds the node with its type and values.
func _cancel_start() -> void:
	var values := {}
	for property: Dictionary in _sync.get_property_list():
		if property.usage & PROPERTY_USAGE_SCRIPT_VARIABLE:
			values[property.name] = _sync.get(property.name)
	var script: Script = _sync.get_script()
	_sync.set_script(null)
	_sync.set_script(script)
	for name: String in values:
		_sync.set(name, values[name])


func _stop() -> void:
	_is_stopped = true
	_sync.process_mode = Node.PROCESS_MODE_DISABLED
	Engine.physics_ticks_per_second = _ticks_per_second
	Engine.time_scale = _time_scale
