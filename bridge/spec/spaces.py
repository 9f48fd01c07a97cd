"""The four kinds of leaf space, as frozen values. Bounds are inclusive."""

import math
import sys
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError, brief, listing
from bridge.limits import MAX_SPACE_SIZE

Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_SPACE_SIZE)]
Index = Annotated[int, msgspec.Meta(ge=0)]
Name = Annotated[str, msgspec.Meta(min_length=1)]
Start = Annotated[int, msgspec.Meta(ge=-(2**24), le=2**24)]
Bound = int | float | tuple[int | float | None, ...] | None
BoxDtype = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "bool",
]  # fmt: skip
_MAX_RANK = 8


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of every part of a Spec. A misspelt field is refused, never skipped."""

    # The sidecar format that brought this record, and each field that came later.
    since: ClassVar[int] = 1
    fields_since: ClassVar[dict[str, int]] = {}


class _Leaf(Record, frozen=True):
    @property
    def array_shape(self) -> Shape:
        """The shape of one agent's value."""
        raise NotImplementedError

    @property
    def array_dtype(self) -> np.dtype[Any]:
        """The type in which values travel."""
        return np.dtype(np.int64)

    @property
    def branches(self) -> tuple[int, ...]:
        """How many choices each entry has; empty for a Box."""
        return ()

    @property
    def starts(self) -> tuple[int, ...]:
        """The value of each entry's first choice."""
        return (0,) * len(self.branches)

    @property
    def size(self) -> int:
        """How many numbers one agent's value has."""
        return math.prod(self.array_shape)

    def entry_name(self, index: int) -> str:
        """What people call the number at a flat index."""
        return f"entry {index}"

    def _check_size(self, entries: int) -> None:
        shape = list(self.array_shape)
        if len(shape) > _MAX_RANK or not 0 < self.size <= MAX_SPACE_SIZE:
            raise BridgeError(
                f"shape: expected at most {_MAX_RANK} axes and 1 to {MAX_SPACE_SIZE:,} numbers, "
                f"got {brief(shape)}."
            )
        if entries != self.size:
            raise BridgeError(f"shape {shape} holds {self.size} numbers, but {entries} are given.")


class Box(_Leaf, frozen=True, tag="box"):
    """Numbers. A bound is null for none, one number, or a flat list in row-major order.

    `labels` names each number, such as a joint.
    """

    shape: tuple[Count, ...]
    low: Bound = None
    high: Bound = None
    dtype: BoxDtype = "float32"
    labels: tuple[Name, ...] = ()

    fields_since: ClassVar = {"labels": 2}

    def __post_init__(self) -> None:
        for bound in (self.low, self.high):
            self._check_size(len(bound) if isinstance(bound, tuple) else self.size)
        lows, highs = _numbers(self.low, -np.inf), _numbers(self.high, np.inf)
        if not np.all((lows <= highs) & (lows < np.inf) & (highs > -np.inf)):
            raise BridgeError(
                f"expected low <= high with a finite number in reach, got low {brief(self.low)} "
                f"and high {brief(self.high)}. Write null for no bound."
            )
        if self.labels and not len(self.labels) == len(set(self.labels)) == self.size:
            raise BridgeError(
                f"labels: expected {self.size} different names, one for each number, got "
                f"{len(self.labels)}: {listing(self.labels)}."
            )

    @classmethod
    def between(cls, low: Array, high: Array) -> "Box":
        """The Box with the shape, type and bounds of two arrays."""
        # A default is left out of the sidecar only if it is the same object.
        dtype: Any = sys.intern(low.dtype.name)
        return cls(low.shape, _bound(low), _bound(high), dtype)

    @property
    def array_shape(self) -> Shape:
        return self.shape

    @property
    def array_dtype(self) -> np.dtype[Any]:
        return np.dtype("float32" if self.dtype.startswith("float") else self.dtype)

    @property
    def lows(self) -> Array:
        """Each number's lower bound, flat, with -inf for none."""
        return np.broadcast_to(_numbers(self.low, -np.inf), self.size)

    @property
    def highs(self) -> Array:
        """Each number's upper bound, flat, with inf for none."""
        return np.broadcast_to(_numbers(self.high, np.inf), self.size)

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.lows).all() and np.isfinite(self.highs).all())

    def entry_name(self, index: int) -> str:
        return self.labels[index] if self.labels else super().entry_name(index)

    def __str__(self) -> str:
        kind = "" if self.dtype == "float32" else f" {self.dtype}"
        if self.low is None and self.high is None:
            return f"Box{list(self.shape)}{kind}"
        low, high = _show(self.low, "-inf"), _show(self.high, "inf")
        return f"Box{list(self.shape)}{kind} from {low} to {high}"


