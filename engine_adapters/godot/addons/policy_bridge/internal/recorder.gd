extends RefCounted
## Writes a crowd's decisions as JSON Lines, which `policy-bridge parity` reads.

const PBDecision := preload("decision.gd")
const PBDescription := preload("description.gd")
const PBResult := preload("../result.gd")

var _folder: String
var _file: FileAccess
var _policy: PBDescription
var _has_failed := false


func _init(folder: String) -> void:
	_folder = folder


func record(decision: PBDecision, result: PBResult) -> void:
	# A trace holds one policy, so a replaced model gets a new one.
	if _policy != decision.batch.description and not _has_failed:
		_policy = decision.batch.description
		_open(_policy.name)
	if _has_failed:
		return
	for row: int in result.agents:
		var agent := decision.roster.agents[row]
		var line := {"source": "policy-bridge", "agent": agent.id, "reset": agent.answer() == null}
		_put(line, "obs/", decision.batch.observations_of(row))
		_put(line, "mask/", decision.batch.masks_of(row))
		_put(line, "action/", result.actions_of(row))
		if not _file.store_line(JSON.stringify(line, "", false, true)):
			_fail(_file.get_path())
			return
	# A game is as often killed as quit.
	_file.flush()


func _open(policy_name: String) -> void:
	DirAccess.make_dir_recursive_absolute(_folder)
	var stem := _folder.path_join(policy_name.validate_filename())
	var count := 1
	while not _try_to_create("%s-%d.jsonl" % [stem, count]):
		count += 1


## False if the name is taken. Godot cannot open a file only if it is new, but of two games that
## make one folder only one succeeds, so a folder serves as a lock.
func _try_to_create(path: String) -> bool:
	var lock := path + ".lock"
	var locking := DirAccess.make_dir_absolute(lock)
	if locking == ERR_ALREADY_EXISTS:
		return false
	var is_free := not FileAccess.file_exists(path)
	_file = FileAccess.open(path, FileAccess.WRITE) if is_free and locking == OK else null
	if locking == OK:
		DirAccess.remove_absolute(lock)
	if _file:
		print("PolicyBridge: recording to ", _file.get_path_absolute())
	elif is_free:
		_fail(path)
	return is_free


func _fail(path: String) -> void:
	_has_failed = true
	var advice := "Free some space, or choose another Trace Folder, such as user://traces."
	push_error("PolicyBridge: %s cannot be written. %s" % [path, advice])


static func _put(line: Dictionary, prefix: String, named: Dictionary) -> void:
	for name: String in named:
		# JSON.stringify writes a PackedByteArray as a string.
		var values: Variant = named[name]
		line[prefix + name] = Array(values) if values is PackedByteArray else values
