extends RefCounted
## A ZeroMQ DEALER (ZMTP 3.1, NULL mechanism) that never blocks and reconnects by itself.

enum PBState { WAITING, RESOLVING, CONNECTING, GREETING, HANDSHAKE, READY }

const MAX_FRAME_BYTES := 256 << 20

const _MORE := 1
const _LONG := 2
const _COMMAND := 4
const _GREETING_BYTES := 64
const _OPENING_BYTES := 11
# Below this, joining two parts costs less than sending them apart.
const _SMALL_PART_BYTES := 4096
# Godot allocates all that a read asks for, even when nothing has come.
const _LEAST_READ_BYTES := 512
const _CHUNK_BYTES := 1 << 20
# A peer that floods us must not hold up the frame.
const _FRAMES_PER_POLL := 64
const _HANDSHAKE_MSEC := 3000
const _SHORTEST_RETRY_MSEC := 20
const _LONGEST_RETRY_MSEC := 500

## Counts the connections made, so that a caller can tell when to send a request again.
var connections := 0
## Why there is no connection, for messages.
var trouble := "not connected yet"
## Why the peer last refused the handshake, or nothing. It stands until a handshake succeeds.
var refusal := ""

var _host: String
var _port: int
var _state := PBState.WAITING
var _stream := StreamPeerTCP.new()
var _lookup := IP.RESOLVER_INVALID_ID
var _due_msec := 0
var _retry_msec := _SHORTEST_RETRY_MSEC
var _incoming := PackedByteArray()
var _consumed := 0
var _outgoing: Array[PackedByteArray] = []
# How much of the first outgoing part has left.
var _sent := 0
# Messages are mostly of one size, so what goes before one is kept.
var _last_size := -1
var _last_heads := PackedByteArray()
# libzmq hangs up on a whole greeting of another mechanism before it has named its own. So after
# a hang-up, the next greeting is sent in two parts, of which this is the second.
var _greets_slowly := false
var _rest_of_greeting := PackedByteArray()


func _init(host: String, port: int) -> void:
	_host = "127.0.0.1" if host.to_lower() == "localhost" else host
	_port = port


func is_ready() -> bool:
	return _state == PBState.READY


## Whether a message would leave now, and not queue behind one that the peer has yet to read.
func can_send() -> bool:
	return _state == PBState.READY and _outgoing.is_empty()


## Sends one message, whose parts make one frame, after the empty frame that a REQ socket would add.
func send(parts: Array[PackedByteArray]) -> void:
	var size := 0
	for part: PackedByteArray in parts:
		size += part.size()
	if size != _last_size:
		_last_size = size
		_last_heads = _frame_head(_MORE, 0) + _frame_head(0, size)
	_outgoing.append(_last_heads)
	for part: PackedByteArray in parts:
		if part.size() < _SMALL_PART_BYTES and _outgoing[-1].size() < _SMALL_PART_BYTES:
			_outgoing[-1] = _outgoing[-1] + part
		elif not part.is_empty():
			_outgoing.append(part)
	_flush()


## Moves the connection on, and returns the last frame of each message that has arrived.
func poll() -> Array[PackedByteArray]:
	var messages: Array[PackedByteArray] = []
	if _state != PBState.READY:
		_advance_connection()
	if _state >= PBState.GREETING:
		if _outgoing:
			_flush()
		_receive(messages)
	return messages


## Gives up this connection. A later poll makes another.
func drop(reason: String) -> void:
	_greets_slowly = _state == PBState.GREETING and not _greets_slowly
	_stream.disconnect_from_host()
	_end_lookup()
	_incoming.clear()
	_outgoing.clear()
	_consumed = 0
	_sent = 0
	_state = PBState.WAITING
	_due_msec = Time.get_ticks_msec() + _retry_msec
	_retry_msec = mini(2 * _retry_msec, _LONGEST_RETRY_MSEC)
	trouble = reason


func _advance_connection() -> void:
	var is_due := Time.get_ticks_msec() >= _due_msec
	if _state == PBState.WAITING and is_due:
		_due_msec = Time.get_ticks_msec() + _HANDSHAKE_MSEC
		if _host.is_valid_ip_address():
			_dial(_host)
		else:
			# connect_to_host would look the name up on this thread.
			_lookup = IP.resolve_hostname_queue_item(_host)
			_state = PBState.RESOLVING
	elif is_due:
		drop("no ZeroMQ server answers there")
	if _state == PBState.RESOLVING:
		_await_lookup()
	if _state == PBState.CONNECTING:
		_await_stream()


func _await_lookup() -> void:
	var status := IP.get_resolve_item_status(_lookup)
	if status == IP.RESOLVER_STATUS_DONE:
		var addresses := IP.get_resolve_item_addresses(_lookup)
		_end_lookup()
		# A name may have several addresses, of which the server listens on one.
		_dial(addresses.pick_random())
	elif status != IP.RESOLVER_STATUS_WAITING:
		drop("the host's name is unknown")


func _end_lookup() -> void:
	if _lookup != IP.RESOLVER_INVALID_ID:
		IP.erase_resolve_item(_lookup)
		_lookup = IP.RESOLVER_INVALID_ID


func _dial(ip: String) -> void:
	_state = PBState.CONNECTING
	if _stream.connect_to_host(ip, _port) != OK:
		drop("nothing listens there")


