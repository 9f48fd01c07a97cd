"""Undoing each suspected fault, to find the one without which the game moves as it should."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bridge.drift.faults import Fault
from bridge.drift.misfit import STRIDES, Dynamics, Misfit
from bridge.drift.motion import Motion
from bridge.drift.response import ResponseForecast
from bridge.drift.suspects import Suspects

_SAMPLED_STEPS = 400
_FINALISTS_PER_CAUSE = 3
_MOST_ROUNDS = 12
_MOST_TUNINGS, _FINEST_STEP = 20, 0.001
_LEAST_FACTOR = 1.1
_MOST_PERIODS = 20
# A faulty observation also makes the actions' effects look wrong. So that it can compete with
# faults of actions, it is credited with this share of its gain in the `ActionResponse`.
_SHARE_OF_RESPONSE = 0.75


@dataclass(frozen=True, eq=False)
class FaultTrial:
    """The result of undoing one fault.

    Attributes:
        after: The misfit that is left.
        merit: How much misfit went, less what a fault of this kind could remove by chance.
    """

    fault: Fault
    after: Misfit
    merit: float


class FaultSearch:
    """Trials of faults on one motion."""

    def __init__(self, dynamics: Dynamics, motion: Motion) -> None:
        self.numbering, self.dynamics, self.motion = dynamics.numbering, dynamics, motion
        self.misfit = dynamics.measure(motion)

    def best_trials(self) -> list[FaultTrial]:
        """The most promising faults of each cause, found on a sample and measured on the whole."""
        quick = FaultSearch(self.dynamics, self._sample)
        suspects = Suspects(self.dynamics, quick.motion, quick.misfit)
        of_actions = self.ranked(suspects.of_actions())[: 2 * _FINALISTS_PER_CAUSE]
        of_actions += [self._grown(trial, suspects) for trial in of_actions[:1]]
        unexplained = max([0, *(self._response_gain(trial.fault) for trial in of_actions)])
        trials = []
        for trial in self.ranked(quick._finalists(suspects)):
            # `ActionResponse` models single steps, so it cannot score these. They get full credit.
            is_stride = trial.fault.cause == "period" and trial.fault.amount in STRIDES
            gain = self._response_gain(trial.fault) if unexplained and not is_stride else np.inf
            credit = _SHARE_OF_RESPONSE * float(np.clip(gain, 0, unexplained))
            trials.append(replace(trial, merit=trial.merit + credit))
        best: dict[object, FaultTrial] = {}
        for trial in _best_first([*of_actions, *trials]):
            best.setdefault((trial.fault.cause, trial.fault.rows), trial)
        return list(best.values())

    def _finalists(self, suspects: Suspects) -> Iterator[Fault]:
        by_cause: dict[str, dict[tuple[int, ...], FaultTrial]] = {}
        for trial in self.ranked(suspects.of_observations()):
            kept = by_cause.setdefault(trial.fault.cause, {})
            if len(kept) < _FINALISTS_PER_CAUSE:
                kept.setdefault(trial.fault.rows, trial)
        for kept in by_cause.values():
            tuned = _best_first(map(self._tuned, kept.values()))
            yield from (trial.fault for trial in (*tuned, self._grown(tuned[0], suspects)))

    def ranked(self, faults: Iterable[Fault]) -> list[FaultTrial]:
        return _best_first(map(self._trial, filter(_is_a_change, dict.fromkeys(faults))))

    def _trial(self, fault: Fault) -> FaultTrial:
        after = self.dynamics.measure_without(fault, self.motion, self.misfit)
        gain = self.misfit.total - after.total
        if fault.is_in_actions:
            gain += self._response_gain(fault)
        # The further an agent has strayed, the more any change can gain by chance.
        chance = 0.5 + 0.04 * max(self.misfit.in_motion, 0)
        return FaultTrial(fault, after, gain - chance * _ease_of_fit(fault) - _price_of_size(fault))

    @cached_property
    def _sample(self) -> Motion:
        return self.motion.sample(_SAMPLED_STEPS)

    @cached_property
    def _forecast(self) -> ResponseForecast:
        return self.dynamics.response.forecast(self._sample)

    def _response_gain(self, fault: Fault) -> float:
        undone = fault.undo(self._sample)
        after = self._forecast if fault.is_in_actions else self.dynamics.response.forecast(undone)
        return self._forecast.misfit(self._sample.actions) - after.misfit(undone.actions)

    def _tuned(self, trial: FaultTrial) -> FaultTrial:
        """Refine the fault's factor or offset, in steps that shrink."""
        step = 0.5 if trial.fault.cause in ("scale", "offset", "period") else 0
        for _ in range(_MOST_TUNINGS):
            if step < _FINEST_STEP:
                break
            amounts = trial.fault.amount * np.exp([step, -step])
            nearby = self.ranked(replace(trial.fault, amount=a) for a in amounts.tolist())
            if nearby and nearby[0].merit > trial.merit + 0.01:
                trial = nearby[0]
            else:
                step /= 2 if trial.merit > 0 else 4
        return trial

    def _grown(self, trial: FaultTrial, suspects: Suspects) -> FaultTrial:
        """Add numbers to the fault or drop them, one at a time, while its merit rises."""
        for _ in range(_MOST_ROUNDS if trial.merit > 0 else 0):
            variants = self.ranked(suspects.like(trial.fault))
            if not variants:
                break
            # Blaming one more number nearly always gains a little by chance, so it must gain more.
            is_larger = len(variants[0].fault.rows) > len(trial.fault.rows)
            needed = 0.1 * max(trial.after.total, trial.merit, 5) if is_larger else 0.01
            if variants[0].merit < trial.merit + needed:
                break
            trial = self._tuned(variants[0])
        return trial


def _ease_of_fit(fault: Fault) -> float:
    """How easily such a fault fits by chance.

    A group of numbers does so most easily: negating a joint's angle and its speed together looks
    much like negating its action, which is the simpler fault.
    """
    further = len(fault.rows) - (2 if fault.sources else 1)
    if fault.is_in_actions:
        return 2.0 * min(further, 2)
    if fault.cause == "period":
        return 1.0
    if fault.cause == "order":
        return 1.0 + min(further, 1)
    return 1.0 + 3 * min(further, 1)


def _price_of_size(fault: Fault) -> float:
    """A charge for each further number that is scaled or negated, as chance gains add up."""
    return 0.0 if fault.sources else 0.2 * max(len(fault.rows) - 1, 0)


def _best_first(trials: Iterable[FaultTrial]) -> list[FaultTrial]:
    return sorted(trials, key=lambda trial: -trial.merit)


def _is_a_change(fault: Fault) -> bool:
    if fault.cause in ("scale", "period") and 1 / _LEAST_FACTOR < abs(fault.amount) < _LEAST_FACTOR:
        return False
    if fault.cause == "period":
        return 1 / _MOST_PERIODS <= fault.amount <= _MOST_PERIODS
    return bool(fault.rows and fault.amount)
