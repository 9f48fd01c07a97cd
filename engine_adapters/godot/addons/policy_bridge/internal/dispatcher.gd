extends RefCounted
## Keeps each agent of a group in the crowd of its policy, and has the crowds decide.

signal crowd_formed(crowd: PBCrowd)
signal policy_loaded(policy: String)
signal fell_back(agents: Array[Node], code: String, message: String)

const PBAgent := preload("agent.gd")
const PBCrowd := preload("crowd.gd")
const PBPolicySource := preload("policy_source.gd")
const PBReporter := preload("reporter.gd")
const PBResult := preload("../result.gd")
const PBSettings := preload("settings.gd")

var settings := PBSettings.new()
## By the key of their source. An empty one stays, so that its server is ready when it is next used.
var crowds: Dictionary[String, PBCrowd] = {}

# By instance id: the group's agents, and any other that the game has directed.
var _agents: Dictionary[int, PBAgent] = {}
var _members: Array[Node] = []
# The members that a person or a trainer controls.
var _bystanders: Array[Node] = []
var _routing := []
var _is_roll_current := true
var _is_deciding := false
var _put_off: Array[PBAgent] = []
var _agents_seen := 0
var _ticks := 0
var _reporter := PBReporter.new()


func tick() -> void:
	_is_deciding = true
	_refresh()
	for crowd: PBCrowd in crowds.values():
		if crowd.has_choosers:
			_reroute(crowd.agents_that_chose_again())
	var period := settings.decision_period if settings.decision_period > 0 else PBAgent.SYNC_PERIOD
	if _ticks % period == 0:
		for bystander: Node in _bystanders:
			PBAgent.clear_done(bystander)
	_ticks += 1
	var has_acted := not _put_off.is_empty()
	if has_acted:
		var waiting := _put_off
		_put_off = []
		for agent: PBAgent in waiting:
			_decide(agent)
	for crowd: PBCrowd in crowds.values():
		# An agent's action may have changed the scene, or ended it.
		if has_acted and settings.tree:
			_refresh()
		if settings.tree:
			has_acted = crowd.tick()
			_reporter.report_timing(crowd)
	_is_deciding = false


func close() -> void:
	for agent: PBAgent in _agents.values():
		_dismiss(agent)
	for crowd: PBCrowd in crowds.values():
		crowd.policy.close()
	settings.tree = null
	crowds = {}
	_members = []
	_bystanders = []
	_put_off = []
	_reporter = PBReporter.new()


## What we hold about `node`, which need not be in the group yet.
func agent_of(node: Node) -> PBAgent:
	var id := node.get_instance_id()
	if not _agents.has(id):
		_agents[id] = PBAgent.new(node, _agents_seen)
		_agents_seen += 1
	return _agents[id]


func set_policy(node: Node, model: String) -> void:
	var agent := agent_of(node)
	agent.read_own_policy()
	agent.chosen_model = model
	if agent.crowd_key and agent.crowd_key != PBPolicySource.new(agent, settings).key():
		_leave_crowd(agent)
		_is_roll_current = false


func set_memory(node: Node, memory: PackedFloat32Array) -> Error:
	var agent := agent_of(node)
	var crowd: PBCrowd = crowds.get(agent.crowd_key)
	# The game may just have changed a path, and mean this memory for the new policy.
	if crowd and _is_misplaced(agent):
		_leave_crowd(agent)
		_is_roll_current = false
		crowd = null
	if not agent.accept_memory(memory, crowd.policy.description if crowd else null):
		return ERR_INVALID_PARAMETER
	return OK


func set_paused(node: Node, is_paused: bool) -> void:
	var agent := agent_of(node)
	if agent.is_paused != is_paused:
		agent.is_paused = is_paused
		if agent.crowd_key:
			crowds[agent.crowd_key].regroup()


func decide_now(node: Node) -> bool:
	var agent := agent_of(node)
	if _is_deciding:
		if agent not in _put_off:
			_put_off.append(agent)
		return false
	_is_deciding = true
	_refresh()
	var has_acted := _decide(agent)
	_is_deciding = false
	return has_acted


func _decide(agent: PBAgent) -> bool:
	if not is_instance_valid(agent.node) or not settings.tree:
		return false
	if not agent.crowd_key:
		_reporter.report_not_driven(agent.node, settings.group)
		return false
	_reroute([agent])
	return crowds[agent.crowd_key].decide_now([agent])


func _refresh() -> void:
	var members := settings.tree.get_nodes_in_group(settings.group)
	if members != _members or not _is_roll_current:
		_members = members
		_is_roll_current = true
		_take_roll()
	var earlier := _routing
	_routing = settings.routing()
	if earlier and earlier != _routing:
		for crowd: PBCrowd in crowds.values():
			_reroute(crowd.agents.keys())


func _take_roll() -> void:
	var absent := _agents.duplicate()
	_bystanders = []
	for member: Node in _members:
		var agent: PBAgent = absent.get(member.get_instance_id())
		absent.erase(member.get_instance_id())
		if agent and agent.crowd_key:
			continue
		if not member.has_method(&"get_obs") or not member.has_method(&"set_action"):
			_reporter.report_stranger(member, settings.group)
		elif PBAgent.claim(member, settings.sync_mode):
			_join(agent_of(member))
		else:
			_bystanders.append(member)
	for id: int in absent:
		_dismiss(absent[id])
		if not is_instance_valid(absent[id].node):
			_agents.erase(id)


func _dismiss(agent: PBAgent) -> void:
	if agent.crowd_key:
		_leave_crowd(agent)


func _reroute(agents: Array) -> void:
	for agent: PBAgent in agents:
		if _is_misplaced(agent):
			_leave_crowd(agent)
			_join(agent)


func _is_misplaced(agent: PBAgent) -> bool:
	agent.read_own_policy()
	return PBPolicySource.new(agent, settings).key() != agent.crowd_key


func _leave_crowd(agent: PBAgent) -> void:
	crowds[agent.crowd_key].leave(agent)
	agent.crowd_key = ""


func _join(agent: PBAgent) -> void:
	agent.read_abilities()
	var source := PBPolicySource.new(agent, settings)
	var key := source.key()
	if not crowds.has(key):
		crowds[key] = PBCrowd.new(source.open(agent, settings), settings)
		# Binding the crowd itself would keep it alive for ever.
		crowds[key].described.connect(_on_described.bind(key))
		crowds[key].fell_back.connect(_on_fell_back.bind(key))
		crowd_formed.emit(crowds[key])
	agent.crowd_key = key
	crowds[key].join(agent)


func _on_described(key: String) -> void:
	if crowds.has(key):
		policy_loaded.emit(crowds[key].policy.description.name)


func _on_fell_back(agents: Array[Node], cause: PBResult, key: String) -> void:
	if crowds.has(key):
		_reporter.report_fallback(crowds[key], cause)
		fell_back.emit(agents, cause.code, cause.message)
