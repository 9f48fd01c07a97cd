# gdlint: disable=max-line-length
extends RefCounted
## The fields that a sidecar may have. One that we ignored could change what an action means.

const PBDocuments := preload("documents.gd")

# Each kind of object, and its fields. A kind is the key above it, then "/" and any type.
const _ROWS: Array[String] = [
	# BEGIN GENERATED
	": $schema format_version exporter observations inputs outputs actions feedback extras edits observation_groups action_groups export_batch decision_period decision_seconds temperature assumptions",
	"observations: name space statistics variable_length",
	"space/box: type shape low high dtype labels",
	"space/discrete: type n start",
	"space/multi_discrete: type nvec start shape",
	"space/multi_binary: type n shape",
	"statistics: mean std",
	"inputs/observations: type name parts steps",
	"parts: observation steps",
	"steps/one_hot: type",
	"steps/reshape: type shape",
	"steps/transpose: type axes",
	"steps/reorder: type indices",
	"steps/normalize: type mean std clip",
	"steps/scale: type factor offset",
	"steps/clip: type low high",
	"steps/history: type length newest_first lag fill",
	"steps/smooth: type alpha",
	"inputs/masks: type name actions",
	"inputs/state: type name shape output actions batch_axis",
	"inputs/constant: type name value",
	"outputs: name width",
	"actions: name space output columns rules inner sampling limits steps masks",
	"inner: output columns rules",
	"sampling/categorical: type",
	"sampling/normal: type log_std std",
	"log_std: output columns",
	"std: output columns",
	"sampling/epsilon_greedy: type epsilon",
	"sampling/in_graph: type",
	"sampling/unavailable: type reason",
	"limits/box: type shape low high dtype labels",
	"feedback: name actions after",
	"extras: name output describes_mode",
	"edits/expose: type name op side before ports",
	"edits/expose_weight: type name weight",
	"edits/remove_sampling: type",
	"observation_groups: name type",
	"action_groups: name type",
	# END GENERATED
]


## The first unknown field or type in `value`, or nothing. `key` and `path` say where it lies.
static func fault_in(value: Variant, key := "", path := "the sidecar") -> String:
	if value is Dictionary:
		return _fault_in_object(value, key, path)
	var items := PBDocuments.list(value)
	for index: int in items.size():
		var fault := fault_in(items[index], key, "%s[%d]" % [path, index])
		if fault:
			return fault
	return ""


static func _fault_in_object(object: Dictionary, key: String, path: String) -> String:
	var type := PBDocuments.text(object.get("type")).strip_edges().to_lower()
	var known := _fields_of(key) + _fields_of("%s/%s" % [key, type])
	var advice := "Correct it, or upgrade the add-on."
	if known.is_empty():
		return "%s: expected a known type, got '%s'. %s" % [path, type, advice]
	for field: String in object:
		if field not in known:
			var names := PBDocuments.listing(known)
			return "%s: expected fields among %s, got '%s'. %s" % [path, names, field, advice]
		var fault := fault_in(object[field], field, "%s.%s" % [path, field] if key else field)
		if fault:
			return fault
	return ""


static func _fields_of(kind: String) -> PackedStringArray:
	for row: String in _ROWS:
		if row.get_slice(": ", 0) == kind:
			return row.get_slice(": ", 1).split(" ")
	return []
