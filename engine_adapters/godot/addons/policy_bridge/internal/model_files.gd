@tool
extends RefCounted
## The files that lie beside a model, in the editor and in an exported game.

const PBOnnxMetadata := preload("onnx_metadata.gd")

const _METADATA_KEY := "policy_bridge.sidecar"
const _SIDECAR := ".bridge.json"
const _COMPILED := ".policy.gd"

## A pack holds project.binary even when the editor's own executable runs it.
static var is_exported := (
	OS.has_feature("template") or FileAccess.file_exists("res://project.binary")
)


## The inspector stores a script's path as a uid, and scenes made on Windows have backslashes.
static func resolve(path: String) -> String:
	if path.begins_with("uid://") and ResourceUID.has_id(ResourceUID.text_to_id(path)):
		return ResourceUID.get_id_path(ResourceUID.text_to_id(path))
	var forward := path.replace("\\", "/")
	return (
		("res://" + forward if forward and forward.is_relative_path() else forward).simplify_path()
	)


static func is_compiled(path: String) -> bool:
	return path.get_extension().to_lower() == "gd"


static func compiled_path(model: String) -> String:
	return model if is_compiled(model) else model.get_basename() + _COMPILED


## The model that lies beside a compiled script, if there is one; otherwise `path` itself.
static func source_of(path: String) -> String:
	var model := path.trim_suffix(_COMPILED) + ".onnx"
	return model if path.ends_with(_COMPILED) and FileAccess.file_exists(model) else path


static func extension_path(model: String) -> String:
	return compiled_path(model).get_basename() + ".gdextension"


## The libraries of an extension by their feature tags, such as `linux.x86_64`, where those `fit`.
static func libraries(extension: String, fit: Callable) -> Dictionary[String, String]:
	var found: Dictionary[String, String] = {}
	var config := ConfigFile.new()
	if not FileAccess.file_exists(extension) or config.load(extension) != OK:
		return found
	if not config.has_section("libraries"):
		return found
	for tags: String in config.get_section_keys("libraries"):
		if fit.call(tags):
			var path := str(config.get_value("libraries", tags))
			found[tags] = (
				extension.get_base_dir().path_join(path) if path.is_relative_path() else path
			)
	return found


static func sidecar_path(model: String) -> String:
	return model.get_basename() + _SIDECAR


## Whether a sidecar lies beside the model, or is embedded in it.
static func has_sidecar(model: String) -> bool:
	var stem := model.get_file().get_basename()
	for file: String in DirAccess.get_files_at(model.get_base_dir()):
		if file.to_lower().ends_with(_SIDECAR) and file.left(-_SIDECAR.length()) == stem:
			return true
	return PBOnnxMetadata.has_key(model, _METADATA_KEY)


## Why the compiled form of `model` cannot be used, or nothing.
static func absence(model: String) -> String:
	var path := compiled_path(model)
	return "" if ResourceLoader.exists(path) else "%s is missing. %s" % [path, _remedy(model)]


## Why the compiled form of `model` is behind the files that it was made from, or nothing.
static func staleness(model: String, compiled: GDScript) -> String:
	var hashes: Dictionary = compiled.get_script_constant_map().get("SOURCE_SHA256", {})
	var names := hashes.keys()
	if not is_compiled(model):
		names += [model.get_file(), sidecar_path(model).get_file()]
	for name: String in names:
		var source := model.get_base_dir().path_join(name)
		if FileAccess.file_exists(source) and not _has_hash(source, hashes.get(name, "")):
			return "%s is older than %s. %s" % [compiled_path(model), source, _remedy(model)]
	var sidecar := sidecar_path(model)
	var has_model := not is_compiled(model) and FileAccess.file_exists(model)
	if has_model and hashes.has(sidecar.get_file()) and not FileAccess.file_exists(sidecar):
		var paths := [compiled_path(model), sidecar, _remedy(model)]
		return "%s was made from %s, which is gone. %s" % paths
	return ""


static func _has_hash(path: String, expected: String) -> bool:
	if FileAccess.get_sha256(path) == expected:
		return true
	if path.get_extension().to_lower() not in ["json", "yaml", "yml"]:
		return false
	# Git may have converted the line ends since, either way.
	var text := FileAccess.get_file_as_string(path).replace("\r\n", "\n")
	return expected in [text.sha256_text(), text.replace("\n", "\r\n").sha256_text()]


static func _remedy(model: String) -> String:
	var source := "MODEL" if is_compiled(model) else '"%s"' % model.trim_prefix("res://")
	return "Run `policy-bridge compile %s --to gdscript` in the project's folder." % source
