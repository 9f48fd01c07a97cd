extends Node
## An agent that is freed with its parent while it observes.

var received := []


func _ready() -> void:
	add_to_group("AGENT")


func get_obs() -> Array:
	var parent := Node.new()
	get_parent().remove_child(self)
	parent.add_child(self)
	parent.free()
	return [1, 1]


func get_done() -> bool:
	return true


func set_done_false() -> void:
	pass


func set_action(action: Dictionary) -> void:
	received.append(action)
