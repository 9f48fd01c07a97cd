"""What a reader says of a file: that it is its own, or why it is not although it looks so."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Spec

# The default of Stable-Baselines3, CleanRL, RLlib and Tianshou.
USUAL_CLIP = 10.0


@dataclass(frozen=True)
class Claim:
    """Who wrote a file, the `evidence` for that, and a function to `read` the model.

    Attributes:
        wraps: Whether the exporter wraps other libraries' networks. Their weights keep their
            names, so claims that rest on those names do not contest this one.
        takes_config: Whether `read` follows the trainer's deployment settings, if given.
        normalizer_clip: Where the trainer clips normalised observations by default.
    """

    exporter: str
    evidence: str
    read: Callable[[Any, LoadArguments], Spec]
    wraps: bool = False
    takes_config: bool = False
    normalizer_clip: float = USUAL_CLIP


@dataclass(frozen=True)
class NearMiss:
    """Why a file that resembles an exporter's is not read as one, in whole sentences."""

    reason: str
