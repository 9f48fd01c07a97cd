extends PanelContainer
## One policy's connection and timing, and what one of its agents observed and did.

const PBCrowd := preload("crowd.gd")
const PBDecision := preload("decision.gd")
const PBField := preload("field.gd")
const PBPictures := preload("pictures.gd")
const PBResult := preload("../result.gd")

const _REFRESH_SECONDS := 0.1
const _MOST_NUMBERS := 12
const _TIMINGS_KEPT := 120
const _WIDTH := 400
const _PICTURE_HEIGHT := 96

var watched: Node

var _crowd: PBCrowd
var _decision: PBDecision
var _result: PBResult
var _timings: Array[int] = []
var _fallbacks := 0
var _seconds_left := 0.0
# A plain Label, so that names stay text.
var _label := Label.new()
var _pictures := HBoxContainer.new()


func _init(crowd: PBCrowd) -> void:
	_crowd = crowd
	crowd.answered.connect(_on_answered)
	crowd.fell_back.connect(func(_nodes: Array[Node], _cause: PBResult) -> void: _fallbacks += 1)
	var background := StyleBoxFlat.new()
	background.bg_color = Color(0.0, 0.0, 0.0, 0.65)
	background.set_content_margin_all(10)
	background.set_corner_radius_all(6)
	add_theme_stylebox_override(&"panel", background)
	_label.custom_minimum_size.x = _WIDTH
	_label.autowrap_mode = TextServer.AUTOWRAP_WORD_SMART
	_label.add_theme_font_size_override(&"font_size", 14)
	var column := VBoxContainer.new()
	column.add_child(_label)
	column.add_child(_pictures)
	add_child(column)
	for control: Control in [self, column, _pictures]:
		control.mouse_filter = MOUSE_FILTER_IGNORE


func _process(delta: float) -> void:
	_seconds_left -= delta
	if _seconds_left > 0.0:
		return
	_seconds_left = _REFRESH_SECONDS
	var lines := _summary()
	if _result:
		lines += _agent_lines(_watched_row())
	for cause: PBResult in _crowd.troubles.values():
		lines.append("\nFalling back: " + cause.message)
	_label.text = "\n".join(lines)


func _on_answered(decision: PBDecision, result: PBResult) -> void:
	_decision = decision
	_result = result
	_timings.append(_crowd.round_trip_usec)
	if _timings.size() > _TIMINGS_KEPT:
		_timings.pop_front()


func _summary() -> PackedStringArray:
	var policy := _crowd.policy
	var name_shown := policy.description.name if policy.description else "policy"
	var lines := PackedStringArray(["%s: %s" % [name_shown, policy.status()]])
	var counts := [_crowd.agents.size(), _crowd.period(), _fallbacks]
	lines.append("agents %d, decision period %d, fallbacks %d" % counts)
	if _timings:
		var sorted := _timings.duplicate()
		sorted.sort()
		var milliseconds := [sorted[sorted.size() >> 1] / 1000.0, sorted[-1] / 1000.0]
		lines.append("round trip %.2f ms, at worst %.2f ms" % milliseconds)
	return lines


func _watched_row() -> int:
	for row: int in _decision.roster.nodes.size():
		if is_same(_decision.roster.nodes[row], watched):
			return row
	return 0


func _agent_lines(row: int) -> PackedStringArray:
	var node: Variant = _decision.roster.nodes[row]
	var lines := PackedStringArray(["\n%s" % [node.name if is_instance_valid(node) else "gone"]])
	var observations := _decision.batch.observations_of(row)
	var images: Array[Image] = []
	for field: PBField in _decision.batch.description.observations.values():
		var image := PBPictures.of(field, observations[field.name])
		if image:
			images.append(image)
		var values: Variant = observations[field.name]
		var shown := "image %s" % [field.shape] if image else _numbers(values, field.labels)
		lines.append("in   %s:  %s" % [field.name, shown])
	_show(images)
	var masks := _decision.batch.masks_of(row)
	var actions := _result.actions_of(row)
	for action: String in actions:
		var mask := "   (mask %s)" % _numbers(masks[action]) if masks.has(action) else ""
		var values: Array = actions[action] if actions[action] is Array else [actions[action]]
		var labels := _decision.batch.description.actions[action].labels
		lines.append("out  %s:  %s%s" % [action, _numbers(values, labels), mask])
	return lines


func _show(images: Array[Image]) -> void:
	while _pictures.get_child_count() < images.size():
		var frame := TextureRect.new()
		frame.texture_filter = TEXTURE_FILTER_NEAREST
		frame.expand_mode = TextureRect.EXPAND_FIT_WIDTH_PROPORTIONAL
		frame.custom_minimum_size.y = _PICTURE_HEIGHT
		frame.mouse_filter = MOUSE_FILTER_IGNORE
		_pictures.add_child(frame)
	for index: int in images.size():
		_pictures.get_child(index).texture = ImageTexture.create_from_image(images[index])


static func _numbers(values: Variant, labels := PackedStringArray()) -> String:
	var words := PackedStringArray()
	for value: Variant in values.slice(0, _MOST_NUMBERS):
		var label := labels[words.size()] + " " if labels else ""
		words.append(label + ("%.2f" % value if value is float else str(value)))
	if values.size() > _MOST_NUMBERS:
		words.append("and %d more" % (values.size() - _MOST_NUMBERS))
	return "  ".join(words)
