"""Where a program's numbers lie: its constant arrays, and the memory that buffers share."""

import bisect
import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bridge.arrays import Array
from bridge.compiler.tensors.program import PANEL, Instruction, Routine, View, padded

# The fields that hold a place in the memory, in instructions, views, windows and routines.
_PLACES = ("start", "source", "target", "action_start", "next_state_start")


class Pool:
    """One constant array, in which equal parts are stored once."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._parts = [np.zeros(0, dtype)]
        self._starts: dict[bytes, int] = {}
        self._size = 0

    def add(self, numbers: Array) -> int:
        """Where `numbers` start."""
        with np.errstate(over="ignore"):
            part = numbers.astype(self._parts[0].dtype).ravel()
        digest = hashlib.sha256(part.tobytes()).digest()
        if digest not in self._starts:
            self._starts[digest] = self._size
            self._parts.append(part)
            self._size += part.size
        return self._starts[digest]

    def joined(self) -> Array:
        return np.concatenate(self._parts)


class Pools:
    """The arrays that the routines of one program share."""

    def __init__(self) -> None:
        self.weights = Pool(np.float32)
        self.constants = Pool(np.float32)
        self.offsets = Pool(np.int32)

    def add_layer(self, weights: Array, bias: Array) -> int:
        """Pack a layer in the order in which `Dense` reads it, and return where it starts."""
        layer = np.vstack([bias, weights]).astype(np.float32)
        # Processors take a slow path for subnormal numbers, which cannot change a sum anyway.
        layer[np.abs(layer) < np.finfo(np.float32).tiny] = 0
        layer = np.pad(layer, [(0, 0), (0, -bias.size % PANEL)])
        return self.weights.add(layer.reshape(len(layer), -1, PANEL).transpose(1, 0, 2))


class Buffers:
    """Hands out places that are never used twice, and at the end folds them into a small memory."""

    def __init__(self) -> None:
        self._starts = [0]

    def reserve(self, size: int) -> int:
        self._starts.append(self._starts[-1] + padded(size))
        return self._starts[-2]

    def holding(self, place: int) -> int:
        """The number of the buffer that has `place`."""
        return bisect.bisect_right(self._starts, place) - 1

    def fold(self, routine: Routine) -> tuple[Routine, int]:
        """`routine` with each buffer in the first gap that is free while it lives; and the size.

        The first buffer holds the inputs, and stays at 0.
        """
        steps: Sequence[Instruction | Routine] = [
            *routine.instructions,
            dataclasses.replace(routine, instructions=()),
        ]
        lives = {0: [0, 0]}
        for time, step in enumerate(steps):
            for place in _places_in(step):
                lives.setdefault(self.holding(place), [time, time])[1] = time
        moved: dict[int, int] = {}
        live: list[tuple[int, int, int]] = []  # start, end and last use
        size = 0
        for buffer, (first, last) in lives.items():
            live = sorted(other for other in live if other[2] >= first)
            start, length = 0, self._starts[buffer + 1] - self._starts[buffer]
            for other_start, other_end, _ in live:
                if start + length <= other_start:
                    break
                start = other_end
            live.append((start, start + length, last))
            moved[buffer] = start - self._starts[buffer]
            size = max(size, start + length)
        return _relocated(routine, lambda place: place + moved[self.holding(place)]), size


def _places_in(step: Instruction | Routine) -> list[int]:
    places: list[int] = []

    def note(place: int) -> int:
        places.append(place)
        return place

    _relocated(step, note)
    return places


def _relocated(value: Any, move: Callable[[int], int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_relocated(item, move) for item in value)
    if not dataclasses.is_dataclass(value) or (isinstance(value, View) and value.constant):
        return value
    fields = {
        name: move(field) if name in _PLACES and isinstance(field, int) else _relocated(field, move)
        for name, field in vars(value).items()
    }
    return dataclasses.replace(value, **fields)  # type: ignore[type-var]
