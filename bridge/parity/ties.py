"""Telling a choice that rounding could have flipped from a real difference."""

from dataclasses import replace

import numpy as np

from bridge.arrays import Array
from bridge.parity.replay import replay, tiled
from bridge.parity.tolerance import allowance
from bridge.policy import Policy
from bridge.spec import Action
from bridge.traces import Trace

_JITTER = 1e-5
_JITTERED_COPIES = 16
_MOST_JITTERED_ROWS = 64


def ties_by_scores(scores: list[Array], action: Action, expected: Array, atol: float) -> Array:
    """The steps at which each recorded choice scores within the tolerance of the best."""
    tied = np.ones(len(expected), bool)
    for branch, choices in zip(scores, (expected - action.space.starts).T, strict=True):
        best = branch.max(axis=1)
        is_recorded = choices[:, None] == np.arange(branch.shape[1])
        recorded = np.where(is_recorded, branch, -np.inf).max(axis=1)
        tied &= recorded >= best - allowance(best, atol)
    return tied


def ties_by_jitter(policy: Policy, steps: Trace, action: Action) -> Array:
    """Where scores are hidden: which standalone `steps` a rounding error in the inputs flips."""
    if len(steps) > _MOST_JITTERED_ROWS:
        return np.zeros(len(steps), bool)
    copies = tiled(steps, _JITTERED_COPIES)
    random = np.random.default_rng(0)

    def jittered(values: Array) -> Array:
        if values.dtype.kind != "f":
            return values
        factors = random.normal(1, _JITTER, values.shape)
        return np.asarray(values * factors, values.dtype)

    observations = {name: jittered(column) for name, column in copies.observations.items()}
    state = None if copies.state is None else jittered(copies.state)
    actions = replay(policy, replace(copies, observations=observations, state=state))
    flipped = (actions[action.name] == copies.actions[action.name]).all(axis=1)
    return np.asarray(flipped.reshape(_JITTERED_COPIES, -1).any(axis=0))
