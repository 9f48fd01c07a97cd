"""Whether a trace's numbers were rounded as they were written, and how much that can explain."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bridge.arrays import Array
from bridge.parity.comparison import Comparison
from bridge.parity.replay import perturbed, replay, tiled
from bridge.parity.tolerance import allowance, is_continuous
from bridge.policy import Policy
from bridge.spec import Spec
from bridge.traces import Trace

_MOST_NUMBERS = 2**14
# Fewer values than this may be round by nature, as switches and grid cells are.
_FEWEST_VALUES = 12
_MOST_STEPS = 1024
_COPIES = 32
_NUMBERS_AT_ONCE = 2**22
# A guess feeds the policy other numbers, to which it may be this many times as sensitive.
_MARGIN = 3
_FLIP_RATES = (0.004, 0.05)


class Precision(NamedTuple):
    """A way to round. `spacing` gives the gap between the numbers that it writes near a value."""

    words: str
    spacing: Callable[[Array], Array]


@dataclass(frozen=True)
class RoundingEffect:
    """What a trace's rounding does to the policy's actions.

    Attributes:
        slack: How far it may move a continuous action.
        flip_rate: The share of steps at which it may flip a choice.
        explains_differences: Whether it could have made each difference near the trace's start.
    """

    slack: float
    flip_rate: float
    explains_differences: bool

    def flips_among(self, steps: int) -> int:
        expected = self.flip_rate * steps
        return int(expected + 3 * math.sqrt(expected))


def describe_precision(spec: Spec, trace: Trace) -> str | None:
    """Such as "observations and actions have only 3 decimals"; None for full precision."""
    found = dict(zip(("observations", "actions"), _precisions(spec, trace), strict=True))
    kinds: dict[str, list[str]] = {}
    for kind, precision in found.items():
        if precision:
            kinds.setdefault(precision.words, []).append(kind)
    clauses = [f"{' and '.join(names)} have only {words}" for words, names in kinds.items()]
    return ", and its ".join(clauses) or None


def rounding_effect(policy: Policy, comparison: Comparison) -> RoundingEffect | None:
    """Replay the trace's start with each observation moved as far as rounding may have."""
    observed, acted = _precisions(policy.spec, comparison.trace)
    if not (observed or acted):
        return None
    width = sum(column[0].size for column in comparison.trace.observations.values())
    rows = slice(min(_MOST_STEPS, 1 + _NUMBERS_AT_ONCE // (_COPIES * width)))
    copies, random = tiled(comparison.trace.take(rows), _COPIES), np.random.default_rng(0)

    def unrounded(values: Array) -> Array:
        signs = random.choice([-0.5, 0.5], values.shape)
        return values + observed.spacing(values) * signs if observed else values

    results = replay(policy, perturbed(copies, unrounded))
    slack, flip_rate, explains = 0.0, 0.0, True
    for result in comparison.actions:
        expected, actual = result.expected[rows], result.actual[rows]
        others = results[result.action.name].reshape(_COPIES, *actual.shape)
        if is_continuous(result.action):
            reach = np.abs(others - actual).max(axis=0)
            last_digit = (acted.spacing(expected) if acted else 0 * expected) / 2
            slack = max(slack, float((_MARGIN * reach + last_digit).max()))
            allowed = 2 * reach + last_digit + allowance(expected, comparison.atol)
            explains &= bool((np.abs(expected - actual) <= allowed).all())
        else:
            if observed:
                flip_rate += np.clip((others != actual).any(axis=2).mean(), *_FLIP_RATES)
            could_flip = (others == expected).any(axis=0).all(axis=1)
            explains &= bool(could_flip[result.differs[rows]].all())
    return RoundingEffect(slack, flip_rate, explains)


def _precisions(spec: Spec, trace: Trace) -> tuple[Precision | None, Precision | None]:
    """Those of the observed numbers and of the continuous actions."""
    observed = (
        trace.observations[entry.name]
        for entry in spec.observations
        if entry.space.array_dtype.kind == "f" and not entry.has_unit_pixels
    )
    acted = (trace.actions[action.name] for action in spec.actions if is_continuous(action))
    return _coarsest(observed), _coarsest(acted)


def _coarsest(columns: Iterable[Array]) -> Precision | None:
    samples = [column[:: 1 + column.size // _MOST_NUMBERS].ravel() for column in columns]
    values = np.unique(np.concatenate([np.zeros(0), *samples]))
    values = values[values % 1 != 0]
    if len(values) < _FEWEST_VALUES:
        return None
    for precision in _ways_to_round():
        units = values / precision.spacing(values)
        # The file may hold the rounded number as a float32, which is a little off.
        if (np.abs(units - units.round()) <= np.minimum(2e-7 * np.abs(units), 0.1)).all():
            return precision
    return None


def _ways_to_round() -> Iterator[Precision]:
    def decimals(count: int) -> Precision:
        words = f"{count} decimal{'s' * (count > 1)}"
        return Precision(words, lambda values: np.full(values.shape, 10.0**-count))

    def digits(words: str, count: int, base: float) -> Precision:
        def spacing(values: Array) -> Array:
            exponents = np.floor(np.log(np.abs(values) + 1e-30) / math.log(base) + 1e-7)
            return np.asarray(base ** (exponents + 1.0 - count))

        return Precision(words, spacing)

    yield from map(decimals, (1, 2, 3))
    yield digits("3 significant digits", 3, 10)
    yield digits("half precision", 11, 2)
    for count in (4, 5):
        yield from (decimals(count), digits(f"{count} significant digits", count, 10))
