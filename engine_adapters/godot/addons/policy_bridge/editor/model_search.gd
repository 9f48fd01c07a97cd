@tool
extends RefCounted
## Finding the models that a scene or a script names, and the PolicyBridge nodes in a scene.

const PBModelFiles := preload("../internal/model_files.gd")
const PBNode := preload("../policy_bridge.gd")

const _MODEL := r"(?i)\.(onnx|tflite|policy\.gd)$"
const _MODEL_IN_CODE := r"(?i)[\"'](res://[^\"'%{\n]+\.(?:onnx|tflite|policy\.gd))[\"']"

var models := PackedStringArray()
## Each PolicyBridge node's properties, where they are not the defaults.
var bridges: Array[Dictionary] = []


func _init(path: String, type: String) -> void:
	if type == "PackedScene" and path.get_extension() in ["tscn", "scn"]:
		var scene := load(path) as PackedScene
		if scene:
			_search_scene(scene.get_state())
	elif type == "GDScript":
		var pattern := RegEx.create_from_string(_MODEL_IN_CODE)
		for line: String in FileAccess.get_file_as_string(path).split("\n"):
			for found: RegExMatch in pattern.search_all(line.get_slice("#", 0)):
				models.append(PBModelFiles.resolve(found.get_string(1)))


func _search_scene(scene: SceneState) -> void:
	var others: Array[Dictionary] = []
	for node: int in scene.get_node_count():
		var properties := {}
		for index: int in scene.get_node_property_count(node):
			var name := scene.get_node_property_name(node, index)
			properties[String(name)] = scene.get_node_property_value(node, index)
		(bridges if _is_bridge(properties) else others).append(properties)
	var has_model := bridges.any(func(bridge: Dictionary) -> bool: return bridge.has("model_path"))
	for properties: Dictionary in bridges + others:
		_note(properties.get("model_path"))
		# The node's own model comes before Sync's, which is often a path on someone's machine.
		if not (has_model and _is_sync(properties)):
			_note(properties.get("onnx_model_path"))


func _note(value: Variant) -> void:
	var path := PBModelFiles.resolve(value) if value is String else ""
	if RegEx.create_from_string(_MODEL).search(path):
		models.append(path)


## An instance of another scene lists only what it changes, and so no script.
static func _is_bridge(properties: Dictionary) -> bool:
	var script := properties.get("script") as Script
	while script and script != PBNode:
		script = script.get_base_script()
	return script != null or (properties.has("sampling_seed") and not properties.has("script"))


static func _is_sync(properties: Dictionary) -> bool:
	var script := properties.get("script") as Script
	var is_speed_up := func(property: Dictionary) -> bool: return property.name == "speed_up"
	return script != null and script.get_script_property_list().any(is_speed_up)
