extends RefCounted
## The agents that share a policy. Those that decide in one tick do so in one call.

## The policy is new to us, or has been replaced.
signal described
## Emitted before the agents act, while those that start an episode still have no answer.
signal answered(decision: PBDecision, result: PBResult)
signal fell_back(nodes: Array[Node], cause: PBResult)

const PBAgent := preload("agent.gd")
const PBDecision := preload("decision.gd")
const PBDescription := preload("description.gd")
const PBHandOut := preload("hand_out.gd")
const PBPolicy := preload("policy.gd")
const PBResult := preload("../result.gd")
const PBRoster := preload("roster.gd")
const PBSchedule := preload("schedule.gd")
const PBSettings := preload("settings.gd")

const _SEED_STEP := 2783377641436327
const _SEED_LIMIT := 1 << 53
# With fewer agents, a second request costs more than it saves.
const _LEAST_TO_HALVE := 400

var policy: PBPolicy
## A set, in the order of joining.
var agents: Dictionary[PBAgent, bool] = {}
## Whether its first agent is an AIController.
var is_from_godot_rl := false
## Whether any agent that has joined can name a policy of its own.
var has_choosers := false
## The causes of the last decision's fallbacks, by code.
var troubles: Dictionary[String, PBResult] = {}
## From sending the last request to holding its answer.
var round_trip_usec := 0

var _settings: PBSettings
var _description: PBDescription
var _schedule := PBSchedule.new()
# By whether the agents are AIControllers.
var _hand_outs: Dictionary[bool, PBHandOut] = {}
var _ticks_into_period := 0
var _open: PBDecision
# Whether agents have left or paused since the open decision began.
var _has_changed := false
# Those that left while it was open. If one comes back, it starts afresh, without that answer.
var _leavers: Dictionary[PBAgent, bool] = {}
var _sent_usec := 0
var _seed_offset := 0
# How much longer the open decision may wait for its policy.
var _patience_usec := 0


func _init(source: PBPolicy, settings: PBSettings) -> void:
	policy = source
	_settings = settings


func join(agent: PBAgent) -> void:
	if agents.is_empty():
		is_from_godot_rl = agent.is_ai_controller
	agents[agent] = true
	has_choosers = has_choosers or agent.can_choose_policy
	policy.expect_agents(agents.size())
	_schedule.invalidate()
	if _description:
		agent.meet(_description, _settings.key_order)


func leave(agent: PBAgent) -> void:
	agents.erase(agent)
	if _open:
		_leavers[agent] = true
	agent.start_afresh()
	regroup()


## To be called when an agent has paused or resumed.
func regroup() -> void:
	_schedule.invalidate()
	_has_changed = true


## Physics ticks from one decision to the next.
func period() -> int:
	if _settings.decision_period > 0:
		return _settings.decision_period
	if policy.description and policy.description.decision_period > 0:
		return policy.description.decision_period
	return PBAgent.usual_period(is_from_godot_rl)


## Those due in the coming tick whose own model or policy name has changed.
func agents_that_chose_again() -> Array:
	var due := _due_roster()
	return due.agents_that_chose_again(not _settings.address.is_empty()) if due else []


## Says whether any agent may have acted.
func tick() -> bool:
	policy.poll()
	var has_landed := _open != null and (_due_roster() != null or policy.is_answered())
	if has_landed:
		_conclude(true)
	var has_redecided := _settings.decides_when_masked and _redecide_masked()
	var due := _due_roster()
	if due and not _decide_in_turn(due):
		return true
	if agents or _ticks_into_period > 0:
		_ticks_into_period += 1
	return has_landed or has_redecided or due != null


## Has these agents decide out of turn, and says whether all got the policy's action.
func decide_now(chosen: Array[PBAgent]) -> bool:
	policy.poll()
	if _open:
		_conclude(true)
	var readiness := _get_ready()
	var present := chosen.filter(_is_member)
	if readiness.code == PBPolicy.STARTING or present.is_empty():
		return false
	if not readiness.ok:
		_go_without_policy(present, readiness)
		return false
	_begin(PBRoster.new(present), false)
	_conclude(false)
	return troubles.is_empty()


