extends Node
## A stand-in for Godot RL Agents' Sync node, with no class_name, as most copies of it have.

enum ControlModes { HUMAN, TRAINING, ONNX_INFERENCE }

const _CONTROLLER_MODES: Array[int] = [1, 2, 3]

@export var control_mode := ControlModes.TRAINING
@export var action_repeat := 8
@export var speed_up := 1.0
@export var onnx_model_path := ""

## What it will find when it dials.
var has_trainer := false
var connected := false
var initialized := false
var ticks := 0


func _ready() -> void:
	await get_parent().ready
	Engine.physics_ticks_per_second = int(60 * speed_up)
	Engine.time_scale = speed_up
	for agent: Node in get_tree().get_nodes_in_group("AGENT"):
		agent.control_mode = _CONTROLLER_MODES[control_mode]
	assert(control_mode != ControlModes.ONNX_INFERENCE, "This needs a .NET build of Godot.")
	connected = has_trainer
	initialized = true


func _physics_process(_delta: float) -> void:
	ticks += 1
