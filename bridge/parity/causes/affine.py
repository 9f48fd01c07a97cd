"""normalization by statistics that no file holds, found by fitting them to the actions."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from bridge.arrays import Array
from bridge.errors import listing
from bridge.normalizers import normalizer
from bridge.parity.causes.normalization import ADVICE, USUAL_CLIPS
from bridge.parity.guessing import GuessRunner
from bridge.parity.rewiring import explain
from bridge.parity.search import CauseSearch, Finding
from bridge.parity.tolerance import is_continuous
from bridge.spec import Part

_MOST_NUMBERS = 64
_STEPS = 192
_EQUATIONS_PER_UNKNOWN = 3
_ROUNDS = 40
_NUDGE = 3e-3
_DAMPINGS = 10.0 ** np.arange(-7, 2)
_UNITS = {math.pi / 180: " (degrees to radians)", 180 / math.pi: " (radians to degrees)"}


def unknown_statistics(search: CauseSearch) -> Finding | None:
    """Fit a scale and a shift to each number. Where few change, that is a clue and no cause."""
    observations = search.trace.observations
    names = [name for name, column in observations.items() if column.dtype.kind == "f"]
    sizes = [observations[name][0].size for name in names]
    if not (0 < sum(sizes) <= _MOST_NUMBERS and any(map(is_continuous, search.differing))):
        return None
    if (fitted := _fit(search, GuessRunner(search, names))) is None:
        return None
    means, stds = (np.split(numbers, np.cumsum(sizes)[:-1]) for numbers in fitted)
    steps = {name: (mean, std) for name, mean, std in zip(names, means, stds, strict=True)}
    moved = {name: pair for name, pair in steps.items() if _is_moved(*pair).any()}
    explanation = (
        f"The trace is reproduced if {listing(moved)} is first normalised, by statistics that are "
        "in no file and were fitted to the trace. Give the true ones with --vec-normalize."
    )
    for clip in USUAL_CLIPS if moved else ():
        rewiring = {n: (Part(n, (normalizer(*pair, clip),)),) for n, pair in moved.items()}
        if finding := explain(search, rewiring, "normalization", explanation, ADVICE):
            if not search.normalizers and all(_looks_like_statistics(*p) for p in moved.values()):
                return finding
            search.clues.append(_clue(moved))
            break
    return None


def _fit(search: CauseSearch, runner: GuessRunner) -> tuple[Array, Array] | None:
    """The mean and spread that, taken off each number, give the recorded continuous actions."""
    excerpt = runner.excerpt(_STEPS)
    names = [action.name for action in search.spec.actions if is_continuous(action)]
    values = runner.values(excerpt).astype(float)
    expected = np.hstack([excerpt.actions[name] for name in names])
    centre, size = values.mean(axis=0), values.shape[1]
    varies = values.std(axis=0) > 0
    spread = np.where(varies, values.std(axis=0), 1)
    if len(np.unique(expected)) < _EQUATIONS_PER_UNKNOWN * 2 * size:
        return None

    def residuals(guesses: Array, clip: float) -> Array:
        """Each guess holds the logarithm of each number's new spread, then its new mean."""
        scales = np.exp(np.clip(guesses[:, None, :size], -30, 30))
        normalised = (values - centre) / spread * scales + guesses[:, None, size:]
        actions = runner.run(excerpt, normalised.clip(-clip, clip))
        if actions is None:
            return np.full((len(guesses), expected.size), np.nan)
        joined = np.hstack([actions[name] for name in names])
        differences: Array = joined.reshape(len(guesses), -1) - expected.ravel()
        return differences

    # A nearly linear network fits anything loosely, so the fit must be close for its size too.
    goal = min(search.atol, 1e-3 * expected.std(axis=0).max())
    for best in (np.zeros(2 * size), np.concatenate([np.log(spread), centre])):
        for clip in (clip or np.inf for clip in USUAL_CLIPS):
            best = _least_squares(search, partial(residuals, clip=clip), best)
            if np.abs(residuals(best[None], clip)).max() <= goal:
                std = spread / np.exp(np.where(varies, best[:size], 0))
                return centre - best[size:] * std, std
    return None


def _least_squares(search: CauseSearch, residuals: Callable[[Array], Array], guess: Array) -> Array:
    """Levenberg-Marquardt, with each round's slopes in one call and its dampings in another."""
    nudges = np.vstack([np.zeros(len(guess)), np.eye(len(guess)) * _NUDGE])
    for _ in range(_ROUNDS):
        here, *nudged = residuals(guess + nudges)
        slopes = (np.array(nudged) - here) / _NUDGE
        curvature = slopes @ slopes.T
        if not (search.has_time() and np.trace(curvature) > 0):
            break
        damping = np.eye(len(guess)) * np.trace(curvature) / len(guess)
        moves = [np.linalg.solve(curvature + d * damping, slopes @ here) for d in _DAMPINGS]
        guesses = guess - np.array(moves)
        costs = (residuals(guesses) ** 2).sum(axis=1)
        if not costs.min() < 0.99 * (here**2).sum():
            break
        guess = guesses[costs.argmin()]
    return guess


def _is_moved(mean: Array, std: Array) -> Array:
    moved: Array = (np.abs(std - 1) > 1e-3) | (np.abs(mean) > 1e-3 * std)
    return moved


def _looks_like_statistics(mean: Array, std: Array) -> bool:
    """Other units scale a few numbers, or all alike; statistics move each in a way of its own."""
    is_shifted, is_scaled = np.abs(mean) > 1e-3 * std, np.abs(std - 1) > 1e-3
    is_uneven = len(std) == 1 or std.max() > 1.005 * std.min()
    return bool(is_uneven and (is_shifted & is_scaled).mean() >= 0.7)


def _clue(moved: dict[str, tuple[Array, Array]]) -> str:
    changes = []
    for name, (mean, std) in moved.items():
        for index in np.flatnonzero(_is_moved(mean, std)):
            factor, offset = 1 / std[index], -mean[index] / std[index]
            units = [words for f, words in _UNITS.items() if math.isclose(f, factor, rel_tol=0.01)]
            shift = f" {offset:+.3g}" if abs(offset) > 1e-3 else ""
            changes.append(f"{name!r}[{index}] x {factor:.4g}{shift}{''.join(units)}")
    more = f" and {len(changes) - 6} more" if len(changes) > 6 else ""
    return f"The trace is reproduced with other units: {', '.join(changes[:6])}{more}."