## Who decides in the coming tick, or null.
func _due_roster() -> PBRoster:
	var ticks := period()
	if _ticks_into_period >= ticks:
		_ticks_into_period = 0
	return _schedule.roster_at(_ticks_into_period, ticks if _settings.is_spread else 1, agents)


## False while the server is starting: the period begins once it is up.
func _decide_in_turn(roster: PBRoster) -> bool:
	var known := _description
	var readiness := _get_ready()
	if _description != known:
		roster = _due_roster()
	if roster == null:
		return true
	if readiness.code == PBPolicy.STARTING:
		for agent: PBAgent in agents.keys().filter(_is_awake):
			PBAgent.clear_done(agent.node)
		return false
	if not readiness.ok:
		_go_without_policy(roster.agents.filter(_is_awake), readiness)
		return true
	if _gains_from_halves(roster):
		_decide_in_halves(roster.halves())
		return true
	_begin(roster, true)
	if not _settings.is_pipelined:
		_conclude(false)
	return true


## A draw depends on the agent's row, and the overlay and the recorder follow whole decisions.
func _gains_from_halves(roster: PBRoster) -> bool:
	if roster.agents.size() < _LEAST_TO_HALVE or not policy.works_alongside():
		return false
	var needs_one_batch := _settings.sampling_seed >= 0 or answered.has_connections()
	return not needs_one_batch and not _settings.is_pipelined


## The policy works on one half while the other observes or acts. All observe before any acts.
func _decide_in_halves(halves: Array[PBRoster]) -> void:
	_begin(halves[0], true)
	var first := _open
	var second := PBDecision.new(halves[1], first.batch.description, true)
	_open = null
	_patience_usec = _settings.deadline_usec
	var result := _finish(first)
	# A failure that is no agent's own, such as a timeout, is not waited for a second time.
	var has_failed := not result.ok and first.batch.agents > 0
	if not has_failed:
		_send(second, true)
	_settle(first, result, false)
	_settle(second, result if has_failed else _finish(second), false)
	first.refused.merge(second.refused)
	_fall_back(first.refused, false)


func _redecide_masked() -> bool:
	if _description == null:
		return false
	var due := _due_roster()
	var is_covered := func(agent: PBAgent) -> bool:
		return (due and agent in due.agents) or (_open and agent in _open.roster.agents)
	var blocked: Array[PBAgent] = []
	for agent: PBAgent in agents.keys():
		if agent.has_masks and _is_awake(agent) and agent.holds_masked_choice(_description.actions):
			if not is_covered.call(agent):
				blocked.append(agent)
	if blocked:
		decide_now(blocked)
	return not blocked.is_empty()


func _get_ready() -> PBResult:
	var readiness := policy.backlog()
	if readiness == null:
		readiness = policy.describe(Time.get_ticks_usec() + _settings.deadline_usec)
	_adopt_description()
	return readiness


func _adopt_description() -> void:
	if policy.description == _description:
		return
	_description = policy.description
	_hand_outs = {}
	_schedule.invalidate()
	for agent: PBAgent in agents.keys().filter(_is_member):
		agent.meet(_description, _settings.key_order)
	described.emit()


func _begin(roster: PBRoster, is_in_turn: bool) -> void:
	_has_changed = false
	_leavers.clear()
	_open = PBDecision.new(roster, _description, is_in_turn)
	_send(_open, is_in_turn)


func _send(decision: PBDecision, is_in_turn: bool) -> void:
	if decision.batch.agents:
		if _settings.sampling_seed >= 0:
			decision.batch.sampling_seed = (_settings.sampling_seed + _seed_offset) % _SEED_LIMIT
		decision.batch.is_pipelined = is_in_turn and _settings.is_pipelined
		_sent_usec = Time.get_ticks_usec()
		policy.begin_step(decision.batch)


func _go_without_policy(among: Array[PBAgent], cause: PBResult) -> void:
	var causes: Dictionary[PBAgent, PBResult] = {}
	for agent: PBAgent in among:
		agent.node.get_obs()
		agent.read_done_and_masks()
		causes[agent] = cause
	_fall_back(causes, false)


