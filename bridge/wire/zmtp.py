"""A DEALER that speaks ZMTP 3.0 itself, as the engine clients do.

libzmq would hand every message to a thread of its own and back, which costs more than running a
small policy does. This module is worth keeping only while `python -m benchmarks sockets` shows it
15% faster than pyzmq; docs/performance.md has the figure.
"""

import os
import select
import socket
import struct
import sys
from time import perf_counter

from bridge.errors import BridgeError, brief
from bridge.limits import MAX_MESSAGE_BYTES
from bridge.wire.addresses import Address, TcpAddress
from bridge.wire.connection import SLICE_SECONDS, ConnectionLostError, Parts, TimeLeft, bad_reply

_SIGNATURE = b"\xff" + bytes(8) + b"\x7f\x03"
_REST_OF_GREETING = b"\x00" + b"NULL".ljust(52, b"\0")
_READY = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
_PING, _PONG = b"\x04PING", b"\x04PONG"
_MORE, _LONG, _COMMAND = 1, 2, 4
_ENVELOPE = bytes([_MORE, 0])
_LONG_FRAME = struct.Struct(">2sBQ")  # the envelope, then a frame's flags and size
_SHORT_FRAME_START = _ENVELOPE + b"\0"

_CHUNK_BYTES = 2**16
_MAX_FRAME_BYTES = 4 * MAX_MESSAGE_BYTES  # extras can make a reply larger than any request
_CONNECT_SECONDS = 1.0

_STAY_AWAKE_SECONDS = 0.0005
_MOST_SLEEPS = 256


