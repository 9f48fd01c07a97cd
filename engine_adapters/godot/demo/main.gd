extends Node2D
## Launches one lander after another, and keeps the score. Tab shows or hides the overlay.

const Lander := preload("lander.gd")

const _LANDERS := 8
const _SECONDS_APART := 0.55
const _REST_SECONDS := 0.4
const _STARS := 90

var _landers: Array[Lander] = []
var _episodes := 0
var _finished := 0
var _landed := 0

@onready var _bridge: Node = $PolicyBridge
@onready var _score: Label = $Score


func _ready() -> void:
	for index: int in _LANDERS:
		var lander := Lander.new()
		lander.name = "Lander%d" % (index + 1)
		lander.color = Color.from_hsv(float(index) / _LANDERS, 0.45, 1.0)
		lander.hide()
		lander.finished.connect(_on_finished.bind(lander))
		add_child(lander)
		_landers.append(lander)


func _unhandled_key_input(event: InputEvent) -> void:
	if event.is_action_pressed(&"ui_focus_next"):
		_bridge.show_overlay = not _bridge.show_overlay


func _draw() -> void:
	var random := RandomNumberGenerator.new()
	random.seed = 1
	for _star: int in _STARS:
		var place := Vector2(random.randf_range(-560.0, 560.0), random.randf_range(-580.0, -20.0))
		draw_circle(place, random.randf_range(0.6, 1.5), Color(Color.WHITE, random.randf()))
	var reach := Lander.PAD_REACH * Lander.PIXELS_PER_METRE
	draw_rect(Rect2(-560, 0, 1120, 50), Color(0.2, 0.22, 0.3))
	draw_rect(Rect2(-reach, 0, 2.0 * reach, 7), Color.MEDIUM_SPRING_GREEN)


func _launch_after(seconds: float, lander: Lander) -> void:
	create_tween().tween_callback(_launch.bind(lander)).set_delay(seconds)


func _launch(lander: Lander) -> void:
	lander.launch(_episodes)
	lander.show()
	_episodes += 1


func _on_policy_loaded(_policy: String) -> void:
	for index: int in _LANDERS:
		_launch_after(index * _SECONDS_APART, _landers[index])


func _on_finished(landed: bool, lander: Lander) -> void:
	_finished += 1
	_landed += int(landed)
	_score.text = "Landed %d of %d" % [_landed, _finished]
	print(_score.text)
	_launch_after(_REST_SECONDS, lander)


func _on_fell_back(_agents: Array[Node], _code: String, message: String) -> void:
	if _episodes == 0:
		_score.text = message
