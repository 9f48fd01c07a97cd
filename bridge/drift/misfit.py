"""How unlike the healthy game a motion is, as one figure that faults can be ranked by.

The unit is a natural logarithm: 1 means that one relation's errors are e times as large, relative
to its number's steps, as in the reference. Being relative, it cannot be lowered by shrinking a
number. Being a logarithm, it is led by exact relations that broke, not by a few wild steps.
"""

from dataclasses import dataclass, replace

import numpy as np

from bridge.arrays import Array
from bridge.drift.faults import Fault
from bridge.drift.motion import Motion, usual_size
from bridge.drift.playthrough import Playthrough
from bridge.drift.relations import Relations, usual_errors
from bridge.drift.response import ActionResponse

_FAIR_STEP_RATIO = 3.0  # another way to play changes a number's steps by up to this factor
STRIDES = (2, 3, 4)
_STEPS_TO_REFIT = 1500
_LEAST_SIMILAR_STEPS = 40
_LEAST_MOVES = 20
_ENOUGH_STARTS = 3
_WORST_START = 4.0


@dataclass(frozen=True, eq=False)
class Misfit:
    """A motion's distance from the reference, in parts.

    Attributes:
        relations: For each relation, how much more of its number's change is unexplained.
        sizes: For each number, steps of an unlikely size and values outside its space.
        starts: For each number, unlikely values at the starts of episodes.
    """

    relations: Array
    sizes: Array
    starts: Array

    @property
    def in_motion(self) -> float:
        return float(self.relations.sum() + self.sizes.sum())

    @property
    def total(self) -> float:
        return self.in_motion + float(self.starts.sum())


