extends SceneTree
## Steps crowds as the add-on does, and prints one line for each result.

const Adder := preload("adder.gd")
const Mixed := preload("mixed.gd")


func _init() -> void:
	print("@", [Adder.is_native(), Mixed.is_native()])
	var obs := {"speed": PackedFloat32Array([4, -1, 0, 3]), "gear": PackedByteArray([2, 1])}
	var states := PackedFloat32Array([2, -1])
	_show(Adder.step(2, obs))
	_show(Adder.step(2, obs, {"pick": PackedByteArray([0, 1, 1, 1, 0, 1])}, states))
	_show(Adder.step(0, {"speed": [], "gear": []}))
	_show(Adder.step(3, obs))
	_show(Adder.step(2, obs, {"pick": PackedByteArray([1, 1, 1, 0, 0, 0])}, states))
	_show(Adder.step(2, obs, {}, PackedFloat32Array([1])))
	_show(Adder.step(2, obs, {}, PackedFloat32Array([0, NAN])))
	_show(Adder.step(2, obs, {}, states, 7))
	_show(Adder.step(2, obs, {}, states, -2))
	_show(Adder.step(2, {"speed": PackedFloat64Array([4, -1, 0, INF]), "gear": [2, 1]}))
	print("@", states)
	_sample()
	_step_in_threads()
	quit()


func _show(result: Dictionary) -> void:
	if result.code:
		print("@", result.code, " ", result.message.get_slice(":", 0).get_slice(".", 0))
	else:
		var types: Array = result.actions.values().map(typeof).map(type_string)
		print("@", result.actions.values(), result.state, "" if result.state else types)


func _sample() -> void:
	var agent := Mixed.new()
	agent.sampling_seed = 5
	var drawn := []
	for step: int in 3:
		drawn.append(agent.act({"coin": [0.1, 0.0], "velocity": [0.0, 0.2]}))
	print("@", JSON.stringify(drawn))


func _step_in_threads() -> void:
	var numbers := PackedFloat32Array(range(64).map(func(index: int) -> float: return sin(index)))
	var obs := {"coin": numbers, "velocity": numbers}
	var work := func(step_seed: int) -> Array:
		var results := []
		for turn: int in 5:
			results.append(Mixed.step(32, obs, {}, PackedFloat32Array(), step_seed + turn))
		return results
	var threads: Array[Thread] = []
	for step_seed: int in 4:
		threads.append(Thread.new())
		threads[-1].start(work.bind(step_seed))
	var results := threads.map(func(thread: Thread) -> Array: return thread.wait_to_finish())
	print("@", results == range(4).map(work), " ", results[0] == results[1])
