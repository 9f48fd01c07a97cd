extends SceneTree
## For each line read, answers with microseconds: of one step by the "extension" or by the same
## "script" without it, or of the script's "load".

var _agents := int(FileAccess.get_file_as_string("res://agents.txt"))
var _observations := {}


func _init() -> void:
	var start := Time.get_ticks_usec()
	var script: GDScript = load("res://script.gd")
	var load_usec := Time.get_ticks_usec() - start
	var extension: GDScript = load("res://extension.gd")
	var observation: Dictionary = JSON.parse_string(script.DESCRIPTION).observations[0]
	var size: int = observation.shape.reduce(func(a: int, b: int) -> int: return a * b, _agents)
	var numbers := range(size).map(func(index: int) -> float: return sin(index))
	var is_image: bool = observation.dtype == "uint8"
	_observations[observation.name] = (
		PackedByteArray(range(size)) if is_image else PackedFloat32Array(numbers)
	)
	var agrees := absf(_first_action(script) - _first_action(extension)) < 1e-4
	while agrees and extension.is_native() and not script.is_native():
		var way := OS.read_string_from_stdin(64).strip_edges()
		if way.is_empty():
			break
		print("@", load_usec if way == "load" else _time(script if way == "script" else extension))
	quit()


func _first_action(policy: GDScript) -> float:
	return policy.step(_agents, _observations).actions.values()[0][0]


func _time(policy: GDScript) -> float:
	var start := Time.get_ticks_usec()
	var steps := 0
	while Time.get_ticks_usec() - start < 5000:
		policy.step(_agents, _observations)
		steps += 1
	return (Time.get_ticks_usec() - start) / float(steps)
