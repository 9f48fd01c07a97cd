extends RefCounted
## Warns, once each, of input that a compiled policy accepts although it is probably a mistake.
##
## A server gives these warnings itself.

const PBBatch := preload("batch.gd")
const PBDescription := preload("description.gd")
const PBField := preload("field.gd")

# An image that is scaled to 1 may overshoot a little, as HDR does, but bytes reach far beyond.
const _BRIGHTEST_PIXEL := 2.0

var _policy_name: String
var _masked: Array[PBField] = []
var _images: Array[PBField] = []
var _steps := 0


func _init(policy: PBDescription) -> void:
	_policy_name = policy.name
	for field: PBField in policy.actions.values():
		if field.mask_need == "expected":
			_masked.append(field)
	for field: PBField in policy.observations.values():
		if field.has_unit_pixels:
			_images.append(field)


func inspect(batch: PBBatch) -> void:
	_steps += 1
	for field: PBField in _masked:
		if not batch.masks.has(field.name):
			_masked = []
			_warn(
				(
					"was trained with masks, but got none for '%s'. Add get_action_masks()."
					% field.name
				)
			)
			break
	# Pixels are slow to read here, so only steps 1, 2, 4, 8 and so on are looked at.
	if _steps & (_steps - 1) == 0:
		for field: PBField in _images.duplicate():
			_inspect_pixels(field, batch.observations[field.name].slice(0, field.size))


func _inspect_pixels(field: PBField, pixels: PackedFloat32Array) -> void:
	var brightest: float = Array(pixels).max()
	if brightest > _BRIGHTEST_PIXEL:
		_images.erase(field)
		var expected := "takes pixels from 0 to 1 in '%s', but got %.0f. Divide them by 255."
		_warn(expected % [field.name, brightest])


func _warn(complaint: String) -> void:
	push_warning("PolicyBridge: '%s' %s" % [_policy_name, complaint])
