extends Node
## A paddle catches red balls and ignores blue ones. The policy sees nothing but the picture.
##
## Headless Godot renders nothing, so the picture is painted here: as RGBA, like a camera's.

const _SIDE := 16
const _BALLS := 100

var _random := RandomNumberGenerator.new()
var _ball: int
var _decoy: int
var _height: int
var _paddle: int
var _dropped := 0
var _caught := 0


func _ready() -> void:
	_random.seed = 1
	_drop()
	add_to_group(&"AGENT")


func get_obs() -> Image:
	var picture := Image.create_empty(_SIDE, _SIDE, false, Image.FORMAT_RGBA8)
	picture.fill(Color.BLACK)
	picture.fill_rect(Rect2i(_decoy, _height, 1, 2), Color.BLUE)
	picture.fill_rect(Rect2i(_ball, _height, 1, 2), Color.RED)
	picture.fill_rect(Rect2i(_paddle - 1, _SIDE - 1, 3, 1), Color.GREEN)
	return picture


func set_action(action: Dictionary) -> void:
	var plays_at_random := "random" in OS.get_cmdline_user_args()
	var move: int = _random.randi_range(0, 2) if plays_at_random else action.action
	_paddle = clampi(_paddle + move - 1, 1, _SIDE - 2)
	_height += 1
	if _height < _SIDE - 2:
		return
	_caught += int(absi(_ball - _paddle) <= 1)
	if _dropped < _BALLS:
		_drop()
		return
	var is_native: bool = load("res://%s.policy.gd" % "catch").is_native()
	print("Caught %d of %d, native: %s" % [_caught, _dropped, is_native])
	get_tree().quit()


func _drop() -> void:
	_ball = _random.randi_range(0, _SIDE - 1)
	_decoy = _random.randi_range(0, _SIDE - 1)
	_height = 0
	_paddle = _SIDE >> 1
	_dropped += 1
