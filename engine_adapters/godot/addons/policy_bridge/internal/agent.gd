extends RefCounted
## A node that we drive: what it can do, and the last answer that it was given.

const PBDescription := preload("description.gd")
const PBDocuments := preload("documents.gd")
const PBField := preload("field.gd")
const PBGameSpaces := preload("game_spaces.gd")
const PBKeyOrder := preload("key_order.gd")
const PBMasks := preload("masks.gd")
const PBResult := preload("../result.gd")
const PBSettings := preload("settings.gd")
const PBTensors := preload("tensors.gd")

## The default Action Repeat of Godot RL Agents' Sync node, and the rate at which it always trains.
const SYNC_PERIOD := 8
const SYNC_TICKS_PER_SECOND := 60
const MODEL_PROPERTY := &"onnx_model_path"
const NAME_PROPERTY := &"policy_name"

# AIController's control modes.
const _INHERIT_FROM_SYNC := 0
const _HUMAN := 1
const _TRAINING := 2
const _ONNX_INFERENCE := 3

var node: Node
var id: int
## Empty while the agent is in no crowd.
var crowd_key: String
var is_paused := false
## What set_policy() was given.
var chosen_model: String
## The node's two properties that choose a policy, as they were last read.
var own_model: String
var own_name: String

var is_ai_controller: bool
var can_choose_policy: bool
var has_masks: bool
var has_done: bool
## The latest of get_action_masks(), as it came and after [method check_masks].
var given_masks: Variant = {}
var masks: Dictionary[String, PackedByteArray] = {}
## Why the policy does not suit this agent, or null.
var misfit: PBResult

var _shared: PBSharedAnswer
var _row := 0
# From set_memory(), or null. It stands until an answer comes that was made from it.
var _given_memory: Variant
var _is_given_memory_sent := false
var _declared_actions: Dictionary
# A copy of the given masks that `masks` was made from, or null.
var _checked_masks: Variant
var _held_actions := {}


func _init(agent_node: Node, number: int) -> void:
	node = agent_node
	id = number


## Says whether this node is to have a policy, and sets its mode as Sync would.
static func claim(agent_node: Node, sync_mode: PBSettings.PBSyncMode) -> bool:
	if not _is_controller(agent_node):
		return true
	var mode: Variant = agent_node.get(&"control_mode")
	if mode is int:
		if mode == _INHERIT_FROM_SYNC and sync_mode == PBSettings.PBSyncMode.HUMAN:
			agent_node.control_mode = _HUMAN
			return false
		var lacks_trainer: bool = mode == _TRAINING and sync_mode != PBSettings.PBSyncMode.ABSENT
		if mode not in [_INHERIT_FROM_SYNC, _ONNX_INFERENCE] and not lacks_trainer:
			return false
		agent_node.control_mode = _ONNX_INFERENCE
	agent_node.set_heuristic("model")
	return true


## Whether Sync would train a controller with this `control_mode`, which old ones lack.
static func is_open_to_training(mode: Variant) -> bool:
	return mode is not int or mode in [_INHERIT_FROM_SYNC, _TRAINING]


## Some games freeze while `done` is set, so it is cleared even where no policy acts.
static func clear_done(agent_node: Node) -> void:
	if _tracks_done(agent_node) and agent_node.get_done():
		agent_node.set_done_false()


func read_abilities() -> void:
	is_ai_controller = _is_controller(node)
	can_choose_policy = MODEL_PROPERTY in node or NAME_PROPERTY in node
	has_masks = node.has_method(&"get_action_masks")
	has_done = _tracks_done(node)
	_declared_actions = PBGameSpaces.actions_of(node)
	read_own_policy()


## The latest choice counts, so a changed property ends what set_policy() chose.
func read_own_policy() -> void:
	var model := PBDocuments.text(node.get(MODEL_PROPERTY))
	var name := PBDocuments.text(node.get(NAME_PROPERTY))
	if model != own_model or name != own_name:
		chosen_model = ""
	own_model = model
	own_name = name


## The decision period where neither the node nor the policy has one.
static func usual_period(is_controller: bool) -> int:
	return SYNC_PERIOD if is_controller else 1


## The result that holds the agent's memory and its action. Null at an episode's start.
func answer() -> PBResult:
	return _shared.result if _shared else null


func share(shared: PBSharedAnswer, row: int) -> void:
	if _given_memory != null and not _is_given_memory_sent:
		# This answer was asked for before the memory was given.
		shared.is_held_by_all = false
	else:
		_given_memory = null
	_drop_answer()
	_shared = shared
	_row = row


## Empty if the agent starts afresh.
func memory() -> PackedFloat32Array:
	if _given_memory != null:
		return _given_memory.duplicate()
	if _shared == null:
		return PackedFloat32Array()
	@warning_ignore("integer_division")
	var size := answer().state.size() / answer().agents
	return answer().state.slice(_row * size, (_row + 1) * size)


func memory_to_send() -> PackedFloat32Array:
	_is_given_memory_sent = true
	return memory()


## Logs why if it refuses. Without a `policy`, the size is checked when the agent meets one.
func accept_memory(given: PackedFloat32Array, policy: PBDescription) -> bool:
	var fault := ""
	if not PBField.are_finite(given):
		fault = "expected finite numbers, got NaN or infinity"
	elif given and policy and given.size() != policy.state_size:
		var sizes := [policy.state_size, policy.name, given.size()]
		fault = "expected %d numbers for '%s', got %d" % sizes
	if fault:
		var reason := "memory: %s. Give what get_memory() returned with the same policy." % fault
		push_error("PolicyBridge: " + refusal("bad_state", reason).message)
		return false
	_drop_answer()
	_given_memory = given.duplicate()
	if policy and policy.state_size == 0:
		_given_memory = null
	_is_given_memory_sent = false
	return true


