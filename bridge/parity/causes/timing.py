"""step_offset and action_repeat: the right actions, at the wrong steps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bridge.arrays import Array, NamedArrays
from bridge.parity.replay import replay
from bridge.parity.search import CauseSearch, Finding
from bridge.traces import Trace
from bridge.traces.episodes import Runs, is_sequential

_LONGEST_OFFSET = 64
_LONGEST_REPLAYED_OFFSET = 3
_LONGEST_GUESSED_PERIOD = 256
_FIRST_LOOK = 256
_FEWEST_CHANGES = 3


def step_offset(search: CauseSearch) -> Iterator[Finding]:
    offset = _offset_of_actions(search) or _offset_of_observations(search)
    if not offset:
        return
    steps = f"{abs(offset)} step{'s' * (abs(offset) > 1)}"
    if offset > 0:
        yield Finding(
            "step_offset",
            f"Each recorded action answers the observation of {steps} earlier.",
            "Apply and record each action in the step whose observation it answers. Look for a "
            "reply that is used late, or an observation that is read again after the action.",
        )
    else:
        yield Finding(
            "step_offset",
            f"Each recorded action answers the observation of {steps} later.",
            "Record each action beside the observation that it answers. Look for an observation "
            "that is left over from an earlier step when the row is written.",
        )


def action_repeat(search: CauseSearch) -> Iterator[Finding]:
    trace, trained = search.trace, search.spec.decision_period
    advice = (
        "Decide as often as training did"
        + (f", every {trained} physics ticks" if trained else "")
        + ". Hold the action in between, and record only the steps at which the policy decides."
    )
    for runs in _groupings(trace):
        for period, decided, known in _schedules(search, runs, trace.actions):
            if _holds(search, _actions_at(search, search.actual, decided), known) or (
                is_sequential(trace, search.spec.state_size)
                and _holds(search, _deciding_only_at(search, decided), known)
            ):
                held = (
                    f"The trace's side decided every {period} steps, and held the action between."
                )
                yield Finding("action_repeat", held, advice)
        for period, decided, known in _schedules(search, runs, search.actual):
            if _holds(search, search.actual, known, _actions_at(search, trace.actions, decided)):
                held = f"The trace holds each observation for {period} steps, but not its action."
                yield Finding("action_repeat", held, advice)


def _groupings(trace: Trace) -> Iterator[Runs]:
    """A delay or a count may start anew with each episode, with each agent, or never."""
    yield Runs.of_agents(trace)
    if trace.reset is not None:
        yield Runs.of_episodes(trace)
    if trace.agent is not None:
        yield Runs.of_file(trace)


def _actions_at(search: CauseSearch, actions: NamedArrays, rows: Array) -> NamedArrays:
    return {action.name: actions[action.name][rows] for action in search.differing}


def _holds(
    search: CauseSearch, predicted: NamedArrays, known: Array, expected: NamedArrays | None = None
) -> bool:
    """Whether `predicted` is right at the rows marked `known`, and those are enough to tell."""
    predicted = {action.name: predicted[action.name] for action in search.differing}
    if known.sum() * 4 < len(known) or search.differs[known].sum() < 2:
        return False
    return bool(
        search.is_match(search.wrong_steps(expected or search.trace.actions, predicted)[known])
    )


def _offsets(longest: int) -> Iterator[int]:
    return (size * sign for size in range(1, longest + 1) for sign in (1, -1))


def _trusted(search: CauseSearch, known: Array) -> Iterator[Array]:
    """`known`, then the same without first episodes, whose memory a shift may have cut off."""
    yield known
    if is_sequential(search.trace, search.spec.state_size):
        yield known & (Runs.of_episodes(search.trace).time != Runs.of_agents(search.trace).time)


def _offset_of_actions(search: CauseSearch) -> int | None:
    trace, actual, groupings = search.trace, search.actual, list(_groupings(search.trace))
    sample = np.flatnonzero(search.differs)[-_FIRST_LOOK:]
    expected = _actions_at(search, trace.actions, sample)
    for offset in _offsets(min(_LONGEST_OFFSET, len(trace) // 3)):
        for runs in groupings:
            rows, known = runs.at(runs.time - offset)
            wrong = search.wrong_steps(expected, _actions_at(search, actual, rows[sample]))
            if len(trace) > _FIRST_LOOK and wrong[known[sample]].sum() > len(sample) / 2:
                continue
            predicted = _actions_at(search, actual, rows)
            if any(_holds(search, predicted, trusted) for trusted in _trusted(search, known)):
                return offset
    return None


def _offset_of_observations(search: CauseSearch) -> int | None:
    """Replay with only the observations shifted. With memory or masks, that gives new actions."""
    trace = search.trace
    if not (trace.masks or search.spec.state_size):
        return None
    for offset in _offsets(_LONGEST_REPLAYED_OFFSET):
        for runs in _groupings(trace):
            nearest, known = runs.at(runs.time - offset)
            wrapped, _ = runs.at((runs.time - offset) % runs.lengths[runs.run])
            for rows in (nearest, wrapped) if search.has_time() else ():
                moved = {name: column[rows] for name, column in trace.observations.items()}
                predicted = replay(search.policy, replace(trace, observations=moved))
                if any(_holds(search, predicted, trusted) for trusted in _trusted(search, known)):
                    return offset
    return None


def _schedules(
    search: CauseSearch, runs: Runs, actions: NamedArrays
) -> Iterator[tuple[int, Array, Array]]:
    """Each period that fits the steps at which `actions` change.

    With it come the row at which each row's action was decided, and whether the trace has that row.
    """
    previous, has_previous = runs.at(runs.time - 1)
    changed = search.wrong_steps(actions, _actions_at(search, actions, previous)) & has_previous
    # Choices that hardly ever change fit some long period by luck.
    if changed.sum() < (_FEWEST_CHANGES if search.has_only_choices else 1):
        return
    run, time = runs.run[changed], runs.time[changed]
    phases = np.full(len(runs.starts), time[0])
    phases[run] = time
    # Every gap between two changes is a multiple of the period. The longest that fits comes first.
    common = int(np.gcd.reduce(time - phases[run]))
    periods = np.arange(common, 1, -1) if common else np.arange(2, _LONGEST_GUESSED_PERIOD)
    for period in periods[(common % periods == 0) & (periods < runs.lengths.max())].tolist():
        yield period, *runs.at(runs.time - (runs.time - phases[runs.run]) % period)


def _deciding_only_at(search: CauseSearch, decided: Array) -> NamedArrays:
    """The held actions of a policy whose memory moves on only when it decides."""
    rows, places = np.unique(decided, return_inverse=True)
    episodes = Runs.of_episodes(search.trace).run[rows]
    decisions = replace(search.trace.take(rows), agent=episodes)
    return {name: values[places] for name, values in replay(search.policy, decisions).items()}
