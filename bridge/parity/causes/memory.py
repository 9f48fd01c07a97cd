"""state_reset: the trace's side kept or cleared its memory at other times."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bridge.arrays import Array
from bridge.parity.search import CauseSearch, Finding
from bridge.parity.wording import first_few
from bridge.traces import Trace
from bridge.traces.episodes import Runs

_ADVICE = (
    "Keep one state for each agent: pass each step's state into that agent's next step, and set "
    "it to zeros just before the first step of an episode. If the game does, record `reset` as "
    "true on exactly those steps."
)
_MOST_HISTORIES = 64
# A choice can match by luck, so each inferred reset must correct several of them.
_STEPS_PER_INFERRED_RESET = 3


def usual_mistake(search: CauseSearch) -> Iterator[Finding]:
    if search.spec.state_size:
        for explanation, trace in _mistakes(search.trace):
            if search.reproduces(trace):
                yield Finding("state_reset", explanation, _ADVICE)


def other_resets(search: CauseSearch) -> Iterator[Finding]:
    """Find the steps at which the state was really cleared, whatever `reset` says."""
    if not search.spec.state_size:
        return
    trace, agents = search.trace, Runs.of_agents(search.trace)
    marked = Runs.of_episodes(trace).time == 0
    inferred = marked.copy()
    for agent in np.unique(agents.run[search.differs]):
        rows = agents.rows(agent)
        if (changes := _changes_that_fit(search, rows, marked)) is None:
            return
        inferred[changes] ^= True
    changed = np.flatnonzero(inferred != marked)
    is_telling = not search.has_only_choices or (
        search.differs.sum() >= _STEPS_PER_INFERRED_RESET * len(changed)
    )
    if not (is_telling and search.reproduces(replace(trace, reset=inferred, state=None))):
        return
    events = [f"{'cleared' if inferred[row] else 'kept'} at step {row}" for row in changed]
    yield Finding(
        "state_reset",
        f"The trace is reproduced if, against its `reset`, the state is {first_few(events)}.",
        _ADVICE,
    )


def _mistakes(recorded: Trace) -> Iterator[tuple[str, Trace]]:
    trace, never = replace(recorded, state=None), np.zeros(len(recorded), bool)
    yield (
        "The state was never carried: the trace's side began every step from zeros.",
        replace(trace, reset=~never),
    )
    if recorded.state is not None:
        yield "The state was carried, but the trace's `state` is not what was used.", trace
    if (marked := recorded.reset) is not None:
        # Beside `reset`, a recorded state is read only where the trace begins in mid-episode.
        trace, agents = recorded, Runs.of_agents(trace)
        yield (
            "The state was never cleared: the trace's side kept it from one episode to the next.",
            replace(trace, reset=marked & (agents.time == 0)),
        )
        for delay, word in ((1, "late"), (-1, "early")):
            rows, exists = agents.at(agents.time - delay)
            moved = marked[rows] & exists
            for reset in (moved, moved & (agents.time[rows] > 0)):
                yield f"The state was cleared one step too {word}.", replace(trace, reset=reset)
    if trace.agent is not None:
        yield "All agents shared one state.", replace(trace, agent=None)
    if recorded.state is not None and recorded.reset is not None:
        yield (
            "The trace's `state` gives its actions, but is not what each agent's last step left.",
            replace(recorded, reset=None),
        )


def _changes_that_fit(search: CauseSearch, rows: Array, marked: Array) -> list[int] | None:
    """The fewest of one agent's rows at which `marked` must be wrong.

    A beam search: each history of resets that fits so far continues with and without a reset.
    """
    states = np.zeros((1, search.spec.state_size), np.float32)
    histories: list[list[int]] = [[]]
    for time, row in enumerate(rows.tolist()):
        if not search.has_time():
            return None
        if time:
            kept, cleared = ([row], []) if marked[row] else ([], [row])
            histories = [*(history + kept for history in histories), histories[0] + cleared]
            states = np.vstack([states, np.zeros_like(states[:1])])
        steps = search.trace.take(np.full(len(states), row))
        step = search.policy.step(steps.observations, state=states, masks=steps.masks or None)
        fitting = np.flatnonzero(~search.wrong_steps(steps.actions, step.actions))
        best = sorted(fitting, key=lambda index: len(histories[index]))[:_MOST_HISTORIES]
        if not best or step.state is None:
            return None
        states, histories = step.state[best], [histories[index] for index in best]
    return histories[0]
