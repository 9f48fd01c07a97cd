extends RefCounted
## One step's inputs: flat packed arrays that hold agent after agent.

const PBDescription := preload("description.gd")

var description: PBDescription
var agents := 0
var observations := {}
var masks: Dictionary[String, PackedByteArray] = {}
## Empty if every agent starts afresh.
var state := PackedFloat32Array()
var sampling_seed := -1
## Whether the game runs on while the step is taken.
var is_pipelined := false


func _init(policy: PBDescription) -> void:
	description = policy


func observations_of(agent: int) -> Dictionary:
	return _row(observations, agent)


func masks_of(agent: int) -> Dictionary:
	return _row(masks, agent)


func _row(tensors: Dictionary, agent: int) -> Dictionary:
	var row := {}
	for name: String in tensors:
		@warning_ignore("integer_division")
		var size: int = tensors[name].size() / agents
		row[name] = tensors[name].slice(agent * size, (agent + 1) * size)
	return row
