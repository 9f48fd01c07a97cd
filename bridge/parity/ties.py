"""Telling a choice that rounding could have flipped from a real difference."""

from dataclasses import replace

import numpy as np

from bridge.arrays import Array
from bridge.parity.raw_outputs import gaps_to_best
from bridge.parity.replay import perturbed, replay, tiled
from bridge.parity.tolerance import allowance
from bridge.policy import Policy
from bridge.spec import Action
from bridge.traces import Trace

_JITTER = 1e-5
_JITTERED_COPIES = 16
_MOST_JITTERED_ROWS = 64


def ties_by_scores(scores: list[Array], action: Action, expected: Array, atol: float) -> Array:
    """The steps at which each recorded choice scores within the tolerance of the best."""
    best = np.column_stack([branch.max(axis=1) for branch in scores])
    is_close = gaps_to_best(scores, expected, action.space) <= allowance(best, atol)
    return np.asarray(is_close.all(axis=1))


def ties_by_jitter(policy: Policy, steps: Trace, action: Action) -> Array:
    """For a policy that shows no scores: the `steps` that a rounding error in the inputs flips."""
    if len(steps) > _MOST_JITTERED_ROWS:
        return np.zeros(len(steps), bool)
    random = np.random.default_rng(0)

    def jittered(values: Array) -> Array:
        return np.asarray(values * random.normal(1, _JITTER, values.shape), values.dtype)

    copies = perturbed(tiled(steps, _JITTERED_COPIES), jittered)
    state = None if copies.state is None else jittered(copies.state)
    actions = replay(policy, replace(copies, state=state))
    flipped = (actions[action.name] == copies.actions[action.name]).all(axis=1)
    return np.asarray(flipped.reshape(_JITTERED_COPIES, -1).any(axis=0))
