extends "served_policy.gd"
## A policy whose server we start, start again if it dies, and end with the game.

const PBCommand := preload("command.gd")
const PBLoopsBuild := preload("loops_build.gd")
const PBSidecarSetup := preload("sidecar_setup.gd")

# Asking the system about a process costs more than a small policy's step.
const _CHECK_MSEC := 20
# Two minutes, counted in checks so that a pause or a breakpoint does not use them up.
const _MOST_START_CHECKS := 6000
const _RESTART_MSEC := 500
const _FIRST_REPLY_USEC := 10_000_000
# For fewer agents, loops in C save less than half a millisecond.
const _LARGE_CROWD := 100

var _model: String
var _setup: PBSidecarSetup
var _server: PBCommand
var _is_serving := false
var _holds_game: bool
var _next_check_msec := 0
var _start_checks := 0


## `setup`, if there is one, must end before the server starts. With `holds_game`, the first call of
## [method describe] waits for both.
func _init(model: String, setup: PBSidecarSetup, holds_game: bool) -> void:
	super("", "", "")
	_model = model
	_setup = setup
	_holds_game = holds_game
	poll()


func poll() -> void:
	super()
	var now := Time.get_ticks_msec()
	if failure or now < _next_check_msec:
		return
	_next_check_msec = now + _CHECK_MSEC
	PBLoopsBuild.poll()
	_start_checks = 0 if _is_serving else _start_checks + 1
	if _start_checks > _MOST_START_CHECKS:
		_fail("its server did not start in time. Try `policy-bridge serve` on it in a terminal.")
	elif _setup:
		_watch_setup()
	elif _server:
		_watch_server()
	else:
		_start_server()


func describe(deadline_usec: int) -> PBResult:
	var deadline := deadline_usec
	if _holds_game:
		_holds_game = false
		while not failure and not _is_serving:
			OS.delay_msec(_CHECK_MSEC)
			poll()
		deadline = Time.get_ticks_usec() + _FIRST_REPLY_USEC
	if not failure and not _channel.has_valid_address():
		return PBResult.new(STARTING, "The server is starting.")
	return super(deadline)


## Unlike a server at an address, ours is near, and records no trace that numbers agents by row.
func works_alongside() -> bool:
	return true


## A compiled policy or a server at an address starts no build: the exported game runs those too,
## without the built loops, and must not be slower than it was in development.
func expect_agents(count: int) -> void:
	if count >= _LARGE_CROWD:
		PBLoopsBuild.start()


func status() -> String:
	if _is_serving:
		return super()
	return "no server" if failure else "starting the server"


func close() -> void:
	super()
	_stop_processes()


func _watch_setup() -> void:
	if not _setup.poll():
		return
	if _setup.fault:
		_fail(_setup.fault)
	_setup = null


func _start_server() -> void:
	# The name keeps an "=" in the path from being read as NAME=MODEL.
	var name := _model.get_file().get_basename().replace("=", "_")
	var served := "%s=%s" % [name, ProjectSettings.globalize_path(_model)]
	var words := PackedStringArray(["serve", "--bind", "tcp://127.0.0.1:0", "--watch", "--json"])
	words += PackedStringArray(["--exit-with", str(OS.get_process_id()), "--", served])
	_server = PBCommand.new(words)


func _watch_server() -> void:
	var is_running := _server.poll()
	if _is_serving:
		var news := _server.take_errors()
		if news:
			print("PolicyBridge: ", news)
		if not is_running:
			_schedule_restart()
	elif _server.answer.has("address"):
		_is_serving = true
		_channel.close()
		_channel = PBChannel.new(PBDocuments.text(_server.answer.address))
	elif not is_running:
		_fail(_server.complaint())


func _schedule_restart() -> void:
	_server = null
	_is_serving = false
	_next_check_msec = Time.get_ticks_msec() + _RESTART_MSEC


func _fail(reason: String) -> void:
	var text := reason.replace(ProjectSettings.globalize_path(_model), _model)
	failure = PBResult.new("bad_input", text if _model in text else "%s: %s" % [_model, text])
	_stop_processes()


func _stop_processes() -> void:
	if _setup:
		_setup.stop()
	if _server:
		_server.stop()
