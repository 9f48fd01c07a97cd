extends RefCounted
## What a policy takes and gives: the `policy` object of a describe reply.

const PBDocuments := preload("documents.gd")
const PBField := preload("field.gd")

var document: Dictionary
var name: String
var revision: String
var state_size := 0
## 0 if unknown.
var decision_period := 0
## The game time between decisions in training; 0 if unknown.
var decision_seconds := 0.0
var observations: Dictionary[String, PBField] = {}
var observations_in_order: Array[PBField] = []
var actions: Dictionary[String, PBField] = {}
var is_valid := false


func _init(policy: Dictionary) -> void:
	document = policy
	name = PBDocuments.text(policy.get("name"))
	revision = PBDocuments.text(policy.get("revision"))
	if PBDocuments.is_whole(policy.get("decision_period")):
		decision_period = policy.decision_period
	if PBDocuments.is_number(policy.get("decision_seconds")):
		decision_seconds = maxf(policy.decision_seconds, 0.0)
	if PBDocuments.is_whole(policy.get("state_size")):
		state_size = policy.state_size
		is_valid = (
			_read_fields(policy.get("observations"), observations)
			and _read_fields(policy.get("actions"), actions)
		)
	observations_in_order.assign(observations.values())


static func _read_fields(entries: Variant, fields: Dictionary[String, PBField]) -> bool:
	for entry: Variant in PBDocuments.list(entries):
		var field := PBField.new(PBDocuments.object(entry))
		if not field.is_valid or fields.has(field.name):
			return false
		fields[field.name] = field
	return not fields.is_empty()
