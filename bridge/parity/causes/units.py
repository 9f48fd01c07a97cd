"""scale, offset and sign: a few numbers in other units, from another origin or on another axis."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bridge.arrays import Array
from bridge.parity.guessing import GuessRunner, climb, float_vectors
from bridge.parity.rewiring import Rewiring, rewired_trace, try_rewiring
from bridge.parity.search import Cause, CauseSearch, Finding
from bridge.parity.tolerance import apart
from bridge.parity.wording import entry, first_few
from bridge.spec import Part, Scale
from bridge.traces import Trace

_ADVICE: dict[Cause, str] = {
    "scale": "Use the units of training, and the same constants to divide by.",
    "offset": "Measure from the same origin or rest position as training did.",
    "sign": "Point each axis the way that training did; engines differ in up and in handedness.",
}
_UNITS = {math.pi / 180: "degrees to radians", 180 / math.pi: "radians to degrees"}
_MOST_NUMBERS = 1024
_MOST_STEPS = 256
_FINALISTS = 8
_ZOOMS = 8
# The first guesses, as logarithms of a factor and as multiples of a number's spread.
_LOG_FACTORS = np.array([0.05, 0.2, 0.5, 1, 2, 3, 4.5, 7])
_SHIFTS = np.array([0.05, 0.2, 0.5, 1, 2, 4, 8, 30])
# A fitted value is written into a sidecar only if one that is off by this share fails.
_WIDEST_RANGE = 0.01


class _UnitChange(NamedTuple):
    """The joined numbers from `start` to `end`, times `value` or plus `value`."""

    start: int
    end: int
    is_offset: bool
    value: float


def of_an_action(search: CauseSearch) -> Iterator[Finding]:
    """Continuous actions that are the policy's negated, or shifted by a constant."""
    if not search.has_only_numbers:
        return
    found: dict[Cause, dict[str, str]] = {}
    for action in search.differing:
        recorded, actual = search.trace.actions[action.name], search.actual[action.name]
        for index in np.flatnonzero(apart(recorded, actual, search.atol).any(axis=0)).tolist():
            theirs, ours = recorded[:, index], actual[:, index]
            shift, field = (theirs - ours)[::2].mean(), f"{action.name}[{index}]"
            name = entry(action.name, action.space, index)
            if np.ptp(ours) <= 10 * search.atol:
                return
            if not apart(theirs, -ours, search.atol).any():
                found.setdefault("sign", {})[field] = f"{name} is the policy's x -1"
            elif not apart(theirs, ours + shift, search.atol).any():
                found.setdefault("offset", {})[field] = f"{name} is the policy's {shift:+.4g}"
            else:
                return
    if len(found) != 1:
        return
    ((cause, words),) = found.items()
    explanation = f"In the trace, action {first_few(list(words.values()))}."
    yield Finding(cause, explanation, _ADVICE[cause], fields=tuple(words))


def of_an_observation(search: CauseSearch, most_numbers: int = _MOST_NUMBERS) -> Iterator[Finding]:
    """Each change to one number, to a vector of three or to a whole observation that fits."""
    if not (names := float_vectors(search, most_numbers)):
        return
    fitter, explained = _UnitFitter(GuessRunner(search, names)), set[int]()
    for guess in fitter.best_guesses():
        places = set(range(guess.start, guess.end))
        if not (explained and explained <= places) and (finding := fitter.finding(guess)):
            explained |= places
            yield finding
    if not explained:
        yield from fitter.negated_numbers()


def try_units(runner: GuessRunner, factors: Array, offsets: Array) -> Iterator[Finding]:
    """The finding, if the runner's numbers, times `factors` plus `offsets`, reproduce the trace."""
    words = {}
    for name, places in runner.places.items():
        for index, place in enumerate(places):
            if change := _in_words(factors[place], offsets[place]):
                words[f"{name}[{index}]"] = f"{entry(name, runner.spaces[name], index)}{change}"
    is_negated = np.isin(factors, (1, -1)).all() and not offsets.any()
    cause: Cause = "offset" if (factors == 1).all() else "sign" if is_negated else "scale"
    explanation = f"The trace is reproduced with {first_few(list(words.values()))}."
    if rewiring := _rewiring(runner, factors, offsets):
        for finding in try_rewiring(runner.search, rewiring, cause, explanation, _ADVICE[cause]):
            yield replace(finding, fields=tuple(words))


def _simplest_near(value: float) -> Iterator[float]:
    """Numbers ever closer to `value`, the likeliest constants first."""
    for digits in range(1, 7) if value else ():
        if digits == 2:
            yield from (unit for unit in _UNITS if 0.5 < value / unit < 2)
        yield from (float(f"{value:.{digits}g}"), 1 / float(f"{1 / value:.{digits}g}"))
    yield value


