extends SceneTree
## The least game that godot-rl can train. It observes the actions that it last received.

const ACTIONS: Dictionary = {
	"turn": {"size": 1, "action_type": "continuous"},
	"move": {"size": 2, "action_type": "continuous"},
	"jump": {"size": 2, "action_type": "discrete"},
}

var _peer: StreamPeerTCP = StreamPeerTCP.new()
var _port: int = 0


func _initialize() -> void:
	for argument: String in OS.get_cmdline_user_args():
		if argument.begins_with("--port="):
			_port = argument.get_slice("=", 1).to_int()


func _process(_delta: float) -> bool:
	_peer.poll()
	if _peer.get_status() != StreamPeerTCP.STATUS_CONNECTED:
		if _peer.get_status() != StreamPeerTCP.STATUS_CONNECTING:
			_peer.disconnect_from_host()
			_peer.connect_to_host("127.0.0.1", _port)
		return Time.get_ticks_msec() > 60_000
	var message: Dictionary = JSON.parse_string(_peer.get_utf8_string())
	match message["type"]:
		"env_info":
			var seen: Dictionary = {"obs": {"size": [4], "space": "box"}}
			_reply("env_info", {"observation_space": seen, "action_space": ACTIONS, "n_agents": 1})
		"reset":
			_reply("reset", {"obs": [{"obs": [0, 0, 0, 0]}]})
		"action":
			var action: Dictionary = message["action"][0]
			var echo: Array = action["turn"] + action["move"] + [action["jump"]]
			_reply("step", {"obs": [{"obs": echo}], "reward": [echo[0]], "done": [false]})
	return message["type"] == "close"


func _reply(type: String, fields: Dictionary) -> void:
	_peer.put_utf8_string(JSON.stringify(fields.merged({"type": type}), "", false, true))
