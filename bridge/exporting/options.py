"""What a caller may say about an export, checked before any slow import."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from bridge.errors import BridgeError, brief
from bridge.limits import MAX_SPACE_SIZE
from bridge.readers.load_arguments import LoadArguments


@dataclass(frozen=True)
class Options:
    """The arguments of `bridge.export`, which documents them."""

    given: LoadArguments
    decision_period: int | None = None
    vec_normalize: object = None
    frame_stack: int | None = None
    example: Any = None
    layout: str | None = None
    box_rule: str | None = None
    state_size: int | None = None

    def __post_init__(self) -> None:
        for name in ("decision_period", "frame_stack", "state_size"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked_count(name, value))

    def refuse(self, *names: str, kind: str) -> None:
        """Refuse arguments that mean nothing for this `kind` of model, rather than skip them."""
        values = {**vars(self), "algorithm": self.given.algorithm}
        for name in names:
            if values[name] is not None:
                raise BridgeError(f"{name}: does not apply to {kind}. Leave it out.")


def checked_count(name: str, value: Any) -> int:
    """`value` as a positive int; 3.0 is 3."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and 1 <= value <= MAX_SPACE_SIZE and value == int(value)):
        raise BridgeError(
            f"{name}: expected a whole number from 1 to {MAX_SPACE_SIZE:,}, got {brief(value)}."
        )
    return int(value)
