"""What a number's values show with no regard to motion: constants, bounds and statistics."""

from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.drift.conclusions import Conclusion, named
from bridge.drift.faults import Fault
from bridge.drift.numbering import Numbering
from bridge.drift.playthrough import Playthrough
from bridge.normalizers import Normalizers

LEAST_STEPS = 20
_LEAST_STEPS_FOR_NEVER = 100  # early in an episode, a healthy number may not have got going
_RESTS_OUTLASTED = 4  # a constant is stuck once it has lasted this many of the reference's rests
_USUAL_VALUE_SHARE = 0.2
_BRIEF_REST = 20
# Beside training's statistics. A stumbling agent alone stays within these.
_FAR_FACTOR, _FAR_DEVIATIONS = 12.0, 3.5


@dataclass(frozen=True, eq=False)
class Ranges:
    """Each number's extremes, and the share of steps at which it was outside its space."""

    steps: int
    lowest: Array
    highest: Array
    outside: Array

    @classmethod
    def of(cls, playthrough: Playthrough, numbering: Numbering) -> "Ranges":
        values = playthrough.values
        slack = 1e-5 * (1 + np.nan_to_num(np.abs([numbering.lows, numbering.highs]), posinf=0))
        low, high = numbering.lows - slack[0], numbering.highs + slack[1]
        outside = ((values < low) | (values > high)).mean(axis=0)
        # Adding zero turns -0 into 0, for the messages.
        return cls(len(values), values.min(axis=0) + 0.0, values.max(axis=0) + 0.0, outside)

    @property
    def constants(self) -> list[int]:
        rows: list[int] = np.flatnonzero(self.lowest == self.highest).tolist()
        return rows if self.steps >= LEAST_STEPS else []


class StillNumbers:
    """The game's constants, beside a reference.

    Attributes:
        stuck: The numbers that should have moved.
    """

    def __init__(self, ranges: Ranges, healthy: Playthrough) -> None:
        self._ranges, self._healthy = ranges, healthy.values
        stuck = [row for row in ranges.constants if self._is_stuck_at(row, row)]
        # Another fault may leave a flag at its usual value. At any other value, it is stuck itself.
        self._certain = [r for r in stuck if not _is_usual(ranges.lowest[r], self._healthy[:, r])]
        self.stuck = self._certain or stuck

    def allow(self, fault: Fault) -> bool:
        """Whether `fault` accounts for every number that is certainly stuck."""
        return all(self._is_explained(row, fault) for row in self._certain)

    def _is_explained(self, row: int, fault: Fault) -> bool:
        if fault.cause != "order" or row not in fault.sources:
            return False
        # A constant may have been inserted, or may pad the end after a dropped number.
        ends = (1, fault.rows[0]), (-1, fault.rows[-1])
        is_filler = len(fault.rows) > 3 and (fault.shift, row) in ends
        return is_filler or not self._is_stuck_at(row, fault.rows[fault.sources.index(row)])

    def _is_stuck_at(self, row: int, place: int) -> bool:
        return _is_stuck(self._ranges.lowest[row], self._ranges.steps, self._healthy[:, place])


def _is_stuck(value: float, steps: int, healthy: Array) -> bool:
    """Whether holding `value` for so many steps is far beyond any rest of the `healthy` number."""
    firsts = np.flatnonzero(np.append(True, healthy[1:] != healthy[:-1]))
    rests = np.diff(firsts, append=len(healthy))
    at_value = rests[healthy[firsts] == value]
    longest = (at_value if len(at_value) else rests).max()
    if len(rests) == 1 or steps < _RESTS_OUTLASTED * longest:
        return False
    # A poor player may never raise a flag such as "near the goal". A foot's contact is busier.
    is_busy = (healthy == value).mean() < 1 - _USUAL_VALUE_SHARE
    return not _is_usual(value, healthy) or bool(is_busy and np.median(at_value) <= _BRIEF_REST)


