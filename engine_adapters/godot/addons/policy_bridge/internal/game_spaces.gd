extends RefCounted
## The spaces that an agent declares, in the form of Godot RL Agents' AIController.

const PBDocuments := preload("documents.gd")
const PBField := preload("field.gd")
const PBKeyOrder := preload("key_order.gd")


## What the agent's get_action_space() returns, or nothing if it has none.
static func actions_of(agent: Node) -> Dictionary:
	return _declared(agent, &"get_action_space")


static func observations_of(agent: Node) -> Dictionary:
	return _declared(agent, &"get_obs_space")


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
		if not _fits(declared.get(name), expected[name]):
			var both := [name, expected[name], declared.get(name, actions[name])]
			return "the policy's action '%s' is %s, but get_action_space() has %s" % both
	if not order.is_stated(actions):
		return ""
	var trained := order.arrange(actions).keys()
	if trained.is_empty():
		return order.question(actions).trim_suffix(".")
	if trained != expected.keys():
		var orders := [PBDocuments.listing(expected.keys()), PBDocuments.listing(trained)]
		return "the policy reads its actions as %s, but Key Order says %s" % orders
	return ""


static func _fits(declared: PBField, expected: PBField) -> bool:
	if declared and declared.kind == "discrete" and expected.kind == "discrete":
		# Beside continuous heads, godot-rl trains a discrete head of size 1 as a switch.
		if declared.choices(0) == 1 and expected.choices(0) == 2:
			return true
	return str(declared) == str(expected)


static func _declared(agent: Node, method: StringName) -> Dictionary:
	var declared := PBDocuments.object(agent.call(method)) if agent.has_method(method) else {}
	var by_text := {}
	for key: Variant in declared:
		by_text[str(key)] = declared[key]
	return by_text
