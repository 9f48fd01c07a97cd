"""A reader's word that a file is its own."""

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
