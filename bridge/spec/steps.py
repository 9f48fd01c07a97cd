"""The table of steps. Each class is one: its fields, its checks, its nodes and its words."""

import math
from collections.abc import Sequence

import numpy as np

from bridge.arrays import Shape
from bridge.errors import BridgeError, brief
from bridge.spec.nodes import Nodes, V
from bridge.spec.spaces import Box, Count, Index, Record, Space

Numbers = float | tuple[float, ...]


class _Step(Record, frozen=True):
    """`str(step)` is what `inspect` says of it."""

    def shape_after(self, space: Space) -> Shape:
        """One agent's shape after this step. Refuses a step that does not fit `space`."""
        return space.array_shape

    def lower(self, nodes: Nodes[V], value: V, space: Space) -> V:
        """Write the step's nodes. The caller gives the result its shape."""
        return value


class OneHot(_Step, frozen=True, tag="one_hot"):
    """Turn each choice into a one-hot block; the blocks lie side by side."""

    def shape_after(self, space: Space) -> Shape:
        if not space.branches:
            raise BridgeError(f"one_hot must come first and on choices, got {space}.")
        return (sum(space.branches),)

    def lower(self, nodes: Nodes[V], value: V, space: Space) -> V:
        pairs = zip(space.branches, space.starts, strict=True)
        choices = np.concatenate([np.arange(n, dtype=np.int64) + start for n, start in pairs])
        chosen = nodes.cast(value.reshape((value.size,)), np.int64)
        if space.size > 1:
            chosen = nodes.take(chosen, np.repeat(np.arange(space.size), space.branches))
        return nodes.elementwise("Equal", chosen, choices, dtype=bool)

    def __str__(self) -> str:
        return "one-hot"


class Reshape(_Step, frozen=True, tag="reshape"):
    """Give the same numbers another shape."""

    shape: tuple[Count, ...]

    def shape_after(self, space: Space) -> Shape:
        if math.prod(self.shape) != space.size:
            raise BridgeError(f"expected a shape of {space.size} numbers, got {self.shape}.")
        return self.shape

    def __str__(self) -> str:
        return f"reshaped to {list(self.shape)}"


class Transpose(_Step, frozen=True, tag="transpose"):
    """Reorder one agent's axes: [2, 0, 1] makes a channels-last image channels-first."""

    axes: tuple[Index, ...]

    def shape_after(self, space: Space) -> Shape:
        shape = space.array_shape
        if sorted(self.axes) != list(range(len(shape))):
            raise BridgeError(f"expected an order of {len(shape)} axes, got {self.axes}.")
        return tuple(shape[axis] for axis in self.axes)

    def lower(self, nodes: Nodes[V], value: V, space: Space) -> V:
        return nodes.transpose(value, self.axes)

    def __str__(self) -> str:
        return f"axes reordered {list(self.axes)}"


class Reorder(_Step, frozen=True, tag="reorder"):
    """Flatten, then put the number at `indices[i]` in place i."""

    indices: tuple[Index, ...]

    def shape_after(self, space: Space) -> Shape:
        if not self.indices or max(self.indices) >= space.size:
            raise BridgeError(f"expected indices below {space.size}, got {brief(self.indices)}.")
        return (len(self.indices),)

    def lower(self, nodes: Nodes[V], value: V, space: Space) -> V:
        return nodes.take(value, self.indices)

    def __str__(self) -> str:
        return "numbers reordered"


class Normalize(_Step, frozen=True, tag="normalize"):
    """(x - mean) / std, then clipped to +-clip. Each is one number or a flat list."""

    mean: Numbers = 0.0
    std: Numbers = 1.0
    clip: float | None = None

    def shape_after(self, space: Space) -> Shape:
        check_numbers("mean", self.mean, space.size)
        check_numbers("std", self.std, space.size)
        if np.min(self.std) <= 0 or (self.clip is not None and not self.clip > 0):
            raise BridgeError(
                f"expected std and clip above 0, got {brief(self.std)} and {self.clip}."
            )
        return space.array_shape

    def lower(self, nodes: Nodes[V], value: V, space: Space) -> V:
        scores = nodes.divide(nodes.subtract(_floats(nodes, value), self.mean), self.std)
        limit = np.inf if self.clip is None else self.clip
        return nodes.clip(scores, -limit, limit)

    def __str__(self) -> str:
        only_divides = self.mean == 0 and self.clip is None and not isinstance(self.std, tuple)
        return f"divided by {self.std:g}" if only_divides else "normalised"


class Scale(_Step, frozen=True, tag="scale"):
    """x * factor + offset. Each is one number or a flat list."""

    factor: Numbers = 1.0
    offset: Numbers = 0.0

    def shape_after(self, space: Space) -> Shape:
        check_numbers("factor", self.factor, space.size)
        check_numbers("offset", self.offset, space.size)
        return space.array_shape

    def lower(self, nodes: Nodes[V], value: V, space: Space) -> V:
        return nodes.add(nodes.multiply(_floats(nodes, value), self.factor), self.offset)

    def __str__(self) -> str:
        return "scaled"


EncodingStep = OneHot | Reshape | Transpose | Reorder | Normalize | Scale


def spaces_through(steps: Sequence[EncodingStep], space: Space, where: str = "") -> list[Space]:
    """What each step is given, and last what comes out. `where` names the steps in a refusal."""
    spaces = [space]
    for position, step in enumerate(steps):
        try:
            spaces.append(Box(step.shape_after(spaces[-1])))
        except BridgeError as error:
            raise BridgeError(f"{where}, step {position}: {error}") from None
    return spaces


def check_numbers(where: str, numbers: Numbers, size: int) -> None:
    if isinstance(numbers, tuple) and len(numbers) != size:
        raise BridgeError(f"{where}: expected {size} numbers, got {len(numbers)}.")
    if not (np.abs(numbers) <= np.finfo(np.float32).max).all():
        raise BridgeError(f"{where}: expected finite float32 numbers, got {brief(numbers)}.")


def _floats(nodes: Nodes[V], value: V) -> V:
    return nodes.cast(value, np.float32).reshape((value.size,))
