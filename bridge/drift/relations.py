"""The rules by which a healthy game moves, learnt from its trace.

A relation predicts one number's change from a few terms, such as `change of x = 0.02 * speed`. Few
terms keep it true in places that the healthy agent never reached, where a stumbling agent goes.

Each number gets three relations:

1. From the observation and the action alone.
2. From how the other numbers changed as well, which finds numbers that move exactly together.
3. The leading term of the second. It is rougher, but where it fits at all it is kinematics, which
   holds however the agent plays.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bridge.arrays import Array
from bridge.drift.motion import Motion, usual_size

_MOST_TERMS = 8
_MOST_FACTORS = 40  # with more numbers and actions than this, their products are not tried
# The share of the remaining error that a term must explain. Products extrapolate worse.
_LEAST_SHARE, _LEAST_SHARE_OF_PRODUCT = 0.02, 0.15
_STEPS_PER_TERM = 30  # against overfitting: a term must explain this many steps' share of the error
_PRECISION = 0.003  # no relation counts as more exact than this, relative to the number's step
_STANDARD_LIMIT = 1e6  # keeps a product of two wild values within float32


@dataclass(frozen=True, eq=False)
class FeatureScaling:
    """The mean and deviation of each feature in the healthy game.

    The features are a constant, the numbers before a step, midway, their changes, and the actions.
    """

    centres: Array
    spreads: Array

    @classmethod
    def like(cls, motion: Motion) -> "FeatureScaling":
        raw = _raw_features(motion)
        centres, spreads = raw.mean(axis=1, keepdims=True), raw.std(axis=1, keepdims=True)
        count = len(motion.before)
        centres[0] = centres[1 + 2 * count : 1 + 3 * count] = 0
        return cls(centres, np.where(np.ptp(raw, axis=1, keepdims=True) > 0, spreads, 1))

    def of(self, motion: Motion) -> Array:
        """`[features, steps]`, in standard units of the healthy game."""
        features = _raw_features(motion)
        features -= self.centres
        features /= self.spreads
        return features.clip(-_STANDARD_LIMIT, _STANDARD_LIMIT, out=features)


@dataclass(frozen=True, eq=False)
class Relations:
    """Sparse regressions, side by side.

    Attributes:
        targets: The number whose change each relation predicts.
        terms: `[relations, terms, 2]`: the two features that each term multiplies.
        coefficients: `[relations, terms]`; 0 where a relation has fewer terms.
    """

    features: FeatureScaling
    numbers: int
    targets: Array
    terms: Array
    coefficients: Array

    @classmethod
    def learn(cls, motion: Motion) -> "Relations":
        count, features = len(motion.before), FeatureScaling.like(motion)
        moving = np.flatnonzero(motion.step_sizes)
        table = features.of(motion)
        changes = table[1 + 2 * count + moving]
        kinds = []
        for knows_changes in (False, True):
            offered = _offered_terms(count, len(motion.actions), knows_changes)
            values = table[offered[:, 0]] * table[offered[:, 1]]
            least_share = np.where(offered.all(axis=1), _LEAST_SHARE_OF_PRODUCT, _LEAST_SHARE)
            least_share = np.maximum(least_share, _STEPS_PER_TERM / len(motion))
            allowed = _allowed(offered, moving, count)
            errors = changes
            for _ in range(2):  # the first round finds out which steps are collisions and resets
                chosen = _select(values, changes, _weights(errors, changes), allowed, least_share)
                coefficients, errors = _regress(values[chosen], changes, chosen >= 0)
            terms = np.where(chosen[..., None] >= 0, offered[chosen], 0)
            kinds.append((moving, terms, coefficients))
        leading, _ = _regress(values[chosen[:, :2]], changes, chosen[:, :2] >= 0)
        rest = (0, chosen.shape[1] - 2)
        kinds.append(
            (moving, np.pad(terms[:, :2], [(0, 0), rest, (0, 0)]), np.pad(leading, [(0, 0), rest]))
        )
        return cls(features, count, *map(np.concatenate, zip(*kinds, strict=True)))

    def refit(self, motion: Motion) -> "Relations":
        """The same terms, with the coefficients that suit another motion."""
        table = self.features.of(motion)
        values = table[self.terms[..., 0]] * table[self.terms[..., 1]]
        coefficients, _ = _regress(values, self.changes(table), self.coefficients != 0)
        return replace(self, coefficients=coefficients)

    def changes(self, table: Array, which: Array | slice = slice(None)) -> Array:
        """What the relations should predict, from `FeatureScaling.of` a motion."""
        changes: Array = table[1 + 2 * self.numbers + self.targets[which]]
        return changes

    def predict(self, table: Array, which: Array | slice = slice(None)) -> Array:
        terms = self.terms[which]
        values = table[terms[..., 0]]
        products = terms[..., 1] > 0
        values[products] *= table[terms[..., 1][products]]
        predicted: Array = (self.coefficients[which, None] @ values)[:, 0]
        return predicted

    @property
    def is_causal(self) -> Array:
        """Whether each relation knows only the observation and the action."""
        return np.arange(len(self.targets)) < len(self.targets) // 3

    @property
    def is_simple(self) -> Array:
        """Whether each relation is a leading term alone."""
        return self.is_causal[::-1]

    @cached_property
    def reads(self) -> Array:
        """`[relations, numbers + action rows]`: whether a relation depends on each."""
        sources = self.sources(self.terms)
        reads = np.zeros((len(self.targets), len(self.features.centres) - 2 * self.numbers), bool)
        rows = np.arange(len(reads))
        reads[rows[:, None, None], sources] = reads[rows, self.targets] = True
        return reads[:, :-1]

    def sources(self, features: Array) -> Array:
        """The row behind each feature, with actions after the numbers; -1 for the constant."""
        count = self.numbers
        is_number = (features > 0) & (features <= 3 * count)
        others = np.where(features > 0, features - 1 - 2 * count, -1)
        return np.where(is_number, (features - 1) % count, others)


def usual_errors(errors: Array, changes: Array) -> Array:
    """The size of each relation's ordinary error, leaving out steps at which its number rests."""
    moves = changes != 0
    floor = _PRECISION * usual_size(changes, moves)
    sizes: Array = np.maximum(usual_size(errors, moves), floor + 1e-12)
    return sizes[:, None]


