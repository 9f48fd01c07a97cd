"""The one check of whatever we make of a policy: both play the same made-up episodes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bridge.arrays import Array
from bridge.checking import Batch
from bridge.errors import BridgeError
from bridge.policy import Policy, Step
from bridge.spec.examples import example_mask, example_observation

_AGENTS = 16
# Memory needs a few ticks to fill.
_TICKS = 8
_TOLERANCE = 1e-4
# About a hundred times float32's rounding.
_NUDGE = 1e-5


class DisagreementError(BridgeError):
    """What we made does not act as its source does."""


@dataclass(frozen=True)
class Agreement:
    """How many steps of single agents were compared, and the furthest that any number was off."""

    steps: int
    largest_difference: float

    def __str__(self) -> str:
        return (
            f"{self.steps} made-up steps gave the source's actions "
            f"(largest difference {self.largest_difference:.1g})"
        )


class Tick(NamedTuple):
    """A made-up batch and a policy's answer. For each row: its `agent`, and if that was `reset`."""

    batch: Batch
    step: Step
    agent: Array
    reset: Array


def verify(
    source: Policy,
    candidate: Callable[[Batch], Step],
    masked: Collection[str],
    *,
    sampled: bool = False,
    agents: int = _AGENTS,
) -> Agreement:
    """Compare `candidate` with `source`, on the ticks of `play_made_up`."""
    ticks = list(play_made_up(source, masked, sampled=sampled, agents=agents))
    try:
        return compare(source, ticks, (candidate(tick.batch) for tick in ticks))
    except BridgeError as error:
        if error.code != "bad_output":
            raise
        raise DisagreementError(f"it refused what the source answers: {error}") from None


def play_made_up(
    policy: Policy,
    masked: Collection[str],
    *,
    sampled: bool = False,
    agents: int = _AGENTS,
    known: Mapping[str, Array] | None = None,
) -> Iterator[Tick]:
    """Play random observations through `policy`, resetting its agents at different ticks.

    Args:
        masked: The actions that get masks, from the second tick on.
        sampled: Give every other tick a seed.
        known: Real rows to draw from, for observations that cannot be made up.
    """
    spec, random, known = policy.spec, np.random.default_rng(0), known or {}
    spaces, agent, state = spec.action_spaces.leaves, np.arange(agents), None
    for tick in range(_TICKS):
        count, reset = len(agent), (tick == 0) | (agent == tick)
        observations = [
            random.choice(known[entry.name], count)
            if entry.name in known
            else example_observation(entry, count, random)
            for entry in spec.observations
        ]
        masks = {name: example_mask(spaces[name], count, random) for name in masked if tick}
        state = None if state is None else np.where(reset[:, None], np.float32(0), state)
        seed = int(random.integers(2**53)) if sampled and tick % 2 else None
        batch = Batch(count, observations, state, masks or None, seed)
        if (step := _answer(policy, batch)) is None:
            # A model need not be defined on every observation that its space allows.
            kept = [row for row in range(count) if _answer(policy, _rows(batch, [row]))]
            batch, agent, reset = _rows(batch, kept), agent[kept], reset[kept]
            if not kept or (step := _answer(policy, batch)) is None:
                return
        yield Tick(batch, step, agent, reset)
        state = step.state


def compare(policy: Policy, ticks: Iterable[Tick], others: Iterable[Step]) -> Agreement:
    """Compare the steps in `others` with those that `policy` gave in `ticks`.

    Sums run in another order in each, so where the policy's own answer moves with a tiny change
    of its input, as near a tie, the other's may move as far. A trainer may leave out its state.

    Raises:
        DisagreementError: An action or the state differs by more than that.
    """
    # Not the seed of `play_made_up`, or each nudge would be a function of the number that it moves.
    random = np.random.default_rng(1)
    steps, largest = 0, 0.0
    for (batch, step, *_), other in zip(ticks, others, strict=True):
        wanted, got = _numbers(step), _numbers(other)
        nearby = [_numbers(_answer(policy, nudged) or step) for nudged in _nudged(batch, random)]
        sensitivity = {
            label: np.max([np.abs(near[label] - rows) for near in nearby], axis=0)
            for label, rows in wanted.items()
            if label in got or label != "state"
        }
        choices = [label for label in sensitivity if wanted[label].dtype.kind != "f"]
        # An agent whose choice flips with the nudge is at a tie, and is left out.
        is_stable = np.ones(batch.agents, bool)
        for label in choices:
            is_stable &= ~sensitivity[label].any(axis=1)
        for label in sensitivity:
            ours, theirs = wanted[label][is_stable], got[label][is_stable]
            rounding = _TOLERANCE * (1 + np.abs(ours)) + sensitivity[label][is_stable]
            tolerance = 0 if label in choices else rounding
            difference = np.abs(theirs - ours)
            if (wrong := np.argwhere(~(difference <= tolerance))).size:
                row, place = wrong[0]
                raise DisagreementError(
                    f"{label}: the source gives {ours[row, place]} at {place}, "
                    f"but it gives {theirs[row, place]}"
                )
            largest = max(largest, float(difference.max(initial=0)))
        steps += int(np.count_nonzero(is_stable))
    if not steps:
        raise DisagreementError("the source gave no firm answer to any made-up observation")
    return Agreement(steps, largest)


def _answer(policy: Policy, batch: Batch) -> Step | None:
    try:
        return policy.run(batch)
    except BridgeError as error:
        if error.code != "bad_output":
            raise
        return None


def _rows(batch: Batch, chosen: list[int]) -> Batch:
    return batch._replace(
        agents=len(chosen),
        observations=[rows[chosen] for rows in batch.observations],
        state=None if batch.state is None else batch.state[chosen],
        masks=batch.masks and {name: rows[chosen] for name, rows in batch.masks.items()},
    )


def _nudged(batch: Batch, random: np.random.Generator) -> Iterator[Batch]:
    # Scaling keeps zeros, which may be padding, and signs.
    changes = [random.uniform(-_NUDGE, _NUDGE, rows.shape) for rows in batch.observations]
    for sign in (1, -1):
        yield batch._replace(
            observations=[
                (rows * (1 + sign * change)).astype(rows.dtype) if rows.dtype.kind == "f" else rows
                for rows, change in zip(batch.observations, changes, strict=True)
            ]
        )


def _numbers(step: Step) -> dict[str, Array]:
    """Each result as flat rows, by the words that name it in a message."""
    results = {f"action {name!r}": rows for name, rows in step.actions.items()}
    if step.state is not None:
        results["state"] = step.state
    return {label: rows.reshape(len(rows), -1) for label, rows in results.items()}
