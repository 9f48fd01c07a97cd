"""Deciding which of the faults that were tried, if any, explains a game's motion."""

from dataclasses import dataclass, field, replace

import numpy as np

from bridge.arrays import Array
from bridge.drift.faults import Fault
from bridge.drift.findings import DriftFinding, listed
from bridge.drift.misfit import Dynamics, Misfit
from bridge.drift.playthrough import LEAST_STEPS, Playthrough
from bridge.drift.ranges import ConstantNumbers, stuck
from bridge.drift.search import FaultSearch, FaultTrial
from bridge.drift.wording import describe, wrong_size
from bridge.errors import BridgeError

_LEAST_REFERENCE_STEPS = 100
_FEW_STEPS = 1000
_MOST_NUMBERS = 3000  # the work grows with their square
_LEAST_MERIT = 1.0
_LEAST_OFFSET = 0.1  # of the number's standard deviation
_MOST_ALTERNATIVES = 3
# Logarithms of a relation's error over its number's change. It is exact below 14%, and broken
# above 67%.
_EXACT, _BROKEN = -2.0, -0.4
_LEAST_MISFIT = 1.5


@dataclass(frozen=True, eq=False)
class Judgement:
    """What the observed numbers show, apart from images.

    Attributes:
        limits: What the comparison could not tell.
        trials: Each fault that was undone on the whole trace, best first.
        proven: The trial behind `finding`.
    """

    finding: DriftFinding | None = None
    alternatives: list[DriftFinding] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    search: FaultSearch | None = None
    trials: list[FaultTrial] = field(default_factory=list)
    proven: FaultTrial | None = None


def judge_motion(game: Playthrough, healthy: Playthrough) -> Judgement:
    numbering = game.numbering
    _check_length("the trace", game, LEAST_STEPS)
    _check_length("the reference", healthy, _LEAST_REFERENCE_STEPS)
    if len(numbering.numbers) > _MOST_NUMBERS:
        raise BridgeError(
            f"expected at most {_MOST_NUMBERS:,} observed numbers outside images, to compare with "
            f"a reference, got {len(numbering.numbers):,}. Leave the reference out.",
            "too_large",
        )
    if not (reference := healthy.motion()).change.any():
        if not numbering.images:
            raise BridgeError(
                "the reference: expected a healthy game, got one in which no number ever changes. "
                "Record it again, or leave it out."
            )
        limit = "No number moves in the reference, so their motion was not compared."
        return Judgement(wrong_size(game), limits=[limit])
    search = FaultSearch(Dynamics(healthy, reference), game.motion())
    judgement = Judgement(limits=_limits(search, game, healthy), search=search)
    if game.surplus:
        return _place_surplus(judgement, search, game)
    trials = search.best_trials()
    judgement = replace(judgement, trials=trials)
    constants = ConstantNumbers(game, healthy)
    possible = [trial for trial in trials if constants.allow(trial.fault)]
    for trial in possible:
        # If the best trial is rejected, do not fall back on a much weaker one.
        if trial.merit >= possible[0].merit / 2 and _is_proven(trial, search):
            return _with_cause(judgement, search, trial)
    if constants.stuck:
        finding = stuck(game, constants.stuck, "In the reference it varies.")
        return replace(judgement, finding=finding)
    if rows := _unexplained_numbers(search):
        entries = [numbering.numbers[row] for row in rows]
        text = (
            f"The game moves unlike the reference, most of all in {listed(entries)}, and no known "
            "fault explains it. Look for changed physics, or a number that is computed otherwise."
        )
        guesses = [describe(t.fault, numbering) for t in trials[:2] if t.merit > 0]
        return replace(
            judgement, finding=DriftFinding("unknown", entries, text), alternatives=guesses
        )
    return judgement


def _check_length(what: str, playthrough: Playthrough, least: int) -> None:
    if (steps := np.count_nonzero(playthrough.ages)) < least:
        raise BridgeError(
            f"{what}: expected at least {least} steps that follow on from another of the same "
            f"agent and episode, got {steps}. Record for longer, and check `agent` and `reset`."
        )


def _limits(search: FaultSearch, game: Playthrough, healthy: Playthrough) -> list[str]:
    limits = []
    if healthy.steps < _FEW_STEPS:
        limits.append(f"The reference is short. {_FEW_STEPS:,} steps or more show subtler faults.")
    if not (search.dynamics.has_starts and len(game.starts)):
        limits.append("Too few episodes begin in the traces (`reset`), so an offset may not show.")
    elif len(rows := np.flatnonzero(search.misfit.starts > 1)) > 1:
        entries = [search.numbering.numbers[row] for row in rows]
        limits.append(f"Episodes start elsewhere than in the reference, in {listed(entries)}.")
    return limits


