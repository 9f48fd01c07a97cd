extends RefCounted
## Giving each agent of a crowd its own Dictionary of actions.
##
## A literal such as `{a: [x[i], x[i + 1]], b: y[j]}` is built twice as fast as a loop over the
## actions can, so the loop over agents is written out once for each list of sizes. Only numbers
## go into that code: the actions' names are passed to it as values.

const PBField := preload("field.gd")
const PBNativeLoops := preload("native_loops.gd")
const PBResult := preload("../result.gd")

const _LONGEST_LITERAL := 4
const _LOOP := """extends RefCounted
func give(nodes: Array[Node], names: Array, columns: Array, first_row: int) -> void:
%s
	var row := -1
	for node: Node in nodes:
		row += 1
		if node and row >= first_row:
			node.set_action({%s})
"""

var _fields: Array
var _as_floats: bool
var _loop: RefCounted


## Training sent choices as floats, and `as_floats` does the same.
func _init(fields: Array, as_floats: bool) -> void:
	_fields = fields
	_as_floats = as_floats
	var variables := PackedStringArray()
	var entries := PackedStringArray()
	for index: int in fields.size():
		var field: PBField = fields[index]
		var type := ": PackedFloat32Array" if field.dtype == "float32" else ": Variant"
		variables.append("\tvar name%d: String = names[%d]" % [index, index])
		variables.append("\tvar column%d%s = columns[%d]" % [index, type, index])
		entries.append("name%d: %s" % [index, _value(field, "column%d" % index, as_floats)])
	var script := GDScript.new()
	script.source_code = _LOOP % ["\n".join(variables), ", ".join(entries)]
	script.reload()
	_loop = script.new()


## `nodes` has a node, which may have been freed, for each row of `result`.
func give(nodes: Array[Node], result: PBResult) -> void:
	var rows_done := PBNativeLoops.hand_out(nodes, _fields, result, _as_floats)
	if rows_done < nodes.size():
		_loop.give(nodes, result.actions.keys(), result.actions.values(), rows_done)


static func _value(field: PBField, column: String, as_floats: bool) -> String:
	if field.kind == "discrete":
		return ("float(%s[row])" if as_floats else "%s[row]") % column
	var start := "row * %d" % field.size if field.size > 1 else "row"
	if field.size > _LONGEST_LITERAL:
		return "Array(%s.slice(%s, %s + %d))" % [column, start, start, field.size]
	var items := PackedStringArray(["%s[%s]" % [column, start]])
	for offset: int in range(1, field.size):
		items.append("%s[%s + %d]" % [column, start, offset])
	return "[%s]" % ", ".join(items)
