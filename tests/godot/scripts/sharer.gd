extends Node
## The least that an agent can be. All of them observe through one buffer, to save allocations.

static var _array := []
static var _floats := PackedFloat32Array()

var obs := []
var is_packed := false
## A sibling that this agent frees when it acts.
var victim := ""
## Whether it puts the victim aside until the frame ends, as a pool would.
var only_unparents := false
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
		var sibling := get_parent().get_node(victim)
		get_parent().remove_child(sibling)
		if only_unparents:
			sibling.queue_free()
		else:
			sibling.free()
		victim = ""
