extends RefCounted
## The binary encoding. An instance reads replies, and parses a header only when it changes.

const PBDocuments := preload("documents.gd")

const NO_SEED := -1

const _MAGIC := 0x01424250  # "PBB" and the version, read as one little-endian number.
const _PREFIX_BYTES := 24
const _ALIGNMENT := 8
const _MAX_HEADER_BYTES := 64 << 20
const _MAX_TENSOR_SIZE := 1 << 28
const _ITEM_BYTES := {
	"bool": 1,
	"int8": 1,
	"uint8": 1,
	"int16": 2,
	"uint16": 2,
	"int32": 4,
	"uint32": 4,
	"float32": 4,
	"int64": 8,
	"uint64": 8,
	"float64": 8,
}

## The header of the reply that was read last.
var header := {}

var _reply := PackedByteArray()
var _header_bytes := PackedByteArray()
var _entries: Dictionary[String, PBEntry] = {}
var _end := -1


## The prefix and the header of a request, to be followed by its tensors.
static func start_request(fields: Dictionary) -> PackedByteArray:
	var text := JSON.stringify(fields).to_utf8_buffer()
	text.append_array(" ".repeat(_padding(text.size())).to_ascii_buffer())
	var request := PackedByteArray()
	request.resize(_PREFIX_BYTES)
	request.encode_u32(0, _MAGIC)
	request.encode_u32(4, text.size())
	set_seed(request, NO_SEED)
	return request + text


## The header's entry for `values`, a packed array of bytes, float32 or float64.
static func entry_for(name: String, values: Variant, shape: Array) -> Dictionary:
	var dtype := "float32" if values is PackedFloat32Array else "float64"
	return {"name": name, "dtype": "uint8" if values is PackedByteArray else dtype, "shape": shape}


## A request stays in parts, since joining bytes is slow in Godot.
static func append_tensor(request: Array[PackedByteArray], values: Variant) -> void:
	var bytes: PackedByteArray = values if values is PackedByteArray else values.to_byte_array()
	request.append(bytes)
	if bytes.size() % _ALIGNMENT:
		var padding := PackedByteArray()
		padding.resize(_padding(bytes.size()))
		request.append(padding)


static func size_of(request: Array[PackedByteArray]) -> int:
	var size := 0
	for part: PackedByteArray in request:
		size += part.size()
	return size


static func set_id(request: PackedByteArray, id: int) -> void:
	request.encode_s64(8, id)


static func set_seed(request: PackedByteArray, sampling_seed: int) -> void:
	request.encode_s64(16, sampling_seed)


## The id of a reply, or -1 for a message that is none.
static func id_of(message: PackedByteArray) -> int:
	var is_reply := message.size() >= _PREFIX_BYTES and message.decode_u32(0) == _MAGIC
	return message.decode_s64(8) if is_reply else -1


## Takes in a message that has an id, and says whether it is well formed.
func read(reply: PackedByteArray) -> bool:
	var length := reply.decode_u32(4)
	if length > mini(reply.size() - _PREFIX_BYTES, _MAX_HEADER_BYTES):
		return false
	var header_bytes := reply.slice(_PREFIX_BYTES, _PREFIX_BYTES + length)
	if header_bytes != _header_bytes:
		_header_bytes = header_bytes
		header = PBDocuments.parse(header_bytes.get_string_from_utf8())
		_end = _lay_out(_PREFIX_BYTES + length)
	_reply = reply
	return header.get("ok") is bool and _end == reply.size()


## A tensor of the reply as a flat packed array, or null unless it has this type and size.
func tensor(name: String, dtype: String, rows: int, row_size: int) -> Variant:
	var entry: PBEntry = _entries.get(name)
	if entry == null or entry.dtype != dtype or entry.rows != rows or entry.size != rows * row_size:
		return null
	var bytes := _reply.slice(entry.start, entry.start + entry.size * _ITEM_BYTES[dtype])
	match dtype:
		"float32":
			return bytes.to_float32_array()
		"int64":
			return bytes.to_int64_array()
		"int8":
			return bytes
	return null


## Notes where each tensor lies, and returns where the last ends, or -1.
func _lay_out(start: int) -> int:
	_entries.clear()
	for listed: Variant in PBDocuments.list(header.get("tensors")):
		var fields := PBDocuments.object(listed)
		var entry := PBEntry.new()
		entry.dtype = PBDocuments.text(fields.get("dtype"))
		entry.size = PBDocuments.volume(fields.get("shape"), _MAX_TENSOR_SIZE)
		if entry.size < 0 or not _ITEM_BYTES.has(entry.dtype):
			return -1
		entry.rows = fields.shape[0] if fields.shape else 0
		entry.start = start
		_entries[PBDocuments.text(fields.get("name"))] = entry
		var length: int = entry.size * _ITEM_BYTES[entry.dtype]
		start += length + _padding(length)
	return start


static func _padding(length: int) -> int:
	return posmod(-length, _ALIGNMENT)


class PBEntry:
	var dtype: String
	var rows: int
	var size: int
	var start: int
