extends Node
## Like Godot RL Agents' Sync, it starts once the scene is ready. This one ends the game if it does.

@export var action_repeat := 8
@export var speed_up := 1.0
@export var onnx_model_path := ""


func _ready() -> void:
	await get_tree().root.ready
	get_tree().quit(1)


func _physics_process(_delta: float) -> void:
	get_tree().quit(1)
