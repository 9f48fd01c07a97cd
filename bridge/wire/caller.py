"""A client's requests and their replies, in the binary encoding."""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bridge.arrays import Array
from bridge.errors import BridgeError, brief
from bridge.files import StrPath, as_path
from bridge.limits import MAX_MESSAGE_BYTES
from bridge.wire import TOKEN_VARIABLE, binary
from bridge.wire.addresses import Address, TcpAddress, parse_address
from bridge.wire.binary import MAGIC, NO_SEED, PREFIX, MessageLayout
from bridge.wire.connection import Connection, ConnectionLostError, Parts, TimeLeft, bad_reply
from bridge.wire.fields import VERSION
from bridge.wire.zmtp import ZmtpConnection

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.005, 0.1
_REPLY_START = MAGIC + bytes([VERSION])


class Caller:
    """Speaks to one server. Each call has a connection to itself, so threads never wait in turn."""

    def __init__(
        self,
        address: str,
        timeout: float,
        *,
        token: str | None = None,
        server_key: StrPath | None = None,
        client_key: StrPath | None = None,
    ) -> None:
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
            raise BridgeError(f"timeout: expected seconds above 0, got {brief(timeout)}.")
        if not isinstance(token, str | None):
            raise BridgeError(f"token: expected a string, got {type(token).__name__}.")
        parsed = parse_address(address)
        if isinstance(parsed, TcpAddress) and (parsed.host == "*" or not parsed.port):
            raise BridgeError(
                f"address: expected a server's host and port, got {brief(address)}. "
                "Use the address that `policy-bridge serve` printed."
            )
        self.address = str(parsed)
        self._token = token or os.environ.get(TOKEN_VARIABLE) or None
        self._ids = itertools.count(1)
        self._timeout = timeout
        self._secrets: Any = {"token": token, "server_key": server_key, "client_key": client_key}
        self._connect = _connector(parsed, timeout, server_key, client_key)
        self._idle: list[Connection] = []  # pop and append are atomic, so it needs no lock
        self._process = os.getpid()
        self._closed = False

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Caller, **self._secrets), (self.address, self._timeout)

    def layout(self, fields: Mapping[str, Any], arrays: Mapping[str, Array]) -> MessageLayout:
        """The layout of a request with these fields, less any that are None, and arrays."""
        given = {k: v for k, v in {**fields, "token": self._token}.items() if v is not None}
        layout = MessageLayout.of(given, arrays)
        if layout.size > MAX_MESSAGE_BYTES:
            raise BridgeError(
                f"obs: expected a request of at most {MAX_MESSAGE_BYTES:,} bytes, got "
                f"{layout.size:,}. Send fewer agents at a time.",
                "too_large",
            )
        return layout

    def call(
        self, layout: MessageLayout, arrays: Iterable[Array] = (), seed: int = NO_SEED
    ) -> tuple[bytes, bytes]:
        """The reply and its header. The request is sent again whenever its connection is lost."""
        deadline, pause, trouble = time.monotonic() + self._timeout, 0.0, ""

        def time_left() -> float:
            left = deadline - time.monotonic()
            if self._closed or left <= 0:
                raise self._failure(trouble)
            return left

        if self._process != os.getpid():  # after a fork, the connections are still the parent's
            self._idle, self._process = [], os.getpid()
        request_id = next(self._ids)
        parts = layout.parts(request_id, seed, arrays)
        while True:
            try:
                return self._exchange(request_id, parts, layout.size, time_left)
            except ConnectionLostError as lost:
                trouble = f" {lost}"
            time.sleep(min(pause, time_left()))
            pause = min(2 * pause or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)

    def ask(self, op: str, policy: str | None = None) -> dict[str, Any]:
        """The fields of the reply to a request without tensors."""
        _, header = self.call(self.layout({"op": op, "policy": policy}, {}))
        return self.read_header(header)[0]

    def stats(self) -> dict[str, Any]:
        fields = self.ask("stats")
        if not isinstance(fields.get("policies"), list) or "uptime" not in fields:
            raise self.bad_reply("it holds no statistics")
        return {key: value for key, value in fields.items() if key != "tensors"}

    def read_header(self, header: bytes) -> tuple[dict[str, Any], MessageLayout]:
        """The fields and the layout of a reply. The server's refusal is raised as our own."""
        try:
            fields, layout = binary.parse_header(header)
        except BridgeError as error:
            raise self.bad_reply(f"its header is malformed ({error})") from None
        if fields.get("ok") is True:
            return fields, layout
        match fields.get("error"):
            case {"code": str(code), "message": str(message)}:
                raise BridgeError(message, code)
        raise self.bad_reply("it is neither an answer nor an error")

    def bad_reply(self, problem: str) -> BridgeError:
        return bad_reply(self.address, problem)

    def close(self) -> None:
        """Return at once. Calls in progress fail with `closed`, and close their own connections."""
        self._closed = True
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _exchange(
        self, request_id: int, parts: Parts, size: int, time_left: TimeLeft
    ) -> tuple[bytes, bytes]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = None
        if connection is None:
            time_left()
            connection = self._connect(time_left)
        try:
            connection.send(parts, size, time_left)
            while True:
                reply = connection.receive(time_left)
                if len(reply) < PREFIX.size or not reply.startswith(_REPLY_START):
                    raise self.bad_reply(f"got {brief(reply[:40])}")
                _, _, header_length, reply_id, _ = PREFIX.unpack_from(reply)
                if reply_id == request_id:
                    break
                time_left()
        except BaseException:
            connection.close()  # so that a late reply reaches no other call
            raise
        self._idle.append(connection)
        if self._closed:
            self.close()
        return reply, reply[PREFIX.size : PREFIX.size + header_length]

    def _failure(self, trouble: str) -> BridgeError:
        if self._closed:
            return BridgeError(
                f"The connection to {self.address} is closed. Connect again.", "closed"
            )
        return BridgeError(
            f"{self.address} did not answer within {self._timeout:g} s.{trouble} Check that "
            "`policy-bridge serve` is running there, or allow a longer timeout.",
            "timeout",
        )


def _connector(
    address: Address, timeout: float, server_key: StrPath | None, client_key: StrPath | None
) -> Callable[[TimeLeft], Connection]:
    if server_key is None and client_key is None:
        return lambda time_left: ZmtpConnection(address, timeout, time_left)
    from bridge.wire.keys import read_key_pair, read_public_key
    from bridge.wire.libzmq import LibzmqConnection

    public = read_public_key(as_path(server_key, "server_key (the server's .key file)"))
    keys = read_key_pair(as_path(client_key, "client_key (your .key_secret file)"))
    return lambda _: LibzmqConnection(address, (public, keys))
