extends RefCounted
## Has the loops over a crowd built for this machine while the game plays on, and loads them.

const PBCommand := preload("command.gd")
const PBDocuments := preload("documents.gd")
const PBModelFiles := preload("model_files.gd")
const PBNativeLoops := preload("native_loops.gd")

# Among Godot's caches, which are neither exported nor kept in version control.
const _FOLDER := "res://.godot/policy_bridge"

static var _command: PBCommand
static var _has_failed := false


static func start() -> void:
	if _command or _has_failed or PBModelFiles.is_exported or PBNativeLoops.are_loaded():
		return
	_command = PBCommand.new(["godot-loops", "--", ProjectSettings.globalize_path(_FOLDER)])


static func poll() -> void:
	if not _command or _command.poll():
		return
	var ended := _command
	_command = null
	if ended.succeeded and not PBNativeLoops.are_loaded():
		GDExtensionManager.load_extension(PBDocuments.text(ended.answer.get("extension")))
	_has_failed = not PBNativeLoops.are_loaded()
	if _has_failed:
		var reason := "This Godot cannot use them." if ended.succeeded else ended.complaint()
		print(
			"PolicyBridge: the loops over a large crowd stay in GDScript, which is slower. ", reason
		)
