extends "policy.gd"
## A policy behind a server's socket.

const PBChannel := preload("channel.gd")
const PBDocuments := preload("documents.gd")
const PBField := preload("field.gd")
const PBWire := preload("wire.gd")

const TOKEN_VARIABLE := "POLICY_BRIDGE_TOKEN"

const _BACKLOG_MSEC := 250
const _DESCRIBE_AGAIN_MSEC := 2000
# After these, the server may hold another policy than the one that we know.
const _DOUBTS: Array[String] = ["bad_observation", "bad_mask", "bad_state", "unknown_policy"]

var _channel: PBChannel
var _identity := {}
var _wire := PBWire.new()
var _max_request_bytes := INF
var _is_description_current := false
var _describe_sent_msec := -1
var _batch: PBBatch
var _refusal: PBResult
var _request_key := []
var _request_start := PackedByteArray()
var _timeout: PBResult
var _timeout_msec := 0


func _init(address: String, policy_name: String, token: String) -> void:
	_channel = PBChannel.new(address)
	if OS.has_feature("web"):
		var advice := "Compile the policy, and set Runtime to Automatic or Compiled."
		failure = PBResult.new(
			"bad_input", "On the web Godot has no sockets to reach a server. " + advice
		)
	elif address and not _channel.has_valid_address():
		var expected := "Address: expected one like tcp://127.0.0.1:5577, got '%s'."
		failure = PBResult.new("bad_input", expected % address)
	if policy_name:
		_identity.policy = policy_name
	var secret := token if token else OS.get_environment(TOKEN_VARIABLE)
	if secret:
		_identity.token = secret


func poll() -> void:
	if not failure:
		_channel.poll()


func describe(deadline_usec: int) -> PBResult:
	if failure or _is_description_current:
		return super(deadline_usec)
	# A late description is as good as a prompt one, so its request outlives the deadline.
	var now := Time.get_ticks_msec()
	if _describe_sent_msec < 0 or now - _describe_sent_msec > _DESCRIBE_AGAIN_MSEC:
		_describe_sent_msec = now
		_channel.begin([PBWire.start_request(_identity.merged({"op": "describe"}))])
	var result := _await_reply(deadline_usec)
	if not _channel.reply.is_empty():
		_describe_sent_msec = -1
	return _take_description() if result.ok else result


func begin_step(batch: PBBatch) -> void:
	_batch = batch
	_refusal = null
	var request := _encode(batch)
	var size := PBWire.size_of(request)
	if size > _max_request_bytes:
		# The server would hang up without a word.
		var sizes := [_channel.address, _max_request_bytes, size]
		var expected := "%s takes at most %d bytes a request, got %d. Send fewer agents."
		_refusal = PBResult.new("too_large", expected % sizes)
	else:
		_channel.begin(request)


func is_answered() -> bool:
	return _refusal != null or not _channel.reply.is_empty()


func finish_step(deadline_usec: int) -> PBResult:
	var result := _await_step(deadline_usec)
	if result.code != "stale_state":
		return result
	var described := describe(deadline_usec)
	if not described.ok:
		return described
	if not _has_same_interface(_batch.description):
		return result
	_batch.description = description
	_batch.state = PackedFloat32Array()
	begin_step(_batch)
	return _await_step(deadline_usec)


func backlog() -> PBResult:
	var is_recent := Time.get_ticks_msec() - _timeout_msec < _BACKLOG_MSEC
	return _timeout if is_recent and _channel.reply.is_empty() else null


func status() -> String:
	return "%s, %s" % [_channel.address, _channel.status()]


func close() -> void:
	super()
	_channel.close()


func _encode(batch: PBBatch) -> Array[PackedByteArray]:
	var key := [batch.description, batch.agents, batch.masks.keys(), batch.state.is_empty()]
	if key != _request_key:
		_request_key = key
		_request_start = PBWire.start_request(_step_header(batch))
	var request: Array[PackedByteArray] = [_request_start.duplicate()]
	if batch.sampling_seed != PBWire.NO_SEED:
		PBWire.set_seed(request[0], batch.sampling_seed)
	for name: String in batch.description.observations:
		PBWire.append_tensor(request, batch.observations[name])
	for name: String in batch.masks:
		PBWire.append_tensor(request, batch.masks[name])
	if batch.state:
		PBWire.append_tensor(request, batch.state)
	return request


