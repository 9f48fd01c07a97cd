extends RefCounted
## The spaces that an agent declares, in the form of Godot RL Agents' AIController.

enum PBKeyOrder { ASK, DECLARED, SORTED }

const PBDocuments := preload("documents.gd")
const PBField := preload("field.gd")


## What the agent's get_action_space() returns, or nothing if it has none.
static func actions_of(agent: Node) -> Dictionary:
	return _declared(agent, &"get_action_space")


static func observations_of(agent: Node) -> Dictionary:
	return _declared(agent, &"get_obs_space")


## The declared actions in the order of the model's columns, or nothing if that is unknown.
static func in_trained_order(actions: Dictionary, order: PBKeyOrder) -> Dictionary:
	var sorted := actions.duplicate()
	sorted.sort()
	if order == PBKeyOrder.DECLARED or sorted.keys() == actions.keys():
		return actions
	return sorted if order == PBKeyOrder.SORTED else {}


static func question_about_order(actions: Dictionary) -> String:
	var sorted := in_trained_order(actions, PBKeyOrder.SORTED)
	return (
		"Set Key Order on the PolicyBridge node: the model cannot show whether it was trained on "
		+ "the actions as declared (%s) " % PBDocuments.listing(actions.keys())
		+ "or sorted (%s). " % PBDocuments.listing(sorted.keys())
		+ 'See "Key order" in docs/exporters.md.'
	)


## The declared actions that make sense, by name.
static func fields(actions: Dictionary) -> Dictionary[String, PBField]:
	var found: Dictionary[String, PBField] = {}
	for name: String in actions:
		var head := PBDocuments.object(actions[name])
		var entry := {"name": name}
		match str(head.get("action_type")).to_lower():
			"continuous":
				entry.space = {"type": "box", "shape": [head.get("size")], "low": -1, "high": 1}
			"discrete":
				entry.space = {"type": "discrete", "n": head.get("size")}
				entry.mask_size = head.get("size")
		var field := PBField.new(entry)
		if field.is_valid:
			found[name] = field
	return found


## How the declared actions differ from the policy's, or nothing.
static func mismatch(
	actions: Dictionary, expected: Dictionary[String, PBField], order: PBKeyOrder
) -> String:
	if actions.size() != expected.size() or not actions.has_all(expected.keys()):
		var names := [PBDocuments.listing(expected.keys()), PBDocuments.listing(actions.keys())]
		return "the policy has the actions %s, but get_action_space() has %s" % names
	var declared := fields(actions)
	for name: String in expected:
		if str(declared.get(name)) != str(expected[name]):
			var both := [name, expected[name], declared.get(name, actions[name])]
			return "the policy's action '%s' is %s, but get_action_space() has %s" % both
	var trained := in_trained_order(actions, order).keys()
	if order != PBKeyOrder.ASK and trained != expected.keys():
		var orders := [PBDocuments.listing(expected.keys()), PBDocuments.listing(trained)]
		return "the policy reads its actions as %s, but Key Order says %s" % orders
	return ""


static func _declared(agent: Node, method: StringName) -> Dictionary:
	var declared := PBDocuments.object(agent.call(method)) if agent.has_method(method) else {}
	var by_text := {}
	for key: Variant in declared:
		by_text[str(key)] = declared[key]
	return by_text
