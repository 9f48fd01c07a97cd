extends Node2D
## A lander that must come down gently on the pad. train.py holds the same physics.
##
## Its own numbers are metres, seconds and radians, with y up and the pad at the origin.

signal finished(landed: bool)

const PIXELS_PER_METRE := 28.0
const PAD_REACH := 2.0

const _GRAVITY := 4.0
const _THRUST := 9.0
const _TURN_RATE := 1.5
const _SAFE_SPEED := 2.0
const _SAFE_TILT := 0.35
const _FIELD := Vector2(20.0, 22.0)
const _TIME_LIMIT := 15.0
const _HULL: Array[Vector2] = [
	Vector2(0, -38), Vector2(9, -26), Vector2(9, -9), Vector2(-9, -9), Vector2(-9, -26)
]

var color := Color.WHITE

var _place := Vector2.ZERO
var _velocity := Vector2.ZERO
var _age := 0.0
var _is_flying := false
var _engine := 0
var _steer := 1
var _reward := 0.0
var _trail := PackedVector2Array()


func _ready() -> void:
	add_to_group(&"AGENT")


func _physics_process(delta: float) -> void:
	if not _is_flying:
		return
	rotation += (_steer - 1) * _TURN_RATE * delta
	var push := _engine * _THRUST * Vector2(sin(rotation), cos(rotation))
	_velocity += (push - Vector2(0.0, _GRAVITY)) * delta
	_place += _velocity * delta
	_age += delta
	position = Vector2(_place.x, -maxf(_place.y, 0.0)) * PIXELS_PER_METRE
	_trail.append(position)
	queue_redraw()
	if _place.y <= 0.0 or absf(_place.x) > _FIELD.x or _place.y > _FIELD.y or _age > _TIME_LIMIT:
		_is_flying = false
		var is_gentle := _velocity.length() < _SAFE_SPEED and absf(rotation) < _SAFE_TILT
		var has_landed := _place.y <= 0.0 and absf(_place.x) < PAD_REACH and is_gentle
		_reward += float(has_landed)
		finished.emit(has_landed)


func _draw() -> void:
	if _trail.size() > 1:
		draw_polyline(transform.affine_inverse() * _trail, Color(color, 0.3), 1.5, true)
	if _engine and _is_flying:
		var tip := Vector2(0, randf_range(10.0, 18.0))
		draw_colored_polygon([Vector2(-5, -9), Vector2(5, -9), tip], Color.ORANGE)
	for side: int in [-1, 1]:
		draw_line(Vector2(7 * side, -12), Vector2(14 * side, 0), color, 2.0, true)
	draw_colored_polygon(_HULL, color)
	draw_circle(Vector2(0, -24), 3.5, Color.MIDNIGHT_BLUE)


## Starts the episode with this number, which is also its seed.
func launch(episode: int) -> void:
	var random := RandomNumberGenerator.new()
	random.seed = hash(episode)
	_place = Vector2(random.randf_range(-13.0, 13.0), random.randf_range(10.0, 16.0))
	_velocity = Vector2(random.randf_range(-3.0, 3.0), random.randf_range(-2.0, 1.0))
	rotation = random.randf_range(-0.5, 0.5)
	_age = 0.0
	_is_flying = true
	_trail.clear()
	set_action(get_neutral_action())


func get_obs() -> Dictionary:
	return {"obs": [_place / 10.0, _velocity / 5.0, rotation]}


func set_action(action: Dictionary) -> void:
	_engine = action.engine
	_steer = action.steer


func get_neutral_action() -> Dictionary:
	return {"engine": 0, "steer": 1}


## For `policy-bridge play`: a point for each landing.
func get_reward() -> float:
	return _reward


func zero_reward() -> void:
	_reward = 0.0
