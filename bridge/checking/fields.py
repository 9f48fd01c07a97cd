"""The fields that need more than a shape and a type."""

from collections.abc import Sized
from math import inf

import numpy as np

from bridge.arrays import Array
from bridge.checking.numbers import CheckedField
from bridge.errors import warn_user
from bridge.spec import Action, Box, Observation

_CODE = "bad_observation"


def observation_field(observation: Observation) -> CheckedField:
    """The check for one observation. A Box's bounds are not enforced, as in training."""
    space = observation.space
    if not isinstance(space, Box):
        return _Choices(observation)
    if observation.variable_length:
        kind: type[CheckedField] = _Entities
    elif observation.has_unit_pixels:
        kind = _FractionImage
    else:
        kind = CheckedField
    return kind(f"observation {observation.name!r}", _CODE, space.shape, space.array_dtype)


class _Choices(CheckedField):
    def __init__(self, observation: Observation) -> None:
        space = self._space = observation.space
        shape = space.array_shape
        super().__init__(f"observation {observation.name!r}", _CODE, shape, space.array_dtype)
        self._first = np.reshape(space.starts, shape)
        self._end = self._first + np.reshape(space.branches, shape)

    def check(self, value: object, *, unbatched: bool) -> Array:
        array = super().check(value, unbatched=unbatched)
        if np.count_nonzero(outside := (array < self._first) | (array >= self._end)):
            raise self.first_bad(array, outside, f"a choice within {self._space}")
        return array


class _FractionImage(CheckedField):
    """The pass that finds NaN also sums the squares, so bright pixels are found at no cost."""

    max_mean_square = 1.01

    def check(self, value: object, *, unbatched: bool) -> Array:
        array = self.as_array(value)
        if array.dtype.kind in "iu" and array.max(initial=0) > 1:
            raise self.refusal(
                f"expected an image of fractions up to 1, got whole numbers up to {array.max()}. "
                "Divide it by 255."
            )
        return super().check(array, unbatched=unbatched)

    def check_outliers(self, array: Array, converted: Array) -> None:
        super().check_outliers(array, converted)
        if self.max_mean_square < inf and (brightest := converted.max()) > 2:
            self.max_mean_square = inf
            warn_user(
                f"{self.label}: expected an image of fractions up to 1, got values up to "
                f"{brightest:g}. If these are pixels of 0 to 255, divide them by 255."
            )


class _Entities(CheckedField):
    def check(self, value: object, *, unbatched: bool) -> Array:
        if unbatched:
            value = self._padded(value)
        elif isinstance(value, list | tuple) or (
            isinstance(value, np.ndarray) and value.ndim == 3 and value.shape[1] < self.shape[0]
        ):
            value = [self._padded(entities) for entities in value]
        return super().check(value, unbatched=unbatched)

    def _padded(self, entities: object) -> Array:
        array = self.as_array(entities)
        if array.ndim and isinstance(entities, Sized) and not len(entities):
            return np.zeros(self.shape, self.dtype)
        if array.ndim == 2 and len(array) < self.shape[0] and array.dtype.kind in "fiub":
            return np.pad(array, ((0, self.shape[0] - len(array)), (0, 0)))
        return array


class MaskField(CheckedField):
    """An action's mask: true for allowed, with something allowed in every branch."""

    def __init__(self, action: Action) -> None:
        branches = action.space.branches
        super().__init__(f"mask {action.name!r}", "bad_mask", (sum(branches),), np.dtype(bool))
        self._branch_starts = np.cumsum([0, *branches[:-1]])

    def check(self, value: object, *, unbatched: bool) -> Array:
        array = super().check(value, unbatched=unbatched)
        allowed = np.logical_or.reduceat(array, self._branch_starts, axis=1)
        if np.count_nonzero(allowed) != allowed.size:
            agent, branch = np.argwhere(~allowed)[0]
            place = f" in branch {branch}" if allowed.shape[1] > 1 else ""
            place += f" for agent {agent}" if len(array) > 1 else ""
            raise self.refusal(
                f"expected at least one allowed choice, but it allows nothing{place}. "
                "True means allowed: leave one choice on."
            )
        return array
