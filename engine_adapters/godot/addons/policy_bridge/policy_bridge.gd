@tool
class_name PolicyBridge
extends Node
## Drives the agents of a group with a trained policy.
##
## An agent is a node with [code]get_obs()[/code] and [code]set_action(action)[/code], such as
## an AIController2D or AIController3D. All agents of a policy decide in one call. When no
## answer comes by the deadline, they take a fallback and the game goes on.
## [br][br]
## Beside Godot RL Agents' Sync node, it stands back while that trains, and takes over otherwise.

## A policy is ready, for the first time or after its model was replaced.
signal policy_loaded(policy: String)
## These agents took their fallback in this tick. [param code] is a stable word, such as
## [code]timeout[/code].
signal fell_back(agents: Array[Node], code: String, message: String)

enum Runtime {
	AUTOMATIC,  ## A server during development, and the compiled policy in an exported game.
	SERVER,  ## A server, always.
	COMPILED,  ## The script NAME.policy.gd beside the model, always.
}
enum Fallback {
	HOLD,  ## Repeat the policy's last action of this episode.
	NEUTRAL,  ## The agent's [code]get_neutral_action()[/code], or else the values nearest zero.
}
enum KeyOrder {
	ASK,  ## Unknown: the node asks if the two orders differ.
	DECLARED,  ## The order of [code]get_action_space()[/code].
	SORTED,  ## Alphabetical.
}

# As a type, a game's own `class_name Agent` would win over a constant here, hence the prefix.
const PBCrowd := preload("internal/crowd.gd")
const PBDispatcher := preload("internal/dispatcher.gd")
const PBKeyOrder := preload("internal/key_order.gd")
const PBOverlay := preload("internal/overlay.gd")
const PBRecorder := preload("internal/recorder.gd")
const PBSettings := preload("internal/settings.gd")
const PBSetupCheck := preload("internal/setup_check.gd")
const PBSyncWatch := preload("internal/sync_watch.gd")

## The trained model, or a compiled policy. An agent's own [code]onnx_model_path[/code] comes first.
@export_file("*.onnx", "*.tflite", "*.gd") var model_path := "":
	set(value):
		model_path = value
		update_configuration_warnings()
## Where the policy runs.
@export var runtime := Runtime.AUTOMATIC
## The group whose nodes are driven. They may join and leave at any time.
@export var agent_group := &"AGENT"
## The order in which training saw the actions, which a bare Godot RL Agents model cannot show.
@export var key_order := KeyOrder.ASK
## Any other order: the actions' names as training saw them. It comes before [member key_order].
@export var action_order := PackedStringArray()

@export_group("Decisions")
## Physics ticks from one decision to the next. 0 follows Sync's Action Repeat, or else the policy.
@export_range(0, 32, 1, "or_greater") var decision_period := 0
## The longest that a tick waits for a server's answer.
@export_range(0.0, 100.0, 0.1, "or_greater", "suffix:ms") var deadline_msec := 10.0
## What agents do when there is no answer. It is never a masked choice.
@export var fallback := Fallback.HOLD
## Let the game run while the policy thinks. Actions then arrive a tick or more late.
@export var pipelined := false
## Let a share of the agents decide in each tick of the period, and not all in its first.
@export var spread_decisions := false
## Let an agent decide out of turn when the choice that it holds becomes masked.
@export var decide_when_masked := false
## With 0 or more, actions are drawn from the trainer's distribution, repeatably.
@export var sampling_seed := -1

@export_group("Server")
## A running server, such as tcp://127.0.0.1:5577. If empty, the node starts one for each model.
@export var address := ""
## Which policy at [member address], if it has several. An agent's own name comes first.
@export var policy_name := ""
## Hold the game while the node starts a server, so that agents act from their first tick.
@export var wait_for_server := true

@export_group("Debugging")
## Show observations, actions, timing and the connection over the game.
@export var show_overlay := false
## The agent that the overlay shows; by default, each policy's first.
@export var overlay_agent: Node
## A folder in which to record traces for [code]policy-bridge parity[/code]; empty for none.
@export var trace_folder := ""

## The token for [member address]; by default, the environment's POLICY_BRIDGE_TOKEN. It is not
## exported, so that it is never saved in a scene.
var token := ""

