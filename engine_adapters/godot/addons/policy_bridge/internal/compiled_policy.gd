extends "policy.gd"
## A policy in a script that `policy-bridge compile` wrote, which may use a native library.

const PBDocuments := preload("documents.gd")
const PBField := preload("field.gd")
const PBInputWatch := preload("input_watch.gd")
const PBModelFiles := preload("model_files.gd")

const _NO_TASK := -1

var _path: String
# One instance serves every agent, since each brings its own state.
var _instance: RefCounted
var _watch: PBInputWatch
# While a task is open, only its thread touches `_instance` and `_result`.
var _task := _NO_TASK
var _result: PBResult


func _init(path: String) -> void:
	_path = path
	_load_extension()
	var script := load(path) as GDScript
	var constants := script.get_script_constant_map() if script else {}
	var described := PBDescription.new(
		PBDocuments.parse(PBDocuments.text(constants.get("DESCRIPTION")))
	)
	if described.is_valid and script.can_instantiate():
		description = described
		_instance = script.new()
		_watch = PBInputWatch.new(description)
	else:
		var expected := "%s: expected a script that `policy-bridge compile --to gdscript` wrote."
		failure = PBResult.new("bad_input", expected % path)


func begin_step(batch: PBBatch) -> void:
	_watch.inspect(batch)
	if batch.is_pipelined:
		_task = WorkerThreadPool.add_task(_run.bind(batch), true, "Policy Bridge")
	else:
		_run(batch)


func is_answered() -> bool:
	return _task == _NO_TASK or WorkerThreadPool.is_task_completed(_task)


## It has no deadline: a policy that is always late would otherwise never act.
func finish_step(_deadline_usec: int) -> PBResult:
	_await_task()
	return failure if failure else _result


func status() -> String:
	var is_native: bool = _instance and _instance.has_method(&"is_native") and _instance.is_native()
	return "%s, %s" % ["native" if is_native else "compiled", _path]


func close() -> void:
	_await_task()
	super()


func _await_task() -> void:
	if _task != _NO_TASK:
		WorkerThreadPool.wait_for_task_completion(_task)
		_task = _NO_TASK


## Godot loads only the extensions that the editor knew of before the game was run or exported.
func _load_extension() -> void:
	var extension := PBModelFiles.extension_path(_path)
	if GDExtensionManager.is_extension_loaded(extension):
		return
	var fits := func(tags: String) -> bool: return Array(tags.split(".")).all(OS.has_feature)
	if PBModelFiles.libraries(extension, fits):
		GDExtensionManager.load_extension(extension)


func _run(batch: PBBatch) -> void:
	_result = _step(batch) if _instance.has_method(&"step") else _step_one_by_one(batch)


func _step(batch: PBBatch) -> PBResult:
	var answer: Dictionary = _instance.step(
		batch.agents, batch.observations, batch.masks, batch.state, batch.sampling_seed
	)
	var result := PBResult.new(answer.code, answer.message)
	if result.ok:
		result.agents = batch.agents
		result.state = answer.state
		for field: PBField in description.actions.values():
			result._add(field, answer.actions[field.name])
	return result


## For the scripts of release 0.1, which have only act().
func _step_one_by_one(batch: PBBatch) -> PBResult:
	if batch.sampling_seed >= 0:
		var advice := "%s is too old to sample. Compile it again, or set Sampling Seed to -1."
		return PBResult.new("cannot_sample", advice % _path)
	var result := PBResult.new()
	var rows: Array[Dictionary] = []
	var size := description.state_size
	for agent: int in batch.agents:
		if batch.state:
			_instance.state = batch.state.slice(agent * size, (agent + 1) * size)
		elif size > 0:
			_instance.reset()
		rows.append(_instance.act(batch.observations_of(agent), batch.masks_of(agent)))
		if rows[-1].is_empty():
			var error: String = _instance.error
			return PBResult.new(
				"bad_observation" if error.begins_with("obs") else "bad_output", error
			)
		result.state.append_array(_instance.state)
	result.agents = batch.agents
	for field: PBField in description.actions.values():
		result._add(field, _column(field, rows))
	return result


static func _column(field: PBField, rows: Array[Dictionary]) -> Variant:
	var values := []
	for row: Dictionary in rows:
		var value: Variant = row[field.name]
		values.append_array(value if value is Array else [value])
	if field.dtype == "float32":
		return PackedFloat32Array(values)
	return PackedInt64Array(values)