def _is_usual(value: float, healthy: Array) -> bool:
    """Whether the number often has just this value, as a flag or an idle sensor does."""
    return bool((healthy == value).mean() >= _USUAL_VALUE_SHARE)


def stuck(rows: list[int], ranges: Ranges, numbering: Numbering, evidence: str) -> Conclusion:
    always = [f"{numbering.numbers[row]} is always {ranges.lowest[row]:g}" for row in rows]
    text = f"{named(always)}. {evidence}"
    if len(rows) == len(numbering.numbers) > 1:
        text = "No number ever changes. Check that the game computes each observation afresh."
    return Conclusion("stuck", [numbering.numbers[row] for row in rows], text)


def judge_ranges(
    playthrough: Playthrough, ranges: Ranges, numbering: Numbering, normalizers: Normalizers
) -> Conclusion | None:
    """The gross faults that show with no reference."""
    means, stds = _statistics(numbering, normalizers)
    values, is_known = ranges.lowest, ~np.isnan(stds)
    # A flag or an idle sensor may well rest at 0 or 1. Only statistics can tell that it is neither.
    is_flag = np.isclose(stds**2, means * (1 - means), rtol=0.05, atol=1e-6)
    has_moved = is_known & ~is_flag & (stds > 1e-3 * (1 + np.abs(means)))
    is_odd = np.where(is_known, has_moved, (values != 0) & (values != 1))
    is_frozen = len(ranges.constants) == len(numbering.numbers) > 1 and not numbering.images
    if rows := [row for row in ranges.constants if is_odd[row] or is_frozen]:
        evidence = (
            "In training it varied."
            if has_moved[rows].all()
            else "If that is meant, give a healthy trace with --reference."
        )
        if np.count_nonzero(playthrough.ages == 0) == 1:
            evidence += " The trace shows one episode, in which a goal may well stay put."
        return stuck(rows, ranges, numbering, evidence)
    return _against_statistics(
        playthrough, ranges, numbering, means, np.where(has_moved, stds, np.nan)
    )


def _statistics(numbering: Numbering, normalizers: Normalizers) -> Array:
    """Each number's mean and standard deviation in training, or NaN."""
    statistics = np.full((2, len(numbering.numbers)), np.nan)
    for name, key in numbering.keys.items():
        if step := normalizers.get(name):
            statistics[0, key], statistics[1, key] = step.mean, step.std
    return statistics


def _against_statistics(
    playthrough: Playthrough, ranges: Ranges, numbering: Numbering, means: Array, stds: Array
) -> Conclusion | None:
    if ranges.steps < LEAST_STEPS:
        return None
    is_long = ranges.steps >= _LEAST_STEPS_FOR_NEVER
    values, sizes = playthrough.values, np.hypot(means, stds)
    factors = np.sqrt(np.mean(values**2, axis=0, dtype=float)) / sizes
    largest = np.maximum(-ranges.lowest, ranges.highest) / sizes
    widths = (ranges.highest - ranges.lowest) / stds
    gaps = np.maximum(ranges.lowest - means, means - ranges.highest) / stds
    is_too_large = (factors > _FAR_FACTOR) & (widths > _FAR_FACTOR)
    is_too_small = is_long & (largest > 0) & (largest < 0.5 / _FAR_FACTOR)
    if rows := np.flatnonzero(is_too_large | is_too_small).tolist():
        entries, factor = [numbering.numbers[row] for row in rows], float(f"{factors[rows[0]]:.2g}")
        sized = [f"{numbering.numbers[row]} is about {factors[row]:.2g} times" for row in rows]
        text = f"{named(sized)} its size in training. Check its unit."
        return Conclusion("scale", entries, text, {"factor": factor, "unit": None})
    if rows := np.flatnonzero(is_long & (gaps > _FAR_DEVIATIONS)).tolist():
        entries = [numbering.numbers[row] for row in rows]
        text = (
            f"{named(entries)} never came within {gaps[rows].min():.1f} standard deviations of "
            "training's mean. Check the origin."
        )
        return Conclusion("offset", entries, text)
    return None
