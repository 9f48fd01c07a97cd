extends RefCounted
## A fixed list of agents, one for each row of a batch.
##
## Visiting an agent costs as much as its own get_obs(), so what a tick needs is worked out once.

const PBAgent := preload("agent.gd")
const PBDocuments := preload("documents.gd")
const PBResult := preload("../result.gd")
const PBRoster := preload("roster.gd")

var agents: Array[PBAgent]
## Any of them may have been freed.
var nodes: Array[Node] = []
var has_masks := false
## Whether some agent has masks or a misfit, or only some track `done`.
var needs_care := false
var all_track_done := true

var _controllers := 0
var _shared: PBAgent.PBSharedAnswer
# The agents' own models and policy names, where any has the property, as they were last read.
var _own_policies: Dictionary[StringName, Array] = {}
var _last_absent := []
var _last_remainder: PBRoster
var _halves: Array[PBRoster] = []


func _init(members: Array[PBAgent]) -> void:
	agents = members.duplicate()
	var any_tracks_done := false
	var any_chooses := false
	for agent: PBAgent in agents:
		nodes.append(agent.node if is_instance_valid(agent.node) else null)
		has_masks = has_masks or agent.has_masks
		needs_care = needs_care or agent.has_masks or agent.misfit != null
		any_tracks_done = any_tracks_done or agent.has_done
		all_track_done = all_track_done and agent.has_done
		any_chooses = any_chooses or agent.can_choose_policy
		_controllers += int(agent.is_ai_controller)
	needs_care = needs_care or any_tracks_done != all_track_done
	if any_chooses:
		_note_own_policies()


## The same agents are often absent time after time, as in a pool, so the last answer is kept.
func without(absent: Dictionary[PBAgent, bool]) -> PBRoster:
	if absent.keys() != _last_absent:
		_last_absent = absent.keys()
		var is_present := func(agent: PBAgent) -> bool: return not absent.has(agent)
		_last_remainder = PBRoster.new(agents.filter(is_present))
	return _last_remainder


func halves() -> Array[PBRoster]:
	if _halves.is_empty():
		var middle := agents.size() >> 1
		_halves = [PBRoster.new(agents.slice(0, middle)), PBRoster.new(agents.slice(middle))]
	return _halves


## Whether the agents all take their actions in one form.
func is_uniform() -> bool:
	return _controllers == 0 or _controllers == agents.size()


func has_controllers() -> bool:
	return _controllers > 0


## Whether every node is still there, with its processing enabled.
func is_awake() -> bool:
	for node: Node in nodes:
		if not node or not node.can_process():
			return false
	return true


## The agents whose `onnx_model_path`, or else `policy_name`, is not what it was at the last call.
func agents_that_chose_again(minds_names: bool) -> Array[PBAgent]:
	var changed: Array[PBAgent] = []
	for property: StringName in _own_policies:
		if property == PBAgent.NAME_PROPERTY and not minds_names:
			continue
		var now := []
		for node: Node in nodes:
			now.append(node.get(property))
		if now == _own_policies[property]:
			continue
		for row: int in now.size():
			if PBDocuments.text(now[row]) != PBDocuments.text(_own_policies[property][row]):
				changed.append(agents[row])
		_own_policies[property] = now
	return changed


## Makes each row of `result` its agent's memory, and the action that it may hold.
func remember(result: PBResult) -> void:
	if _is_in_step():
		_shared.result = result
	else:
		remember_each(result, func(_agent: PBAgent) -> bool: return true)


## As [method remember], for the agents that pass a test.
func remember_each(result: PBResult, is_there: Callable) -> void:
	_shared = PBAgent.PBSharedAnswer.new()
	_shared.result = result
	for row: int in agents.size():
		if is_there.call(agents[row]):
			agents[row].share(_shared, row)
		else:
			_shared.is_held_by_all = false


## The agents' memory, flat, with zeros for those that start afresh.
func state(size: int) -> PackedFloat32Array:
	if _is_in_step():
		return _shared.result.state
	var flat := PackedFloat32Array()
	for agent: PBAgent in agents:
		var memory := agent.memory_to_send()
		if memory:
			flat.append_array(memory)
		else:
			flat.resize(flat.size() + size)
	return flat


func _note_own_policies() -> void:
	_own_policies = {PBAgent.MODEL_PROPERTY: [], PBAgent.NAME_PROPERTY: []}
	for agent: PBAgent in agents:
		_own_policies[PBAgent.MODEL_PROPERTY].append(agent.own_model)
		_own_policies[PBAgent.NAME_PROPERTY].append(agent.own_name)


func _is_in_step() -> bool:
	return _shared != null and _shared.is_held_by_all
