"""Each ONNX operator that a baked graph can hold, in terms of the program's few instructions.

An operator is a function of the node's inputs, by position, and its attributes, by keyword. Only
the forms that lowering writes occur: a reduction keeps its axes, a Gemm has no options, and so on.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from bridge.arrays import Array
from bridge.compiler.tensors import images
from bridge.compiler.tensors.assembler import Computed, Operand
from bridge.compiler.tensors.program import Function, Reduction

Operator = Callable[..., Computed]

# Floats count exactly up to here, and `Gather` takes its places as floats.
MAX_TENSOR_SIZE = 2**24


def _apply(function: Function, *operands: Operand) -> Computed:
    # Lowering has folded the nodes whose inputs are all constant.
    computed = next(operand for operand in operands if isinstance(operand, Computed))
    return computed.assembler.map(function, *operands)


def _mapping(function: Function) -> Operator:
    return functools.partial(_apply, function)


def _extreme(function: Function) -> Operator:
    """Max or Min, with the computed operand first, where its NaN is passed on."""
    return lambda a, b: _apply(function, *((a, b) if isinstance(a, Computed) else (b, a)))


def _slice(x: Computed, starts: Array, ends: Array, axes: Array) -> Computed:
    index = [slice(None)] * len(x.shape)
    for axis, start, end in zip(axes, starts, ends, strict=True):
        index[axis] = slice(start, end)
    return x.at(x.places[tuple(index)])


def _checked_indices(indices: Computed, count: int) -> Computed:
    """Indices from 0, where ONNX also counts back from the end."""
    message = "the model's table has no row for an observation."
    indices.assembler.require(indices, "whole", "bad_output", message, -count, count - 1)
    return indices + indices.map("less", 0.0) * float(count)


def _gather(x: Computed | Array, indices: Computed | Array, axis: int = 0) -> Computed:
    if not isinstance(indices, Computed):
        assert isinstance(x, Computed)
        return x.at(np.take(x.places, indices, axis))
    count, *row = x.shape
    firsts = _checked_indices(indices, count).reshape((-1, 1)) * float(math.prod(row))
    places = firsts + np.arange(math.prod(row))
    return indices.assembler.gather(x, places).reshape((*indices.shape, *row))


def _gather_elements(x: Computed, indices: Computed, axis: int) -> Computed:
    firsts = np.arange(x.size).reshape(x.shape).take([0], axis)
    steps = _checked_indices(indices, x.shape[axis]) * float(math.prod(x.shape[axis + 1 :]))
    return x.assembler.gather(x, steps + firsts)


def _matmul(x: Computed | Array, y: Computed | Array, bias: Array | float = 0.0) -> Computed:
    depth, columns = y.shape[-2:]
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    shape = (*batch, x.shape[-2], columns)
    if isinstance(x, Computed) and not isinstance(y, Computed) and y.size == depth * columns:
        biases = np.broadcast_to(bias, columns)
        return x.assembler.dense(x, y.reshape(depth, columns), biases).reshape(shape)
    if isinstance(y, Computed) and not isinstance(x, Computed) and x.size == x.shape[-2] * depth:
        flipped = _matmul(y.at(y.places.swapaxes(-1, -2)), x.swapaxes(-1, -2))
        return flipped.at(flipped.places.swapaxes(-1, -2))
    assembler = next(side.assembler for side in (x, y) if isinstance(side, Computed))

    def stacked(side: Computed | Array) -> Computed:
        tensor = side if isinstance(side, Computed) else assembler.contiguous(side)
        matrix = tensor.shape[-2:]
        return tensor.at(np.broadcast_to(tensor.places, batch + matrix)).reshape((-1, *matrix))

    return assembler.product(stacked(x), stacked(y)).reshape(shape)


def _clip(x: Computed, low: Operand, high: Operand) -> Computed:
    return x.map("max", low).map("min", high)


def _power(x: Operand, exponent: Operand) -> Computed:
    if isinstance(exponent, np.ndarray) and exponent.size == 1 and exponent.item() in (2, 3):
        square = _apply("multiply", x, x)
        return square if exponent.item() == 2 else square * x
    return _apply("power", x, exponent)


def truncate(x: Computed) -> Computed:
    return _sign(x) * x.map("abs").map("floor")


def _modulo(x: Operand, y: Operand, fmod: int = 0) -> Computed:
    ratio = _apply("divide", x, y)
    return _apply("subtract", x, (truncate(ratio) if fmod else ratio.map("floor")) * y)


def _cast(x: Computed, to: int) -> Computed:
    """Half precision stays float32, as in onnxruntime on a CPU. The translation truncates."""
    return x.map("select", 1.0, 0.0) if to == TensorProto.BOOL else x


def _sign(x: Computed) -> Computed:
    return _apply("less", 0.0, x) - x.map("less", 0.0)


def _round(x: Computed) -> Computed:
    """Halves go to the even neighbour, which Godot's own rounding does not do."""
    below = x.map("floor")
    rest, odd = x - below, below - (below * 0.5).map("floor") * 2.0
    return below + _apply("select", rest.map("equal", 0.5), odd, _apply("less", 0.5, rest))


