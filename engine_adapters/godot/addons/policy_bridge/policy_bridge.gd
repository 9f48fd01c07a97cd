@tool
class_name PolicyBridge
extends Node
## Drives the agents of a group with a trained policy. It takes the place of a Sync node.
##
## An agent is a node with [code]get_obs()[/code] and [code]set_action(action)[/code], such as
## an AIController2D or AIController3D. All agents of a policy decide in one request. When no
## answer comes by the deadline, they take a fallback and the game goes on.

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
const PBAgent := preload("internal/agent.gd")
const PBCrowd := preload("internal/crowd.gd")
const PBOverlay := preload("internal/overlay.gd")
const PBPolicySource := preload("internal/policy_source.gd")
const PBRecorder := preload("internal/recorder.gd")
const PBReporter := preload("internal/reporter.gd")
const PBResult := preload("result.gd")
const PBSetupCheck := preload("internal/setup_check.gd")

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

@export_group("Decisions")
## Physics ticks from one decision to the next, like Sync's Action Repeat. 0 follows the policy.
@export_range(0, 32, 1, "or_greater") var decision_period := 0
## The longest that a tick waits for a policy's answer.
@export_range(0.0, 100.0, 0.1, "or_greater", "suffix:ms") var deadline_msec := 10.0
## What agents do when there is no answer. It is never a masked choice.
@export var fallback := Fallback.HOLD
## Let the game run while the policy thinks. Actions then arrive a tick or more late.
@export var pipelined := false
## With 0 or more, actions are drawn from the trainer's distribution, repeatably.
@export var sampling_seed := -1

@export_group("Server")
## A running server, such as tcp://127.0.0.1:5577. If empty, the node starts one for each model.
@export var address := ""
## Which policy at [member address], if it has several. An agent's own name comes first.
@export var policy_name := ""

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

var _crowds: Dictionary[String, PBCrowd] = {}
var _recorders: Array[PBRecorder] = []
var _members: Array[Node] = []
var _agents: Dictionary[int, PBAgent] = {}
var _bystanders: Array[Node] = []
var _agents_seen := 0
var _ticks := 0
var _overlay: PBOverlay
var _reporter: PBReporter


func _enter_tree() -> void:
	if not Engine.is_editor_hint():
		_reporter = PBReporter.new()


func _physics_process(_delta: float) -> void:
	if Engine.is_editor_hint():
		return
	var members := get_tree().get_nodes_in_group(agent_group)
	if members != _members:
		_members = members
		_take_roll()
	_update_overlay()
	if _ticks % (decision_period if decision_period > 0 else PBAgent.SYNC_PERIOD) == 0:
		for bystander: Node in _bystanders:
			PBAgent.clear_done(bystander)
	_ticks += 1
	for crowd: PBCrowd in _crowds.values():
		# An agent's action may have changed the scene.
		if is_inside_tree():
			_configure(crowd)
			crowd.tick()


func _exit_tree() -> void:
	for crowd: PBCrowd in _crowds.values():
		crowd.policy.close()
	_crowds = {}
	_recorders = []
	_members = []
	_agents = {}
	_bystanders = []
	if _overlay:
		_overlay.queue_free()
		_overlay = null


func _get_configuration_warnings() -> PackedStringArray:
	return PBSetupCheck.warnings(self, model_path, address)


func _take_roll() -> void:
	var staying: Dictionary[int, PBAgent] = {}
	_bystanders = []
	for member: Node in _members:
		var id := member.get_instance_id()
		if _agents.has(id):
			staying[id] = _agents[id]
		elif not member.has_method(&"get_obs") or not member.has_method(&"set_action"):
			_reporter.report_stranger(member, agent_group)
		elif PBAgent.is_for_us(member):
			staying[id] = _enlist(member)
		else:
			_bystanders.append(member)
	_agents = staying
	for crowd: PBCrowd in _crowds.values():
		crowd.keep_only(_is_enlisted)


func _is_enlisted(agent: PBAgent) -> bool:
	return is_instance_valid(agent.node) and _agents.get(agent.node.get_instance_id()) == agent


func _enlist(member: Node) -> PBAgent:
	var agent := PBAgent.new(member, _agents_seen)
	_agents_seen += 1
	var source := PBPolicySource.new(member, int(runtime), model_path, address, policy_name)
	if not _crowds.has(source.key()):
		var period := decision_period if decision_period > 0 else agent.usual_period()
		_add_crowd(source.key(), PBCrowd.new(source.open(member, token, int(key_order), period)))
	_crowds[source.key()].join(agent)
	return agent


func _add_crowd(key: String, crowd: PBCrowd) -> void:
	_crowds[key] = crowd
	_configure(crowd)
	# Binding the crowd itself would keep it alive for ever.
	crowd.described.connect(_on_described.bind(key))
	crowd.fell_back.connect(_on_fell_back.bind(key))
	if trace_folder:
		_recorders.append(PBRecorder.new(trace_folder))
		crowd.answered.connect(_recorders[-1].record)
	if _overlay:
		_overlay.add_crowd(crowd)


func _configure(crowd: PBCrowd) -> void:
	crowd.decision_period = decision_period
	crowd.deadline_usec = int(deadline_msec * 1000.0)
	crowd.holds_actions = fallback == Fallback.HOLD
	crowd.is_pipelined = pipelined
	crowd.key_order = int(key_order)
	crowd.sampling_seed = sampling_seed


func _update_overlay() -> void:
	if show_overlay and not _overlay:
		_overlay = PBOverlay.new()
		add_child(_overlay, false, INTERNAL_MODE_BACK)
		for crowd: PBCrowd in _crowds.values():
			_overlay.add_crowd(crowd)
	elif _overlay and not show_overlay:
		_overlay.queue_free()
		_overlay = null
	if _overlay:
		_overlay.watch(overlay_agent if is_instance_valid(overlay_agent) else null)


func _on_described(key: String) -> void:
	if _crowds.has(key):
		_reporter.report_timing(_crowds[key])
		policy_loaded.emit(_crowds[key].policy.description.name)


func _on_fell_back(agents: Array[Node], cause: PBResult, key: String) -> void:
	if _crowds.has(key):
		_reporter.report_fallback(_crowds[key], cause)
		fell_back.emit(agents, cause.code, cause.message)
