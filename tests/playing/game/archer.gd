class_name Archer
extends Node
## Sees three numbers, and at each tick earns 1 less its squared error in repeating them.

const _RED_AND_WHITE := [255, 0, 0, 10, 255, 255, 255, 20]

var onnx_model_path := ""
var reward := 0.0

var _target := Vector3.ZERO
var _aim := Vector3.ZERO
var _variant := OS.get_environment("GAME_VARIANT")


func _ready() -> void:
	add_to_group("AGENT")


func _physics_process(_delta: float) -> void:
	reward += 1.0 - _aim.distance_squared_to(_target)


func get_obs() -> Dictionary:
	_target = Vector3(randf_range(-1, 1), randf_range(-1, 1), randf_range(-1, 1))
	match _variant:
		"short":
			return {"obs": [0.0]}
		"nan":
			return {"obs": [0.0, NAN, 0.0]}
		"text":
			return {"obs": [0.0, "north", 0.0]}
		"image":
			var image := Image.create_from_data(2, 1, false, Image.FORMAT_RGBA8, _RED_AND_WHITE)
			image.generate_mipmaps()
			return {"obs": image}
		"crash":
			get_tree().quit(3)
	return {"obs": [_target]}


func set_action(action: Dictionary) -> void:
	_aim = Vector3(action.yaw[0], action.draw[0], action.pitch[0])


func get_action_space() -> Dictionary:
	var one := {"size": 1, "action_type": "continuous"}
	return {"draw": one, "pitch": one, "yaw": one}


func get_reward() -> float:
	return reward


func zero_reward() -> void:
	reward = 0.0