def _is_infinite(x: Computed, detect_negative: int = 1, detect_positive: int = 1) -> Computed:
    below, above = x.map("equal", -math.inf), x.map("equal", math.inf)
    return below * float(detect_negative) + above * float(detect_positive)


def _if_positive(x: Computed, then: Operand, otherwise: Operand) -> Computed:
    return _apply("select", _apply("less", 0.0, x), then, otherwise)


def _elu(x: Computed, alpha: float = 1.0) -> Computed:
    return x.map("elu") if alpha == 1 else _if_positive(x, x, x.map("elu") * alpha)


def _softplus(x: Computed) -> Computed:
    return x.map("relu") + ((-x.map("abs")).map("exp") + 1.0).map("log")


def _hard_sigmoid(x: Computed, alpha: float = 0.2, beta: float = 0.5) -> Computed:
    return _clip(x * alpha + beta, 0.0, 1.0)


def _erf(x: Computed) -> Computed:
    """Formula 7.1.26 of Abramowitz and Stegun, since neither Godot nor .NET has the function."""
    t = 1.0 / (x.map("abs") * 0.3275911 + 1.0)
    series = t * 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    return _sign(x) * (1.0 - series * (-(x * x)).map("exp"))


def _arcsine(x: Computed) -> Computed:
    return (x / ((1.0 - x) * (x + 1.0)).map("sqrt")).map("atan")


def _reduce(function: Reduction, x: Computed, axes: Sequence[int]) -> Computed:
    return x.assembler.reduce(function, x, axes)


def _reduction(combine: Callable[[Computed, Sequence[int]], Computed]) -> Operator:
    """ReduceSum has its axes as an input, and the others as an attribute."""
    return lambda x, axes: combine(x, tuple(map(int, axes)))


def _mean(x: Computed, axes: Sequence[int]) -> Computed:
    return _reduce("sum", x, axes) / float(math.prod(x.shape[axis] for axis in axes))


def _product_of(x: Computed, axes: Sequence[int]) -> Computed:
    for axis in axes:
        x = functools.reduce(Computed.__mul__, map(x.at, np.split(x.places, x.shape[axis], axis)))
    return x


def _softmax(x: Computed, axis: int = -1) -> Computed:
    weights = (x - _reduce("max", x, (axis,))).map("exp")
    return weights / _reduce("sum", weights, (axis,))


def _log_softmax(x: Computed, axis: int = -1) -> Computed:
    centred = x - _reduce("max", x, (axis,))
    return centred - _reduce("sum", centred.map("exp"), (axis,)).map("log")


def _log_sum_exp(x: Computed, axes: Sequence[int]) -> Computed:
    largest = _reduce("max", x, axes)
    return _reduce("sum", (x - largest).map("exp"), axes).map("log") + largest


def _argmax(x: Computed, axis: int, select_last_index: int = 0) -> Computed:
    if select_last_index:
        return float(x.shape[axis] - 1) - _argmax(x.at(np.flip(x.places, axis)), axis)
    return _reduce("argmax", x, (axis,))


def _normalize_instance(x: Computed, scale: Array, bias: Array, epsilon: float = 1e-5) -> Computed:
    axes = range(2, len(x.shape))
    per_channel = (-1, *[1] * len(axes))
    centred = x - _mean(x, axes)
    spread = (_mean(centred * centred, axes) + epsilon).map("sqrt")
    return centred / spread * scale.reshape(per_channel) + bias.reshape(per_channel)


