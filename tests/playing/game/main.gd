extends Node
## Four archers. The variable GAME_VARIANT changes the game.


func _ready() -> void:
	assert($Sync.action_repeat == 4)
	FileAccess.open("res://touched.txt", FileAccess.WRITE)
	var variant := OS.get_environment("GAME_VARIANT")
	for index: int in 0 if variant == "empty" else 4:
		var archer := Archer.new()
		if index >= 2 and variant == "two models":
			archer.onnx_model_path = "res://brains/other.onnx"
		add_child(archer)
