"""How a game moved: each step's numbers before and after, with the action between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bridge.arrays import Array

_EARLY_STEPS = 20


@dataclass(frozen=True, eq=False)
class Motion:
    """Arrays with one row for each number, so that a number's steps lie together in memory.

    Attributes:
        before: The observed numbers at some steps, `[numbers, steps]`.
        after: The same agents' numbers at their next decision.
        actions: What they did in between, `[action rows, steps]`.
        ages: How many steps of its episode came before each step.
        starts: The numbers at the first step of each episode, `[numbers, episodes]`.
    """

    before: Array
    after: Array
    actions: Array
    ages: Array
    starts: Array

    def __len__(self) -> int:
        return int(self.before.shape[1])

    @cached_property
    def change(self) -> Array:
        change: Array = self.after - self.before
        return change

    @cached_property
    def step_sizes(self) -> Array:
        """How far each number usually goes in a step in which it moves; 0 if it never does."""
        return usual_size(self.change, self.change != 0)

    @cached_property
    def weights(self) -> Array:
        """Each step's weight; they add up to 1. The first steps of an episode count most."""
        weights: Array = 1 / (_EARLY_STEPS + self.ages.astype(np.float32))
        weights /= weights.sum()
        return weights

    def take(self, steps: Array) -> "Motion":
        parts = (self.before, self.after, self.actions, self.ages)
        before, after, actions, ages = (part.take(steps, axis=-1) for part in parts)
        return Motion(before, after, actions, ages, self.starts)

    def sample(self, steps: int) -> "Motion":
        return self.take(choose_steps(self.ages, steps))


def choose_steps(ages: Array, most: int) -> Array:
    """The places of at most `most` steps, in order. The first steps of an episode are preferred.

    Those come before a faulty agent has fallen over, so the reference has similar ones.
    """
    ranks = np.random.default_rng(0).random(len(ages)) * np.minimum(ages + 1, _EARLY_STEPS)
    return np.sort(np.argsort(ranks)[:most])


def usual_size(values: Array, counts: Array) -> Array:
    """The upper quartile of each row's magnitudes, among the entries that count."""
    ordered = np.sort(np.where(counts, np.abs(values), 0), axis=1)
    places = values.shape[1] - 1 - counts.sum(axis=1) // 4
    sizes: Array = ordered[np.arange(len(values)), places]
    return sizes