class Dynamics:
    """The reference's relations, step sizes and starts, to measure other motions by."""

    def __init__(self, healthy: Playthrough, reference: Motion) -> None:
        self.numbering = numbering = healthy.numbering
        self._healthy = healthy
        self._by_stride: dict[int, Relations] = {}
        self.reference = reference
        self.relations = Relations.learn(reference)
        errors, changes = self._errors(self.relations, reference, slice(None))
        self._floors = (usual_errors(errors, changes) / 3) ** 2
        self._mean_changes = np.abs(changes).mean(axis=1, keepdims=True)
        self.unexplained = self._unexplained(self.relations, reference, slice(None))
        self.response = ActionResponse(reference, self.relations)
        # Bounds count only for the numbers that stay within them in the reference.
        lowest, highest = reference.before.min(axis=1), reference.before.max(axis=1)
        is_kept = (numbering.lows <= lowest) & (highest <= numbering.highs)
        self._lows = np.where(is_kept, numbering.lows, -np.inf)[:, None]
        self._highs = np.where(is_kept, numbering.highs, np.inf)[:, None]
        self.spreads = reference.before.std(axis=1)
        self.has_starts = reference.starts.shape[1] >= _ENOUGH_STARTS
        starts = reference.starts if self.has_starts else reference.before
        self.start_centres = np.median(starts, axis=1)
        self._start_widths = 2 * np.maximum(starts.std(axis=1), 0.02 * self.spreads) + 1e-6

    def measure(self, motion: Motion) -> Misfit:
        everything = slice(None)
        return Misfit(
            self.excess(self.relations, motion),
            self._sizes(motion, everything),
            self._starts(motion, everything),
        )

    def measure_without(self, fault: Fault, motion: Motion, measured: Misfit) -> Misfit:
        """As `measure(fault.undo(motion))`, but only what the fault touches is measured again."""
        undone, rows = fault.undo(motion), np.array(fault.rows, int)
        if fault.cause == "period":
            excesses = [self.excess(self.relations, undone)]
            is_widespread = measured.relations.mean() > 0.2  # else the refit is wasted
            if is_widespread and (relations := self._over_several_steps(fault.amount)):
                excesses.append(self.excess(relations, motion))
            # Step sizes are left as measured: a slow agent has small steps at the right period too.
            return replace(measured, relations=min(excesses, key=np.sum))
        read = rows + self.relations.numbers * fault.is_in_actions
        which = np.flatnonzero(self.relations.reads[:, read].any(axis=1))
        misfit = Misfit(measured.relations.copy(), measured.sizes.copy(), measured.starts.copy())
        misfit.relations[which] = self.excess(self.relations, undone, which)
        if not fault.is_in_actions:
            misfit.sizes[rows] = self._sizes(undone, rows)
            misfit.starts[rows] = self._starts(undone, rows)
        return misfit

    def excess(
        self, relations: Relations, motion: Motion, which: Array | slice = slice(None)
    ) -> Array:
        """How much more each relation leaves unexplained than it does in the reference."""
        excess: Array = self._unexplained(relations, motion, which) - self.unexplained[which]
        return excess

    def excess_in_similar_steps(self, motion: Motion) -> Array:
        """How much larger each relation's errors are than in the reference, at similar steps.

        Those are the steps whose pose and action the reference has too.
        """
        steps, partners = self.response.similar_steps(motion)
        if len(steps) < _LEAST_SIMILAR_STEPS:
            return np.zeros(len(self.unexplained))
        ours, theirs = (
            self._errors(self.relations, part, slice(None))[0] ** 2 + self._floors
            for part in (steps, partners)
        )
        excess: Array = np.log(ours / theirs) @ steps.weights / 2
        return excess

    def _over_several_steps(self, stride: float) -> Relations | None:
        """Relations refitted over `stride` steps. Scaling them is too rough for quick motion."""
        if stride not in STRIDES:
            return None
        if stride not in self._by_stride:
            motion = self._healthy.motion(int(stride)).sample(_STEPS_TO_REFIT)
            is_enough = len(motion) >= min(_STEPS_TO_REFIT, len(self.reference) // 2)
            self._by_stride[int(stride)] = (
                self.relations.refit(motion) if is_enough else self.relations
            )
        return self._by_stride[int(stride)]

    def _errors(
        self, relations: Relations, motion: Motion, which: Array | slice
    ) -> tuple[Array, Array]:
        """Each relation's errors, and the changes that it should predict."""
        table = relations.features.of(motion)
        changes = relations.changes(table, which)
        return changes - relations.predict(table, which), changes

    def _unexplained(self, relations: Relations, motion: Motion, which: Array | slice) -> Array:
        errors, changes = self._errors(relations, motion, which)
        # Errors below the floor do not count. It scales with the number's steps, or else
        # multiplying a number would lift its steps clear of the floor and seem to improve the fit.
        growth = np.abs(changes).mean(axis=1, keepdims=True) / self._mean_changes[which]
        floors = self._floors[which] * np.maximum(growth, 0.1) ** 2
        logarithm = np.log((errors**2 + floors) / (changes**2 + floors)) @ motion.weights / 2
        # Above 0 the prediction is worse than predicting no change. Far from the reference's
        # poses that can be huge without any fault, so it is damped.
        unexplained: Array = np.minimum(logarithm, 0) + np.log1p(np.maximum(logarithm, 0)) / 2
        return unexplained

    def _sizes(self, motion: Motion, rows: Array | slice) -> Array:
        values, usual = motion.before[rows], self.reference.step_sizes[rows]
        change = motion.after[rows] - values
        moves = change != 0
        is_known = (moves.sum(axis=1) >= _LEAST_MOVES) & (usual > 0)
        ratios = np.where(is_known, usual_size(change, moves), 1) / np.where(is_known, usual, 1)
        unfair = np.maximum(np.abs(np.log(ratios)) - np.log(_FAIR_STEP_RATIO), 0)
        outside = ((values < self._lows[rows]) | (values > self._highs[rows])).mean(axis=1)
        # Small steps count half, since a timid agent makes them in a healthy game too.
        sizes: Array = np.where(ratios > 1, unfair, unfair / 2) + 2 * outside
        return sizes

    def _starts(self, motion: Motion, rows: Array | slice) -> Array:
        starts = motion.starts[rows]
        if not (self.has_starts and starts.size):
            return np.zeros(len(starts))
        distances = (starts - self.start_centres[rows, None]) / self._start_widths[rows, None]
        misfits = np.minimum(np.log(np.maximum(np.abs(distances), 1)), _WORST_START)
        weighted: Array = misfits.mean(axis=1) * min(1, starts.shape[1] / _ENOUGH_STARTS)
        return weighted
