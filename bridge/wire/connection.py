"""What the two kinds of client connection have in common."""

from collections.abc import Callable, Sequence
from typing import Protocol

from bridge.errors import BridgeError
from bridge.wire.binary import Message

Parts = Sequence[Message]

# Returns the seconds until a call's deadline, and raises once that has passed or the client is
# closed. A connection that waits calls it at least every SLICE_SECONDS.
TimeLeft = Callable[[], float]
SLICE_SECONDS = 0.025


class ConnectionLostError(Exception):
    """The connection ended or never began, so the call opens another. A timeout quotes this."""


class Connection(Protocol):
    """Serves one call at a time, and is discarded after any failure."""

    def send(self, parts: Parts, size: int, time_left: TimeLeft) -> None:
        """Send one request, which is `parts` joined and has `size` bytes."""

    def receive(self, time_left: TimeLeft) -> bytes:
        """The next frame that is not empty."""

    def close(self) -> None: ...


def bad_reply(address: object, problem: str) -> BridgeError:
    return BridgeError(
        f"{address}: expected a policy-bridge reply, but {problem}. "
        "Check that this is the server's address.",
        "bad_reply",
    )
