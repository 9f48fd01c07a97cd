extends RefCounted
## One round of a crowd: the batch made of its agents' observations, and who was left out of it.

const PBAgent := preload("agent.gd")
const PBBatch := preload("batch.gd")
const PBDescription := preload("description.gd")
const PBDocuments := preload("documents.gd")
const PBField := preload("field.gd")
const PBNativeLoops := preload("native_loops.gd")
const PBResult := preload("../result.gd")
const PBRoster := preload("roster.gd")
const PBTensors := preload("tensors.gd")

var batch: PBBatch
## The agent of each row of the batch.
var roster: PBRoster
## One agent's mistake costs the others nothing.
var refused: Dictionary[PBAgent, PBResult] = {}

var _fields: Array[PBField]
var _absent: Dictionary[PBAgent, bool] = {}


## Each observation is copied as soon as it is given, since agents may share a buffer. A decision
## in turn passes over the nodes whose processing is disabled.
func _init(crowd: PBRoster, policy: PBDescription, is_in_turn: bool) -> void:
	_start_batch(policy)
	roster = crowd
	_observe(is_in_turn)
	if _absent:
		roster = crowd.without(_absent)
	_pack_the_rest()


## Leaves out the agents with a value such as NaN, and says whether there were any. The policy
## checks values much faster than we can, so this waits until it has refused the batch.
func leave_out_bad_values() -> bool:
	var checked := batch
	var candidates := roster.agents
	_start_batch(checked.description)
	batch.sampling_seed = checked.sampling_seed
	var agents: Array[PBAgent] = []
	for row: int in candidates.size():
		var agent := candidates[row]
		if is_instance_valid(agent.node) and _add_checked(agent, checked.observations_of(row)):
			agents.append(agent)
	roster = PBRoster.new(agents)
	_pack_the_rest()
	return agents.size() < candidates.size()


func _start_batch(policy: PBDescription) -> void:
	batch = PBBatch.new(policy)
	_fields = policy.observations_in_order
	for field: PBField in _fields:
		batch.observations[field.name] = PBTensors.empty_for(field)


## Fills the batch's observations, and notes the agents that have no row in it.
func _observe(is_in_turn: bool) -> void:
	var name := _fields[0].name
	var size := _fields[0].size
	var is_lone_vector := _fields.size() == 1 and _fields[0].dtype == "float32"
	var flat: PackedFloat32Array = (
		batch.observations[name] if is_lone_vector else PackedFloat32Array()
	)
	if is_lone_vector and PBNativeLoops.are_worth_it(roster.nodes):
		var callbacks: Array[Callable] = [_admit, _lone_vector, _leave_out]
		if PBNativeLoops.observe(roster, _fields[0], flat, is_in_turn, callbacks):
			return
	var needs_care := roster.needs_care
	var has_more_to_ask := needs_care or roster.all_track_done
	var row := -1
	# The usual case is handled in place, since a call of ours costs as much as get_obs() may.
	# Typed variables and explicit arguments let Godot bind the built-in methods ahead of time.
	for node: Node in roster.nodes:
		row += 1
		if not node or (is_in_turn and not node.can_process()):
			_leave_out(row)
			continue
		var observed: Variant = node.get_obs()
		if has_more_to_ask:
			# get_obs() may have freed it.
			if not node or ((needs_care or node.get_done()) and not _admit(row)):
				_leave_out(row)
				continue
		if is_lone_vector:
			var values: Variant = observed
			if observed is Dictionary:
				var named: Dictionary = observed
				values = named.get(name, null)
			if values is PackedFloat32Array:
				if len(values) == size:
					flat.append_array(values)
					continue
			elif values is Array and len(values) == size:
				# This is PBTensors.is_plain(), without the call.
				var list: Array = values
				var largest: Variant = 0.0 if list.get_typed_builtin() == TYPE_FLOAT else list.max()
				if largest is float or largest is int:
					flat.append_array(PackedFloat32Array(list))
					continue
		if not _add(roster.agents[row], observed):
			_leave_out(row)


func _leave_out(row: int) -> void:
	_absent[roster.agents[row]] = true


## For every agent of a roster that needs care, and otherwise for those that are done.
func _admit(row: int) -> bool:
	var agent := roster.agents[row]
	if not roster.needs_care:
		agent.open_episode()
		return true
	agent.read_done_and_masks()
	var refusal := agent.misfit
	if agent.has_masks and not refusal:
		refusal = agent.check_masks(batch.description.actions)
	if refusal:
		refused[agent] = refusal
	return refusal == null


## A policy's only observation as a packed array, or null if it is refused.
func _lone_vector(row: int, observed: Variant) -> Variant:
	var values: Variant = _convert(observed, _fields[0])
	if values is String:
		_refuse(roster.agents[row], _fields[0], values)
		return null
	return values


## Adds all of one agent's observations to the batch, or none.
func _add(agent: PBAgent, observed: Variant) -> bool:
	var named: Dictionary = observed if observed is Dictionary else {}
	var row := []
	for field: PBField in _fields:
		var values: Variant = named.get(field.name)
		var is_packed := typeof(values) == typeof(batch.observations[field.name])
		if not is_packed or values.size() != field.size:
			values = _convert(observed, field)
			if values is String:
				return _refuse(agent, field, values)
		row.append(values)
	var index := 0
	for name: String in batch.observations:
		batch.observations[name].append_array(row[index])
		index += 1
	return true


func _add_checked(agent: PBAgent, observed: Dictionary) -> bool:
	for field: PBField in _fields:
		var fault := field.fault_in(observed[field.name])
		if fault:
			return _refuse(agent, field, fault)
	return _add(agent, observed)


func _refuse(agent: PBAgent, field: PBField, fault: String) -> bool:
	refused[agent] = agent.refusal("bad_observation", "observation '%s': %s." % [field.name, fault])
	return false


## One agent's observation as a packed array, or a String that refuses it.
func _convert(observed: Variant, field: PBField) -> Variant:
	if observed is Dictionary:
		if not observed.has(field.name):
			return "expected it from get_obs(), got %s" % PBDocuments.listing(observed.keys())
		observed = observed[field.name]
	elif _fields.size() > 1:
		return "expected a Dictionary from get_obs(), since the policy has several observations"
	var values: Variant = PBTensors.observation(field, observed)
	if values is String:
		return values
	if values is PackedByteArray:
		values = PBTensors.without_alpha(field, values)
	if values.size() != field.size:
		if not field.can_pad(values.size()):
			var sizes := [field.size, field.shape, values.size()]
			return "expected %d numbers (shape %s), got %d. Send what training saw" % sizes
		values = values.duplicate()
		values.resize(field.size)
	return values


func _pack_the_rest() -> void:
	batch.agents = roster.agents.size()
	if roster.has_masks:
		_pack_masks(batch.description)
	if batch.description.state_size > 0:
		batch.state = roster.state(batch.description.state_size)


func _pack_masks(policy: PBDescription) -> void:
	for field: PBField in policy.actions.values():
		if not roster.agents.any(func(agent: PBAgent) -> bool: return agent.masks.has(field.name)):
			continue
		var everything := PackedByteArray()
		everything.resize(field.mask_size)
		everything.fill(1)
		var flat := PackedByteArray()
		for agent: PBAgent in roster.agents:
			flat.append_array(agent.masks.get(field.name, everything))
		batch.masks[field.name] = flat