def _is_proven(trial: FaultTrial, search: FaultSearch) -> bool:
    """Whether undoing the fault restores the reference's motion, and does not just help a bit."""
    fault, dynamics = trial.fault, search.dynamics
    if trial.merit < _LEAST_MERIT:
        return False
    if fault.cause == "period":
        # A jammed agent's tiny steps also look a little like a very short period.
        return fault.amount > 1 or trial.after.relations.sum() < search.misfit.relations.sum() / 2
    if fault.is_in_actions:
        return bool(
            dynamics.excess_in_similar_steps(fault.undo(search.motion)).max() < _LEAST_MISFIT
        )
    rows = list(fault.rows)
    if fault.cause == "offset" and abs(fault.amount) < _LEAST_OFFSET * dynamics.spreads[rows].min():
        return False  # at an equilibrium, so small a shift only tunes a relation's own error
    if _shows_only_in_starts(trial, search):
        # If other numbers start elsewhere too, another level is likelier than a fault.
        is_simple = len(rows) == 1 or fault.cause == "order"
        return bool(is_simple and trial.after.starts.sum() < 0.5 and dynamics.spreads[rows].any())
    if fault.sources or trial.merit > search.misfit.in_motion / 3:
        return True
    reads_them = dynamics.relations.reads[:, rows].any(axis=1)
    return not (_broken(dynamics, trial.after) & reads_them).any()


def _shows_only_in_starts(trial: FaultTrial, search: FaultSearch) -> bool:
    """Whether undoing the fault mends only where episodes start, and hardly the motion."""
    return search.misfit.in_motion - trial.after.in_motion < _LEAST_MERIT


def _broken(dynamics: Dynamics, misfit: Misfit) -> Array:
    """For each relation, whether it is simple and exact in the reference, and fails here."""
    is_exact = dynamics.relations.is_simple & (dynamics.unexplained < _EXACT)
    return np.asarray(is_exact & (dynamics.unexplained + misfit.relations > _BROKEN))


def _with_cause(judgement: Judgement, search: FaultSearch, best: FaultTrial) -> Judgement:
    # Where undoing the best leaves much misfit, its lead over the others is less sure.
    is_restored = best.after.in_motion < search.misfit.in_motion / 2
    bar = best.merit * (0.7 if is_restored else 0.3)
    rivals = [
        trial
        for trial in judgement.trials
        if trial.merit >= bar and not _includes(trial.fault, best.fault)
    ]
    finding, *alternatives = (describe(trial.fault, search.numbering) for trial in (best, *rivals))
    if _shows_only_in_starts(best, search) and not best.fault.is_in_actions:
        doubt = "Only the starts of episodes show it, so a moved starting point would look alike."
        finding = replace(finding, explanation=f"{finding.explanation} {doubt}")
    alternatives = alternatives[:_MOST_ALTERNATIVES]
    return replace(judgement, finding=finding, alternatives=alternatives, proven=best)


def _includes(fault: Fault, other: Fault) -> bool:
    """Whether `fault` is `other` plus more numbers. It then scores well only thanks to `other`."""
    is_alike = fault.cause == other.cause and {*fault.rows} >= {*other.rows}
    return is_alike and (not fault.sources or other.source_of.items() <= fault.source_of.items())


def _place_surplus(judgement: Judgement, search: FaultSearch, game: Playthrough) -> Judgement:
    """Where a vector of the wrong length has its extra number, or lacks one."""
    name, extra = next(iter(game.surplus.items()))
    places = game.numbering.places[name]
    rotations = (Fault.rotation(places[start:], extra) for start in range(len(places) - 1))
    trials = search.ranked(rotations)
    best = trials[0] if trials and trials[0].merit > 0 else None
    finding = wrong_size(game, best.fault.rows[0] if best else places[-1])
    return replace(judgement, finding=finding, proven=best)


def _unexplained_numbers(search: FaultSearch) -> list[int]:
    """The numbers that differ in a way that no other manner of playing accounts for, worst first.

    Relations alone cannot say: many hold only for the reference's own manner of playing.
    """
    dynamics, misfit = search.dynamics, search.misfit
    excess = np.where(_broken(dynamics, misfit), misfit.relations, 0)
    excess = np.maximum(excess, dynamics.excess_in_similar_steps(search.motion))
    by_number = np.zeros(len(search.numbering.numbers))
    np.maximum.at(by_number, dynamics.relations.targets, excess)
    worst = np.argsort(-by_number)[:8]
    rows: list[int] = worst[by_number[worst] > max(_LEAST_MISFIT, by_number.max() / 2)].tolist()
    return rows
