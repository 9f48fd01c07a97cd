extends RefCounted
## The two loops over a crowd, in C. Every policy's extension has them, and any one serves all.
## Where there is none, loops_build.gd may load them alone.

const PBField := preload("field.gd")
const PBResult := preload("../result.gd")
const PBRoster := preload("roster.gd")

const _CLASS := &"PolicyBridgeLoops1"


static func are_loaded() -> bool:
	return ClassDB.class_exists(_CLASS)


## For a lone agent, calling into C costs more than the script's loop.
static func are_worth_it(nodes: Array[Node]) -> bool:
	return nodes.size() > 1 and are_loaded()


## Fills the empty `column` with one observation of floats, and says whether it could run at all.
##
## `callbacks` are three functions of a row. The first is asked whether to admit an agent that is
## done or needs care. The second is also given what an agent observed, unless that is a flat array
## of `field.size` numbers, and returns one or null. The third hears of each agent that is left out.
static func observe(
	roster: PBRoster,
	field: PBField,
	column: PackedFloat32Array,
	is_in_turn: bool,
	callbacks: Array[Callable]
) -> bool:
	var arguments := [_CLASS, &"observe", roster.nodes, column, field.name, field.size]
	arguments.append_array([is_in_turn, roster.needs_care, roster.all_track_done])
	arguments.append_array(callbacks)
	return ClassDB.callv(&"class_call_static", arguments)


## Calls each node's set_action(), and returns how many rows are done. It stops before a call that
## Godot refuses, so that the script's loop meets the same error and reports it.
static func hand_out(nodes: Array[Node], fields: Array, result: PBResult, as_floats: bool) -> int:
	if not are_worth_it(nodes):
		return 0
	var arguments := [_CLASS, &"hand_out", nodes, as_floats]
	for field: PBField in fields:
		var width := 0 if field.kind == "discrete" else field.size
		arguments.append_array([field.name, result.actions[field.name], width])
	return ClassDB.callv(&"class_call_static", arguments)
