"""The ways in which a Box's rules or bounds may be wrong, the simplest first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bridge.arrays import Array
from bridge.lowering.evaluation import run_rules
from bridge.parity.search import Cause
from bridge.parity.tolerance import apart
from bridge.spec import Box, Rule

Rules = tuple[Rule, ...]

# A line goes through any two points, so it takes more to show a rescale.
_FEWEST_VALUES = 5
# A shift alone may be other bounds, but a small one is more likely a bias.
_SMALLEST_SHIFT = 0.25


class RuleChange(NamedTuple):
    """Other rules or bounds. `words` describe them, such as "does not clip it"."""

    cause: Cause
    rules: Rules
    box: Box
    words: str
    limits: Box | None = None

    def finish(self, numbers: Array) -> Array:
        values = run_rules(numbers, self.rules, self.box)
        return run_rules(values, ("clip",), self.limits) if self.limits else values


def rule_changes(
    numbers: Array, rules: Rules, box: Box, wanted: Array, atol: float
) -> Iterator[RuleChange]:
    """Changes to `rules` and `box` that might turn `numbers` into `wanted`."""
    for cause, changed, words in _other_rules(rules):
        if changed != rules and (box.is_bounded or "rescale" not in changed):
            yield RuleChange(cause, changed, box, words)
    unclipped = _without(rules, "clip")
    if (box.low, box.high) == (-1, 1):
        unclipped = _without(unclipped, "rescale")
    for bounds in _fitted_clips(run_rules(numbers, unclipped, box), wanted, box, atol):
        words = f"clips it to {_range(bounds)}"
        if "rescale" in unclipped:  # which needs the Box's bounds to stay
            yield RuleChange("clip", unclipped, box, words, limits=bounds)
        else:
            yield RuleChange("clip", (*unclipped, "clip"), bounds, words)
    unscaled = _without(rules, "clip", "rescale")
    unit = run_rules(numbers, unscaled, box)
    endings: list[tuple[Array, Rules]] = [(unit, ()), (np.clip(unit, -1, 1), ("clip",))]
    for values, last in endings:
        for bounds in fitted_rescales(values, wanted, box, atol, is_known="rescale" in rules):
            words = f"rescales -1..1 to {_range(bounds)}"
            yield RuleChange("rescale", (*unscaled, "rescale", *last), bounds, words)


def fitted_rescales(
    values: Array, wanted: Array, box: Box, atol: float, *, is_known: bool = True
) -> Iterator[Box]:
    """Bounds that would stretch `values` onto `wanted`. `is_known` if the policy rescales too."""
    varies = np.ptp(wanted, axis=0) > 10 * atol
    centred = values - values.mean(axis=0)
    if max(len(np.unique(column[:4096])) for column in wanted.T) < _FEWEST_VALUES:
        return
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = (centred * wanted).sum(axis=0) / (centred**2).sum(axis=0)
    declared = (box.highs - box.lows) / 2 if is_known and box.is_bounded else np.ones(box.size)
    slope = np.where(varies, slope, declared)
    if not (varies.any() and (slope > 0).all()):
        return
    middle = wanted.mean(axis=0) - slope * values.mean(axis=0)
    if apart(wanted, values * slope + middle, 10 * atol + 1e-3).any():
        return
    if np.allclose(slope, declared, rtol=1e-3):
        shift = np.abs(middle - (box.highs + box.lows) / 2) if box.is_bounded else 0 * middle
        if not (is_known and (shift >= _SMALLEST_SHIFT * 2 * slope).any()):
            return
    for decimals in (1, 2, 3, 4, 8):
        yield _box((middle - slope).round(decimals), (middle + slope).round(decimals), box)


def before_rescale(values: Array, box: Box) -> Array:
    """The numbers from -1 to 1 that the rule `rescale` turns into `values`."""
    return np.asarray((values - box.lows) / np.maximum(box.highs - box.lows, 1e-30) * 2 - 1)


def _other_rules(rules: Rules) -> Iterator[tuple[Cause, Rules, str]]:
    unclipped = _without(rules, "clip")
    yield "clip", unclipped, "does not clip it"
    yield "clip", (*rules, "clip"), "clips it to its bounds"
    if "tanh" in rules:
        once_less = _without_first(rules, "tanh")
        for last in (once_less, (*once_less, "clip"), _without(once_less, "clip")):
            yield "tanh", last, "leaves out a tanh"
        if "rescale" in rules:
            yield "tanh", _without(once_less, "rescale", "clip"), "leaves out tanh and rescale"
            yield "tanh", ("clip",), "clips it in place of tanh and rescale"
    again = "once more" if "tanh" in rules else "to it"
    yield "tanh", ("tanh", *unclipped), f"applies tanh {again}"
    yield "tanh", ("tanh", *rules), f"applies tanh {again}"
    yield "tanh", (*rules, "tanh"), "applies tanh to the finished action"
    yield "tanh", (*rules, "tanh", "rescale"), "applies tanh and a rescale to the finished action"
    if "rescale" in rules:
        once_less = _without_first(rules, "rescale")
        yield "rescale", once_less, "leaves out a rescale"
        yield "rescale", _without(once_less, "clip"), "leaves out a rescale"
    else:
        yield "tanh", ("tanh", *unclipped, "rescale"), "applies tanh and a rescale"
    again = "once more" if "rescale" in rules else "from -1..1 to its bounds"
    for more in ((*rules, "rescale"), (*unclipped, "rescale"), (*unclipped, "rescale", "clip")):
        yield "rescale", more, f"rescales it {again}"


def _fitted_clips(values: Array, wanted: Array, box: Box, atol: float) -> Iterator[Box]:
    """Bounds at which `wanted` stops following `values`: alike for all numbers, or each its own."""
    cut = apart(wanted, values, atol)
    below, above = (cut & (values < wanted)).any(axis=0), (cut & (values > wanted)).any(axis=0)
    least, most = wanted.min(axis=0), wanted.max(axis=0)
    # Any one wrong step, or a stuck action, would pass for a clip. So the bound must be round or
    # be reached twice, and some steps must be untouched.
    bounds = np.abs(wanted[cut])
    is_round = np.allclose(bounds, bounds.round(2), rtol=0, atol=1e-6)
    if not ((is_round or len(np.unique(bounds)) < len(bounds)) and cut.any() and not cut.all()):
        return
    lows = np.where(below, least, np.where(least >= box.lows, box.lows, -np.inf))
    highs = np.where(above, most, np.where(most <= box.highs, box.highs, np.inf))
    if not (lows < highs).any():
        return
    widest = np.full(box.size, np.abs(wanted).max())
    if below.any() and above.any():
        yield _box(np.full(box.size, least.min()), np.full(box.size, most.max()), box)
    yield _box(-widest, widest, box)
    yield _box(np.minimum(lows, highs), highs, box)


def _box(lows: Array, highs: Array, like: Box) -> Box:
    # Adding zero turns -0.0 into 0.0.
    low, high = ((bound + 0.0).astype(np.float32).reshape(like.shape) for bound in (lows, highs))
    return Box.between(low, high)


def _range(box: Box) -> str:
    return str(box).partition(" from ")[2].replace(" to ", "..") or "no bounds"


def _without(rules: Rules, *unwanted: Rule) -> Rules:
    return tuple(rule for rule in rules if rule not in unwanted)


def _without_first(rules: Rules, unwanted: Rule) -> Rules:
    position = rules.index(unwanted)
    return rules[:position] + rules[position + 1 :]
