extends RefCounted
## Has a bare model's sidecar written from the spaces that the game declares.

const PBCommand := preload("command.gd")
const PBDocuments := preload("documents.gd")
const PBGameSpaces := preload("game_spaces.gd")
const PBKeyOrder := preload("key_order.gd")
const PBModelFiles := preload("model_files.gd")

## Why there is no sidecar, or nothing.
var fault: String

var _model: String
var _decision_period: int
var _command: PBCommand
# Spaces go through files, since no quoting of JSON holds on every system.
var _space_files: Array[FileAccess] = []


func _init(model: String, agent: Node, order: PBKeyOrder, decision_period: int) -> void:
	_model = model
	_decision_period = decision_period
	var actions := PBGameSpaces.actions_of(agent)
	var ordered := order.arrange(actions)
	if ordered.is_empty():
		fault = order.question(actions)
		return
	var words := PackedStringArray(["init", ProjectSettings.globalize_path(model), "--json"])
	words += PackedStringArray(["--decision-period", str(decision_period)])
	words += _space_option("--action-space", ordered)
	words += _space_option("--observation-space", PBGameSpaces.observations_of(agent))
	_command = PBCommand.new(words)
	fault = _command.fault


## Says whether the work is over.
func poll() -> bool:
	if fault:
		return true
	if _command.poll():
		return false
	if _command.succeeded:
		_announce()
	else:
		fault = "no sidecar could be written from get_action_space() and get_obs_space(). "
		fault += _command.complaint()
	return true


func stop() -> void:
	if _command:
		_command.stop()


func _space_option(option: String, space: Dictionary) -> PackedStringArray:
	if space.is_empty():
		return []
	var file := FileAccess.create_temp(FileAccess.WRITE, "game-" + option.trim_prefix("--"), "json")
	file.store_string(JSON.stringify(space, "", false, true))
	file.close()
	_space_files.append(file)
	return [option, file.get_path_absolute()]


func _announce() -> void:
	print(
		(
			"PolicyBridge: wrote %s from the game's spaces. Keep it with the model. "
			% PBModelFiles.sidecar_path(_model)
		),
		"Its decision_period is %d: change that if training used another." % _decision_period
	)
	for assumption: Variant in PBDocuments.list(_command.answer.get("assumptions")):
		print("PolicyBridge: assumed, since the model cannot confirm it: ", assumption)
