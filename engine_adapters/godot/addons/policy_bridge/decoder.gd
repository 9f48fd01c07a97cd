class_name PolicyBridgeDecoder
extends RefCounted
## Turns a model's raw outputs into named actions, for games that run the model some other way.
##
## It follows the model's sidecar, and never samples.
## [codeblock]
## var decoder := PolicyBridgeDecoder.new()
## decoder.load_sidecar("res://model.bridge.json")
## var result := decoder.decode({"output": logits})
## print(result.actions_of(0) if result.ok else result.message)
## [/codeblock]

const PBActionReader := preload("internal/action_reader.gd")
const PBDocuments := preload("internal/documents.gd")
const PBField := preload("internal/field.gd")
const PBKnownFields := preload("internal/known_fields.gd")
const PBMasks := preload("internal/masks.gd")
const PBResult := preload("result.gd")
const PBTensors := preload("internal/tensors.gd")

const _NEWEST_FORMAT := 2

var _readers: Array[PBActionReader] = []
var _fields: Dictionary[String, PBField] = {}
var _widths: Dictionary[String, int] = {}
var _loaded := PBResult.new("bad_input", "The decoder has no sidecar. Call load_sidecar() first.")


## Reads a sidecar file. If that fails, so does every [method decode], with the same message.
func load_sidecar(path: String) -> PBResult:
	if not FileAccess.file_exists(path):
		var advice := "Write it with `policy-bridge init`, and export it with the game."
		_loaded = PBResult.new("missing_file", "%s: no such file. %s" % [path, advice])
	elif not parse_sidecar(PBDocuments.read_text(path)).ok:
		_loaded.message = "%s: %s" % [path, _loaded.message]
	return _loaded


## As [method load_sidecar], from the sidecar's text.
func parse_sidecar(text: String) -> PBResult:
	_readers.clear()
	_fields.clear()
	_widths.clear()
	var fault := _read(PBDocuments.parse(text.trim_prefix("\ufeff")))
	_loaded = PBResult.new("bad_input" if fault else "", fault)
	return _loaded


## The actions of [param agents] agents. [param outputs] and [param masks] hold a flat array for
## each name, agent after agent; in a mask, true means allowed.
func decode(outputs: Dictionary, masks := {}, agents := 1) -> PBResult:
	if not _loaded.ok:
		return _loaded
	var allowed: Variant = PBMasks.check(masks, _fields, agents)
	if allowed is String:
		return PBResult.new("bad_mask", allowed)
	var numbers := {}
	var result := PBResult.new()
	result.agents = agents
	for reader: PBActionReader in _readers:
		if not numbers.has(reader.output):
			numbers[reader.output] = _numbers_of(reader.output, outputs, agents)
		var values: Variant = numbers[reader.output]
		if values is String:
			return PBResult.new("bad_output", "output '%s': %s." % [reader.output, values])
		values = reader.read(values, agents, allowed.get(reader.field.name, PackedByteArray()))
		if values is String:
			return PBResult.new("bad_output", "action '%s': %s." % [reader.field.name, values])
		result._add(reader.field, values)
	return result


func _read(sidecar: Dictionary) -> String:
	var version: Variant = sidecar.get("format_version")
	if not PBDocuments.is_whole(version, 1, _NEWEST_FORMAT):
		var expected := "Expected a sidecar whose format_version is 1 to %d, got %s."
		return expected % [_NEWEST_FORMAT, version]
	var unknown := PBKnownFields.fault_in(sidecar)
	if unknown:
		return unknown
	_read_widths(sidecar)
	for entry: Variant in PBDocuments.list(sidecar.get("actions")):
		var reader := PBActionReader.new(PBDocuments.object(entry), _widths)
		var name := reader.field.name
		if reader.fault or _fields.has(name):
			return "action '%s': %s." % [name, reader.fault if reader.fault else "it appears twice"]
		_readers.append(reader)
		_fields[name] = reader.field
	return "" if _readers else "actions: expected at least one, got none."


func _read_widths(sidecar: Dictionary) -> void:
	for entry: Variant in PBDocuments.list(sidecar.get("outputs")):
		var output := PBDocuments.object(entry)
		if PBDocuments.is_whole(output.get("width"), 1):
			_widths[PBDocuments.text(output.get("name"))] = int(output.width)
	# An edit's output exists only in the repaired graph, which the game does not have.
	for edit: Variant in PBDocuments.list(sidecar.get("edits")):
		_widths.erase(PBDocuments.text(PBDocuments.object(edit).get("name")))


func _numbers_of(name: String, outputs: Dictionary, agents: int) -> Variant:
	if not outputs.has(name):
		return "expected it among the outputs, got %s" % PBDocuments.listing(outputs.keys())
	var numbers: Variant = PBTensors.numbers(outputs[name])
	if numbers is not String and numbers.size() != agents * _widths[name]:
		var sizes := [_widths[name], agents, numbers.size()]
		return "expected %d numbers for each of %d agents, got %d" % sizes
	return numbers
