@tool
extends RefCounted
## Reading JSON that may hold anything. In it every number is a float.

const MAX_COUNT := 1 << 26


## The object in `source`, or an empty one. Unlike [method JSON.parse_string], it logs nothing.
static func parse(source: String) -> Dictionary:
	var json := JSON.new()
	return object(json.data) if json.parse(source) == OK else {}


## A text file in UTF-8 or UTF-16, with or without a byte order mark.
static func read_text(path: String) -> String:
	var bytes := FileAccess.get_file_as_bytes(path)
	if bytes.size() < 2:
		return bytes.get_string_from_utf8()
	if bytes[0] == 0:
		bytes = "feff".hex_decode() + bytes
	var is_wide := bytes[1] == 0 or bytes.decode_u16(0) in [0xFEFF, 0xFFFE]
	return bytes.get_string_from_utf16() if is_wide else bytes.get_string_from_utf8()


static func object(value: Variant) -> Dictionary:
	return value if value is Dictionary else {}


static func list(value: Variant) -> Array:
	return value if value is Array else []


static func text(value: Variant) -> String:
	return str(value) if value is String or value is StringName else ""


static func is_number(value: Variant) -> bool:
	return value is float or value is int


static func is_whole(value: Variant, least := 0, most := MAX_COUNT) -> bool:
	return is_number(value) and value >= least and value <= most and value == floor(value)


static func is_whole_list(value: Variant, least := 0, most := MAX_COUNT) -> bool:
	if value is not Array:
		return false
	for entry: Variant in value:
		if not is_whole(entry, least, most):
			return false
	return true


## How many numbers a tensor of this shape holds, or -1 if that is no shape or is over `most`.
static func volume(shape: Variant, most := MAX_COUNT) -> int:
	if not is_whole_list(shape, 0, most):
		return -1
	var product := 1
	for extent: int in shape:
		product *= extent
		if product > most:
			return -1
	return product


## Names as `'a', 'b'`, or `none`.
static func listing(names: Array) -> String:
	var quoted := names.map(func(name: Variant) -> String: return "'%s'" % [name])
	return ", ".join(quoted) if names else "none"
