@tool
extends RefCounted
## A `policy-bridge` command in a child process, which is watched without blocking.

const PBDocuments := preload("documents.gd")

const _PYTHON_VARIABLE := "POLICY_BRIDGE_PYTHON"
const _SETTINGS := "res://.policy_bridge/settings.json"
const _INSTALL := "Run `policy-bridge install godot` on this project, which records its Python."
const _LINE_FEED := 10

## Why the command could not be started, or nothing.
var fault: String
## The process's id, or 0 once it has ended.
var pid := 0
var succeeded := false
## The last line of JSON that it printed.
var answer := {}

var _output: FileAccess
var _errors: FileAccess
var _unread_output := PackedByteArray()
var _unread_errors := PackedByteArray()


func _init(arguments: PackedStringArray) -> void:
	var python := _find_python()
	if not python:
		fault = "No Python is known on this machine. " + _INSTALL
		return
	var words := PackedStringArray(["-X", "utf8", "-m", "bridge"]) + arguments
	var is_missing := python.is_absolute_path() and not FileAccess.file_exists(python)
	var process := {} if is_missing else OS.execute_with_pipe(python, words, false)
	if process.is_empty():
		fault = "%s cannot be started. %s" % [python, _INSTALL]
		return
	pid = process.pid
	_output = process.stdio
	_errors = process.stderr


## Reads what the process has printed, and says whether it still runs.
func poll() -> bool:
	if pid == 0:
		return false
	if not OS.is_process_running(pid):
		succeeded = OS.get_process_exit_code(pid) == 0
		pid = 0
	_drain(_errors, _unread_errors)
	_drain(_output, _unread_output)
	var end := _unread_output.rfind(_LINE_FEED) + 1
	for line: String in _unread_output.slice(0, end).get_string_from_utf8().split("\n", false):
		var document := PBDocuments.parse(line)
		answer = document if document else answer
	_unread_output = _unread_output.slice(end)
	return pid != 0


## The whole lines that it has printed as errors since the last call.
func take_errors() -> String:
	var end := _unread_errors.rfind(_LINE_FEED) + 1
	var text := _unread_errors.slice(0, end).get_string_from_utf8()
	_unread_errors = _unread_errors.slice(end)
	return text.strip_edges().trim_prefix("error: ")


## Why it failed, in its own words where it left some.
func complaint() -> String:
	var text := fault if fault else take_errors()
	if "No module named bridge" in text:
		return "%s. %s" % [text, _INSTALL]
	return text if text else "policy-bridge ended without a message."


func stop() -> void:
	if poll():
		OS.kill(pid)
		pid = 0


static func _find_python() -> String:
	var chosen := OS.get_environment(_PYTHON_VARIABLE)
	if chosen or not FileAccess.file_exists(_SETTINGS):
		return chosen
	return PBDocuments.text(PBDocuments.parse(PBDocuments.read_text(_SETTINGS)).get("python"))


static func _drain(pipe: FileAccess, unread: PackedByteArray) -> void:
	var chunk := pipe.get_buffer(4096)
	while not chunk.is_empty():
		unread.append_array(chunk)
		chunk = pipe.get_buffer(4096)