class Discrete(_Leaf, frozen=True, tag="discrete"):
    """One choice among `n`, counted from `start`."""

    n: Count
    start: Start = 0

    @property
    def array_shape(self) -> Shape:
        return ()

    @property
    def branches(self) -> tuple[int, ...]:
        return (self.n,)

    @property
    def starts(self) -> tuple[int, ...]:
        return (self.start,)

    def __str__(self) -> str:
        return f"Discrete({self.n}, start={self.start})" if self.start else f"Discrete({self.n})"


class MultiDiscrete(_Leaf, frozen=True, tag="multi_discrete"):
    """One choice for each entry of `nvec`. `shape` is given only for more than one axis."""

    nvec: tuple[Count, ...]
    start: tuple[Start, ...] | None = None
    shape: tuple[Count, ...] | None = None

    def __post_init__(self) -> None:
        self._check_size(len(self.nvec))
        self._check_size(len(self.starts))

    @property
    def array_shape(self) -> Shape:
        return self.shape or (len(self.nvec),)

    @property
    def branches(self) -> tuple[int, ...]:
        return self.nvec

    @property
    def starts(self) -> tuple[int, ...]:
        return self.start or (0,) * len(self.nvec)

    def __str__(self) -> str:
        return f"MultiDiscrete({brief(list(self.nvec))})"


class MultiBinary(_Leaf, frozen=True, tag="multi_binary"):
    """`n` switches, each 0 or 1. `shape` is given only for more than one axis."""

    n: Count
    shape: tuple[Count, ...] | None = None

    def __post_init__(self) -> None:
        self._check_size(self.n)

    @property
    def array_shape(self) -> Shape:
        return self.shape or (self.n,)

    @property
    def array_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int8)

    @property
    def branches(self) -> tuple[int, ...]:
        return (2,) * self.n

    def __str__(self) -> str:
        return f"MultiBinary({self.n})"


Space = Box | Discrete | MultiDiscrete | MultiBinary


class Group(Record, frozen=True):
    """A Dict or Tuple that held the leaves whose names begin `<name>/`.

    The name "" is the whole space: a Dict unless listed, and "bare" for a single leaf.
    """

    name: str
    type: Literal["dict", "tuple", "bare"]


@dataclass(frozen=True)
class NamedSpaces:
    """A whole observation or action space, as its leaves in order."""

    leaves: dict[str, Space]
    groups: tuple[Group, ...] = ()

    @classmethod
    def bare(cls, name: str, space: Space) -> "NamedSpaces":
        return cls({name: space}, (Group("", "bare"),))

    @property
    def is_bare(self) -> bool:
        """Whether it was one leaf, with no Dict or Tuple around it."""
        return Group("", "bare") in self.groups


def _numbers(bound: Bound, unbounded: float) -> Array:
    entries = bound if isinstance(bound, tuple) else (bound,)
    return np.array([unbounded if entry is None else entry for entry in entries], np.float64)


def _bound(array: Array) -> Bound:
    def plain(number: Any) -> int | float | None:
        if array.dtype.kind != "f":
            return int(number)
        return float(str(number)) if np.isfinite(number) else None

    flat = array.ravel()
    return plain(flat[0]) if flat.size and (flat == flat[0]).all() else tuple(map(plain, flat))


def _show(bound: Bound, unbounded: str) -> str:
    if isinstance(bound, tuple):
        shown = [_show(entry, unbounded) for entry in bound[:6]]
        return f"[{', '.join(shown)}{', ...' if len(bound) > 6 else ''}]"
    return unbounded if bound is None else f"{bound:g}"