## `is_late` says that the world has moved on since the agents were observed.
func _conclude(is_late: bool) -> void:
	var decision := _open
	_open = null
	_patience_usec = _settings.deadline_usec
	_settle(decision, _finish(decision), is_late)
	if decision.refused or troubles:
		_fall_back(decision.refused, is_late)


## One agent's NaN spoils a whole request, so the others ask again within the same deadline.
func _finish(decision: PBDecision) -> PBResult:
	if decision.batch.agents == 0:
		return PBResult.new()
	var result := _await_step()
	var can_retry := result.code == "bad_observation" and decision.leave_out_bad_values()
	if can_retry and decision.batch.agents:
		policy.begin_step(decision.batch)
		result = _await_step()
	return result


func _await_step() -> PBResult:
	var deadline := Time.get_ticks_usec() + _patience_usec
	var result := policy.finish_step(deadline)
	_patience_usec = deadline - Time.get_ticks_usec()
	return result


## Gives the agents their actions, or notes why they must fall back.
func _settle(decision: PBDecision, result: PBResult, is_late: bool) -> void:
	_adopt_description()
	if not result.ok:
		for agent: PBAgent in decision.roster.agents:
			decision.refused[agent] = result
	elif decision.batch.agents:
		_deliver(decision, result, is_late)


func _deliver(decision: PBDecision, result: PBResult, is_late: bool) -> void:
	round_trip_usec = Time.get_ticks_usec() - _sent_usec
	_seed_offset = (_seed_offset + _SEED_STEP) % _SEED_LIMIT
	answered.emit(decision, result)
	var roster := decision.roster
	var minds_masks := roster.has_masks and (is_late or _settings.decides_when_masked)
	var is_intact := not _has_changed and (not is_late or roster.is_awake())
	if is_intact and roster.is_uniform() and not minds_masks:
		roster.remember(result)
		_hand_out_for(roster.has_controllers()).give(roster.nodes, result)
		return
	var is_there := _is_still_waiting if is_late else _is_member
	roster.remember_each(result, is_there)
	for row: int in roster.agents.size():
		var agent := roster.agents[row]
		if not is_there.call(agent):
			continue
		if is_late and agent.has_masks:
			_act_within_new_masks(agent, result.actions_of(row), decision)
		else:
			agent.act(result.actions_of(row))


func _hand_out_for(controllers: bool) -> PBHandOut:
	if not _hand_outs.has(controllers):
		_hand_outs[controllers] = PBHandOut.new(_description.actions.values(), controllers)
	return _hand_outs[controllers]


func _act_within_new_masks(agent: PBAgent, actions: Dictionary, decision: PBDecision) -> void:
	agent.given_masks = agent.node.get_action_masks()
	var refusal := agent.check_masks(_description.actions)
	if refusal:
		decision.refused[agent] = refusal
	else:
		agent.act(agent.within_masks(actions, _description.actions))


func _fall_back(causes: Dictionary[PBAgent, PBResult], is_late: bool) -> void:
	var nodes_by_code := {}
	var first_causes: Dictionary[String, PBResult] = {}
	for agent: PBAgent in causes:
		if not (_is_still_waiting(agent) if is_late else _is_member(agent)):
			continue
		var cause := causes[agent]
		if not nodes_by_code.has(cause.code):
			nodes_by_code[cause.code] = [] as Array[Node]
			first_causes[cause.code] = cause
		nodes_by_code[cause.code].append(agent.node)
		if is_late and agent.has_masks:
			agent.given_masks = agent.node.get_action_masks()
		agent.fall_back(_description, _settings.holds_actions)
	for cause: PBResult in first_causes.values():
		fell_back.emit(nodes_by_code[cause.code], cause)
	troubles = first_causes


func _is_member(agent: PBAgent) -> bool:
	return is_instance_valid(agent.node) and agents.has(agent)


func _is_still_waiting(agent: PBAgent) -> bool:
	return _is_awake(agent) and not _leavers.has(agent)


func _is_awake(agent: PBAgent) -> bool:
	if not _is_member(agent) or agent.is_paused:
		return false
	return agent.node.is_inside_tree() and agent.node.can_process()