OPERATORS: dict[str, Operator] = {
    "Abs": _mapping("abs"),
    "Acos": lambda x: math.pi / 2 - _arcsine(x),
    "Acosh": lambda x: (x + ((x - 1.0) * (x + 1.0)).map("sqrt")).map("log"),
    "Add": _mapping("add"),
    "And": _mapping("multiply"),
    "ArgMax": _argmax,
    "ArgMin": lambda x, **options: _argmax(-x, **options),
    "Asin": _arcsine,
    "Asinh": lambda x: _sign(x) * (x.map("abs") + (x * x + 1.0).map("sqrt")).map("log"),
    "Atan": _mapping("atan"),
    "Atanh": lambda x: ((x + 1.0) / (1.0 - x)).map("log") * 0.5,
    "AveragePool": images.average_pool,
    "Cast": _cast,
    "Ceil": lambda x: -(-x).map("floor"),
    "Celu": lambda x, alpha=1.0: (x / alpha).map("elu") * alpha,
    "Clip": _clip,
    "Concat": lambda *parts, axis: parts[0].assembler.concat(parts, axis),
    "Conv": images.convolve,
    "ConvTranspose": images.convolve_transposed,
    "Cos": _mapping("cos"),
    "Cosh": lambda x: (x.map("exp") + (-x).map("exp")) * 0.5,
    "Div": _mapping("divide"),
    "Elu": _elu,
    "Equal": _mapping("equal"),
    "Erf": _erf,
    "Exp": _mapping("exp"),
    "Floor": _mapping("floor"),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Gemm": _matmul,
    "GlobalAveragePool": lambda x: _mean(x, range(2, len(x.shape))),
    "GlobalMaxPool": lambda x: _reduce("max", x, range(2, len(x.shape))),
    "Greater": lambda a, b: _apply("less", b, a),
    "GreaterOrEqual": lambda a, b: _apply("less_equal", b, a),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "Identity": lambda x: x,
    "InstanceNormalization": _normalize_instance,
    "IsInf": _is_infinite,
    "IsNaN": lambda x: 1.0 - x.map("equal", x),
    "LeakyRelu": lambda x, alpha=0.01: _if_positive(x, x, x * alpha),
    "Less": _mapping("less"),
    "LessOrEqual": _mapping("less_equal"),
    "Log": _mapping("log"),
    "LogSoftmax": _log_softmax,
    "MatMul": _matmul,
    "Max": _extreme("max"),
    "MaxPool": images.max_pool,
    "Min": _extreme("min"),
    "Mod": _modulo,
    "Mul": _mapping("multiply"),
    "Neg": lambda x: -x,
    "Not": lambda x: 1.0 - x,
    "Or": _extreme("max"),
    "PRelu": lambda x, slope: _if_positive(x, x, x * slope),
    "Pad": images.pad,
    "Pow": _power,
    "Reciprocal": lambda x: 1.0 / x,
    "ReduceL1": _reduction(lambda x, axes: _reduce("sum", x.map("abs"), axes)),
    "ReduceL2": _reduction(lambda x, axes: _reduce("sum", x * x, axes).map("sqrt")),
    "ReduceLogSum": _reduction(lambda x, axes: _reduce("sum", x, axes).map("log")),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _reduction(functools.partial(_reduce, "max")),
    "ReduceMean": _reduction(_mean),
    "ReduceMin": _reduction(lambda x, axes: -_reduce("max", -x, axes)),
    "ReduceProd": _reduction(_product_of),
    "ReduceSum": _reduction(functools.partial(_reduce, "sum")),
    "ReduceSumSquare": _reduction(lambda x, axes: _reduce("sum", x * x, axes)),
    "Relu": _mapping("relu"),
    "Reshape": Computed.reshape,
    "Round": _round,
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: _elu(x, alpha) * gamma,
    "Sigmoid": _mapping("sigmoid"),
    "Sign": _sign,
    "Sin": _mapping("sin"),
    "Sinh": lambda x: (x.map("exp") - (-x).map("exp")) * 0.5,
    "Slice": _slice,
    "Softmax": _softmax,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (x.map("abs") + 1.0),
    "Sqrt": _mapping("sqrt"),
    "Sub": _mapping("subtract"),
    "Tan": lambda x: x.map("sin") / x.map("cos"),
    "Tanh": _mapping("tanh"),
    "ThresholdedRelu": lambda x, alpha=1.0: x * _apply("less", alpha, x),
    "Transpose": lambda x, perm: x.at(x.places.transpose(perm)),
    "Where": _mapping("select"),
    "Xor": lambda a, b: 1.0 - _apply("equal", a, b),
}
