extends Node
## The least that an agent can be. All of them observe through one buffer, to save allocations.

static var _array := []
static var _floats := PackedFloat32Array()

var obs := []
var is_packed := false
## A sibling that this agent frees when it acts.
var victim := ""
## A sibling that this agent asks to decide when it acts.
var next := ""
var received := []


func _ready() -> void:
	add_to_group("AGENT")


func get_obs() -> Dictionary:
	var buffer: Variant = _floats if is_packed else _array
	buffer.clear()
	buffer.append_array(obs)
	return {"obs": buffer}


func set_action(action: Dictionary) -> void:
	received.append(action)
	if next:
		get_parent().get_node("Bridge").decide_now(get_parent().get_node(next))
	if victim:
		get_parent().get_node(victim).free()
		victim = ""