var _dispatcher: PBDispatcher
var _sync: PBSyncWatch
var _recorders: Array[PBRecorder] = []
var _overlay: PBOverlay


func _init() -> void:
	if not Engine.is_editor_hint():
		_dispatcher = PBDispatcher.new()
		_dispatcher.crowd_formed.connect(_on_crowd_formed)
		_dispatcher.policy_loaded.connect(policy_loaded.emit)
		_dispatcher.fell_back.connect(fell_back.emit)


func _enter_tree() -> void:
	if not Engine.is_editor_hint():
		_sync = PBSyncWatch.new()
		if agent_group == PBSyncWatch.GROUP:
			_sync.watch(get_tree())


func _physics_process(_delta: float) -> void:
	if not Engine.is_editor_hint() and _prepare():
		_update_overlay()
		_dispatcher.tick()


func _exit_tree() -> void:
	if Engine.is_editor_hint():
		return
	_dispatcher.close()
	_sync = null
	_recorders = []
	if _overlay:
		_overlay.queue_free()
		_overlay = null


func _get_configuration_warnings() -> PackedStringArray:
	return PBSetupCheck.warnings(self, model_path, address)


## Gives [param agent] another model, or with [member address] another policy by name. It starts
## afresh at that policy's next decision. An empty [param model] takes the choice back.
func set_policy(agent: Node, model: String) -> void:
	_dispatcher.set_policy(agent, model)


## What [param agent] remembers, to be saved with the game. It is empty at the start of an
## episode, and for a policy with no memory.
func get_memory(agent: Node) -> PackedFloat32Array:
	return _dispatcher.agent_of(agent).memory()


## Gives [param agent] a [param memory] from [method get_memory], or with none starts it afresh.
## Memory that does not fit its policy is refused, with an error in the log.
func set_memory(agent: Node, memory := PackedFloat32Array()) -> Error:
	return _dispatcher.set_memory(agent, memory)


## Has [param agent] observe and act now, even if it is paused, and says whether it acted on the
## policy's answer. Called during a decision, as from [code]set_action()[/code], it returns false
## and the agent decides in the next tick.
func decide_now(agent: Node) -> bool:
	return _prepare() and _dispatcher.decide_now(agent)


## A paused agent keeps its memory, and is left alone except by [method decide_now].
func set_paused(agent: Node, paused: bool) -> void:
	_dispatcher.set_paused(agent, paused)


## Whether [method set_paused] has paused [param agent].
func is_paused(agent: Node) -> bool:
	return _dispatcher.agent_of(agent).is_paused


## Passes the properties on, and says whether the agents are ours to drive.
func _prepare() -> bool:
	if _sync == null or _sync.is_training():
		return false
	var settings := _dispatcher.settings
	settings.tree = get_tree()
	settings.group = agent_group
	settings.model_path = model_path
	settings.runtime = runtime as PBSettings.PBRuntime
	settings.address = address
	settings.policy_name = policy_name
	settings.token = token
	settings.waits_for_server = wait_for_server
	settings.key_order.kind = key_order as PBKeyOrder.PBKind
	settings.key_order.names = action_order
	settings.decision_period = decision_period
	settings.deadline_usec = int(deadline_msec * 1000.0)
	settings.holds_actions = fallback == Fallback.HOLD
	settings.is_pipelined = pipelined
	settings.is_spread = spread_decisions
	settings.decides_when_masked = decide_when_masked
	settings.sampling_seed = sampling_seed
	_sync.complete(settings)
	return true


func _update_overlay() -> void:
	if show_overlay and not _overlay:
		_overlay = PBOverlay.new()
		add_child(_overlay, false, INTERNAL_MODE_BACK)
		for crowd: PBCrowd in _dispatcher.crowds.values():
			_overlay.add_crowd(crowd)
	elif _overlay and not show_overlay:
		_overlay.queue_free()
		_overlay = null
	if _overlay:
		_overlay.watch(overlay_agent if is_instance_valid(overlay_agent) else null)


func _on_crowd_formed(crowd: PBCrowd) -> void:
	if trace_folder:
		_recorders.append(PBRecorder.new(trace_folder))
		crowd.answered.connect(_recorders[-1].record)
	if _overlay:
		_overlay.add_crowd(crowd)
