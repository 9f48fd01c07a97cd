extends RefCounted
## Checking the masks that a game gives.

const PBDocuments := preload("documents.gd")
const PBField := preload("field.gd")
const PBTensors := preload("tensors.gd")


## The flat masks of `agents` agents as bytes by action name, or a String that refuses them.
static func check(given: Variant, actions: Dictionary[String, PBField], agents := 1) -> Variant:
	if given is not Dictionary:
		return "masks: expected a Dictionary by action name, got %s." % type_string(typeof(given))
	var masks: Dictionary[String, PackedByteArray] = {}
	for key: Variant in given:
		var field: PBField = actions.get(str(key))
		if field == null or field.mask_size == 0:
			var names := PBDocuments.listing(_maskable(actions))
			return "mask '%s': expected an action that takes a mask (%s)." % [key, names]
		var mask: Variant = PBTensors.mask(given[key])
		var fault: String = mask if mask is String else _fault_in(mask, field, agents)
		if fault:
			return "mask '%s': %s." % [key, fault]
		masks[field.name] = mask
	for field: PBField in actions.values():
		if field.mask_need == "required" and not masks.has(field.name):
			return "mask '%s': expected one, since the sidecar requires it, got none." % field.name
	return masks


static func _fault_in(mask: PackedByteArray, field: PBField, agents: int) -> String:
	var size := field.mask_size
	if mask.size() != agents * size:
		return "expected %d entries, got %d" % [agents * size, mask.size()]
	for agent: int in agents:
		var fault := field.fault_in_mask(mask.slice(agent * size, (agent + 1) * size))
		if fault:
			return fault
	return ""


static func _maskable(actions: Dictionary[String, PBField]) -> Array:
	return actions.keys().filter(func(name: String) -> bool: return actions[name].mask_size > 0)
