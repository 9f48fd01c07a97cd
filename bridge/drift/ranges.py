"""What a number's values show with no regard to motion: constants, bounds and statistics."""

import numpy as np

from bridge.arrays import Array
from bridge.drift.faults import Fault
from bridge.drift.findings import DriftFinding, listed
from bridge.drift.numbering import Numbering
from bridge.drift.playthrough import LEAST_STEPS, Playthrough
from bridge.normalizers import Normalizers

_LEAST_STEPS_FOR_NEVER = 100  # early in an episode, a healthy number may not have got going
_RESTS_OUTLASTED = 4  # stuck: constant for this many times its longest rest in the reference
_USUAL_VALUE_SHARE = 0.2
_BRIEF_REST = 20
# How far a number may be from training's size and mean. Poor play alone stays within these.
_FAR_FACTOR, _FAR_DEVIATIONS = 12.0, 3.5


class ConstantNumbers:
    """The numbers that never change in the game, judged against the reference.

    Attributes:
        stuck: The numbers that should have moved.
    """

    def __init__(self, game: Playthrough, healthy: Playthrough) -> None:
        self._game, self._healthy = game, healthy.values
        stuck = [row for row in game.constants if self._is_stuck_at(row, row)]
        # A flag at its usual value may be a symptom of another fault. Any other value is stuck.
        self._certain = [r for r in stuck if not _is_usual(game.lowest[r], self._healthy[:, r])]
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
        return _is_stuck(self._game.lowest[row], self._game.steps, self._healthy[:, place])


def _is_stuck(value: float, steps: int, healthy: Array) -> bool:
    """Whether `steps` at `value` is far longer than the `healthy` number ever stays put."""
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


def stuck(game: Playthrough, rows: list[int], evidence: str) -> DriftFinding:
    numbers = game.numbering.numbers
    always = [f"{numbers[row]} is always {game.lowest[row]:g}" for row in rows]
    text = f"{listed(always)}. {evidence}"
    if len(rows) == len(numbers) > 1:
        text = "No number ever changes. Check that the game computes each observation afresh."
    return DriftFinding("stuck", [numbers[row] for row in rows], text)


def judge_ranges(game: Playthrough, normalizers: Normalizers) -> DriftFinding | None:
    """The gross faults that show with no reference."""
    numbering = game.numbering
    means, stds = _statistics(numbering, normalizers)
    values, is_known = game.lowest, ~np.isnan(stds)
    # A flag or an idle sensor may well rest at 0 or 1. Only statistics can tell that it is neither.
    is_flag = np.isclose(stds**2, means * (1 - means), rtol=0.05, atol=1e-6)
    has_moved = is_known & ~is_flag & (stds > 1e-3 * (1 + np.abs(means)))
    is_odd = np.where(is_known, has_moved, (values != 0) & (values != 1))
    is_frozen = len(game.constants) == len(numbering.numbers) > 1 and not numbering.images
    if rows := [row for row in game.constants if is_odd[row] or is_frozen]:
        evidence = (
            "In training it varied."
            if has_moved[rows].all()
            else "If that is meant, give a healthy trace with --reference."
        )
        if np.count_nonzero(game.ages == 0) == 1:
            evidence += " The trace shows one episode, in which a goal may well stay put."
        return stuck(game, rows, evidence)
    return _against_statistics(game, means, np.where(has_moved, stds, np.nan))


def _statistics(numbering: Numbering, normalizers: Normalizers) -> Array:
    """Each number's mean and standard deviation in training, or NaN."""
    statistics = np.full((2, len(numbering.numbers)), np.nan)
    for name, places in numbering.places.items():
        if step := normalizers.get(name):
            statistics[0, places], statistics[1, places] = step.mean, step.std
    return statistics


def _against_statistics(game: Playthrough, means: Array, stds: Array) -> DriftFinding | None:
    if game.steps < LEAST_STEPS:
        return None
    is_long = game.steps >= _LEAST_STEPS_FOR_NEVER
    numbers, sizes = game.numbering.numbers, np.hypot(means, stds)
    factors = np.sqrt(np.mean(game.values**2, axis=0, dtype=float)) / sizes
    largest = np.maximum(-game.lowest, game.highest) / sizes
    widths = (game.highest - game.lowest) / stds
    gaps = np.maximum(game.lowest - means, means - game.highest) / stds
    is_too_large = (factors > _FAR_FACTOR) & (widths > _FAR_FACTOR)
    is_too_small = is_long & (largest > 0) & (largest < 0.5 / _FAR_FACTOR)
    if rows := np.flatnonzero(is_too_large | is_too_small).tolist():
        entries, factor = [numbers[row] for row in rows], float(f"{factors[rows[0]]:.2g}")
        sized = [f"{numbers[row]} is about {factors[row]:.2g} times" for row in rows]
        text = f"{listed(sized)} its size in training. Check its unit."
        return DriftFinding("scale", entries, text, {"factor": factor, "unit": None})
    if rows := np.flatnonzero(is_long & (gaps > _FAR_DEVIATIONS)).tolist():
        entries = [numbers[row] for row in rows]
        text = (
            f"{listed(entries)} never came within {gaps[rows].min():.1f} standard deviations of "
            "training's mean. Check the origin."
        )
        return DriftFinding("offset", entries, text)
    return None