func _step_header(batch: PBBatch) -> Dictionary:
	var policy := batch.description
	var tensors := []
	for field: PBField in policy.observations.values():
		var values: Variant = batch.observations[field.name]
		tensors.append(PBWire.entry_for("obs/" + field.name, values, [batch.agents] + field.shape))
	for name: String in batch.masks:
		var shape := [batch.agents, policy.actions[name].mask_size]
		tensors.append(PBWire.entry_for("mask/" + name, batch.masks[name], shape))
	if not batch.state.is_empty():
		tensors.append(PBWire.entry_for("state", batch.state, [batch.agents, policy.state_size]))
	return _identity.merged({"op": "step", "revision": policy.revision, "tensors": tensors})


func _await_reply(deadline_usec: int) -> PBResult:
	if not _channel.wait(deadline_usec):
		var advice := "Check that the server runs there, or allow it more time."
		var where := [_channel.address, _channel.status(), advice]
		_timeout = PBResult.new("timeout", "No reply in time from %s (%s). %s" % where)
		if _channel.refusal():
			var refusal := [_channel.address, _channel.refusal()]
			_timeout = PBResult.new("unauthorized", "%s refused the connection: %s." % refusal)
		_timeout_msec = Time.get_ticks_msec()
		return _timeout
	_timeout = null
	if not _wire.read(_channel.reply):
		return _bad_reply("a header that fits its tensors")
	if _wire.header.ok:
		return PBResult.new()
	var error := PBDocuments.object(_wire.header.get("error"))
	var code := PBDocuments.text(error.get("code"))
	return (
		PBResult.new(code, PBDocuments.text(error.get("message"))) if code else _bad_reply("a code")
	)


func _await_step(deadline_usec: int) -> PBResult:
	if failure or _refusal:
		return failure if failure else _refusal
	var result := _await_reply(deadline_usec)
	if result.ok:
		result = _take_actions(result)
	if result.code == "stale_state" or result.code in _DOUBTS:
		_is_description_current = false
	return result


func _take_description() -> PBResult:
	var described := PBDescription.new(PBDocuments.object(_wire.header.get("policy")))
	if not described.is_valid:
		return _bad_reply("a policy's description")
	if description == null or description.revision != described.revision:
		description = described
	var limit: Variant = PBDocuments.object(_wire.header.get("limits")).get("message_bytes")
	_max_request_bytes = limit if PBDocuments.is_whole(limit, 1, 1 << 53) else INF
	_is_description_current = true
	return PBResult.new()


func _take_actions(result: PBResult) -> PBResult:
	var policy := _batch.description
	var revision := PBDocuments.text(_wire.header.get("revision"))
	if revision and revision != policy.revision:
		return PBResult.new("stale_state", "The policy was replaced, so its agents start afresh.")
	result.agents = _batch.agents
	for name: String in policy.actions:
		var field := policy.actions[name]
		var dtype := "int64" if field.dtype != "float32" and field.is_box() else field.dtype
		var values: Variant = _wire.tensor("action/" + name, dtype, result.agents, field.size)
		var lack := _lack_in_action(field, values)
		if lack:
			return _bad_reply(lack)
		result._add(field, values)
	if policy.state_size > 0:
		var state: Variant = _wire.tensor("state", "float32", result.agents, policy.state_size)
		if state == null:
			return _bad_reply("a state of %d numbers for each agent" % policy.state_size)
		if not PBField.are_finite(state):
			return _bad_reply("finite numbers for the state")
		result.state = state
	return result


## What a reply's `values` should have been, or nothing if they are right.
static func _lack_in_action(field: PBField, values: Variant) -> String:
	if values == null:
		return "%s for each agent's '%s'" % [field, field.name]
	if values is PackedFloat32Array and not PBField.are_finite(values):
		return "finite numbers for '%s'" % field.name
	if field.kind != "box" and not field.are_choices(values):
		return "choices that '%s' has, which is %s" % [field.name, field]
	return ""


func _has_same_interface(earlier: PBDescription) -> bool:
	var old := earlier.document
	var new := description.document
	return old.observations == new.observations and old.actions == new.actions


func _bad_reply(expected: String) -> PBResult:
	var text := "The reply from %s lacks %s. Check that it is a policy-bridge server."
	return PBResult.new("bad_reply", text % [_channel.address, expected])
