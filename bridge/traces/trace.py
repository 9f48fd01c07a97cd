"""A trace in memory, and the keys under which files hold its columns."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import FileIO

import numpy as np

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError, brief, listing
from bridge.limits import MAX_TRACE_BYTES, MAX_TRACE_STEPS

OWN_SOURCE = "policy-bridge"
_GROUPS = ("obs", "action", "mask", "applied")
_SINGLES = ("reset", "agent", "state")
# What a step that leaves out an optional column means: all allowed, no reset, a fresh state.
_DEFAULTS = {"mask": 1, "reset": 0, "state": 0}


@dataclass(frozen=True, eq=False)
class Trace:
    """Arrays with one row a step. The rows of a crowd's agents may be interleaved.

    Attributes:
        masks: By action name; true for allowed.
        reset: True where an agent's state starts afresh.
        agent: A number or a name that tells a crowd's agents apart.
        state: The state that came into each step.
        source: Who chose the actions: "trainer", "game" or "policy-bridge".
        applied: The actions that moved the game, where those were not `actions`.
    """

    observations: dict[str, Array]
    actions: dict[str, Array]
    masks: dict[str, Array] = field(default_factory=dict)
    reset: Array | None = None
    agent: Array | None = None
    state: Array | None = None
    source: str | None = None
    applied: dict[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_shapes({key: np.shape(column) for key, column in self.columns.items()})

    def __len__(self) -> int:
        return len(next(iter(self.actions.values())))

    @property
    def columns(self) -> dict[str, Array]:
        """Every array, under its key in a file."""
        named = self.observations, self.actions, self.masks, self.applied
        groups = zip(_GROUPS, named, strict=True)
        singles = zip(_SINGLES, (self.reset, self.agent, self.state), strict=True)
        return {
            **{f"{group}/{name}": arrays[name] for group, arrays in groups for name in arrays},
            **{key: column for key, column in singles if column is not None},
        }

    @classmethod
    def from_columns(cls, columns: Mapping[str, Array], source: str | None = None) -> "Trace":
        """The inverse of `columns`."""
        observations, actions, masks, applied = (
            {k.removeprefix(start): v for k, v in columns.items() if k.startswith(start)}
            for start in (f"{group}/" for group in _GROUPS)
        )
        reset, agent, state = (columns.get(key) for key in _SINGLES)
        return cls(observations, actions, masks, reset, agent, state, source, applied)

    def take(self, rows: Array | slice) -> "Trace":
        """The trace of just these steps."""
        return Trace.from_columns({k: v[rows] for k, v in self.columns.items()}, self.source)


def canonical_key(key: str) -> str | None:
    """`key` with our own word in lower case, or None for a column that is not ours."""
    word, slash, name = key.partition("/")
    known = _GROUPS if slash else (*_SINGLES, "source")
    return word.lower() + slash + name if word.lower() in known else None


def default_value(key: str) -> int | None:
    """What fills the column in a step that lacks it; None if every step must have it."""
    return _DEFAULTS.get(key.partition("/")[0])


def check_shapes(shapes: Mapping[str, Shape]) -> None:
    """Refuse columns that do not make a trace."""
    for start, what in (("obs/", "observations"), ("action/", "actions")):
        if not any(key.startswith(start) for key in shapes):
            raise BridgeError(
                f"expected {what} under keys such as '{start}NAME', got only {listing(shapes)}. "
                "docs/traces.md gives the format."
            )
    first, (steps, *_) = next((key, shape or (0,)) for key, shape in shapes.items())
    for key, shape in shapes.items():
        if not shape:
            raise BridgeError(f"{brief(key)}: expected one row a step, got a lone value.")
        if shape[0] != steps:
            raise BridgeError(
                f"{brief(key)}: expected {steps:,} rows, as {brief(first)} has, got {shape[0]:,}. "
                "A column is cut short or from another run: record the trace again."
            )
    if not steps:
        raise BridgeError("the trace is empty: expected at least one step. Record it again.")


def check_size(*, steps: int = 0, size: int = 0) -> None:
    """Refuse a trace past the limits; `size` is its arrays' bytes."""
    for found, limit, unit in ((steps, MAX_TRACE_STEPS, "steps"), (size, MAX_TRACE_BYTES, "bytes")):
        if found > limit:
            raise BridgeError(
                f"expected a trace of at most {limit:,} {unit}, got {found:,} or more. "
                "Record a shorter one.",
                "too_large",
            )


def source_among(names: list[str]) -> str | None:
    """The source of a trace whose steps name these. It is our own if that of any step is."""
    sources = [name.strip().lower() for name in names]
    return OWN_SOURCE if OWN_SOURCE in sources else next(iter(sources), None)


def append_whole(file: FileIO, data: bytes, end: int) -> None:
    """Write all of `data` at `end`, where the file stands, or on a full disk none of it."""
    rest = memoryview(data)
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError:
        with contextlib.suppress(OSError):
            file.truncate(end)
        raise
