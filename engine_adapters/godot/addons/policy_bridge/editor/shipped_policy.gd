@tool
extends RefCounted
## One model's compiled form, brought up to date for the platform that is being exported to.

const PBCommand := preload("../internal/command.gd")
const PBDocuments := preload("../internal/documents.gd")
const PBModelFiles := preload("../internal/model_files.gd")

# The names of `compile --platform`, by Godot's feature tags.
const _PLATFORMS := {
	"linux.x86_64": "linux-x86_64",
	"linux.arm64": "linux-arm64",
	"windows.x86_64": "windows-x86_64",
	"windows.arm64": "windows-arm64",
	"macos": "macos",
	"android.arm64": "android-arm64",
	"android.x86_64": "android-x86_64",
}
# Of the files in which a model may keep its weights.
const _WEIGHT_EXTENSIONS: Array[String] = ["data", "onnx_data", "bin", "weights"]
const _POLL_MSEC := 20
const _MADE_WITH_FLAGS := (
	"It was compiled with flags (%s). Compile it yourself with those, "
	+ "or keep them in a sidecar with `policy-bridge init` and compile it once without them."
)

var script_path: String
## What the developer must hear before shipping.
var problems := PackedStringArray()
## The native libraries to ship, by their feature tags.
var libraries: Dictionary[String, String] = {}

var _model: String
var _features: PackedStringArray
var _script: GDScript


## A policy that has an extension already keeps it, whatever `wants_native` says.
func _init(model: String, features: PackedStringArray, wants_native: bool) -> void:
	_model = model
	_features = features
	script_path = PBModelFiles.compiled_path(model)
	if not model.begins_with("res://"):
		problems.append(
			"%s lies outside the project, so the game will lack it. Move it in." % model
		)
		return
	_read()
	if _can_compile() and (_fault() or not _has_crowd_step()):
		_compile_script()
	elif _fault():
		problems.append(_fault())
	if _script and (wants_native or FileAccess.file_exists(PBModelFiles.extension_path(model))):
		_provide_libraries()


func exists() -> bool:
	return _script != null


## Why the policy cannot draw its actions, or nothing.
func sampling_fault() -> String:
	if not exists():
		return ""
	if not _has_crowd_step():
		return "%s is too old to sample. Compile it again" % script_path
	return "" if _description().get("can_sample") else "%s cannot sample" % _model


func _read() -> void:
	_script = null
	if FileAccess.file_exists(script_path):
		# The editor may still hold the script as it was before the last compile.
		_script = ResourceLoader.load(script_path, "", ResourceLoader.CACHE_MODE_IGNORE)


func _fault() -> String:
	if _script:
		return PBModelFiles.staleness(_model, _script)
	var absence := PBModelFiles.absence(_model)
	return absence if absence else "%s is broken." % script_path


## Not if the script was made with further files, such as settings, whose flags we do not know.
func _can_compile() -> bool:
	if PBModelFiles.is_compiled(_model) or not FileAccess.file_exists(_model):
		return false
	return PBDocuments.object(_constant("SOURCE_SHA256")).keys().all(_belongs_to_model)


func _belongs_to_model(file: String) -> bool:
	if file.nocasecmp_to(PBModelFiles.sidecar_path(_model).get_file()) == 0:
		return true
	var is_weights := file.get_extension().to_lower() in _WEIGHT_EXTENSIONS
	return file == _model.get_file() or is_weights


## Why the script must stay as it is, or nothing: the model alone may give another policy.
func _reason_to_keep() -> String:
	var flags: Variant = _constant("FLAGS")
	if flags is Array:
		return _MADE_WITH_FLAGS % ", ".join(flags) if flags else ""
	# An older script does not record its flags. Unless it is stale, its revision tells.
	if _fault():
		return ""
	var command := _run(["inspect", "--json"])
	if not command.succeeded:
		return command.complaint()
	if command.answer.get("revision") == _description().get("revision"):
		return ""
	return _MADE_WITH_FLAGS % "such as --action-space"


func _compile_script() -> void:
	var may_have_had_flags := exists() and _constant("FLAGS") == null
	var earlier := _interface()
	var complaint := _compile([])
	if complaint and _fault():
		problems.append("%s Compiling it now failed: %s" % [_fault(), complaint])
	elif may_have_had_flags and _interface() != earlier:
		var changed := "%s has other observations or actions now that it is compiled again. "
		problems.append(changed % script_path + "If it needs flags, compile it with those.")


func _provide_libraries() -> void:
	var wanted := _PLATFORMS.keys().filter(_has_features)
	var complaint := "Run `policy-bridge compile` with `--native --platform` for it."
	_find_libraries()
	if libraries.size() < wanted.size() and _can_compile():
		var platforms := ",".join(wanted.map(func(tags: String) -> String: return _PLATFORMS[tags]))
		complaint = _compile(["--native", "--platform", platforms, "--no-check"])
		_find_libraries()
	if libraries.size() < wanted.size():
		var slow := "%s will run without its native library, and so more slowly. %s"
		problems.append(slow % [script_path, complaint])


## A library's name holds the hash of its policy, so a stale one is known by its name.
func _find_libraries() -> void:
	var native_class := PBDocuments.text(_constant("NATIVE_CLASS"))
	var listed := PBModelFiles.libraries(PBModelFiles.extension_path(_model), _has_features)
	libraries = {}
	for tags: String in listed:
		var path := listed[tags]
		if (
			native_class
			and path.get_file().containsn(native_class)
			and FileAccess.file_exists(path)
		):
			libraries[tags] = path


## Returns the compiler's complaint, or nothing.
func _compile(options: PackedStringArray) -> String:
	var reason := _reason_to_keep()
	if reason:
		return reason
	print("Policy Bridge is compiling ", _model)
	var words := PackedStringArray(["compile", "--to", "gdscript"]) + options
	var command := _run(
		words + PackedStringArray(["-o", ProjectSettings.globalize_path(script_path)])
	)
	_read()
	return "" if command.succeeded else command.complaint()


## Runs a command on the model, to its end.
func _run(words: PackedStringArray) -> PBCommand:
	var command := PBCommand.new(
		words + PackedStringArray([ProjectSettings.globalize_path(_model)])
	)
	while command.poll():
		OS.delay_msec(_POLL_MSEC)
	return command


func _has_features(tags: String) -> bool:
	return Array(tags.split(".")).all(func(tag: String) -> bool: return tag in _features)


func _has_crowd_step() -> bool:
	var is_step := func(method: Dictionary) -> bool: return method.name == "step"
	return _script != null and _script.get_script_method_list().any(is_step)


func _interface() -> Array:
	var description := _description()
	var fields := PBDocuments.list(description.get("observations"))
	fields += PBDocuments.list(description.get("actions"))
	return fields.map(func(field: Dictionary) -> Array: return [field.name, field.space])


func _description() -> Dictionary:
	return PBDocuments.parse(PBDocuments.text(_constant("DESCRIPTION")))


func _constant(name: String) -> Variant:
	return _script.get_script_constant_map().get(name) if _script else null
