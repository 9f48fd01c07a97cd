"""Arithmetic written for one agent, emitted as nodes that serve any number of agents."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bridge.arrays import Array, Shape
from bridge.lowering.graph import GraphWriter, element_type
from bridge.lowering.values import Rows, Value, around, take


class Builder(GraphWriter):
    """Operations follow numpy's rules, on one agent's shapes."""

    take = staticmethod(take)

    def elementwise(
        self, op: str, *operands: Value, dtype: DTypeLike | None = None, **attributes: Any
    ) -> Rows:
        """Apply `op` with broadcasting. The result has the last operand's type unless told."""
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        size = math.prod(shape)
        varying = [operand for operand in operands if isinstance(operand, Rows)]
        if all(_is_scalar(operand) or operand.size == size for operand in operands):
            # No operand is broadcast, so any layout will do: keep one that exists.
            stored = next((rows.stored for rows in varying if rows.picks is None), (size,))
            layouts = [stored] * len(operands)
        else:
            kept = [axis for axis, length in enumerate(shape) if length > 1]
            stored = _axes_of(shape, len(shape), kept)
            layouts = [_axes_of(operand.shape, len(shape), kept) for operand in operands]
        inputs = [self._operand(*pair) for pair in zip(operands, layouts, strict=True)]
        if not varying:
            inputs[0] = self.tensor(np.broadcast_to(np.asarray(operands[0]), shape), stored)
        result = self.node(op, inputs, stored, dtype or operands[-1].dtype, **attributes)
        return result.reshape(shape)

    def add(self, left: Value, right: Value | ArrayLike) -> Value:
        return self._unless_neutral("Add", left, right, neutral=0, commutes=True)

    def subtract(self, left: Value, right: Value | ArrayLike) -> Value:
        return self._unless_neutral("Sub", left, right, neutral=0, commutes=False)

    def divide(self, left: Value, right: Value | ArrayLike) -> Value:
        return self._unless_neutral("Div", left, right, neutral=1, commutes=False)

    def multiply(self, left: Value, right: Value | ArrayLike) -> Value:
        right = _in_dtype_of(left, right)
        if _is_all(left, 0) or _is_all(right, 0):  # such as a std times zero noise
            return np.zeros(np.broadcast_shapes(left.shape, right.shape), left.dtype)
        return self._unless_neutral("Mul", left, right, neutral=1, commutes=True)

    def clip(self, value: Value, low: ArrayLike, high: ArrayLike) -> Value:
        """Bounds may be infinite, and may differ from number to number."""
        lows, highs = _finite(low, value.dtype), _finite(high, value.dtype)
        if _is_all(np.asarray(low), -np.inf) and _is_all(np.asarray(high), np.inf):
            return value
        if not isinstance(value, Rows):
            return np.asarray(np.clip(value, lows, highs))
        if _is_all(lows, lows.flat[0]) and _is_all(highs, highs.flat[0]):
            stored = value.stored if value.picks is None else (value.size,)
            bounds = [self.constant(lows.flat[0]), self.constant(highs.flat[0])]
            result = self.node("Clip", [self.tensor(value, stored), *bounds], stored, value.dtype)
            return result.reshape(value.shape)
        return self.elementwise("Min", self.elementwise("Max", value, lows), highs)

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        if not isinstance(value, Rows):
            return value.astype(dtype)
        if value.dtype == dtype:
            return value
        return self.elementwise("Cast", value, dtype=dtype, to=element_type(dtype))

    def concat(self, values: Sequence[Value], axis: int = 0) -> Value:
        parts = [value for value in values if value.size] or [values[0]]
        axis %= len(parts[0].shape)
        varying = [part for part in parts if isinstance(part, Rows)]
        if len(parts) == 1:
            return parts[0]
        if not varying:
            return np.concatenate([np.asarray(part) for part in parts], axis)
        if len(varying) == len(parts) and len({rows.tensor for rows in varying}) == 1:
            return varying[0].viewing(np.concatenate([rows.indices for rows in varying], axis))
        length = sum(part.shape[axis] for part in parts)
        shape = (*parts[0].shape[:axis], length, *parts[0].shape[axis + 1 :])
        stored, position = around(shape, axis)
        inputs = [self.tensor(part, around(part.shape, axis)[0]) for part in parts]
        return self.node("Concat", inputs, stored, parts[0].dtype, axis=position + 1).reshape(shape)

    def transpose(self, value: Value, axes: Sequence[int]) -> Value:
        if not isinstance(value, Rows):
            return value.transpose(axes)
        shape = tuple(value.shape[axis] for axis in axes)
        moved = [axis for axis in axes if value.shape[axis] > 1]
        kept = sorted(moved)
        if moved == kept:
            return value.reshape(shape)
        source = self.tensor(value, tuple(value.shape[axis] for axis in kept))
        order = [0, *(kept.index(axis) + 1 for axis in moved)]
        stored = tuple(value.shape[axis] for axis in moved)
        return self.node("Transpose", [source], stored, value.dtype, perm=order).reshape(shape)

    def matmul(self, left: Value, right: Value, bias: Value | None = None) -> Value:
        """`left @ right + bias`, for operands of two or more axes."""
        rank = max(len(left.shape), len(right.shape))
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        inner, columns = right.shape[-2:]
        shape = (*batch, left.shape[-2], columns)
        if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
            product: Value = left @ right
        elif isinstance(right, np.ndarray) and right.size == inner * columns and left.size == inner:
            inputs = [self.tensor(left, (inner,)), self.constant(right.reshape(inner, columns))]
            if isinstance(bias, np.ndarray) and bias.size == columns:
                inputs.append(self.constant(bias.ravel()))
                return self.node("Gemm", inputs, (columns,), left.dtype).reshape(shape)
            product = self.node("MatMul", inputs, (columns,), left.dtype).reshape(shape)
        else:
            kept = [axis for axis, length in enumerate(shape) if length > 1 or axis >= rank - 2]
            inputs = [
                self.tensor(operand, _axes_of(operand.shape, rank, kept))
                if isinstance(operand, Rows)
                else self.constant(operand.reshape(_axes_of(operand.shape, rank, kept)))
                for operand in (left, right)
            ]
            stored = _axes_of(shape, rank, kept)
            product = self.node("MatMul", inputs, stored, left.dtype).reshape(shape)
        return product if bias is None else self.add(product, bias)

    def reduce(self, op: str, value: Value, axes: Sequence[int]) -> Rows:
        """A Reduce node, such as ReduceMean. The reduced axes stay, with length 1."""
        rank = len(value.shape)
        reduced = {axis % rank for axis in axes}
        kept = [axis for axis in range(rank) if axis in reduced or value.shape[axis] > 1]
        shape = tuple(1 if axis in reduced else value.shape[axis] for axis in range(rank))
        inputs = [self.tensor(value, _axes_of(value.shape, rank, kept))]
        positions = [kept.index(axis) + 1 for axis in sorted(reduced)]
        stored = _axes_of(shape, rank, kept)
        if op == "ReduceSum":  # the only one that takes its axes as an input in our opset
            inputs.append(self.constant(positions, np.int64))
            return self.node(op, inputs, stored, value.dtype).reshape(shape)
        return self.node(op, inputs, stored, value.dtype, axes=positions).reshape(shape)

    def along(self, op: str, value: Value, axis: int, **attributes: Any) -> Rows:
        """Softmax or its like on one axis. ArgMax and ArgMin leave it with length 1."""
        axis %= len(value.shape)
        source = self.tensor(value, around(value.shape, axis)[0])
        shape, dtype = value.shape, value.dtype
        if op in ("ArgMax", "ArgMin"):
            shape, dtype = (*shape[:axis], 1, *shape[axis + 1 :]), np.dtype(np.int64)
        stored, position = around(shape, axis)
        result = self.node(op, [source], stored, dtype, axis=position + 1, **attributes)
        return result.reshape(shape)

    def _operand(self, value: Value, layout: Shape) -> str:
        if isinstance(value, Rows):
            return self.tensor(value, layout)
        return self.constant(value.reshape(() if value.size == 1 else layout))

    def _unless_neutral(
        self, op: str, left: Value, right: Value | ArrayLike, *, neutral: int, commutes: bool
    ) -> Value:
        right = _in_dtype_of(left, right)
        shape = np.broadcast_shapes(left.shape, right.shape)
        for kept, other in ((left, right), (right, left))[: 1 + commutes]:
            if _is_all(other, neutral) and kept.size == math.prod(shape):
                return kept.reshape(shape)
        return self.elementwise(op, left, right)


def _in_dtype_of(other: Value, value: Value | ArrayLike) -> Value:
    return value if isinstance(value, Rows) else np.asarray(value, other.dtype)


def _is_all(value: Value, number: Any) -> bool:
    return isinstance(value, np.ndarray) and bool((value == number).all())


def _is_scalar(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.size == 1


def _axes_of(shape: Shape, rank: int, axes: Sequence[int]) -> Shape:
    padded = (1,) * (rank - len(shape)) + shape
    return tuple(padded[axis] for axis in axes)


def _finite(bound: ArrayLike, dtype: np.dtype[Any]) -> Array:
    """A bound in `dtype`, with infinity as the largest value, which every runtime can hold."""
    array = np.asarray(bound)
    if dtype.kind == "f":
        return np.asarray(np.clip(array, np.finfo(dtype).min, np.finfo(dtype).max), dtype)
    if np.isinf(array).all():
        return np.asarray(np.iinfo(dtype).max if array.flat[0] > 0 else np.iinfo(dtype).min, dtype)
    return array.astype(dtype)