func _await_stream() -> void:
	_stream.poll()
	var status := _stream.get_status()
	if status == StreamPeerTCP.STATUS_CONNECTED:
		_stream.set_no_delay(true)
		var greeting := "ff00000000000000007f0301".hex_decode() + "NULL".to_ascii_buffer()
		greeting.resize(_GREETING_BYTES)
		greeting += _command("READY", _property("Socket-Type", "DEALER"))
		var opening := _OPENING_BYTES if _greets_slowly else greeting.size()
		_outgoing.append(greeting.slice(0, opening))
		_rest_of_greeting = greeting.slice(opening)
		_state = PBState.GREETING
	elif status != StreamPeerTCP.STATUS_CONNECTING:
		refusal = ""
		drop("nothing listens there")


func _flush() -> void:
	while not _outgoing.is_empty():
		var part := _outgoing[0]
		var unsent := part.slice(_sent, _sent + _CHUNK_BYTES) if _sent > 0 else part
		var outcome := _stream.put_partial_data(unsent)
		if outcome[0] != OK:
			drop("the server closed the connection")
			return
		if outcome[1] == 0:
			return
		_sent += outcome[1]
		if _sent == part.size():
			_outgoing.pop_front()
			_sent = 0


func _receive(messages: Array[PackedByteArray]) -> void:
	if _state == PBState.GREETING:
		_take_greeting()
	for _frame: int in _FRAMES_PER_POLL:
		if _state < PBState.HANDSHAKE or not _take_frame(messages):
			break
		# A reply is not held up by one more read. The next poll finds whatever follows it.
		if messages and _consumed == _incoming.size():
			break
	if _consumed > 0:
		_incoming = _incoming.slice(_consumed)
		_consumed = 0


## Whether `count` unconsumed bytes are here, after one attempt to read more.
func _has(count: int) -> bool:
	var missing := count - (_incoming.size() - _consumed)
	if missing <= 0:
		return true
	# Reading at once is one system call. Asking first how much has come takes several more.
	# One byte too many shows whether another frame follows.
	var outcome := _stream.get_partial_data(clampi(missing + 1, _LEAST_READ_BYTES, _CHUNK_BYTES))
	if outcome[0] != OK:
		drop("the server closed the connection")
		return false
	_incoming.append_array(outcome[1])
	return _incoming.size() - _consumed >= count


func _take_greeting() -> void:
	if not _has(_GREETING_BYTES):
		return
	var mechanism := _printable(_incoming.slice(12, 32))
	if _incoming[0] != 0xFF or _incoming[9] != 0x7F or _incoming[10] < 3:
		drop("what answers there is no ZeroMQ server")
	elif mechanism != "NULL":
		_refused("it asks for %s security, which Godot lacks; give it a token instead" % mechanism)
	else:
		_consumed = _GREETING_BYTES
		_state = PBState.HANDSHAKE
		if not _rest_of_greeting.is_empty():
			_outgoing.append(_rest_of_greeting)
			_flush()


func _refused(reason: String) -> void:
	refusal = reason
	_retry_msec = _LONGEST_RETRY_MSEC
	drop(reason)


func _take_frame(messages: Array[PackedByteArray]) -> bool:
	if not _has(2):
		return false
	var flags := _incoming[_consumed]
	var size := _incoming[_consumed + 1]
	var head := 2
	if flags & _LONG:
		head = 9
		if not _has(head):
			return false
		for at: int in range(_consumed + 2, _consumed + head):
			size = size << 8 | _incoming[at]
	if flags > _LONG | _COMMAND or size < 0 or size > MAX_FRAME_BYTES:
		drop("it sent a frame that is malformed or over %d bytes" % MAX_FRAME_BYTES)
		return false
	if not _has(head + size):
		return false
	_consumed += head + size
	if flags & _COMMAND:
		_obey(_incoming.slice(_consumed - size, _consumed))
	elif not flags & _MORE and _state == PBState.READY:
		messages.append(_incoming.slice(_consumed - size, _consumed))
	return true


func _obey(command: PackedByteArray) -> void:
	if _starts_with(command, "\u0004PING"):
		# A peer that pings and never reads must not fill our memory with answers.
		if _outgoing.size() < _FRAMES_PER_POLL:
			_outgoing.append(_command("PONG", command.slice(7, 23)))
			_flush()
	elif _state == PBState.HANDSHAKE and _starts_with(command, "\u0005READY"):
		_state = PBState.READY
		_retry_msec = _SHORTEST_RETRY_MSEC
		refusal = ""
		connections += 1
	elif _starts_with(command, "\u0005ERROR"):
		_refused("it said '%s'" % _printable(command.slice(7, 7 + 255)))
	elif _state == PBState.HANDSHAKE:
		_refused("it sent another command than READY")


static func _frame_head(flags: int, size: int) -> PackedByteArray:
	var is_long := size > 255
	var head := PackedByteArray([flags | _LONG if is_long else flags])
	for shift: int in range(56 if is_long else 0, -8, -8):
		head.append(size >> shift & 0xFF)
	return head


static func _command(name: String, data: PackedByteArray) -> PackedByteArray:
	var body := PackedByteArray([name.length()]) + name.to_ascii_buffer() + data
	return _frame_head(_COMMAND, body.size()) + body


## A peer's own words, without whatever could disturb a log.
static func _printable(bytes: PackedByteArray) -> String:
	var is_printable := func(byte: int) -> bool: return byte >= 32 and byte < 127
	return PackedByteArray(Array(bytes).filter(is_printable)).get_string_from_ascii()


static func _starts_with(bytes: PackedByteArray, text: String) -> bool:
	return bytes.slice(0, text.length()) == text.to_ascii_buffer()


static func _property(name: String, value: String) -> PackedByteArray:
	var key := PackedByteArray([name.length()]) + name.to_ascii_buffer()
	return key + PackedByteArray([0, 0, 0, value.length()]) + value.to_ascii_buffer()
