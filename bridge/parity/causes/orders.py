"""Wrong orders of keys and of numbers, the likeliest first."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from bridge.arrays import Array

_Key = TypeVar("_Key", str, int)

_MOST_PERMUTED_KEYS = 6
_MOST_PERMUTED_NUMBERS = 8
_MOST_PERMUTED_BLOCKS = 4
_LONGEST_SMALL_BLOCK = 4


def likely_orders(keys: list[_Key], *others: Sequence[_Key]) -> Iterator[tuple[_Key, ...]]:
    """Other orders of `keys`: those given, sorted, reversed, with a swap or a move, then any."""

    def guesses() -> Iterator[Sequence[_Key]]:
        yield from (order for order in others if sorted(order) == sorted(keys))
        yield sorted(keys)
        yield keys[::-1]
        for first, second in itertools.combinations(range(len(keys)), 2):
            swapped = list(keys)
            swapped[first], swapped[second] = keys[second], keys[first]
            yield swapped
        for start, end in itertools.permutations(range(len(keys)), 2):
            moved = list(keys)
            moved.insert(end, moved.pop(start))
            yield moved
        if len(keys) <= _MOST_PERMUTED_KEYS:
            yield from itertools.permutations(keys)

    seen = {tuple(keys)}
    for order in map(tuple, guesses()):
        if order not in seen:
            seen.add(order)
            yield order


def misplacements(size: int) -> Iterator[Array]:
    """Orders of a vector's numbers. Some come more than once."""
    places = np.arange(size)
    yield places[::-1]
    yield from equal_blocks(places)
    yield from (np.roll(places, -start) for start in range(1, size))
    for length in range(1, _LONGEST_SMALL_BLOCK + 1):
        yield from _swaps_of_length(places, length)
    for start, end in itertools.combinations(range(size + 1), 2):
        if end - start > 3:
            yield np.concatenate([places[:start], places[start:end][::-1], places[end:]])
    for first, second in itertools.combinations(range(1, size), 2):
        yield _swapped(places, 0, first, second, size)
        yield _swapped(places, 0, first, first, second)
        yield _swapped(places, first, second, second, size)
    if size <= _MOST_PERMUTED_NUMBERS:
        yield from map(np.array, itertools.permutations(range(size)))
        return
    for length in range(3, size - 1):
        for start, cut in itertools.product(range(1, size - length), range(1, length)):
            # Any block may have been moved past its neighbour; the short ones come first.
            if length <= 32 or min(cut, length - cut) <= _LONGEST_SMALL_BLOCK:
                yield _swapped(places, start, start + cut, start + cut, start + length)
    for length in range(_LONGEST_SMALL_BLOCK + 1, size // 2 + 1):
        yield from _swaps_of_length(places, length)
    yield from (_swapped(places, *cuts) for cuts in itertools.combinations(range(size + 1), 4))


def swaps_of(order: Array) -> Iterator[Array]:
    """`order` with each pair of its entries swapped."""
    for first, second in itertools.combinations(range(len(order)), 2):
        yield _swapped(order, first, first + 1, second, second + 1)


def equal_blocks(places: Array) -> Iterator[Array]:
    """Stacked frames in another order, vectors with their axes changed, and transposed tables."""
    for count in (count for count in range(2, len(places)) if len(places) % count == 0):
        table = places.reshape(count, -1)
        yield from (table[::-1].ravel(), table.T.ravel(), table[:, ::-1].ravel())
        if count <= _MOST_PERMUTED_BLOCKS:
            yield from (table[list(o)].ravel() for o in itertools.permutations(range(count)))
        if table.shape[1] <= _MOST_PERMUTED_BLOCKS:
            orders = itertools.permutations(range(table.shape[1]))
            yield from (table[:, list(order)].ravel() for order in orders)


def _swaps_of_length(places: Array, length: int) -> Iterator[Array]:
    for gap in range(length, len(places) - length + 1):
        for start in range(len(places) - gap - length + 1):
            yield _swapped(places, start, start + length, start + gap, start + gap + length)


def _swapped(places: Array, start: int, end: int, other: int, other_end: int) -> Array:
    """`places` with the blocks `start:end` and `other:other_end` changed over."""
    blocks = ((0, start), (other, other_end), (end, other), (start, end), (other_end, None))
    return np.concatenate([places[first:last] for first, last in blocks])
