"""A policy's observations and actions as numbered rows, and the way back to their names."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from bridge.arrays import Array
from bridge.spec import Box, Space, Spec
from bridge.spec.labels import labels_of

_SMALLEST_IMAGE_SIDE = 8
_MOST_CHOICES = 64


@dataclass(frozen=True)
class SpaceEntry:
    """One number of an observation or an action."""

    name: str
    index: int
    label: str | None = None

    @property
    def field(self) -> str:
        return f"{self.name}[{self.index}]"

    def __str__(self) -> str:
        return f"{self.field} ({self.label})" if self.label else self.field


@dataclass(frozen=True)
class ActionControl:
    """One entry of an action, and its rows: one for a number or a switch, else one per choice."""

    entry: SpaceEntry
    rows: range


class Numbering:
    """Every observed number but those of images, and every entry of every action.

    Attributes:
        places: Where in `numbers` each observation lies, unless it is an image.
        lows, highs: Each number's bounds.
    """

    def __init__(self, spec: Spec) -> None:
        spaces = spec.observation_spaces.leaves
        self.images = {n: s for n, s in spaces.items() if isinstance(s, Box) and _is_image(s)}
        flat = {name: space for name, space in spaces.items() if name not in self.images}
        self.numbers = [entry for name, space in flat.items() for entry in _entries(name, space)]
        self.places = dict(zip(flat, _ranges([space.size for space in flat.values()]), strict=True))
        self.lows, self.highs = np.hstack([np.zeros((2, 0)), *map(_bounds, flat.values())])
        self.decision_period = spec.decision_period
        self.actions = spec.action_spaces.leaves
        entries = [entry for name, space in self.actions.items() for entry in _entries(name, space)]
        choices = [n for space in self.actions.values() for n in space.branches or [1] * space.size]
        rows = _ranges([count if _is_one_hot(count) else 1 for count in choices])
        self.controls = list(map(ActionControl, entries, rows))

    def action_rows(self, actions: dict[str, Array]) -> Array:
        """`[rows, steps]` from flat actions. A switch is -1 or 1, so that it can be negated."""
        rows = []
        for name, space in self.actions.items():
            if not space.branches:
                rows.append(actions[name].T)
            for values, start, count in zip(
                actions[name].T, space.starts, space.branches, strict=False
            ):
                if _is_one_hot(count):
                    rows.append(values - start == np.arange(count)[:, None])
                else:
                    rows.append(2 * (values[None] - start) / max(count - 1, 1) - 1)
        return np.concatenate(rows, dtype=np.float32)

    def control_of(self, row: int) -> ActionControl:
        return next(control for control in self.controls if row in control.rows)


def _is_one_hot(choices: int) -> bool:
    """Whether each choice gets a row. Very many choices count as one number."""
    return 2 < choices <= _MOST_CHOICES


def _is_image(space: Box) -> bool:
    """Three axes, two of them long; or two long axes of bytes."""
    sides = sum(side >= _SMALLEST_IMAGE_SIDE for side in space.array_shape)
    ranks = (2, 3) if space.array_dtype == np.uint8 else (3,)
    return len(space.shape) in ranks and sides >= 2


def _bounds(space: Space) -> Array:
    """`[2, numbers]`: the lowest and the highest value of each."""
    if isinstance(space, Box):
        return np.array([space.lows, space.highs])
    return np.array([space.starts, np.add(space.starts, space.branches) - 1], float)


def _entries(name: str, space: Space) -> list[SpaceEntry]:
    labels = labels_of(space) or [None] * space.size
    return [SpaceEntry(name, index, label) for index, label in enumerate(labels)]


def _ranges(sizes: list[int]) -> list[range]:
    return [range(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
