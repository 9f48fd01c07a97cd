"""Who may reach a server: this machine, the holders of a token, or those of a CURVE key."""

import hmac
import threading
from dataclasses import dataclass, field

import zmq
from zmq.utils import z85

from bridge.errors import BridgeError
from bridge.wire import TOKEN_VARIABLE
from bridge.wire.addresses import Address
from bridge.wire.keys import KeyPair

_POLL_MS = 200


@dataclass(frozen=True)
class Curve:
    """The server's own keys, and the public keys of the only clients that it admits."""

    keys: KeyPair
    clients: frozenset[bytes]


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)
    curve: Curve | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        if self.token is not None and not self.token.strip():
            raise BridgeError(
                "--token: expected a secret, got an empty one. If it came from a shell variable, "
                "check that the variable is set."
            )

    def check_exposure(self, address: Address) -> None:
        """Refuse to listen beyond this machine with no guard, unless told to."""
        if not (address.is_local or self.token or self.curve or self.insecure):
            raise BridgeError(
                f"--bind: {address} is not a loopback address, so anyone who can reach it could "
                f"use the policies. Add --token (or set {TOKEN_VARIABLE}), or --curve-key and "
                "--curve-clients; on a network that you trust, --insecure. See docs/security.md."
            )

    def check_token(self, offered: str | None) -> None:
        if self.token is None:
            return
        if offered is None or not hmac.compare_digest(_to_bytes(offered), _to_bytes(self.token)):
            raise BridgeError(
                "token: expected the one that the server was started with, got "
                f"{'none' if offered is None else 'another'}. Give the client the same token.",
                "unauthorized",
            )


class CurveGate:
    """Turns away unlisted clients. Without it, libzmq encrypts but admits any key.

    It answers libzmq's ZAP requests (ZeroMQ RFC 27) itself, because pyzmq's authenticator needs
    tornado on Windows.
    """

    def __init__(self, curve: Curve, socket: zmq.Socket[bytes]) -> None:
        self._admitted = {z85.decode(key) for key in curve.clients}
        self._requests = socket.context.socket(zmq.REP)
        self._requests.bind("inproc://zeromq.zap.01")
        socket.curve_publickey, socket.curve_secretkey = curve.keys.public, curve.keys.secret
        socket.curve_server = True
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._answer, name="curve", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._requests.close(0)

    def _answer(self) -> None:
        """libzmq asks once a client has proved that it holds `key`."""
        while not self._closing.is_set():
            if self._requests.poll(_POLL_MS):
                version, request_id, *_, key = self._requests.recv_multipart()
                status = b"200" if key in self._admitted else b"400"
                self._requests.send_multipart([version, request_id, status, b"", b"", b""])


def _to_bytes(token: str) -> bytes:
    return token.encode(errors="surrogatepass")
