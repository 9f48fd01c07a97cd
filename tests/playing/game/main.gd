extends Node
## Four archers. The variable GAME_VARIANT changes the game.

var _bridge: Node


func _ready() -> void:
	assert($Sync.action_repeat == 4)
	FileAccess.open("res://saves.zip", FileAccess.WRITE)
	var variant := OS.get_environment("GAME_VARIANT")
	if variant == "add-on":
		_add_bridge()
		assert(await _bridge.policy_loaded == "other")
		var without_model: Node = _bridge.get_script().new()
		without_model.agent_group = &"nobody"
		add_child(without_model)
		assert(await without_model.policy_loaded == "model")
	for index: int in 0 if variant == "empty" else 4:
		var archer := Archer.new()
		if index >= 2 and variant == "two models":
			archer.onnx_model_path = "res://brains/other.onnx"
		add_child(archer)


func _physics_process(_delta: float) -> void:
	if _bridge:
		_bridge.decide_now(get_tree().get_first_node_in_group("AGENT"))


## Its settings come late, and it ends the game if it tries to drive an agent.
func _add_bridge() -> void:
	_bridge = load("res://addons/policy_bridge/policy_bridge.gd").new()
	add_child(_bridge)
	var uid := ResourceUID.create_id()
	ResourceUID.add_id(uid, "res://brains/other.onnx")
	_bridge.model_path = ResourceUID.id_to_text(uid)
	_bridge.decision_period = 2
	_bridge.runtime = _bridge.Runtime.COMPILED
	_bridge.fell_back.connect(get_tree().quit.bind(1).unbind(3))
