@tool
extends RefCounted
## What the editor shows beside a PolicyBridge node that is not set up yet.

const PBModelFiles := preload("model_files.gd")
const PBSyncWatch := preload("sync_watch.gd")

const _PLUGIN := "res://addons/policy_bridge/plugin.cfg"


static func warnings(node: Node, model_path: String, address: String) -> PackedStringArray:
	var found := PackedStringArray()
	var model := PBModelFiles.resolve(model_path)
	if not model and not address and not _has_model_in_sync(node):
		found.append("Set Model Path, unless every agent has its own Onnx Model Path.")
	elif model and not FileAccess.file_exists(model):
		found.append("Model Path: %s does not exist." % model)
	if _PLUGIN not in ProjectSettings.get_setting("editor_plugins/enabled", []):
		found.append("Enable the Policy Bridge plugin, which checks and packs policies on export.")
	return found


static func _has_model_in_sync(node: Node) -> bool:
	var siblings := node.get_parent().get_children() if node.get_parent() else ([] as Array[Node])
	for sibling: Node in siblings:
		if PBSyncWatch.is_sync(sibling) and sibling.get(&"onnx_model_path"):
			return true
	return false