class ZmtpConnection:
    def __init__(self, address: Address, timeout: float, time_left: TimeLeft) -> None:
        self._address = address
        self._unread = bytearray()
        self._sleeps_left = self._sleeps_after_miss = 0
        try:
            self._socket = _connect(address, min(time_left(), _CONNECT_SECONDS))
        except (OSError, UnicodeError) as error:
            raise ConnectionLostError(f"It cannot be reached ({error}).") from None
        try:
            self._socket.settimeout(min(timeout, SLICE_SECONDS))
            self._shake_hands(time_left)
        except BaseException:
            self.close()
            raise

    def send(self, parts: Parts, size: int, time_left: TimeLeft) -> None:
        start = _LONG_FRAME.pack(_ENVELOPE, _LONG, size)
        if size <= _CHUNK_BYTES:
            self._write(b"".join((start, *parts)), time_left)
            return
        # Large tensors go straight from the caller's memory; what lies between them is joined.
        small: list[bytes | memoryview] = [start]
        for part in parts:
            if len(part) < _CHUNK_BYTES:
                small.append(part)
            else:
                self._write(b"".join(small), time_left)
                self._write(part, time_left)
                small = []
        self._write(b"".join(small), time_left)

    def receive(self, time_left: TimeLeft) -> bytes:
        if not self._unread:
            self._stay_awake()
            # Nearly always, one read brings the envelope and one whole frame.
            data = self._read_some(time_left)
            if data[:3] == _SHORT_FRAME_START and 4 < len(data) == 4 + data[3]:
                return data[4:]
            start = _LONG_FRAME.size
            if len(data) > start and data[:start] == _LONG_FRAME.pack(
                _ENVELOPE, _LONG, len(data) - start
            ):
                return data[start:]
            self._unread += data
        while True:
            flags, body = self._read_frame(time_left)
            if not flags & _COMMAND and body:
                return body
            if flags & _COMMAND and body.startswith(_PING):
                self._write_command(_PONG + body[len(_PING) + 2 :][:16], time_left)
            time_left()

    def close(self) -> None:
        self._socket.close()

    def _stay_awake(self) -> None:
        """Look for the reply for a moment, since waking a core can take a fifth of a quick call.

        With a slow server that is wasted, and on a busy machine it delays the call, so after a miss
        the next calls sleep at once: more of them, the more often it misses.
        """
        if sys.platform != "linux":
            return
        if self._sleeps_left:
            self._sleeps_left -= 1
            return
        watch, end = select.poll(), perf_counter() + _STAY_AWAKE_SECONDS
        watch.register(self._socket, select.POLLIN)
        while not watch.poll(0) and perf_counter() < end:
            os.sched_yield()  # the server may be waiting for this core
        if perf_counter() < end:
            self._sleeps_after_miss = max(self._sleeps_after_miss - 1, 0)
        else:
            self._sleeps_after_miss = min(2 * self._sleeps_after_miss + 4, _MOST_SLEEPS)
            self._sleeps_left = self._sleeps_after_miss

    def _shake_hands(self, time_left: TimeLeft) -> None:
        # Only the signature at first. A CURVE server hangs up on a whole NULL greeting before it
        # has sent its own, and we could not tell the user why.
        self._write(_SIGNATURE, time_left)
        start = self._read(1, time_left)
        greeting = start + self._read(63, time_left) if start == _SIGNATURE[:1] else start
        if len(greeting) < 64 or not greeting[9] & 1 or greeting[10] < 3:
            found = brief(greeting[:16] + self._unread[:24])
            raise bad_reply(self._address, f"it is no ZeroMQ socket and began with {found}")
        if (mechanism := greeting[12:32].rstrip(b"\0")) != b"NULL":
            raise BridgeError(
                f"{self._address} asks for {brief(mechanism.decode(errors='replace'))} security. "
                "For CURVE, give the server's key and a client key that it admits.",
                "unauthorized",
            )
        self._write(_REST_OF_GREETING, time_left)
        self._write_command(_READY, time_left)
        flags, body = self._read_frame(time_left)
        if not (flags & _COMMAND and body.startswith(_READY[:6])):
            raise bad_reply(self._address, f"its handshake ended with {brief(body[:40])}")

    def _read_frame(self, time_left: TimeLeft) -> tuple[int, bytes]:
        flags = self._read(1, time_left)[0]
        size = int.from_bytes(self._read(8 if flags & _LONG else 1, time_left), "big")
        if flags > _MORE | _LONG | _COMMAND or size > _MAX_FRAME_BYTES:
            raise bad_reply(self._address, f"a frame has the flags {flags} and {size:,} bytes")
        return flags, self._read(size, time_left)

    def _read(self, count: int, time_left: TimeLeft) -> bytes:
        while len(self._unread) < count:
            time_left()
            self._unread += self._read_some(time_left)
        data = bytes(memoryview(self._unread)[:count])
        del self._unread[:count]
        return data

    def _read_some(self, time_left: TimeLeft) -> bytes:
        while True:
            try:
                if data := self._socket.recv(_CHUNK_BYTES):
                    return data
            except TimeoutError:
                time_left()
                continue
            except OSError:
                pass
            raise ConnectionLostError("It closed the connection.")

    def _write_command(self, body: bytes, time_left: TimeLeft) -> None:
        self._write(bytes([_COMMAND, len(body)]) + body, time_left)

    def _write(self, data: bytes | memoryview, time_left: TimeLeft) -> None:
        while data:
            try:
                if (sent := self._socket.send(data)) == len(data):
                    return
                data = memoryview(data)[sent:]
            except TimeoutError:
                pass
            except OSError:
                raise ConnectionLostError("It closed the connection.") from None
            time_left()


def _connect(address: Address, seconds: float) -> socket.socket:
    if isinstance(address, TcpAddress):
        connection = socket.create_connection((address.host.strip("[]"), address.port), seconds)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection
    if sys.platform == "win32":
        raise BridgeError(f"address: Windows has no {address}. Use tcp://127.0.0.1:PORT.")
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(seconds)
        # libzmq writes Linux's abstract names with @, where the system has a zero byte.
        connection.connect("\0" + address.path[1:] if address.path[0] == "@" else address.path)
    except OSError:
        connection.close()
        raise
    return connection
