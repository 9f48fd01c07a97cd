extends RefCounted
## Tells the developer of each problem once, and not on every tick.

const PBAgent := preload("agent.gd")
const PBCrowd := preload("crowd.gd")
const PBDescription := preload("description.gd")
const PBResult := preload("../result.gd")

const _PACE_TOLERANCE := 0.01
const _MOST_REMEMBERED := 256

var _said: Dictionary[String, bool] = {}
var _mistimed: Dictionary[PBDescription, bool] = {}


func report_fallback(crowd: PBCrowd, cause: PBResult) -> void:
	if cause.code in crowd.troubles:
		return
	if cause.code in ["timeout", "busy", "stale_state"]:
		_warn("Agents are taking their fallback. " + cause.message)
	elif _is_news(cause.message):
		push_error("PolicyBridge: " + cause.message)


## Called in every tick, since a game may change its pace at any time.
func report_timing(crowd: PBCrowd) -> void:
	var policy := crowd.policy.description
	if policy == null or _mistimed.has(policy) or crowd.agents.is_empty():
		return
	var knows_pace := policy.decision_seconds or policy.decision_period or crowd.is_from_godot_rl
	var complaint := _timing_complaint(policy, crowd) if knows_pace else ""
	if complaint:
		_mistimed[policy] = true
		_warn(complaint)


func report_not_driven(node: Node, group: StringName) -> void:
	var advice := "Add it to the group %s, and leave its control mode to the policy." % group
	_warn("decide_now(): %s is not driven by this node. %s" % [node.name, advice])


func report_stranger(node: Node, group: StringName) -> void:
	_warn("%s is in the group %s, but lacks get_obs() or set_action()." % [node.get_path(), group])


static func _timing_complaint(policy: PBDescription, crowd: PBCrowd) -> String:
	var period := crowd.period()
	var ticks_per_second := Engine.physics_ticks_per_second
	var seconds := period * Engine.time_scale / ticks_per_second
	var trained := policy.decision_seconds
	if trained == 0.0 and policy.decision_period > 0 and policy.decision_period != period:
		var periods := [policy.name, policy.decision_period, period]
		return (
			"'%s' was trained to decide every %d ticks, but Decision Period is %d. Set it to 0."
			% periods
		)
	if trained == 0.0 and crowd.is_from_godot_rl:
		trained = float(period) / PBAgent.SYNC_TICKS_PER_SECOND
	# A time scale of 0 stops the game, and does not mistime it.
	if trained == 0.0 or seconds == 0.0 or absf(seconds / trained - 1.0) <= _PACE_TOLERANCE:
		return ""
	return (
		"'%s' was trained to decide every %.4f s of game time, " % [policy.name, trained]
		+ "but decides every %.4f s: a period of %d ticks, " % [seconds, period]
		+ "at %d a second and a time scale of %s. " % [ticks_per_second, Engine.time_scale]
		+ "Change Decision Period or the physics rate."
	)


func _warn(message: String) -> void:
	if _is_news(message):
		push_warning("PolicyBridge: " + message)


func _is_news(message: String) -> bool:
	if _said.has(message):
		return false
	if _said.size() >= _MOST_REMEMBERED:
		_said.clear()
	_said[message] = true
	return true
