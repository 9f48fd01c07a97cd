@tool
extends EditorExportPlugin
## Compiles and packs each model that the game names, and warns of what would fail once exported.

const PBModelFiles := preload("../internal/model_files.gd")
const PBModelSearch := preload("model_search.gd")
const PBNode := preload("../policy_bridge.gd")
const PBShippedPolicy := preload("shipped_policy.gd")

const _ADD_ON := "res://addons/policy_bridge"
const _HIDDEN_DATA_SETTING := "application/config/use_hidden_project_data_directory"
const _NATIVE_OPTION := "policy_bridge/native_libraries"

var _target: String
var _features: PackedStringArray
var _is_add_on_packed := false
# By the path of the compiled script.
var _policies: Dictionary[String, PBShippedPolicy] = {}
# The PolicyBridge nodes that sample: the scene of each, and the models that it may play.
var _samplers: Array[Dictionary] = []
var _libraries_packed: Dictionary[String, bool] = {}
# The list of extensions as it was before we took any off it, or empty.
var _whole_list := ""


func _get_name() -> String:
	# Plugins run in the order of their names, and those called GDExtension and GDScript would
	# pack a policy's files as they were before we compiled it.
	return "Bridge for policies"


func _supports_platform(_platform: EditorExportPlatform) -> bool:
	return true


func _get_export_options(_platform: EditorExportPlatform) -> Array[Dictionary]:
	return [{"option": {"name": _NATIVE_OPTION, "type": TYPE_BOOL}, "default_value": false}]


func _export_begin(features: PackedStringArray, _debug: bool, path: String, _flags: int) -> void:
	_target = path
	_features = features
	_is_add_on_packed = false
	_policies = {}
	_samplers = []
	_libraries_packed = {}


func _export_file(path: String, type: String, _file_features: PackedStringArray) -> void:
	if path.begins_with(_ADD_ON):
		return
	if path.ends_with(".policy.gd") or path.ends_with(".policy.gdextension"):
		_ship(path.get_basename() + ".gd")
		skip()
		return
	var found := PBModelSearch.new(path, type)
	if found.models or found.bridges:
		_pack_add_on()
	for model: String in found.models:
		_ship(model)
	for bridge: Dictionary in found.bridges:
		_check(bridge, path)


func _export_end() -> void:
	if _whole_list:
		_write_list(_whole_list)
		_whole_list = ""
	for sampler: Dictionary in _samplers:
		for policy: PBShippedPolicy in _policies.values():
			var fault := policy.sampling_fault()
			if fault and sampler.script_path in ["", policy.script_path]:
				var advice := "Its agents will only take their fallback; or set it to -1."
				_warn("%s has a Sampling Seed, but %s. %s" % [sampler.scene, fault, advice])


func _ship(model: String) -> void:
	var script_path := PBModelFiles.compiled_path(model)
	if _policies.has(script_path):
		return
	var wants_native := is_same(get_option(_NATIVE_OPTION), true)
	var policy := PBShippedPolicy.new(PBModelFiles.source_of(model), _features, wants_native)
	_policies[script_path] = policy
	for problem: String in policy.problems:
		_warn(problem)
	if policy.exists():
		_pack(script_path)
	if policy.libraries:
		_pack_extension(PBModelFiles.extension_path(model), policy.libraries)
	else:
		_unlist(PBModelFiles.extension_path(model))


## The libraries go beside the game, and the packed extension lists no others.
func _pack_extension(path: String, libraries: Dictionary[String, String]) -> void:
	var extension := ConfigFile.new()
	extension.load(path)
	extension.erase_section("libraries")
	for tags: String in libraries:
		var library := libraries[tags]
		extension.set_value("libraries", tags, "res://" + library.get_file())
		# Two copies of one policy have one library.
		if not _libraries_packed.has(tags + library.get_file()):
			_libraries_packed[tags + library.get_file()] = true
			_pack_library(library, tags)
	add_file(path, extension.encode_to_text().to_utf8_buffer(), false)


func _pack_library(library: String, tags: String) -> void:
	add_shared_object(library, tags.split("."), "")
	# Godot copies libraries only when it exports a whole game.
	if _target.get_extension() == "pck":
		var copy := _target.get_base_dir().path_join(library.get_file())
		if DirAccess.copy_absolute(library, copy) != OK:
			_warn("%s could not be written, so its policy will run more slowly." % copy)


## Godot packs its list of extensions last, and keeps on it those that a plugin has left out. The
## game would then log errors as it starts.
func _unlist(extension: String) -> void:
	if not FileAccess.file_exists(_list_path()):
		return
	var listed := FileAccess.get_file_as_string(_list_path())
	if extension in listed.split("\n"):
		_whole_list = _whole_list if _whole_list else listed
		_write_list(listed.replace(extension + "\n", ""))


func _write_list(text: String) -> void:
	FileAccess.open(_list_path(), FileAccess.WRITE).store_string(text)


func _list_path() -> String:
	var is_hidden: bool = ProjectSettings.get_setting(_HIDDEN_DATA_SETTING)
	return "res://%s/extension_list.cfg" % (".godot" if is_hidden else "godot")


func _check(bridge: Dictionary, scene: String) -> void:
	var needs_server: bool = bridge.get("runtime") == PBNode.Runtime.SERVER
	var has_address := bridge.has("address")
	if needs_server and not has_address:
		_warn("%s has Runtime set to Server, which needs Python. Set it to Automatic." % scene)
	elif has_address and "web" in _features and (needs_server or not bridge.has("model_path")):
		_warn("%s uses a server, but on the web Godot has no sockets. Set Model Path." % scene)
	if str(bridge.get("trace_folder")).begins_with("res://"):
		_warn("%s has a Trace Folder in res://, which an exported game cannot write to." % scene)
	if bridge.get("sampling_seed", -1) >= 0 and not needs_server:
		var model := PBModelFiles.resolve(bridge.get("model_path", ""))
		var script_path := PBModelFiles.compiled_path(model) if model else ""
		_samplers.append({"scene": scene, "script_path": script_path})


## Godot does not count a preloaded script as a dependency.
func _pack_add_on() -> void:
	var filter := get_export_preset().get_export_filter()
	if _is_add_on_packed or filter == EditorExportPreset.EXPORT_ALL_RESOURCES:
		return
	_is_add_on_packed = true
	for folder: String in [_ADD_ON, _ADD_ON.path_join("internal")]:
		for file: String in DirAccess.get_files_at(folder):
			if file.get_extension() == "gd":
				_pack(folder.path_join(file))


func _pack(path: String) -> void:
	add_file(path, FileAccess.get_file_as_bytes(path), false)


func _warn(message: String) -> void:
	var warning := EditorExportPlatform.EXPORT_MESSAGE_WARNING
	get_export_platform().add_message(warning, "Policy Bridge", message)
