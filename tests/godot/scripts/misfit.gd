extends Node
## An agent whose set_action() cannot be called with a Dictionary.

var received := []


func _ready() -> void:
	add_to_group("AGENT")


func get_obs() -> Array:
	return [10, 10]


func set_action(action: Array) -> void:
	received.append(action)
