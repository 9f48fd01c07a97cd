extends RefCounted
## One named observation or action, and the values that it can take.

const PBDocuments := preload("documents.gd")

const _MAX_START := 1 << 24
const _LONGEST_LOOP := 256
const _PIXEL_BYTES := 16

var name: String
## box, discrete, multi_discrete or multi_binary.
var kind: String
## The type in which its values travel.
var dtype: String
## One agent's shape, and how many numbers that is.
var shape: Array[int] = []
var size := 0
var mask_size := 0
## "expected" if training had masks for this action, "required" if it must have one, or empty.
var mask_need: String
## Whether it is an image whose pixels run from 0 to 1.
var has_unit_pixels := false
## A name for each entry of a box, or none.
var labels := PackedStringArray()
## Whether the entry that it was made from makes sense.
var is_valid := false

var _variable_length := false
var _choices := PackedInt64Array()
var _starts := PackedInt64Array()
var _low: Variant
var _high: Variant


## `entry` is an observation or an action of a description or a sidecar.
func _init(entry: Dictionary) -> void:
	var space := PBDocuments.object(entry.get("space"))
	name = PBDocuments.text(entry.get("name"))
	kind = PBDocuments.text(space.get("type")).to_lower()
	_variable_length = is_same(entry.get("variable_length"), true)
	is_valid = _read_space(space) and not name.is_empty()
	if is_valid and PBDocuments.is_whole(entry.get("mask_size"), 1) and not is_box():
		mask_size = entry.mask_size
		is_valid = mask_size == total_choices()
	mask_need = PBDocuments.text(entry.get("masks")).to_lower()
	has_unit_pixels = is_same(entry.get("unit_pixels"), true) and dtype == "float32"
	var names := PBDocuments.list(space.get("labels"))
	if names.size() == size:
		labels = PackedStringArray(names)
	if entry.get("dtype") is String:
		dtype = entry.dtype


func _to_string() -> String:
	if kind == "discrete":
		var counted := " counted from %d" % _starts[0] if _starts[0] else ""
		return "one of %d choices%s" % [_choices[0], counted]
	if is_box():
		return "%d number%s" % [size, "s" if size > 1 else ""]
	return "a %s of %d" % [kind, size]


## Whether none is NaN or infinite.
static func are_finite(values: PackedFloat32Array) -> bool:
	# An average can also overflow, so only a finite one settles the question.
	if values.size() > _LONGEST_LOOP and are_finite(_averages(values)):
		return true
	# Float32 values cannot overflow this sum, which is a float64.
	var total := 0.0
	for value: float in values:
		total += value
	return is_finite(total)


## Four averages that together cover all of `values`. Godot has no native sum of an array, but it
## averages an image's pixels for its smallest mipmap, many times as fast as a loop.
static func _averages(values: PackedFloat32Array) -> PackedFloat32Array:
	var bytes := values.to_byte_array()
	# Halving any other width would drop pixels.
	var width := nearest_po2(ceili(float(bytes.size()) / _PIXEL_BYTES))
	bytes.resize(width * _PIXEL_BYTES)
	var image := Image.create_from_data(width, 1, false, Image.FORMAT_RGBAF, bytes)
	image.generate_mipmaps()
	return image.get_data().slice(-_PIXEL_BYTES).to_float32_array()


func is_box() -> bool:
	return kind == "box"


## How many choices the entry at `index` has.
func choices(index: int) -> int:
	return 2 if kind == "multi_binary" else _choices[index]


func total_choices() -> int:
	if kind == "multi_binary":
		return 2 * size
	var total := 0
	for count: int in _choices:
		total += count
	return total


## The value of the first choice of the entry at `index`.
func start(index: int) -> int:
	return _starts[index] if _starts else 0


func low(index: int) -> float:
	return _bound(_low, index, -INF)


func high(index: int) -> float:
	return _bound(_high, index, INF)


