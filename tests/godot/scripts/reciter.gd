extends Node
## A plain agent that observes a value written in Godot's own notation, which JSON cannot carry.

var literal := ""
var is_read_only := false
var received := []
## The files from which get_obs() and set_action() were last called.
var callers := ["", ""]


func _ready() -> void:
	add_to_group("AGENT")


func get_obs() -> Variant:
	callers[0] = get_stack()[1].source.get_file()
	var observed: Variant = str_to_var(literal)
	if is_read_only:
		observed.make_read_only()
	return observed


func set_action(action: Dictionary) -> void:
	callers[1] = get_stack()[1].source.get_file()
	received.append(action)
