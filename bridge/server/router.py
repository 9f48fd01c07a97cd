"""The ROUTER socket: whole messages in and out, with bounds on what a peer can make it hold."""

import contextlib
import socket
from collections import deque
from typing import Any

import zmq
import zmq.backend

from bridge.errors import BridgeError
from bridge.limits import MAX_FRAMES, MAX_MESSAGE_BYTES
from bridge.server.access import Access, CurveGate
from bridge.server.binding import bind
from bridge.wire.addresses import Address
from bridge.wire.binary import LARGE_BYTES, Message
from bridge.wire.requests import Route

Received = tuple[Route, Message, BridgeError | None]
"""A message, with its refusal if it was not an envelope and one frame."""

# Plain integers, since every use of pyzmq's enumerations runs Python code.
_DONTWAIT, _POLLIN, _SNDMORE = int(zmq.DONTWAIT), int(zmq.POLLIN), int(zmq.SNDMORE)
# `Socket.send` only adds draft features on top of this, at nearly twice the cost.
_send_frame = zmq.backend.Socket.send

_TICK_MS = 200
_FLUSH_MS = 250
_UNREAD_REQUESTS = 32  # for each peer; past it TCP holds the rest back, and nothing is lost
_UNREAD_REPLIES = 1000
_UNREAD_REPLY_BYTES = 64 * 2**20
_BACKLOG = 1024
_MAX_BYTES_A_TURN = 16 * 2**20


class Router:
    """For use by one thread, except for `wake`."""

    def __init__(self, address: Address, access: Access) -> None:
        access.check_exposure(address)
        with contextlib.ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            self._socket = stack.enter_context(context.socket(zmq.ROUTER))
            self._configure()
            if access.curve:
                stack.callback(CurveGate(access.curve, self._socket).close)
            self.address = bind(self._socket, address)
            self._wake_receiver, self._wake_sender = map(stack.enter_context, socket.socketpair())
            self._resources = stack.pop_all()
        self._requests_or_wake: list[tuple[Any, int]] = [
            (self._socket, _POLLIN),
            (self._wake_receiver.fileno(), _POLLIN),
        ]
        self._requests: list[tuple[Any, int]] = [(self._socket, _POLLIN)]
        self._receive_frame = self._socket.recv
        self._last_route: Route = ()
        self._was_crowded = False
        self._turns_alone = 0
        self._unsent: dict[bytes, deque[tuple[zmq.MessageTracker, int]]] = {}

    def _configure(self) -> None:
        self._socket.linger = _FLUSH_MS
        self._socket.rcvtimeo = _TICK_MS
        self._socket.rcvhwm = _UNREAD_REQUESTS
        self._socket.sndhwm = _UNREAD_REPLIES
        self._socket.backlog = _BACKLOG
        # libzmq hangs up with no reply, so its own limit leaves room for ours to give one.
        self._socket.maxmsgsize = MAX_MESSAGE_BYTES + MAX_MESSAGE_BYTES // 4
        # Keepalives find machines that vanished; heartbeats would also drop a game at a breakpoint.
        self._socket.tcp_keepalive = 1
        self._socket.router_handover = 1

    def receive(self, most: int) -> list[Received]:
        """The next message and those that wait behind it. After a short wait, it may be none."""
        first = self._receive_one(0)
        if first is None:
            return []
        taken, size = [first], len(first[1])
        # Polling for more messages costs two system calls. After a turn that found several, more
        # are likely. While they come singly from one client, poll only on every eighth turn.
        if not self._was_crowded:
            self._turns_alone = self._turns_alone + 1 if first[0] == self._last_route else 0
            self._last_route = first[0]
            if most == 1 or self._turns_alone % 8 or not zmq.zmq_poll(self._requests, 0):
                return taken
        for _ in range(most - 1):
            if size >= _MAX_BYTES_A_TURN or (received := self._receive_one(_DONTWAIT)) is None:
                break
            taken.append(received)
            size += len(received[1])
        self._was_crowded = len(taken) > 1
        return taken

    def _receive_one(self, flags: int) -> Received | None:
        receive = self._receive_frame
        try:
            peer = receive(flags)
        except zmq.Again:
            return None
        first = receive(0, False)
        if first.more and not len(first):
            body = receive(0, False)
            if not body.more:
                return (peer, b""), body.bytes if len(body) <= LARGE_BYTES else body.buffer, None
            return self._receive_rest(peer, [first, body])
        return self._receive_rest(peer, [first])

    def _receive_rest(self, peer: bytes, frames: list[zmq.Frame]) -> Received:
        """A longer envelope, as proxies and correlating REQ sockets make, or none at all."""
        count, last = len(frames), frames[-1]
        while last.more:
            last = self._socket.recv(0, False)
            count += 1
            if count <= MAX_FRAMES:
                frames.append(last)
        start = next((i + 1 for i, frame in enumerate(frames[:-1]) if not len(frame)), 0)
        route = (peer, *(frame.bytes for frame in frames[:start]))
        if count > MAX_FRAMES:
            problem = f"message: expected at most {MAX_FRAMES} frames, got {count:,}. Send one."
            return route, frames[start].bytes, BridgeError(problem, "too_large")
        if count - start > 1 or sum(map(len, route)) > LARGE_BYTES:
            problem = (
                f"message: expected a short envelope and one frame, got {count} frames. "
                "Send an empty frame, then the whole request in one."
            )
            route = route[:1] + (b"",) * bool(start)
            return route, frames[start].bytes, BridgeError(problem, "bad_request")
        return route, last.bytes, None

    def wait(self) -> bool:
        """Sleep until a message comes, `wake` is called or a moment passes. True for a message."""
        ready: list[Any] = [source for source, _ in zmq.zmq_poll(self._requests_or_wake, _TICK_MS)]
        if self._wake_receiver.fileno() in ready:
            self._wake_receiver.recv(4096)
        return self._socket in ready

    def wake(self) -> None:
        """End `wait`, from any thread."""
        self._wake_sender.send(b"\0")

    def send(self, route: Route, reply: bytes) -> bool:
        """Never blocks. False for a large reply that is held back, as too much lies unread.

        libzmq itself drops a reply whose peer has gone, or has left too many unread.
        """
        is_large = len(reply) > LARGE_BYTES
        if is_large and self._unsent_bytes(route[0]) > _UNREAD_REPLY_BYTES:
            return False
        router = self._socket
        for frame in route:
            _send_frame(router, frame, _SNDMORE)
        if is_large:
            frame_sent = zmq.Frame(reply, track=True, copy=False)
            tracker = router.send(frame_sent, _DONTWAIT, copy=False, track=True)
            self._unsent.setdefault(route[0], deque()).append((tracker, len(reply)))
        else:
            _send_frame(router, reply)
        return True

    def _unsent_bytes(self, peer: bytes) -> int:
        """libzmq limits a peer's queue by count alone, and large replies can fill gigabytes."""
        for other, queue in list(self._unsent.items()):
            while queue and queue[0][0].done:
                queue.popleft()
            if not queue:
                del self._unsent[other]
        return sum(size for _, size in self._unsent.get(peer, ()))

    def close(self) -> None:
        self._resources.close()