## Whether `count` numbers are a shorter list of entities, which rows of zeros may fill.
func can_pad(count: int) -> bool:
	return _variable_length and shape.size() == 2 and count < size and count % shape[1] == 0


## The valid value that lies nearest to all zeros.
func nearest_zero() -> PackedFloat64Array:
	var values := PackedFloat64Array()
	for index: int in size:
		if is_box():
			values.append(clampf(0.0, low(index), high(index)))
		else:
			values.append(clampi(0, start(index), start(index) + choices(index) - 1))
	return values


## What is wrong with one agent's flat values, or nothing. A box's bounds are not enforced.
func fault_in(values: Variant) -> String:
	if is_box() and dtype == "float32" and values is PackedFloat32Array and are_finite(values):
		return ""
	for index: int in size:
		var value: float = values[index]
		if not is_finite(value):
			var got := "NaN" if is_nan(value) else "infinity"
			return "expected finite numbers, got %s at index %d" % [got, index]
		if not is_box():
			var last := start(index) + choices(index) - 1
			if not PBDocuments.is_whole(value, start(index), last):
				return "expected a choice from %d to %d, got %s" % [start(index), last, value]
		elif dtype != "float32" and value != floorf(value):
			return "expected whole numbers, got %s at index %d" % [value, index]
	return ""


## Whether each of many agents' whole numbers is one of its entry's choices.
func are_choices(values: Variant) -> bool:
	for index: int in size:
		var first := start(index)
		var end := first + choices(index)
		for at: int in range(index, len(values), size):
			var value: int = values[at]
			if value < first or value >= end:
				return false
	return true


## What is wrong with one agent's mask, or nothing.
func fault_in_mask(mask: PackedByteArray) -> String:
	if mask.size() != mask_size:
		return "expected %d entries, got %d" % [mask_size, mask.size()]
	var offset := 0
	for index: int in size:
		var allowed := mask.find(1, offset)
		offset += choices(index)
		if allowed < 0 or allowed >= offset:
			return "it allows nothing. Allow at least one choice in each branch"
	return ""


func _read_space(space: Dictionary) -> bool:
	var axes: Variant = space.get("shape")
	match kind:
		"box":
			var declared := PBDocuments.text(space.get("dtype", "float32")).to_lower()
			dtype = "float32" if declared.begins_with("float") or not declared else declared
			_low = space.get("low")
			_high = space.get("high")
			return _read_shape(axes) and _is_bound(_low) and _is_bound(_high)
		"discrete":
			var starts := [0 if space.get("start") == null else space.start]
			return _read_shape([]) and _read_choices([space.get("n")], starts)
		"multi_discrete":
			var counts := PBDocuments.list(space.get("nvec"))
			var has_shape := _read_shape([counts.size()] if axes == null else axes)
			return has_shape and _read_choices(counts, space.get("start"))
		"multi_binary":
			dtype = "int8"
			return _read_shape([space.get("n")] if axes == null else axes)
	return false


func _read_shape(axes: Variant) -> bool:
	size = PBDocuments.volume(axes)
	if size > 0:
		shape.assign(axes)
	return size > 0


func _read_choices(counts: Array, starts: Variant) -> bool:
	dtype = "int64"
	if counts.size() != size or not PBDocuments.is_whole_list(counts, 1):
		return false
	_choices = PackedInt64Array(counts)
	_starts.resize(size)
	if starts == null:
		return true
	if not PBDocuments.is_whole_list(starts, -_MAX_START, _MAX_START) or starts.size() != size:
		return false
	_starts = PackedInt64Array(starts)
	return true


func _is_bound(bound: Variant) -> bool:
	if bound is Array:
		return bound.size() == size and bound.all(_is_one_bound)
	return _is_one_bound(bound)


static func _is_one_bound(bound: Variant) -> bool:
	return bound == null or PBDocuments.is_number(bound)


static func _bound(bound: Variant, index: int, unbounded: float) -> float:
	var entry: Variant = bound[index] if bound is Array else bound
	return unbounded if entry == null else entry
