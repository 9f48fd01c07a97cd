"""Recognising the loops that visit an array of places."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bridge.arrays import Array


class Loop(NamedTuple):
    """How often a loop runs, and how far it moves in each array."""

    length: int
    strides: tuple[int, ...]


def nested_loops(arrays: Sequence[Array]) -> list[Loop] | None:
    """The fewest loops, outermost first, that walk flat arrays of places in step, if any do."""
    places, loops = np.stack(arrays), []
    while (size := places.shape[1]) > 1:
        steps = np.diff(places)
        length = _common_length((steps != steps[:, :1]).any(axis=0), size)
        if length == 1:
            return None
        loops.append(Loop(length, tuple(steps[:, 0].tolist())))
        places = places[:, ::length]
    return loops[::-1] or [Loop(1, (1,) * len(arrays))]


def run_length(places: Array) -> int:
    """The longest length that cuts flat `places` into equal runs of neighbours."""
    return _common_length(np.diff(places) != 1, places.size)


def is_contiguous(places: Array) -> bool:
    return run_length(places.ravel()) == places.size


def is_separable(matrix: Array) -> bool:
    """Whether each place is the sum of an offset for its row and one for its column."""
    return bool((matrix - matrix[:, :1] == matrix[0] - matrix[0, 0]).all())


def _common_length(breaks: Array, size: int) -> int:
    return int(np.gcd.reduce(np.append(np.flatnonzero(breaks) + 1, size)))
