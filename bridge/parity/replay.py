"""Running a policy over a trace that `fit` has checked, in as few calls as its memory allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bridge.arrays import Array, NamedArrays
from bridge.checking import Batch
from bridge.parity.fitting import flat
from bridge.parity.tolerance import is_continuous
from bridge.policy import Policy
from bridge.spec import Spec
from bridge.traces import Trace
from bridge.traces.episodes import Runs, is_sequential

# Called with the number of steps done since the last call.
Progress = Callable[[int], None]
# Called with words for a stage of the work, and its number of steps if that is known.
StartStage = Callable[[str, int | None], Progress]

_NUMBERS_PER_BLOCK = 2**21
_ROWS_PER_BLOCK = 8192


class ReplayBlock(NamedTuple):
    """Some rows of a replay.

    Attributes:
        state: What came into each row; None without memory.
        results: The actions, or else the extra outputs that were asked for, as `[rows, size]`.
    """

    rows: Array
    state: Array | None
    results: NamedArrays

    def standalone(self, trace: Trace, wanted: Array) -> Trace:
        """The rows that `wanted` marks, each with its own state, so that none needs another."""
        state = None if self.state is None else self.state[wanted]
        return replace(trace.take(self.rows[wanted]), reset=None, agent=None, state=state)


def replay(
    policy: Policy, trace: Trace, *, seed: int | None = None, extras: Sequence[str] = ()
) -> NamedArrays:
    """The policy's actions, or else its `extras`, each as `[steps, size]`."""
    results: NamedArrays = {}
    for block in blocks(policy, trace, seed=seed, extras=extras):
        for name, values in block.results.items():
            if name not in results:
                results[name] = np.empty((len(trace), values.shape[1]))
            results[name][block.rows] = values
    return results


def standalone(policy: Policy, trace: Trace, rows: Array) -> Trace:
    """These rows, each with the state that the replay gave it, so that none needs another."""
    chosen = replace(trace.take(rows), reset=None, agent=None)
    if not is_sequential(trace, policy.spec.state_size):
        return chosen
    states = np.zeros((len(rows), policy.spec.state_size), np.float32)
    places = np.full(len(trace), -1)
    places[rows] = np.arange(len(rows))
    for block in blocks(policy, trace.take(slice(rows.max() + 1))):
        wanted = places[block.rows] >= 0
        if block.state is not None:
            states[places[block.rows][wanted]] = block.state[wanted]
    return replace(chosen, state=states)


def continuous_columns(spec: Spec, actions: NamedArrays) -> Array:
    """The continuous actions side by side."""
    return np.hstack([flat(actions[a.name]) for a in spec.actions if is_continuous(a)])


def tiled(trace: Trace, copies: int) -> Trace:
    """`trace` several times over, each copy with agents of its own."""
    agents = Runs.of_agents(trace).run
    whole = replace(trace, agent=None).take(np.tile(np.arange(len(trace)), copies))
    return replace(whole, agent=(np.arange(copies)[:, None] * len(trace) + agents).ravel())


def perturbed(trace: Trace, change: Callable[[Array], Array]) -> Trace:
    """`trace` with `change` made to each observation that holds floats."""
    observations = {
        name: change(column).astype(column.dtype) if column.dtype.kind == "f" else column
        for name, column in trace.observations.items()
    }
    return replace(trace, observations=observations)


def blocks(
    policy: Policy, trace: Trace, *, seed: int | None = None, extras: Sequence[str] = ()
) -> Iterator[ReplayBlock]:
    """The replay in pieces of a bounded size, however many calls each takes."""
    columns = [trace.observations[entry.name] for entry in policy.spec.observations]
    seed, extras = None if seed is None else policy.checker.seed(seed), tuple(extras)

    def run(
        rows: Array, counts: list[int], state: Array | None
    ) -> tuple[ReplayBlock, Array | None]:
        """Take `rows` in calls of these sizes, each with the state that the last one left."""
        # Fitting the trace has checked its rows, so they skip the checks of `Policy.step`.
        observations = [column[rows] for column in columns]
        masks = {name: mask[rows] for name, mask in trace.masks.items()}
        states, parts, start = [], [], 0
        for count in counts:
            own = slice(start, start + count)
            if state is not None:
                states.append(state := state[:count])
            own_masks = {name: mask[own] for name, mask in masks.items()} if masks else None
            own_seed = None if seed is None else seed + int(rows[start])
            own_rows = [column[own] for column in observations]
            step = policy.run(Batch(count, own_rows, state, own_masks, own_seed, extras))
            parts.append(step.extras if extras else step.actions)
            state, start = step.state, own.stop
        results = {name: flat(np.concatenate([part[name] for part in parts])) for name in parts[0]}
        return ReplayBlock(rows, np.concatenate(states) if states else None, results), state

    size = policy.spec.state_size
    width = size + sum(entry.space.size for entry in policy.spec.observations)
    most = min(_ROWS_PER_BLOCK, max(1, _NUMBERS_PER_BLOCK // width))
    if not is_sequential(trace, size):
        for start in range(0, len(trace), most):
            rows = np.arange(start, min(start + most, len(trace)))
            state = None if trace.state is None else trace.state[rows]
            yield run(rows, [len(rows)], state)[0]
        return
    # Episodes run side by side, the longest first, so that those still going are a prefix.
    episodes = Runs.of_episodes(trace)
    longest_first = np.argsort(-episodes.lengths, kind="stable")
    for start in range(0, len(longest_first), most):
        group = longest_first[start : start + most]
        starts, lengths = episodes.starts[group], episodes.lengths[group]
        carried: Array | None = _first_states(trace, episodes.order[starts], size)
        time = 0
        while time < lengths[0]:
            going = np.count_nonzero(lengths > time)
            times = np.arange(time, min(time + most // going, lengths[0]))[:, None]
            is_going = times < lengths[:going]
            rows = episodes.order[(starts[:going] + times)[is_going]]
            block, carried = run(rows, is_going.sum(axis=1).tolist(), carried)
            yield block
            time += len(times)


def _first_states(trace: Trace, rows: Array, size: int) -> Array:
    """A recording may begin in the middle of an episode, whose state it then holds."""
    if trace.state is None or trace.reset is None:
        return np.zeros((len(rows), size), np.float32)
    return np.where(trace.reset[rows, None], np.float32(0), trace.state[rows])
