"""The faults that are worth a trial. With hundreds of numbers, not every pair can be."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from bridge.arrays import Array
from bridge.drift.faults import Cause, Fault
from bridge.drift.misfit import Dynamics, Misfit
from bridge.drift.motion import Motion

_MOST_NUMBERS = 16
_MOST_SHIFTS = 3
_ALL_ORDERS_UP_TO = 4
_MOST_CONTROLS = 24
_PERIODS = (1 / 8, 1 / 4, 1 / 2, 0.8, 1.25, 2, 3, 4, 8)


def _blame(dynamics: Dynamics, misfit: Misfit) -> Array:
    """For each number and then each action row, how badly what depends on it fits."""
    relations = dynamics.relations
    excess = np.maximum(misfit.relations, 0)
    blamed: Array = excess @ relations.reads / (1 + relations.reads.sum(axis=0))
    np.add.at(blamed, relations.targets, excess / 2)
    blamed[: relations.numbers] += misfit.sizes + misfit.starts
    return blamed


class Suspects:
    """Faults of each kind, in the numbers that fit worst."""

    def __init__(self, dynamics: Dynamics, motion: Motion, misfit: Misfit) -> None:
        numbering = dynamics.numbering
        self._numbering, self._dynamics, self._motion = numbering, dynamics, motion
        count, blamed = len(numbering.numbers), _blame(dynamics, misfit)
        self._numbers: list[int] = sorted(np.argsort(-blamed[:count])[:_MOST_NUMBERS].tolist())
        by_blame = sorted(numbering.controls, key=lambda c: -blamed[count:][c.rows].max())
        self._controls = [control.rows for control in by_blame[:_MOST_CONTROLS]]
        self._singles = sorted(rows[0] for rows in self._controls if len(rows) == 1)
        usual, found = dynamics.reference.step_sizes, motion.step_sizes
        is_known = (usual > 0) & (found > 0)
        self._ratios = np.where(is_known, found, 1) / np.where(is_known, usual, 1)

    def of_observations(self) -> Iterator[Fault]:
        yield from self._of_one_number()
        yield from self._of_groups()
        yield from self._swaps("order")
        yield from self._rotations()
        yield from self._shifts()
        yield from (Fault("period", amount=period) for period in _PERIODS)

    def like(self, fault: Fault) -> Iterator[Fault]:
        """The same fault in one number more or one fewer."""
        if not fault.sources:
            suspects = self._singles if fault.is_in_actions else self._numbers
            for row in {*fault.rows[:_MOST_NUMBERS], *suspects} if fault.rows else ():
                yield replace(fault, rows=tuple(sorted({*fault.rows} ^ {row})))
            return
        yield from map(fault.then, self._swaps(fault.cause))
        if fault.cause == "order" and (shift := fault.shift):
            first, end = fault.rows[0], fault.rows[-1] + 1
            for more, further in ((-1, 0), (1, 0), (0, -1), (0, 1)):
                if 0 <= first + more < end + further <= len(self._numbering.numbers):
                    yield Fault.rotation(range(first + more, end + further), shift)

    def _swaps(self, cause: Cause) -> Iterator[Fault]:
        """Of two numbers, or for `action_order` of two actions or two choices of one."""
        blocks: list[Sequence[int]] = [[number] for number in self._numbers]
        if cause == "action_order":
            blocks = [*self._controls]
            for rows in self._controls:
                for first, second in combinations(rows[:_MOST_CONTROLS], 2):
                    yield _exchange(cause, [first], [second])
        for one, other in combinations(blocks, 2):
            if len(one) == len(other):
                yield _exchange(cause, one, other)

    def _of_one_number(self) -> Iterator[Fault]:
        motion, dynamics = self._motion, self._dynamics
        for number in self._numbers:
            rows, ratio = (number,), float(self._ratios[number])
            yield Fault("sign", rows)
            yield from (Fault("scale", rows, factor) for factor in (ratio, 2, 1 / 2, 8, 1 / 8))
            if abs(np.log(ratio)) > 1:
                yield Fault("scale", rows, -ratio)
            found, usual = motion.before[number], dynamics.reference.before[number]
            shifts = [np.median(found) - np.median(usual), usual.std(), -usual.std()]
            if dynamics.has_starts and motion.starts.size:
                shifts.append(np.median(motion.starts[number]) - dynamics.start_centres[number])
            yield from (Fault("offset", rows, float(shift)) for shift in shifts)

    def _of_groups(self) -> Iterator[Fault]:
        """Several numbers at once, since a position and a speed in one wrong unit still agree."""
        logs, relations = np.log(self._ratios), self._dynamics.relations
        groups = [list(places) for places in self._numbering.places.values()]
        strongest = np.abs(relations.coefficients[:, 1:]).argmax(axis=1) + 1
        partners = relations.sources(relations.terms[np.arange(len(strongest)), strongest, 0])
        for target, partner in zip(relations.targets.tolist(), partners.tolist(), strict=True):
            if target in self._numbers and 0 <= partner < relations.numbers:
                groups.append([target, partner])
        for number in self._numbers:
            if abs(logs[number]) > 0.5:
                is_alike = np.abs(logs - logs[number]) < abs(logs[number]) / 2
                groups.append(np.flatnonzero(is_alike).tolist())
        for rows in {tuple(sorted(set(group))) for group in groups}:
            if len(rows) > 1:
                yield Fault("sign", rows)
                yield Fault("scale", rows, float(np.exp(np.median(logs[list(rows)]))))

    def _rotations(self) -> Iterator[Fault]:
        """Of three neighbours, as where two engines name their axes differently."""
        firsts = {number - back for number in self._numbers for back in range(3)}
        for first in sorted(firsts & set(range(len(self._numbering.numbers) - 2))):
            yield Fault.rotation(range(first, first + 3), 1)
            yield Fault.rotation(range(first, first + 3), -1)

    def _shifts(self) -> Iterator[Fault]:
        """Stretches of numbers that each look more like the one a fixed distance away."""
        usual, found = _signatures(self._dynamics.reference), _signatures(self._motion)
        count, stretches = len(usual), []
        in_place = np.abs(usual - found).sum(axis=1)
        for distance in (*range(1, count), *range(-1, -count, -1)):
            rows = np.arange(max(0, -distance), min(count, count - distance))
            gains = in_place[rows] - np.abs(usual[rows] - found[rows + distance]).sum(axis=1)
            sums = np.append(0, np.cumsum(gains))
            end = int((sums - np.minimum.accumulate(sums)).argmax())
            start = int(sums[: end + 1].argmin())
            if end - start > 1:
                stretches.append(
                    (sums[end] - sums[start], rows[start], rows[end - 1] + 1, distance)
                )
        for _, start, end, distance in sorted(stretches, reverse=True)[:_MOST_SHIFTS]:
            start, end = int(start), int(end)
            yield Fault.rotation(range(start + min(distance, 0), end + max(distance, 0)), distance)
            if abs(distance) >= end - start:
                yield _exchange("order", range(start, end), range(start + distance, end + distance))
        for places in self._numbering.places.values():
            for number in set(self._numbers) & set(places[:-3]):  # inserted there, or dropped
                yield from (
                    Fault.rotation(range(number, places.stop), distance) for distance in (1, -1)
                )
        for one, other in combinations(self._numbering.places.values(), 2):
            if len(one) == len(other):
                yield _exchange("order", one, other)

    def of_actions(self) -> Iterator[Fault]:
        singles = self._singles
        yield from (Fault("action_sign", (row,)) for row in singles)
        yield Fault("action_sign", tuple(singles))
        yield from self._swaps("action_order")
        if len(singles) <= _ALL_ORDERS_UP_TO:
            for order in permutations(singles):
                yield Fault.reordering("action_order", dict(zip(singles, order, strict=True)))


def _exchange(cause: Cause, one: Sequence[int], other: Sequence[int]) -> Fault:
    return Fault.reordering(cause, dict(zip([*one, *other], [*other, *one], strict=True)))


def _signatures(motion: Motion) -> Array:
    """`[numbers, 3]`: each number's spread, step size and mean, on comparable scales."""
    spreads, means = motion.before.std(axis=1), motion.before.mean(axis=1)
    sizes = np.log(np.array([spreads, motion.step_sizes]) + 1e-4)
    return np.column_stack([*sizes, np.arcsinh(means / (spreads + 1e-4))])
