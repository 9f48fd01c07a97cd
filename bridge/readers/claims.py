"""What a reader says of a file: that it is its own, or why it is not although it looks so."""

from collections.abc import Callable
from dataclasses import dataclass

from bridge.spec import Spec


@dataclass(frozen=True)
class Claim:
    """Who wrote a file, the `evidence` for that, and how to `read` it.

    An exporter that `wraps` other libraries' networks keeps the names of their weights, so claims
    that rest on those names do not contest its own.
    """

    exporter: str
    evidence: str
    read: Callable[[], Spec]
    wraps: bool = False


@dataclass(frozen=True)
class NearMiss:
    """Why a file that resembles an exporter's is not read as one, in whole sentences."""

    reason: str
