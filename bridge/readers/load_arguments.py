"""What the user tells us because the file cannot."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bridge.spec import NamedSpaces


@dataclass(frozen=True)
class LoadArguments:
    """The arguments of `load`. A bare space is named `action` or `obs`; words are lower case.

    Attributes:
        config: The trainer's deployment settings: a file, or those in the model's metadata.
        statistics: A file of the mean and variance of a normaliser outside the graph.
    """

    actions: NamedSpaces | None = None
    observations: NamedSpaces | None = None
    algorithm: str | None = None
    config: Path | Literal["embedded"] | None = None
    statistics: Path | None = None

    def __bool__(self) -> bool:
        return any(part is not None for part in vars(self).values())