class _UnitFitter:
    """Fits one value for each group of numbers, on half of the trace at most."""

    def __init__(self, runner: GuessRunner) -> None:
        search = runner.search
        self._search, self._runner = search, runner
        # Choices tell so little that the fit needs them all. `diagnose` repeats it on half.
        steps = _MOST_STEPS if search.has_only_choices else min(48, len(search.trace) // 2)
        self._excerpt = self._runner.excerpt(max(1, steps))
        self._values = self._runner.values(search.trace)
        self._first_loss = self._losses([_UnitChange(0, 0, False, 1)])[0]

    def best_guesses(self) -> list[_UnitChange]:
        """For the most promising groups, the value that fits best; the smallest groups first."""
        guesses = list(self._first_guesses())
        for steps in (16, 64) if self._search.has_only_choices else (8,):
            if len(guesses) > 2000:
                losses = self._losses(guesses, self._runner.excerpt(steps))
                guesses = [
                    guesses[i] for i in np.argsort(losses, kind="stable")[: len(losses) // 5]
                ]
        best: dict[tuple[int, int, bool], _UnitChange] = {}
        for index in np.argsort(self._losses(guesses), kind="stable"):
            best.setdefault(guesses[index][:3], guesses[index])
        singles = [guess for guess in best.values() if guess.end == guess.start + 1]
        finalists = dict.fromkeys([*singles[:_FINALISTS], *list(best.values())[:_FINALISTS]])
        refined = map(self._refined, finalists if self._search.has_time() else ())
        return sorted(filter(None, refined), key=lambda g: (g.end - g.start, g.value != -1))

    def finding(self, guess: _UnitChange) -> Finding | None:
        """For the simplest value near the guess's that reproduces the trace."""
        guesses = [guess._replace(value=value) for value in _simplest_near(guess.value)]
        for simple in dict.fromkeys(self._fitting(guesses)):
            if finding := next(try_units(self._runner, *self._change(simple)), None):
                if finding.cause == "sign" or self._is_pinned_down(simple):
                    return finding
                advice = f"{finding.advice} The trace shows the value too roughly for --fix."
                return replace(finding, fix=None, advice=advice)
        return None

    def negated_numbers(self) -> Iterator[Finding]:
        """Any set of signs, as when an axis is flipped in positions and in velocities."""
        size = self._runner.size
        flips = 1 - 2 * np.eye(size)

        def losses(signs: list[Array]) -> Array:
            changes = np.stack([signs, np.zeros_like(signs)], axis=1)
            return self._runner.losses(self._excerpt, changes, _changed)

        signs, loss = climb(self._search, np.ones(size), lambda signs: signs * flips, losses)
        if loss <= self._search.forgiven(len(self._excerpt)):
            yield from try_units(self._runner, signs, np.zeros(size))

    def _first_guesses(self) -> Iterator[_UnitChange]:
        for places in self._runner.places.values():
            first, last = int(places[0]), int(places[-1]) + 1
            spans = [(s, s + n) for n in (1, 3) for s in range(first, last - n + 1)]
            for start, end in dict.fromkeys([*spans, (first, last)]):
                values = self._values[:, start:end]
                factors = [-1, 0, *np.exp([*_LOG_FACTORS, *-_LOG_FACTORS])] if values.any() else []
                yield from (_UnitChange(start, end, False, factor) for factor in factors)
                if end == start + 1:
                    shifts = np.append(_SHIFTS, -_SHIFTS) * (values.std() or 1)
                    yield from (_UnitChange(start, end, True, s) for s in (-values.mean(), *shifts))

    def _refined(self, guess: _UnitChange) -> _UnitChange | None:
        """Zoom in on the best value, and give it if it fits."""
        is_exact = not guess.is_offset and guess.value in (-1, 0)
        if is_exact and self._fitting([guess]):
            return guess
        spread = self._values[:, guess.start].std()
        reach = max(abs(guess.value), spread) if guess.is_offset else 2.0
        for zoom in range(_ZOOMS):
            moves = np.linspace(-reach, reach, 17 if zoom else 65)
            values = guess.value + moves if guess.is_offset else guess.value * np.exp(moves)
            losses = self._losses([guess._replace(value=value) for value in values])
            if zoom and losses.min() > self._first_loss / 2:
                return None
            least = values[losses == losses.min()]
            guess = guess._replace(value=float(least[len(least) // 2]))
            reach = 1.5 * (moves[1] - moves[0])
        return next(iter(self._fitting([guess])), None)

    def _fitting(self, guesses: list[_UnitChange]) -> list[_UnitChange]:
        changes = np.array([self._change(guess) for guess in guesses])
        fits = self._runner.fits(self._excerpt, changes, _changed)
        return [guess for guess, is_fit in zip(guesses, fits, strict=True) if is_fit]

    def _is_pinned_down(self, guess: _UnitChange) -> bool:
        """Whether nearby values fail. Choices fit a range, so with them it must be round too."""
        value = guess.value
        is_round = any(math.isclose(v, float(f"{v:.2g}")) for v in (value, 1 / (value or 1)))
        nearby = [guess._replace(value=value * (1 + side * _WIDEST_RANGE)) for side in (-1, 1)]
        return (is_round or not self._search.has_only_choices) and not any(
            map(self._reproduces, nearby)
        )

    def _reproduces(self, guess: _UnitChange) -> bool:
        rewiring = _rewiring(self._runner, *self._change(guess))
        return self._search.reproduces(rewired_trace(self._search, rewiring))

    def _losses(self, guesses: list[_UnitChange], excerpt: Trace | None = None) -> Array:
        changes = np.array([self._change(guess) for guess in guesses], np.float32)
        return self._runner.losses(excerpt or self._excerpt, changes, _changed)

    def _change(self, guess: _UnitChange) -> Array:
        """The factor and the offset of each number, `[2, size]`."""
        change = np.repeat([[1.0], [0.0]], self._runner.size, axis=1)
        change[int(guess.is_offset), guess.start : guess.end] = guess.value
        return change


def _changed(values: Array, changes: Array) -> Array:
    return np.asarray(values * changes[:, :1] + changes[:, 1:], np.float32)


def _rewiring(runner: GuessRunner, factors: Array, offsets: Array) -> Rewiring:
    return {
        name: (Part(name, (Scale(tuple(factors[own].tolist()), tuple(offsets[own].tolist())),)),)
        for name, own in runner.places.items()
        if (factors[own] != 1).any() or offsets[own].any()
    }


def _in_words(factor: float, offset: float) -> str:
    units = [f" ({w})" for f, w in _UNITS.items() if math.isclose(f, factor, rel_tol=0.01)]
    return f" x {factor:.4g}{''.join(units)}" * bool(factor != 1) + f" {offset:+.4g}" * bool(offset)
