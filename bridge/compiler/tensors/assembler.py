"""Writing a routine's instructions, in terms of tensors.

While it is being compiled, a tensor is the array of the places where its numbers lie. Slicing,
transposing and broadcasting are then numpy's own, and cost nothing. An instruction gets the strides
that those places turn out to have, and numbers are copied only where a kernel could not read them.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array, Shape
from bridge.compiler.tensors.program import (
    PANEL,
    Activation,
    Dense,
    Function,
    Gather,
    Instruction,
    Map,
    Noise,
    Product,
    Reduce,
    Reduction,
    Require,
    Routine,
    Test,
    View,
    Window,
    padded,
)
from bridge.compiler.tensors.storage import Buffers, Pools
from bridge.compiler.tensors.strides import (
    Loop,
    is_contiguous,
    is_separable,
    nested_loops,
    run_length,
)
from bridge.noise import Draw

_MAP_LOOPS = 3
# Past this many copies, one Gather is shorter and no slower.
_MAX_COPIES = 8


@dataclass(frozen=True, eq=False)
class Computed:
    """A tensor in one buffer of the memory, with a batch axis of 1. Arithmetic writes a `Map`."""

    assembler: "Assembler"
    places: Array

    @property
    def shape(self) -> Shape:
        return self.places.shape

    @property
    def size(self) -> int:
        return self.places.size

    @property
    def start(self) -> int:
        return int(self.places.flat[0])

    def at(self, places: Array) -> "Computed":
        """The same numbers in another arrangement."""
        return Computed(self.assembler, np.asarray(places))

    def reshape(self, shape: Sequence[int] | Array) -> "Computed":
        return self.at(self.places.reshape(shape))

    def map(self, function: Function, *others: "Operand") -> "Computed":
        return self.assembler.map(function, self, *others)

    def __add__(self, other: "Operand") -> "Computed":
        return self.map("add", other)

    def __sub__(self, other: "Operand") -> "Computed":
        return self.map("subtract", other)

    def __mul__(self, other: "Operand") -> "Computed":
        return self.map("multiply", other)

    def __truediv__(self, other: "Operand") -> "Computed":
        return self.map("divide", other)

    def __neg__(self) -> "Computed":
        return self * -1.0

    def __rsub__(self, other: float) -> "Computed":
        return self.assembler.map("subtract", other, self)

    def __rtruediv__(self, other: float) -> "Computed":
        return self.assembler.map("divide", other, self)


Operand = Computed | Array | float


@dataclass
class _Layer:
    """A `Dense` whose weights are not packed yet, since later nodes may be fused into them."""

    position: int
    step: Dense
    weights: Array
    bias: Array
    is_open: bool = True


class Assembler:
    """Collects the instructions of one routine."""

    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._buffers = Buffers()
        self._instructions: list[Instruction] = []
        self._layers: dict[int, _Layer] = {}  # by the buffer of the result

    def finish(self, actions: Computed, next_state: Computed) -> tuple[Routine, int]:
        """The routine, and the size of its memory. Both results must be contiguous."""
        for layer in self._layers.values():
            start = self._pools.add_layer(layer.weights, layer.bias)
            self._instructions[layer.position] = dataclasses.replace(layer.step, weights=start)
        routine = Routine(tuple(self._instructions), actions.start, next_state.start)
        return self._buffers.fold(routine)

    def reserve(self, shape: Shape, like: Computed | None = None) -> Computed:
        """A fresh buffer, whose axes lie in the same order as those of `like`."""
        order = _axes_by_stride(like.places) if like else list(range(len(shape)))
        size = int(math.prod(shape))
        places = (self._buffers.reserve(size) + np.arange(size)).reshape([shape[a] for a in order])
        return Computed(self, places.transpose(np.argsort(order)))

    def map(self, function: Function, *operands: Operand) -> Computed:
        """An elementwise function of operands that broadcast together."""
        contents = [o.places if isinstance(o, Computed) else np.asarray(o) for o in operands]
        shape = np.broadcast_shapes(*(content.shape for content in contents))
        size = math.prod(shape)
        # Following an operand through the memory keeps its layout, such as channels last.
        whole = (o.places.ravel() for o in operands if isinstance(o, Computed) and o.size == size)
        order = _memory_order(next(whole, np.arange(size)))

        def walked(array: Array) -> Array:
            return np.asarray(np.broadcast_to(array, shape).ravel()[order])

        result = self.reserve((size,))
        walks, constant = [result.places], [False]
        for operand, content in zip(operands, contents, strict=True):
            if isinstance(operand, Computed):
                walk = walked(content)
                if not _vector_run([*walks, walk]):
                    walk = self.contiguous(operand.at(walk)).places
            elif (content == content.flat[0]).all():
                walk = np.full(size, self._pools.constants.add(content.ravel()[:1]))
            else:
                walk = walked(np.arange(content.size).reshape(content.shape))
                if _vector_run([*walks, walk]) < PANEL:
                    content, walk = walked(content), np.arange(size)
                walk = walk + self._pools.constants.add(content)
            walks.append(walk)
            constant.append(not isinstance(operand, Computed))
        self._write_map(function, walks, constant)
        return result.at(result.places[np.argsort(order)].reshape(shape))

    def copy(self, source: Operand, target: Computed) -> None:
        """Fill `target`, which is a block of a fresh buffer."""
        order = np.argsort(target.places.ravel())
        if isinstance(source, Computed):
            places = source.places
        else:
            numbers = np.asarray(source)
            start = self._pools.constants.add(numbers)
            places = start + np.arange(numbers.size).reshape(numbers.shape)
        walk = np.broadcast_to(places, target.shape).ravel()[order]
        walks = [target.places.ravel()[order], walk]
        constant = not isinstance(source, Computed)
        loops = nested_loops(walks)
        if not loops or math.prod(loop.length for loop in loops[:-_MAP_LOOPS]) > _MAX_COPIES:
            is_direct = is_contiguous(walks[0])
            gathered = target.at(walks[0]) if is_direct else self.reserve(walk.shape)
            table = View(True, self._pools.constants.add(walk - walk.min()))
            origin = View(constant, int(walk.min()))
            self._instructions.append(Gather(walk.size, gathered.start, origin, table))
            if is_direct:
                return
            walks[1], constant = gathered.places, False
        self._write_map("copy", walks, [False, constant])

    def contiguous(self, tensor: Computed | Array) -> Computed:
        """`tensor` in the memory in row-major order, copied if need be."""
        if isinstance(tensor, Computed) and is_contiguous(tensor.places):
            return tensor
        result = self.reserve(tensor.shape)
        self.copy(tensor, result)
        return result

    def concat(self, parts: Sequence[Computed], axis: int) -> Computed:
        places = np.concatenate([part.places for part in parts], axis)
        if len({self._buffers.holding(part.start) for part in parts}) == 1:
            return parts[0].at(places)
        result = self.reserve(places.shape, like=parts[0])
        ends = np.cumsum([part.shape[axis] for part in parts])
        for part, share in zip(parts, np.split(result.places, ends[:-1], axis), strict=True):
            self.copy(part, result.at(share))
        return result

    def gather(self, source: Computed | Array, places: Computed) -> Computed:
        """The numbers of the flattened `source` at computed places, which must be in range."""
        if isinstance(source, Computed):
            origin = View(False, self.contiguous(source).start)
        else:
            origin = View(True, self._pools.constants.add(source))
        table, result = View(False, self.contiguous(places).start), self.reserve(places.shape)
        self._instructions.append(Gather(result.size, result.start, origin, table))
        return result

    def dense(self, tensor: Computed, weights: Array, bias: Array) -> Computed:
        """`tensor @ weights + bias`, along the last axis."""
        depth, columns = weights.shape
        matrix = self._separable(tensor.reshape((-1, depth)))
        # Reordering the weights is free, and lets the kernel read the source forwards.
        order = _memory_order(matrix[0])
        result = self._padded_rows(tensor.shape[:-1], columns)
        step = Dense("copy", self._window(matrix[:, order]), 0, columns, result.start)
        layer = _Layer(len(self._instructions), step, weights[order], bias)
        self._layers[self._buffers.holding(result.start)] = layer
        self._instructions.append(step)
        return result

    def product(self, left: Computed, right: Computed) -> Computed:
        """`left @ right`, for shapes `[batch, rows, depth]` and `[batch, depth, columns]`."""
        batch, rows, _ = left.shape
        columns = right.shape[2]
        if not (_is_evenly_stacked(left.places) and is_separable(left.places[0])):
            left = self.contiguous(left)
        strides = _axis_strides(right.places)
        expected = right.start + np.tensordot([*strides[:2], 1], np.indices(right.shape), 1)
        if not np.array_equal(right.places, expected):
            right = self.contiguous(right)
            strides = _axis_strides(right.places)
        result = self._padded_rows((batch, rows), columns)
        source, step = self._window(left.places[0]), _axis_strides(left.places)[0]
        matrix = View(False, right.start, strides[0], strides[1])
        self._instructions.append(Product(batch, source, step, matrix, columns, result.start))
        return result

    def reduce(self, function: Reduction, tensor: Computed, axes: Sequence[int]) -> Computed:
        """Reduce `axes`, which stay, with a size of 1."""
        axes = [axis % len(tensor.shape) for axis in axes]
        kept = [axis for axis in range(len(tensor.shape)) if axis not in axes]
        shape = [n if axis in kept else 1 for axis, n in enumerate(tensor.shape)]
        groups = tensor.places.transpose(*kept, *axes).reshape(math.prod(shape), -1)
        matrix = self._separable(tensor.at(groups))
        order = _memory_order(matrix[:, 0])
        matrix = matrix[order] if function == "argmax" else np.sort(matrix[order])
        columns = run_length(matrix[:, 0])
        result = self.reserve((len(matrix),))
        source = self._window(matrix[::columns])
        self._instructions.append(Reduce(function, source, columns, result.start))
        return result.at(result.places[np.argsort(order)].reshape(shape))

    def noise(self, draw: Draw) -> Computed:
        result = self.reserve((1, draw.size))
        self._instructions.append(Noise(draw.distribution, draw.stream, draw.size, result.start))
        return result

    def require(
        self, tensor: Computed, test: Test, code: str, message: str, low: float = 0, high: float = 0
    ) -> None:
        numbers = self.contiguous(tensor.at(np.unique(tensor.places)))
        check = Require(test, numbers.start, numbers.size, float(low), float(high), code, message)
        self._instructions.append(check)

    def share(self, tensor: Computed) -> None:
        """Note that `tensor` has several readers, so that none may be fused into its layer."""
        if layer := self._open_layer(tensor):
            layer.is_open = False

    def fuse_activation(self, tensor: Computed, activation: Activation) -> bool:
        """Have the layer that computes `tensor` apply `activation`, if it can."""
        if layer := self._open_layer(tensor):
            layer.step = dataclasses.replace(layer.step, activation=activation)
            layer.is_open = False
        return layer is not None

    def fuse_affine(self, tensor: Computed, factor: Array | float, offset: Array | float) -> bool:
        """Have the layer that computes `tensor` give `tensor * factor + offset`, if it can."""
        layer = self._open_layer(tensor)
        shape = np.broadcast_shapes(tensor.shape, np.shape(factor), np.shape(offset))
        if layer is None or shape != tensor.shape:
            return False
        columns = (tensor.places - layer.step.target) % padded(layer.step.columns)
        factors, offsets = np.ones(layer.bias.size), np.zeros(layer.bias.size)
        for by_column, numbers in ((factors, factor), (offsets, offset)):
            by_column[columns] = numbers
            if not (np.isfinite(numbers).all() and (by_column[columns] == numbers).all()):
                return False
        layer.weights, layer.bias = layer.weights * factors, layer.bias * factors + offsets
        return True

    def _open_layer(self, tensor: Computed) -> _Layer | None:
        layer = self._layers.get(self._buffers.holding(tensor.start))
        return layer if layer and layer.is_open else None

    def _padded_rows(self, rows: Shape, columns: int) -> Computed:
        result = self.reserve((*rows, padded(columns)))
        return result.at(result.places[..., :columns])

    def _separable(self, matrix: Computed) -> Array:
        return (matrix if is_separable(matrix.places) else self.contiguous(matrix)).places

    def _window(self, matrix: Array) -> Window:
        start, offsets = int(matrix[0, 0]), self._pools.offsets
        rows, depth = matrix[:, 0] - start, matrix[0] - start
        return Window(
            start,
            rows.size,
            offsets.add(rows),
            depth.size,
            offsets.add(depth),
            is_contiguous(depth),
        )

    def _write_map(self, function: Function, walks: list[Array], constant: list[bool]) -> None:
        """One `Map`, or one for each turn of the loops past its three. The target is first."""
        loops = nested_loops(walks)
        assert loops is not None
        loops = ([Loop(1, (0,) * len(walks))] * _MAP_LOOPS + loops)[-_MAP_LOOPS:]
        planes, rows, columns = (loop.length for loop in loops)
        for first in range(0, walks[0].size, planes * rows * columns):
            target, *operands = (
                View(constant[index], int(walk[first]), *(loop.strides[index] for loop in loops))
                for index, walk in enumerate(walks)
            )
            self._instructions.append(Map(function, planes, rows, columns, target, tuple(operands)))


def _vector_run(walks: Sequence[Array]) -> int:
    """The length of the innermost loop if one `Map` can follow `walks` with vectors, else 0."""
    loops = nested_loops(walks)
    fits = loops and len(loops) <= _MAP_LOOPS and set(loops[-1].strides) <= {0, 1}
    return loops[-1].length if loops and fits else 0


def _memory_order(places: Array) -> Array:
    """The order that sorts flat `places`; where some repeat, their own order is more regular."""
    order = np.argsort(places)
    return order if np.diff(places[order]).all() else np.arange(places.size)


def _axis_strides(places: Array) -> list[int]:
    """How far the first step along each axis goes; 0 for an axis of size 1."""
    steps = np.minimum(np.eye(places.ndim, dtype=int), np.array(places.shape) - 1)
    return [int(places[tuple(step)] - places.flat[0]) for step in steps]


def _axes_by_stride(places: Array) -> list[int]:
    strides = _axis_strides(places)
    return sorted(range(places.ndim), key=lambda axis: -abs(strides[axis]) or -math.inf)


def _is_evenly_stacked(places: Array) -> bool:
    return bool((np.diff(places, axis=0) == _axis_strides(places)[0]).all())