func start_afresh() -> void:
	_drop_answer()
	_given_memory = null
	_held_actions = {}
	_checked_masks = null


func open_episode() -> void:
	node.set_done_false()
	start_afresh()


## Follows get_obs(), as in training: an observation beside `done` opens an episode.
func read_done_and_masks() -> void:
	if has_done and node.get_done():
		open_episode()
	if has_masks:
		given_masks = node.get_action_masks()


## Meets a new policy, to which the old one's memory means nothing. It may require masks.
func meet(policy: PBDescription, order: PBKeyOrder) -> void:
	var given: Variant = _given_memory
	start_afresh()
	if given != null:
		accept_memory(given, policy)
	misfit = null
	var difference := (
		PBGameSpaces.mismatch(_declared_actions, policy.actions, order) if _declared_actions else ""
	)
	if difference:
		var advice := "If the game is right, delete the model's sidecar to have it written again"
		misfit = refusal("bad_input", "%s. %s." % [difference, advice])
	elif not has_masks:
		misfit = check_masks(policy.actions)


## Fills `masks`, or says why they are refused.
func check_masks(actions: Dictionary[String, PBField]) -> PBResult:
	if _are_masks_checked():
		return null
	var checked: Variant = PBMasks.check(given_masks, actions)
	if checked is String:
		return refusal("bad_mask", checked)
	masks = checked
	_checked_masks = given_masks.duplicate(true)
	return null


## Asks for the agent's masks, and says whether they now forbid what it was last given.
func holds_masked_choice(fields: Dictionary[String, PBField]) -> bool:
	given_masks = node.get_action_masks()
	if _held_actions.is_empty() or misfit or _are_masks_checked() or check_masks(fields):
		return false
	return within_masks(_held_actions.duplicate(true), fields) != _held_actions


func refusal(code: String, reason: String) -> PBResult:
	return PBResult.new(
		code, "%s: %s" % [str(node.get_path()) if node.is_inside_tree() else str(node), reason]
	)


func act(actions: Dictionary) -> void:
	if has_masks:
		_held_actions = actions.duplicate(true)
	if is_ai_controller:
		# Training sent choices through JSON, and `match` and `/` tell a float from an int.
		for name: String in actions:
			if actions[name] is int:
				actions[name] = float(actions[name])
	node.set_action(actions)


## Acts without the policy, and never against the masks. If they are unusable, it does nothing.
func fall_back(policy: PBDescription, hold: bool) -> void:
	var fields := (
		policy.actions if policy and not misfit else PBGameSpaces.fields(_declared_actions)
	)
	if fields.is_empty() or check_masks(fields):
		return
	var actions := answer().actions_of(_row) if hold and answer() else _neutral(fields)
	act(within_masks(actions, fields))


## `actions`, with the neutral or else the first allowed choice in place of each masked one.
func within_masks(actions: Dictionary, fields: Dictionary[String, PBField]) -> Dictionary:
	var neutral := _neutral(fields) if masks else {}
	for name: String in masks:
		var field := fields[name]
		var values := _as_list(actions[name])
		var offset := 0
		for index: int in field.size:
			var branch := masks[name].slice(offset, offset + field.choices(index))
			var start := field.start(index)
			var wishes: Array[int] = [values[index] - start, _as_list(neutral[name])[index] - start]
			values[index] = start + _first_allowed(wishes, branch)
			offset += branch.size()
		actions[name] = values[0] if field.kind == "discrete" else values
	return actions


func _are_masks_checked() -> bool:
	return given_masks is Dictionary and _checked_masks != null and given_masks == _checked_masks


func _drop_answer() -> void:
	if _shared:
		_shared.is_held_by_all = false
	_shared = null


## The agent's own neutral action where it gives a valid one, and else what lies nearest zero.
func _neutral(fields: Dictionary[String, PBField]) -> Dictionary:
	var has_own := node.has_method(&"get_neutral_action")
	var own := PBDocuments.object(node.get_neutral_action()) if has_own else {}
	var neutral := PBResult.new()
	neutral.agents = 1
	for field: PBField in fields.values():
		var values: Variant = PBTensors.numbers(own.get(field.name))
		if values is String or values.size() != field.size or field.fault_in(values):
			values = field.nearest_zero()
		neutral._add(field, values if field.dtype == "float32" else PackedInt64Array(Array(values)))
	return neutral.actions_of(0)


static func _first_allowed(wishes: Array[int], branch: PackedByteArray) -> int:
	for choice: int in wishes:
		if choice >= 0 and choice < branch.size() and branch[choice]:
			return choice
	return branch.find(1)


static func _as_list(value: Variant) -> Array:
	return value if value is Array else [value]


static func _is_controller(agent_node: Node) -> bool:
	return agent_node.has_method(&"set_heuristic")


static func _tracks_done(agent_node: Node) -> bool:
	return agent_node.has_method(&"get_done") and agent_node.has_method(&"set_done_false")


## The last answer of several agents, which one assignment renews for all of them.
class PBSharedAnswer:
	var result: PBResult
	var is_held_by_all := true
