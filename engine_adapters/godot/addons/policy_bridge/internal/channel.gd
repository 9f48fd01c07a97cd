extends RefCounted
## One open request to one address: numbered, sent again after a reconnection, never answered late.

const PBWire := preload("wire.gd")
const PBZmtpSocket := preload("zmtp_socket.gd")

const _ADDRESS := r"(?i)^(?:tcp://)?(?:\[([0-9a-f:.]+)\]|([\w.-]+)):(\d{1,5})$"
# A wait spins for this many sleeps' length first, so that sleeping adds little to any answer.
const _SLEEPS_SPUN := 20
# A connection that stays mute for this long may have lost its other end without notice.
const _SILENCE_MSEC := 3000

## The shortest sleep that the system gives: Windows rounds any sleep up to a millisecond.
static var sleep_usec := 1000 if OS.has_feature("windows") else 50

var address: String
## The reply to the latest request, or empty while there is none.
var reply := PackedByteArray()

var _socket: PBZmtpSocket
var _id := 0
var _request: Array[PackedByteArray] = []
var _sent_on_connection := 0
var _unanswered_since_msec := -1


func _init(server_address: String) -> void:
	address = server_address
	var parts := RegEx.create_from_string(_ADDRESS).search(address.strip_edges())
	var port := parts.get_string(3).to_int() if parts else 0
	if port > 0 and port <= 0xFFFF:
		_socket = PBZmtpSocket.new(parts.get_string(1) + parts.get_string(2), port)


func has_valid_address() -> bool:
	return _socket != null


## Opens a request under a new id, which makes the replies to all earlier ones void.
func begin(request: Array[PackedByteArray]) -> void:
	_id += 1
	PBWire.set_id(request[0], _id)
	_request = request
	_sent_on_connection = 0
	reply = PackedByteArray()
	if _socket != null and _socket.can_send():
		_send()
	else:
		poll()


func poll() -> void:
	if _socket == null:
		return
	for message: PackedByteArray in _socket.poll():
		_unanswered_since_msec = -1
		if not _request.is_empty() and PBWire.id_of(message) == _id:
			reply = message
			_request = []
	if _sent_on_connection != _socket.connections and _socket.can_send():
		_send()


## Polls until the reply is here, or until [method Time.get_ticks_usec] reaches the deadline.
func wait(deadline_usec: int) -> bool:
	var start := Time.get_ticks_usec()
	while reply.is_empty():
		var now := Time.get_ticks_usec()
		if may_sleep(now - start, deadline_usec - now):
			OS.delay_usec(sleep_usec)
		poll()
		if now >= deadline_usec:
			break
	if reply.is_empty() and _has_been_mute():
		_unanswered_since_msec = -1
		_socket.drop("the server is silent")
	return not reply.is_empty()


## Whether a sleep would neither hold up a quick answer nor outlast the deadline.
static func may_sleep(usec_waited: int, usec_left: int) -> bool:
	return usec_waited > _SLEEPS_SPUN * sleep_usec and usec_left > 2 * sleep_usec


## Why the server refused the handshake, or nothing.
func refusal() -> String:
	return _socket.refusal if _socket != null else ""


## The state of the connection, in words.
func status() -> String:
	if _socket == null:
		return "no address"
	return "connected" if _socket.is_ready() else _socket.trouble


func close() -> void:
	if _socket != null:
		_socket.drop("closed")
		_socket = null


func _send() -> void:
	if _request.is_empty():
		return
	_sent_on_connection = _socket.connections
	_socket.send(_request)
	if _unanswered_since_msec < 0:
		_unanswered_since_msec = Time.get_ticks_msec()


func _has_been_mute() -> bool:
	var silence := Time.get_ticks_msec() - _unanswered_since_msec
	return _socket != null and _unanswered_since_msec >= 0 and silence > _SILENCE_MSEC
