"""What each action does to the observed numbers, near the poses that the reference reached.

Sparse relations miss most of that: a push on one joint moves all the others, and differently at a
joint's limit. So this is kernel ridge regression, smooth in the observation and linear in the
action. It is too slow for a search, and only judges the faults that a search has found.
"""

from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.drift.motion import Motion
from bridge.drift.relations import Relations

_MOST_STEPS = 1000
_MOST_NUMBERS = 32
_BANDWIDTH = 4.0  # in squared standard deviations for each number
_RIDGE = 0.5
_LARGEST_CHANGE = 3.0  # in large steps; beyond it lie collisions
_LENIENCE = 5.0  # errors up to this many usual ones count as squares, and larger ones as logarithms
_WEIGHT = 6.0  # brings this misfit to the scale of the relations' one


class ActionResponse:
    """Predicts the change of the numbers that actions move most."""

    def __init__(self, reference: Motion, relations: Relations) -> None:
        acts = relations.terms > 3 * relations.numbers
        effects = np.abs(relations.coefficients * acts.any(axis=2)).sum(axis=1) + 1e-6
        moved = np.zeros(relations.numbers)
        np.maximum.at(moved, relations.targets[relations.is_causal], effects[relations.is_causal])
        self._rows = np.argsort(-moved)[: min(_MOST_NUMBERS, np.count_nonzero(moved))]
        self._shares = np.minimum(1, 2 * moved[self._rows] / moved.max())
        self._known = known = reference.sample(_MOST_STEPS)
        before, change = known.before[self._rows].T, known.change[self._rows].T
        self._centres, self._spreads = before.mean(axis=0), before.std(axis=0) + 1e-9
        self._steps = np.quantile(np.abs(change), 0.9, axis=0) + change.std(axis=0) / 10 + 1e-9
        self._action_size = np.abs(known.actions).max() + 1e-9
        self._poses, self._actions, changes = self._standard(known)
        distances = _mean_squares(self._poses, self._poses)
        agreement = self._actions @ self._actions.T
        kernel = _nearness(distances) * (1 + agreement / len(known.actions))
        kernel += agreement + _trend(self._poses, self._poses) + 1
        inverse = np.linalg.inv(kernel + _RIDGE * np.eye(len(known)))
        self._coefficients = (inverse @ changes).astype(np.float32)
        left_out_errors = np.abs(self._coefficients / np.diag(inverse)[:, None])
        self._floors = (_LENIENCE * (np.quantile(left_out_errors, 0.6, axis=0) + 0.01)) ** 2
        self._usual_distance = _to_a_neighbour(distances)
        self._usual_distance_with_actions = _to_a_neighbour(self._distances_with_actions(known))

    def forecast(self, motion: Motion) -> "ResponseForecast":
        poses, _, changes = self._standard(motion)
        distances, count = _mean_squares(poses, self._poses), self._actions.shape[1]
        nearness = _nearness(distances)
        passive = (nearness + _trend(poses, self._poses) + 1) @ self._coefficients
        by_action = (self._actions[:, :, None] * self._coefficients[:, None]).reshape(
            len(self._known), -1
        )
        effects = ((nearness / count + 1) @ by_action).reshape(len(poses), count, -1)
        strangeness = np.sqrt(distances.min(axis=1) / self._usual_distance)
        weights = 1 / (1 + strangeness) / (5 + motion.ages)
        return ResponseForecast(
            changes, passive, effects / self._action_size, self._floors,
            np.outer(weights / weights.sum(), _WEIGHT * self._shares),
        )  # fmt: skip

    def similar_steps(self, motion: Motion) -> tuple[Motion, Motion]:
        """The steps that are close in pose and action to the reference's, and their partners."""
        distances = self._distances_with_actions(motion)
        steps = np.flatnonzero(distances.min(axis=1) <= self._usual_distance_with_actions)
        return motion.take(steps), self._known.take(distances[steps].argmin(axis=1))

    def _distances_with_actions(self, motion: Motion) -> Array:
        poses, actions, _ = self._standard(motion)
        distances: Array = _mean_squares(poses, self._poses) + _mean_squares(actions, self._actions)
        return distances

    def _standard(self, motion: Motion) -> tuple[Array, Array, Array]:
        poses = ((motion.before[self._rows].T - self._centres) / self._spreads).clip(-1e3, 1e3)
        changes = (motion.change[self._rows].T / self._steps).clip(
            -_LARGEST_CHANGE, _LARGEST_CHANGE
        )
        return poses, motion.actions.T / self._action_size, changes


@dataclass(frozen=True, eq=False)
class ResponseForecast:
    """What any action would do at some steps. All but `effects` are by step and number.

    Attributes:
        changes: What happened.
        passive: What would happen with all actions at 0.
        effects: `[steps, action rows, numbers]`.
    """

    changes: Array
    passive: Array
    effects: Array
    floors: Array
    weights: Array

    def misfit(self, actions: Array) -> float:
        """How badly these actions, `[action rows, steps]`, explain what happened."""
        errors = self.changes - self.passive - np.einsum("as,san->sn", actions, self.effects)
        unexplained = np.log((errors**2 + self.floors) / (self.changes**2 + self.floors)) / 2
        return float((unexplained * self.weights).sum())


def _nearness(distances: Array) -> Array:
    nearness: Array = np.exp(-np.minimum(distances / _BANDWIDTH, 30))
    return nearness


def _trend(poses: Array, others: Array) -> Array:
    """The linear part of the kernel, which carries on a little way past the known poses."""
    trend: Array = 0.3 * poses.clip(-3, 3) @ others.clip(-3, 3).T
    return trend


def _mean_squares(some: Array, others: Array) -> Array:
    """The mean squared difference between each row of `some` and each of `others`."""
    squares = (some**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * some @ others.T
    means: Array = np.maximum(squares, 0) / some.shape[1]
    return means


def _to_a_neighbour(distances: Array) -> float:
    """The distance within which most of the reference's steps have another."""
    return float(np.quantile(np.partition(distances, 1)[:, 1], 0.9)) + 1e-6
