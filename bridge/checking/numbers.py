"""From whatever a caller passed to an array of the right shape and type, or a refusal."""

import inspect
from math import inf, isfinite
from typing import Any

import numpy as np

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError, brief

_FLOAT32 = np.dtype(np.float32)
# Without the dispatch to other libraries' arrays, which takes as long as a small sum does.
vdot = inspect.unwrap(np.vdot)


def all_finite(array: Array) -> bool:
    """Whether a float array is free of NaN and infinity."""
    # One pass and no temporary. Huge finite numbers also overflow the sum, hence the second test.
    return isfinite(vdot(array, array)) or bool(np.isfinite(array).all())


class CheckedField:
    """One named array that callers supply.

    Args:
        label: How errors name it, such as `observation 'rays'`.
        code: The code of those errors.
        shape: One agent's shape.
    """

    # One dot product screens an array. If it is NaN or reaches this, `check_outliers` looks closer.
    max_mean_square = inf

    def __init__(self, label: str, code: str, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.label = label
        self.code = code
        self.shape = shape
        self.dtype = dtype

    def refusal(self, problem: str) -> BridgeError:
        return BridgeError(f"{self.label}: {problem}", self.code)

    def check(self, value: object, *, unbatched: bool) -> Array:
        """`value` as `[agents, *shape]`. With `unbatched`, it comes without the first axis."""
        array = value if type(value) is np.ndarray else self.as_array(value)
        if array.dtype.kind not in "fiub":
            raise self.not_numeric(value)
        if unbatched:
            if array.shape != self.shape:
                raise self._misshapen(array.shape, unbatched=True)
            array = array[None]
        elif array.shape[1:] != self.shape or not array.ndim or not len(array):
            raise self._misshapen(array.shape, unbatched=False)
        if self.dtype is _FLOAT32:
            converted = array if array.dtype is _FLOAT32 else self._as_float32(array)
            if not float(vdot(converted, converted)) < self.max_mean_square * converted.size:
                self.check_outliers(array, converted)
            return converted
        return array if array.dtype == self.dtype else self._as_whole(array)

    def check_outliers(self, array: Array, converted: Array) -> None:
        """Look at each number of an array that `max_mean_square` did not let pass."""
        if not np.isfinite(converted).all():
            raise self.first_bad(array, ~np.isfinite(converted), "finite float32 numbers")

    def as_array(self, value: object) -> Array:
        try:
            return np.asarray(value)
        except ValueError:
            raise self.refusal(
                f"expected numbers in the shape {list(self.shape)} for each agent, got rows of "
                f"uneven length: {brief(value)}. Make them all alike."
            ) from None
        except (TypeError, RuntimeError):
            raise self.not_numeric(value) from None

    def first_bad(self, array: Array, bad: Array, expected: str) -> BridgeError:
        """The refusal that points at the first entry of `array` where `bad` is set."""
        agent, *index = (int(axis) for axis in np.argwhere(bad)[0])
        place = f" at {index}" if index else ""
        place += f" for agent {agent}" if len(array) > 1 else ""
        return self.refusal(
            f"expected {expected}, got {array[(agent, *index)]}{place}. "
            "Correct it where the game computes it."
        )

    def _as_float32(self, array: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return array.astype(_FLOAT32)

    def _as_whole(self, array: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            converted = array.astype(self.dtype)
        if (changed := converted != array).any():
            if self.dtype.kind == "b":
                raise self.first_bad(array, changed, "true or false, or 1 or 0")
            limits = np.iinfo(self.dtype)
            span = f" from {limits.min} to {limits.max}" if self.dtype == np.uint8 else ""
            raise self.first_bad(array, changed, f"whole numbers{span} ({self.dtype.name})")
        return converted

    def not_numeric(self, value: object) -> BridgeError:
        return self.refusal(f"expected numbers, got {brief(value)}. Pass an array or a list.")

    def _misshapen(self, shape: Shape, *, unbatched: bool) -> BridgeError:
        row = shape if unbatched else shape[1:]
        if unbatched and shape[1:] == self.shape and shape:
            fix = "Leave out the first axis, or call step() for several agents."
        elif not unbatched and shape == self.shape:
            fix = "Add a first axis with one row for each agent, even for one."
        elif not unbatched and shape[:1] == (0,):
            fix = "Send at least one agent."
        elif len(row) > 1 and sorted(row) == sorted(self.shape):
            fix = "Reorder its axes, or declare this layout in observation_space."
        else:
            fix = "Send what the policy was trained with; `policy-bridge inspect` lists it."
        expected = ", ".join(map(str, self.shape if unbatched else ("agents", *self.shape)))
        return self.refusal(f"expected the shape [{expected}], got {list(shape)}. {fix}")
