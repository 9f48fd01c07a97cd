extends Node
## Adds a controller while the scene becomes ready, as a level's own script may.

const Controller := preload("controller.gd")

var spawned_mode := Controller.ControlModes.INHERIT_FROM_SYNC


func _ready() -> void:
	var controller := Controller.new()
	controller.control_mode = spawned_mode
	add_child(controller)
