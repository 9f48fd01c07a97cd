"""A connection through libzmq, which alone can encrypt."""

import zmq
from zmq.utils.monitor import recv_monitor_message

from bridge.errors import BridgeError
from bridge.wire.addresses import Address
from bridge.wire.connection import SLICE_SECONDS, ConnectionLostError, Parts, TimeLeft
from bridge.wire.keys import KeyPair

_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_AUTH
_MISMATCHED = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
_ENDED = zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED | _REFUSED | _MISMATCHED


class LibzmqConnection:
    def __init__(self, address: Address, curve: tuple[bytes, KeyPair] | None) -> None:
        self._address = address
        # A context of its own, so that closing the connection ends libzmq's threads too.
        self._context = zmq.Context()
        try:
            self._socket = socket = self._context.socket(zmq.DEALER)
            # Set now: libzmq ignores a later change once the connection has failed.
            socket.linger = 0
            socket.ipv6 = address.is_ipv6
            socket.rcvtimeo = round(SLICE_SECONDS * 1000)
            # libzmq would reconnect by itself, but in silence, and the request in flight is lost.
            socket.reconnect_ivl = -1
            if curve:
                socket.curve_serverkey, own = curve
                socket.curve_publickey, socket.curve_secretkey = own.public, own.secret
            self._monitor = socket.get_monitor_socket(_ENDED)
            socket.connect(str(address))
        except zmq.ZMQError as error:
            self._context.destroy(0)
            raise BridgeError(f"address: cannot connect to {address} ({error}).") from None

    def send(self, parts: Parts, size: int, time_left: TimeLeft) -> None:
        try:
            self._socket.send_multipart([b"", b"".join(parts)], zmq.DONTWAIT)
        except zmq.Again:
            self._check_connection()
            raise ConnectionLostError("It closed the connection.") from None

    def receive(self, time_left: TimeLeft) -> bytes:
        while True:
            try:
                if frame := self._socket.recv():
                    return frame
            except zmq.Again:
                self._check_connection()
            time_left()

    def close(self) -> None:
        self._socket.disable_monitor()
        self._context.destroy(0)

    def _check_connection(self) -> None:
        events = 0
        while self._monitor.poll(0):
            events |= recv_monitor_message(self._monitor)["event"]
        if events & _REFUSED:
            raise BridgeError(
                f"{self._address} does not admit this client's key. Add its .key file to the "
                "server's --curve-clients.",
                "unauthorized",
            )
        if events & _MISMATCHED:
            raise ConnectionLostError(
                "It broke off the handshake: it has another key, or no CURVE."
            )
        if events:
            raise ConnectionLostError("It cannot be reached, or closed the connection.")
