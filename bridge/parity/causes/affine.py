"""A scale and a shift for every observed number, fitted to the actions."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bridge.arrays import Array
from bridge.errors import listing
from bridge.normalizers import normalizer
from bridge.parity.causes import units
from bridge.parity.causes.normalization import ADVICE, USUAL_CLIPS
from bridge.parity.guessing import GuessRunner, float_vectors
from bridge.parity.replay import continuous_columns
from bridge.parity.rewiring import try_rewiring
from bridge.parity.search import CauseSearch, Finding
from bridge.spec import Part

_MOST_NUMBERS = 64
_STEPS = 192
_EQUATIONS_PER_UNKNOWN = 3
_ROUNDS = 40
_SMALLEST_CHANGE = 2e-3
_NUDGE = 3e-3
_DAMPINGS = 10.0 ** np.arange(-7, 2)


def fitted_statistics(search: CauseSearch) -> Iterator[Finding]:
    """Statistics that no file holds, or other units for numbers here and there."""
    names = float_vectors(search, _MOST_NUMBERS)
    if not names or search.has_only_choices:
        return
    runner = GuessRunner(search, names)
    if (fitted := _fit(runner)) is None:
        return
    mean, std = fitted
    is_shifted = np.abs(mean) > _SMALLEST_CHANGE * (runner.values(search.trace).std(axis=0) + 1e-6)
    is_scaled = np.abs(std - 1) > _SMALLEST_CHANGE
    moved = {
        name: own for name, own in runner.places.items() if (is_shifted | is_scaled)[own].any()
    }
    if not moved:
        return
    # Other units change a few numbers, or all alike; statistics change each in its own way.
    places = np.concatenate(list(moved.values()))
    is_uneven = len(places) == 1 or std[places].max() > 1.005 * std[places].min()
    if not (is_uneven and (is_shifted & is_scaled)[places].mean() >= 0.7):
        factors, offsets = np.where(is_scaled, 1 / std, 1), np.where(is_shifted, -mean / std, 0)
        yield from units.try_units(runner, factors, offsets)
    explanation = (
        f"The trace is reproduced if {listing(moved)} is first normalised, by statistics that are "
        "in no file and were fitted to the trace. Give the true ones with --vec-normalize."
    )
    for clip in USUAL_CLIPS:
        rewiring = {n: (Part(n, (normalizer(mean[p], std[p], clip),)),) for n, p in moved.items()}
        yield from try_rewiring(search, rewiring, "normalization", explanation, ADVICE)


def _fit(runner: GuessRunner) -> tuple[Array, Array] | None:
    """Each number's mean and std, such that normalising gives the recorded continuous actions."""
    search = runner.search
    # A quarter of the steps is held back, so that the finding is confirmed on steps unseen.
    excerpt = runner.excerpt(min(_STEPS, 1 + len(search.trace) * 3 // 4))
    values = runner.values(excerpt).astype(float)
    expected = continuous_columns(search.spec, excerpt.actions)
    centre, size = values.mean(axis=0), runner.size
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
        joined = continuous_columns(search.spec, actions)
        differences: Array = joined.reshape(len(guesses), -1) - expected.ravel()
        return differences

    # A nearly linear network fits anything loosely, so the goal shrinks with the actions.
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
