extends RefCounted
## Where an agent's policy is to come from. Agents whose sources have one key share a policy.

const PBAgent := preload("agent.gd")
const PBCompiledPolicy := preload("compiled_policy.gd")
const PBGameSpaces := preload("game_spaces.gd")
const PBLaunchedPolicy := preload("launched_policy.gd")
const PBModelFiles := preload("model_files.gd")
const PBPolicy := preload("policy.gd")
const PBResult := preload("../result.gd")
const PBServedPolicy := preload("served_policy.gd")
const PBSettings := preload("settings.gd")
const PBSidecarSetup := preload("sidecar_setup.gd")

const _UNNAMED_POLICY := "shared_policy"

var _model: String
var _address: String
var _name: String
var _token: String
var _is_compiled: bool


## What set_policy() chose comes first, then the agent's own properties, then the node's.
func _init(agent: PBAgent, settings: PBSettings) -> void:
	var own_model := agent.chosen_model if agent.chosen_model else agent.own_model
	_model = PBModelFiles.resolve(own_model if own_model else settings.model_path)
	_address = settings.address
	_token = settings.token
	var runtime := settings.runtime
	_is_compiled = runtime == PBSettings.PBRuntime.COMPILED or PBModelFiles.is_compiled(_model)
	if runtime == PBSettings.PBRuntime.AUTOMATIC and PBModelFiles.is_exported:
		_is_compiled = _is_compiled or not _address or not PBModelFiles.absence(_model)
	if agent.own_name and agent.own_name != _UNNAMED_POLICY and not agent.chosen_model:
		_name = agent.own_name
	else:
		_name = _model.get_file().get_basename() if own_model else settings.policy_name


func key() -> String:
	if _is_compiled:
		return "compiled " + PBModelFiles.compiled_path(_model)
	return "served " + JSON.stringify([_address, _name, _token]) if _address else "model " + _model


## `agent` serves to write a sidecar where the model has none.
func open(agent: PBAgent, settings: PBSettings) -> PBPolicy:
	if _address and not _is_compiled:
		return PBServedPolicy.new(_address, _name, _token)
	if not _model:
		return _missing("No model is named. Set Model Path on the PolicyBridge node.")
	if _is_compiled:
		return _open_compiled()
	if not FileAccess.file_exists(_model):
		return _missing("%s: no such file. Check Model Path on the PolicyBridge node." % _model)
	var setup: PBSidecarSetup = null
	if not PBModelFiles.has_sidecar(_model) and PBGameSpaces.actions_of(agent.node):
		var period := settings.decision_period
		period = period if period > 0 else PBAgent.usual_period(agent.is_ai_controller)
		setup = PBSidecarSetup.new(_model, agent.node, settings.key_order, period)
	return PBLaunchedPolicy.new(_model, setup, settings.waits_for_server)


func _open_compiled() -> PBPolicy:
	var absence := PBModelFiles.absence(_model)
	if absence:
		return _missing(absence)
	var path := PBModelFiles.compiled_path(_model)
	var policy := PBCompiledPolicy.new(path)
	if not policy.failure and not PBModelFiles.is_exported:
		var staleness := PBModelFiles.staleness(_model, load(path))
		if staleness:
			push_warning("PolicyBridge: " + staleness)
	return policy


static func _missing(message: String) -> PBPolicy:
	var policy := PBPolicy.new()
	policy.failure = PBResult.new("missing_file", message)
	return policy