def _raw_features(motion: Motion) -> Array:
    ones, midway = np.ones((1, len(motion)), np.float32), (motion.before + motion.after) / 2
    return np.concatenate([ones, motion.before, midway, motion.change, motion.actions])


def _offered_terms(numbers: int, actions: int, knows_changes: bool) -> Array:
    """Pairs of features. The first is the constant, and a plain term is its feature times 1."""
    before, midway, change = 1 + np.arange(3 * numbers).reshape(3, numbers)
    acted = 1 + 3 * numbers + np.arange(actions)
    plain = np.concatenate([[0], before, acted, *([midway, change] if knows_changes else [])])
    factors = np.concatenate([midway if knows_changes else before, acted])
    if len(factors) > _MOST_FACTORS:
        factors = factors[:0]
    products = factors[np.column_stack(np.triu_indices(len(factors)))]
    return np.concatenate([np.column_stack([plain, np.zeros_like(plain)]), products])


def _allowed(offered: Array, targets: Array, numbers: int) -> Array:
    """`[targets, offered]`. No term may hold the change that it is to predict."""
    own = 1 + targets[:, None, None]
    allowed = ~((offered == own + numbers) | (offered == own + 2 * numbers)).any(axis=2)
    return np.asarray(allowed)


def _weights(errors: Array, changes: Array) -> Array:
    """Cauchy weights, under which a few wild steps count for little."""
    weights: Array = 1 / (1 + (errors / (2 * usual_errors(errors, changes))) ** 2)
    return weights


def _select(
    values: Array, changes: Array, weights: Array, allowed: Array, least_share: Array
) -> Array:
    """Forward selection by weighted least squares, for all relations at once.

    Returns:
        `[relations, terms]`: rows of `values`, beginning with the constant, and then -1.
    """
    chosen = np.full((len(changes), 1 + _MOST_TERMS), -1)
    chosen[:, 0] = 0
    live = np.arange(len(changes))
    basis = np.zeros((len(changes), 1 + _MOST_TERMS, changes.shape[1]), np.float32)
    errors = changes.copy()
    norms = weights @ (values**2).T
    negligible = 1e-4 * norms + 1e-12  # what is left of a term that the chosen ones already span
    for place in range(_MOST_TERMS):
        weight, earlier, term = weights[live], basis[live, :place], values[chosen[live, place]]
        term = term - ((earlier @ (weight * term)[..., None]).swapaxes(1, 2) @ earlier)[:, 0]
        term /= np.sqrt((weight * term**2).sum(axis=1, keepdims=True)) + 1e-20
        basis[live, place] = term
        error = errors[live] - term * (weight * term * errors[live]).sum(axis=1, keepdims=True)
        errors[live] = error
        norms[live] -= ((weight * term) @ values.T) ** 2
        usable = allowed[live] & (norms[live] > negligible[live])
        explained = ((weight * error) @ values.T) ** 2 / np.where(usable, norms[live], np.inf)
        remaining = (weight * (error**2 + (_PRECISION * changes[live]) ** 2)).sum(axis=1)
        merit = explained / (remaining[:, None] + 1e-20) - least_share
        goes_on = merit.max(axis=1) > 0
        live = live[goes_on]
        chosen[live, place + 1] = merit[goes_on].argmax(axis=1)
    return chosen


def _regress(values: Array, changes: Array, used: Array) -> tuple[Array, Array]:
    """Robust coefficients of `values`, `[relations, terms, steps]`, and the errors that remain."""
    values, errors = values * used[..., None], changes
    for _ in range(5):
        weighted = values * _weights(errors, changes)[:, None]
        gram = (weighted @ values.swapaxes(1, 2)).astype(float)
        ridge = (1e-6 * gram + 1e-12) * np.eye(values.shape[1])
        solved = np.linalg.solve(gram + ridge, weighted @ changes[..., None]).astype(np.float32)
        errors = changes - (solved.swapaxes(1, 2) @ values)[:, 0]
    return solved[..., 0], errors
