extends RefCounted
## Turning what a game holds into packed arrays. A refusal is returned as a String.

const PBDocuments := preload("documents.gd")
const PBField := preload("field.gd")

const _IMAGE_FORMATS := {1: Image.FORMAT_L8, 3: Image.FORMAT_RGB8, 4: Image.FORMAT_RGBA8}
const _AXES := {
	TYPE_VECTOR2: 2,
	TYPE_VECTOR2I: 2,
	TYPE_VECTOR3: 3,
	TYPE_VECTOR3I: 3,
	TYPE_VECTOR4: 4,
	TYPE_VECTOR4I: 4,
	TYPE_QUATERNION: 4,
}


## An empty packed array of the type that carries `field`.
static func empty_for(field: PBField) -> Variant:
	if field.dtype == "float32":
		return PackedFloat32Array()
	if field.dtype == "uint8":
		return PackedByteArray()
	return PackedFloat64Array()


## `value`, flat, in the type that carries `field`. Its size is not checked.
static func observation(field: PBField, value: Variant) -> Variant:
	if field.dtype == "uint8":
		return _bytes(field, value)
	if field.dtype != "float32":
		return numbers(value)
	if value is PackedFloat32Array:
		return value
	if value is PackedByteArray or value is String or value is Image:
		return "expected floats, got bytes. Scale the image as it was scaled in training"
	if is_plain(value):
		return PackedFloat32Array(value)
	var flat: Variant = numbers(value)
	return flat if flat is String else PackedFloat32Array(Array(flat))


## The Compatibility renderer gives a camera's pixels as RGBA where the others give RGB.
static func without_alpha(field: PBField, bytes: PackedByteArray) -> PackedByteArray:
	var is_rgb := field.shape.size() == 3 and (field.shape[0] == 3 or field.shape[2] == 3)
	if not is_rgb or bytes.size() * 3 != field.size * 4:
		return bytes
	var image := Image.create_from_data(bytes.size() >> 2, 1, false, Image.FORMAT_RGBA8, bytes)
	image.convert(Image.FORMAT_RGB8)
	return image.get_data()


## `value` as one byte an entry, 1 for allowed.
static func mask(value: Variant) -> Variant:
	var flat: Variant = numbers(value)
	if flat is String:
		return flat
	if flat.count(0.0) + flat.count(1.0) != flat.size():
		return "expected only true and false, or 1 and 0, got %s" % [str(value).left(80)]
	return PackedByteArray(Array(flat))


## Numbers, booleans, vectors and arrays of them, nested to any depth, as flat float64.
static func numbers(value: Variant) -> Variant:
	if is_plain(value):
		return PackedFloat64Array(value)
	var flat := PackedFloat64Array()
	var stray := _flatten(value, flat)
	if stray:
		return "expected numbers, got %s" % stray
	return flat


## Whether `value` is an Array of numbers alone. A packed array's constructor would take anything.
static func is_plain(value: Variant) -> bool:
	if value is not Array:
		return false
	# max() gives null for entries that cannot be compared, and runs at native speed.
	return value.get_typed_builtin() == TYPE_FLOAT or PBDocuments.is_number(value.max())


## Appends to `flat`, and returns the type of the first thing that is no number.
static func _flatten(value: Variant, flat: PackedFloat64Array) -> String:
	var type := typeof(value)
	if type == TYPE_FLOAT or type == TYPE_INT or type == TYPE_BOOL:
		flat.append(float(value))
	elif _AXES.has(type):
		for axis: int in _AXES[type]:
			flat.append(value[axis])
	elif type >= TYPE_ARRAY:
		for entry: Variant in value:
			if entry is float:
				flat.append(entry)
				continue
			var stray := _flatten(entry, flat)
			if stray:
				return stray
	else:
		return "null" if value == null else "a " + type_string(type)
	return ""


static func _bytes(field: PBField, value: Variant) -> Variant:
	if value is PackedByteArray:
		return value
	if value is Image:
		return _pixels(field, value)
	if value is String:
		var is_hex: bool = value.length() % 2 == 0 and value.is_valid_hex_number()
		return value.hex_decode() if is_hex else "expected two hex digits a byte, got other text"
	var flat: Variant = numbers(value)
	if flat is String:
		return flat
	var bytes := PackedByteArray(Array(flat))
	if PackedFloat64Array(Array(bytes)) != flat:
		return "expected whole numbers from 0 to 255, got others. Send the bytes, unscaled"
	return bytes


static func _pixels(field: PBField, image: Image) -> Variant:
	var channels: int = field.shape.back() if field.shape else 0
	var shape: Array[int] = [image.get_height(), image.get_width(), channels]
	if shape != field.shape or not _IMAGE_FORMATS.has(channels) or image.is_compressed():
		return (
			"expected the shape %s, got an Image %d high and %d wide, with its channels last"
			% [field.shape, shape[0], shape[1]]
		)
	var copy: Image = image.duplicate()
	copy.clear_mipmaps()
	copy.convert(_IMAGE_FORMATS[channels])
	return copy.get_data()
