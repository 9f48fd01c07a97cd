"""Finding a cause on part of a trace, and naming it only if the rest confirms it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from bridge.parity.causes import (
    CauseTest,
    masks,
    normalization,
    observation_order,
    tests_for,
    units,
)
from bridge.parity.comparison import Comparison
from bridge.parity.guessing import float_vectors
from bridge.parity.replay import Progress, standalone
from bridge.parity.search import Cause, CauseSearch, Finding
from bridge.parity.tolerance import misses
from bridge.traces import Trace
from bridge.traces.episodes import Runs, is_sequential

_EXCERPT_STEPS = 2048
_SCATTERED_DIFFERENCES = 256
# These causes are found by trying so many guesses that one may match a few actions by luck.
_GUESSED: frozenset[Cause] = frozenset(
    {"observation_order", "scale", "offset", "sign", "normalization"}
)
_FEWEST_CHANGES = 6
# A fitted value can give any one number, so it takes several to confirm it.
_FEWEST_NUMBERS = 4
# With so few observed numbers, unlike faults often give the same choices.
_SMALL_OBSERVATION = 16


def diagnose(search: CauseSearch, start_confirming: Callable[[], Progress]) -> Finding | None:
    """The first fault that reproduces the whole trace, if the evidence for it is enough.

    A long trace is searched on an excerpt; `start_confirming` is called as the rest is checked.
    """
    if len(search.trace) <= 2 * _EXCERPT_STEPS:
        found = _first_finding(search)
        return found[1] if found else None
    for excerpt in _excerpts(search):
        part = search.on(excerpt)
        if found := _first_finding(part):
            test, finding = found
            if confirmed := _confirmed(search, test, finding, start_confirming()):
                return confirmed
            search.clues.append(f"Only part of the trace is explained: {finding.explanation}")
        search.clues += [clue for clue in part.clues if clue not in search.clues]
    return None


def _first_finding(search: CauseSearch) -> tuple[CauseTest, Finding] | None:
    """The first test to find a fault, and its finding. One in doubt is only left as a clue."""
    if search.comparison:
        masks.leave_clues(search)
    for test in tests_for(search):
        if finding := next(test(search), None):
            if not (doubt := _doubt(search, test, finding)):
                return test, finding
            search.clues.append(
                f"{finding.explanation} But {doubt}, so that is not named as the cause. Record "
                "a longer trace, with more episodes."
            )
            break
    return None


def _doubt(search: CauseSearch, test: CauseTest, finding: Finding) -> str | None:
    """Why a guess that reproduces the trace may still be wrong."""
    if finding.cause not in _GUESSED or test is normalization.blanked or not search.comparison:
        return None
    if search.has_only_choices:
        return _doubt_of_choices(search, test, finding)
    if _differing_numbers(search.comparison) < _FEWEST_NUMBERS:
        return "too few numbers differ to rule out luck"
    return None


def _differing_numbers(comparison: Comparison) -> int:
    """How many of the actions' numbers differ. A step that repeats another adds none."""
    trace = comparison.trace.take(rows := np.flatnonzero(comparison.differs)[:_EXCERPT_STEPS])
    columns = (*trace.observations.values(), *trace.actions.values())
    distinct = {
        b"".join(column[index].tobytes() for column in columns): row
        for index, row in enumerate(rows)
    }
    rows = np.array(list(distinct.values()))
    return sum(
        int(misses(r.action, r.expected[rows], r.actual[rows], comparison.atol).sum())
        for r in comparison.actions
    )


def _doubt_of_choices(search: CauseSearch, test: CauseTest, finding: Finding) -> str | None:
    trace, agents = search.trace, Runs.of_agents(search.trace)
    previous, _ = agents.at(agents.time - 1)
    recorded = np.hstack([trace.actions[action.name] for action in search.differing])
    changes = (recorded != recorded[previous]).any(axis=1)
    # Neighbouring steps are not independent, so a run of the same difference counts once.
    differences = np.flatnonzero(search.differs & (changes | ~search.differs[previous]))
    if min(changes.sum(), len(differences)) < _FEWEST_CHANGES:
        return "the choices change or differ too seldom to rule out luck"
    first_half = search.on(trace.take(slice(differences[len(differences) // 2])))
    found_again = next(test(first_half), None)
    if not (found_again and _is_same(found_again, finding)):
        return "the first half of the trace, taken alone, does not lead to it"
    for rival in units.of_an_observation(search, _SMALL_OBSERVATION):
        if not _is_same(rival, finding):
            return f"another {rival.cause} of {', '.join(rival.fields)} reproduces it too"
    is_small = float_vectors(search, _SMALL_OBSERVATION)
    if finding.fields and is_small and any(observation_order.within_an_observation(search)):
        return "another order of the observed numbers reproduces it too"
    return None


def _is_same(one: Finding, other: Finding) -> bool:
    if one.fields:
        return (one.cause, one.fields) == (other.cause, other.fields)
    return one.explanation == other.explanation


def _confirmed(
    search: CauseSearch, test: CauseTest, finding: Finding, progress: Progress
) -> Finding | None:
    """A fix is simply run on the whole trace. Any other finding must be found there again."""
    fixed = search.policy_with(lambda: fix) if (fix := finding.fix) else None
    if fixed and search.reproduces(search.trace, fixed, progress):
        return finding
    return next(test(search), None) if test in tests_for(search) else None


def _excerpts(search: CauseSearch) -> Iterator[Trace]:
    """Steps around the first difference: agent by agent, and for a crowd also in file order."""
    trace = search.trace
    has_memory = is_sequential(trace, search.spec.state_size) and search.comparison
    for runs in (Runs.of_agents(trace), *[Runs.of_file(trace)] * (trace.agent is not None)):
        start = max(0, int(search.differs[runs.order].argmax()) - _EXCERPT_STEPS // 2)
        rows = np.sort(runs.order[start : start + _EXCERPT_STEPS])
        if not has_memory:
            # Differences may be too rare for one stretch to hold enough of them.
            yield trace.take(
                np.union1d(rows, np.flatnonzero(search.differs)[:_SCATTERED_DIFFERENCES])
            )
        elif start:
            reset = np.zeros(len(rows), bool) if trace.reset is None else trace.reset[rows]
            state = standalone(search.policy, trace, rows).state
            yield replace(trace.take(rows), reset=reset, state=state)
        else:
            yield trace.take(rows)
