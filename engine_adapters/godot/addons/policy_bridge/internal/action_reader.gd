extends RefCounted
## How a sidecar says that one action is read from an output's columns.

const PBDocuments := preload("documents.gd")
const PBField := preload("field.gd")

const _BOX_RULES: Array[String] = ["tanh", "rescale", "clip"]

var field: PBField
var output: String
## Why the action cannot be decoded, or nothing.
var fault: String

var _width := 0
var _columns := PackedInt32Array()
var _rules := PackedStringArray()
var _limits: PBField


## `widths` holds the width of each of the model's own outputs.
func _init(entry: Dictionary, widths: Dictionary[String, int]) -> void:
	field = PBField.new(entry)
	output = PBDocuments.text(entry.get("output"))
	for rule: Variant in PBDocuments.list(entry.get("rules")):
		_rules.append(str(rule).to_lower())
	if not field.is_valid:
		fault = "expected a name and a space, got %s" % JSON.stringify(entry).left(120)
	elif PBDocuments.list(entry.get("steps")) or "one_hot" in _rules:
		fault = "it has steps or the rule one_hot, which only Python runs. Run `policy-bridge bake`"
	elif not widths.has(output):
		var known := [output, PBDocuments.listing(widths.keys())]
		fault = "it reads '%s', which is not among the model's own outputs (%s)" % known
		fault += ". If the model needs repair, run `policy-bridge bake` on it"
	else:
		_width = widths[output]
		fault = _fault_in_rules()
		if not fault:
			fault = _read_columns(entry.get("columns"))
		if not fault and entry.get("limits") != null:
			fault = _read_limits(entry.limits)
	if not fault and _rules and not field.is_box():
		field.mask_size = field.total_choices()


## Every agent's action as a flat packed array, or a String that refuses the numbers.
## `mask` is empty, or has been checked.
func read(numbers: PackedFloat64Array, agents: int, mask: PackedByteArray) -> Variant:
	var values := []
	for agent: int in agents:
		var row := PackedFloat64Array()
		for column: int in _columns:
			row.append(numbers[agent * _width + column])
			if is_nan(row[-1]):
				return "expected numbers, got NaN in column %d of '%s'" % [column, output]
		if field.is_box():
			_finish_box(row)
		elif _rules:
			row = _choose(row, mask.slice(agent * field.mask_size, (agent + 1) * field.mask_size))
		var row_fault := field.fault_in(row)
		if row_fault:
			return row_fault
		values.append_array(Array(row))
	if field.dtype == "float32":
		return PackedFloat32Array(values)
	return PackedInt64Array(values)


func _fault_in_rules() -> String:
	var fitting: Array[String] = []
	if field.dtype == "float32":
		fitting = _BOX_RULES
	elif not field.is_box() and _rules.size() == 1:
		fitting.append("argmax")
		if range(field.size).all(func(index: int) -> bool: return field.choices(index) == 2):
			fitting.append("threshold")
	for rule: String in _rules:
		if rule not in fitting:
			return "%s takes the rules %s, got '%s'" % [field, PBDocuments.listing(fitting), rule]
	for index: int in field.size if "rescale" in _rules else 0:
		if not is_finite(field.high(index) - field.low(index)):
			return "rescale needs finite bounds. Give them"
	return ""


func _read_columns(columns: Variant) -> String:
	var needed := field.total_choices() if "argmax" in _rules else field.size
	if not PBDocuments.is_whole_list(columns, 0, _width - 1) or columns.size() != needed:
		return "expected %d columns below %d, got %s" % [needed, _width, str(columns).left(80)]
	_columns = PackedInt32Array(columns)
	return ""


func _read_limits(space: Variant) -> String:
	_limits = PBField.new({"name": field.name, "space": space})
	var are_floats := field.dtype == "float32" and _limits.dtype == "float32"
	if not (_limits.is_valid and are_floats and _limits.size == field.size):
		return "limits: expected float Boxes of one size, got %s" % JSON.stringify(space).left(80)
	return ""


func _finish_box(row: PackedFloat64Array) -> void:
	for rule: String in _rules:
		for index: int in row.size():
			var low := field.low(index)
			var high := field.high(index)
			match rule:
				"tanh":
					row[index] = tanh(row[index])
				"rescale":
					row[index] = low + (row[index] + 1.0) * (high - low) / 2.0
				"clip":
					row[index] = clampf(row[index], low, high)
	for index: int in row.size() if _limits else 0:
		row[index] = clampf(row[index], _limits.low(index), _limits.high(index))


func _choose(row: PackedFloat64Array, mask: PackedByteArray) -> PackedFloat64Array:
	var scores := row
	if _rules[0] == "threshold":
		# Off scores zero and comes first, so a switch is on only above zero.
		scores = PackedFloat64Array()
		for score: float in row:
			scores.append_array([0.0, score])
	var chosen := PackedFloat64Array()
	var offset := 0
	for index: int in field.size:
		var best := -1
		for at: int in range(offset, offset + field.choices(index)):
			if (mask.is_empty() or mask[at]) and (best < 0 or scores[at] > scores[best]):
				best = at
		chosen.append(field.start(index) + best - offset)
		offset += field.choices(index)
	return chosen
