extends RefCounted
## The order in which training saw an agent's actions, as far as the developer has said.

enum PBKind { ASK, DECLARED, SORTED }

const PBDocuments := preload("documents.gd")

var kind := PBKind.ASK
## Any order, by name. It may list the actions of several policies.
var names := PackedStringArray()


## Whether the developer has said anything about these actions.
func is_stated(actions: Dictionary) -> bool:
	return kind != PBKind.ASK or not _listed(actions).is_empty()


## The declared actions in the order of the model's columns, or nothing if that is unknown.
func arrange(actions: Dictionary) -> Dictionary:
	var listed := _listed(actions)
	if listed:
		return listed if listed.size() == actions.size() else {}
	var sorted := _sorted(actions)
	if kind == PBKind.DECLARED or sorted.keys() == actions.keys():
		return actions
	return sorted if kind == PBKind.SORTED else {}


## What to do when [method arrange] gives nothing.
func question(actions: Dictionary) -> String:
	var declared := PBDocuments.listing(actions.keys())
	if _listed(actions):
		return "Action Order: expected all of %s, got %s." % [declared, PBDocuments.listing(names)]
	return (
		"Set Key Order on the PolicyBridge node: the model cannot show whether it was trained on "
		+ "the actions as declared (%s), " % declared
		+ "sorted (%s), " % PBDocuments.listing(_sorted(actions).keys())
		+ "or in another order, for Action Order. `policy-bridge play --find-order` tries them all."
	)


func _listed(actions: Dictionary) -> Dictionary:
	var listed := {}
	for name: String in names:
		if actions.has(name):
			listed[name] = actions[name]
	return listed


static func _sorted(actions: Dictionary) -> Dictionary:
	var sorted := actions.duplicate()
	sorted.sort()
	return sorted
