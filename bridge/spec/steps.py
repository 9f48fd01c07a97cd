"""The table of steps. Each class is one: its fields, its checks, its nodes and its words."""

import math
from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np

from bridge.arrays import Shape
from bridge.errors import BridgeError, brief
from bridge.limits import MAX_SPACE_SIZE
from bridge.spec.nodes import Nodes, V
from bridge.spec.spaces import Bound, Box, Count, Index, Record, Space

Numbers = float | tuple[float, ...]


class _BaseStep(Record, frozen=True):
    """`str(step)` is what `inspect` says of it."""

    def shape_after(self, space: Space) -> Shape:
        """One agent's shape after this step. Refuses a step that does not fit `space`."""
        return space.array_shape

    def lower(self, nodes: Nodes[V], value: V, space: Space) -> V:
        """Write the step's nodes. The caller gives the result its shape."""
        return value


class OneHot(_BaseStep, frozen=True, tag="one_hot"):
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


class Reshape(_BaseStep, frozen=True, tag="reshape"):
    """Give the same numbers another shape."""

    shape: tuple[Count, ...]

    def shape_after(self, space: Space) -> Shape:
        if math.prod(self.shape) != space.size:
            raise BridgeError(f"expected a shape of {space.size} numbers, got {self.shape}.")
        return self.shape

    def __str__(self) -> str:
        return f"reshaped to {list(self.shape)}"


class Transpose(_BaseStep, frozen=True, tag="transpose"):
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


class Reorder(_BaseStep, frozen=True, tag="reorder"):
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


class Normalize(_BaseStep, frozen=True, tag="normalize"):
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


class Scale(_BaseStep, frozen=True, tag="scale"):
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


class Clip(_BaseStep, frozen=True, tag="clip"):
    """Hold each number within `low` and `high`, which are written as a Box's bounds."""

    low: Bound = None
    high: Bound = None

    since: ClassVar = 2

    def shape_after(self, space: Space) -> Shape:
        return Box(space.array_shape, self.low, self.high).shape

    def lower(self, nodes: Nodes[V], value: V, space: Space) -> V:
        bounds = Box(space.array_shape, self.low, self.high)
        return nodes.clip(_floats(nodes, value), bounds.lows, bounds.highs)

    def __str__(self) -> str:
        return "clipped"


class RememberingStep(_BaseStep, frozen=True):
    """A step with a share of the policy's state, which is zeros as an episode starts."""

    since: ClassVar = 2

    def state_size(self, space: Space) -> int:
        raise NotImplementedError

    def advance(self, nodes: Nodes[V], value: V, state: V) -> tuple[V, V]:
        """In place of `lower`: the result, and the next state."""
        raise NotImplementedError


class History(RememberingStep, frozen=True, tag="history"):
    """Stack `length` frames on a new first axis. The newest of them is `lag` steps old.

    Before an episode has that many, `fill` stands in: its first frame, or zeros.
    """

    length: Count
    newest_first: bool = False
    lag: Annotated[int, msgspec.Meta(ge=0, le=MAX_SPACE_SIZE)] = 0
    fill: Literal["first", "zeros"] = "first"

    def shape_after(self, space: Space) -> Shape:
        frames = Box((self.length + self.lag, *space.array_shape)).shape[0]
        if frames < 2:
            raise BridgeError("expected a history of 2 frames or more, got 1. Remove the step.")
        return (self.length, *space.array_shape)

    def state_size(self, space: Space) -> int:
        return (self.length + self.lag - 1) * space.size + (self.fill == "first")

    def advance(self, nodes: Nodes[V], value: V, state: V) -> tuple[V, V]:
        frame, started = _floats(nodes, value), []
        if self.fill == "first":
            state, flag = _stored_or_first_frame(nodes, state, frame)
            started.append(flag)
        window = nodes.concat([state, frame])
        places = np.arange(window.size).reshape(-1, frame.size)
        shown = places[: self.length][:: -1 if self.newest_first else 1]
        kept = nodes.take(window, places[1:].ravel())
        return nodes.take(window, shown), nodes.concat([kept, *started])

    def __str__(self) -> str:
        lag = f" ending {self.lag} back" if self.lag else ""
        return f"{self.length} frames{lag} ({'newest' if self.newest_first else 'oldest'} first)"


class Smooth(RememberingStep, frozen=True, tag="smooth"):
    """alpha * x + (1 - alpha) * the last result. An episode's first value passes unchanged."""

    alpha: Annotated[float, msgspec.Meta(gt=0, le=1)]

    def state_size(self, space: Space) -> int:
        return space.size + 1

    def advance(self, nodes: Nodes[V], value: V, state: V) -> tuple[V, V]:
        new = _floats(nodes, value)
        last, started = _stored_or_first_frame(nodes, state, new)
        result = nodes.add(last, nodes.multiply(nodes.subtract(new, last), self.alpha))
        return result, nodes.concat([result, started])

    def __str__(self) -> str:
        return f"smoothed (alpha {self.alpha:g})"


EncodingStep = OneHot | Reshape | Transpose | Reorder | Normalize | Scale | Clip | History | Smooth


def check_numbers(where: str, numbers: Numbers, size: int) -> None:
    if isinstance(numbers, tuple) and len(numbers) != size:
        raise BridgeError(f"{where}: expected {size} numbers, got {len(numbers)}.")
    if not (np.abs(numbers) <= np.finfo(np.float32).max).all():
        raise BridgeError(f"{where}: expected finite float32 numbers, got {brief(numbers)}.")


def _floats(nodes: Nodes[V], value: V) -> V:
    return nodes.cast(value, np.float32).reshape((value.size,))


def _stored_or_first_frame(nodes: Nodes[V], state: V, frame: V) -> tuple[V, V]:
    """The frames in `state`, or at an episode's start copies of `frame`; and the next flag, 1.

    The state's last number flags that the episode has started, since zeros may be real frames.
    """
    places, one = np.arange(state.size - 1), np.ones(1, np.float32)
    flag = nodes.take(state, [state.size - 1])
    has_started = nodes.elementwise("Greater", flag, one / 2, dtype=bool)
    past, present = nodes.take(state, places), nodes.take(frame, places % frame.size)
    return nodes.elementwise("Where", has_started, past, present), nodes.clip(flag, 1, 1)
