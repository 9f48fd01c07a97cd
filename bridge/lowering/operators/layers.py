"""Whole layers: convolution, pooling, normalisation and recurrent cells.

Normalisation and cells are spelt out in simple nodes, which every engine's runtime has.
"""

import numpy as np
import onnx

from bridge.arrays import Array
from bridge.lowering.graph import OPSET
from bridge.lowering.operators.call import Call, OperatorRule
from bridge.lowering.values import Value, split

_IMAGE_LAYERS = (
    "AveragePool", "Conv", "ConvTranspose", "GlobalAveragePool", "GlobalMaxPool",
    "InstanceNormalization", "MaxPool",
)  # fmt: skip
_USUAL_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"]}


def _image_layer(call: Call) -> list[Value]:
    builder, image, op = call.builder, call.values[0], call.node.op_type
    if image.shape[0] != 1:
        raise call.unforeseen("on several images for each agent")
    known = onnx.defs.get_schema(op, OPSET).attributes
    if any(np.any(np.array(v) != 1) for k, v in call.attributes.items() if k not in known):
        raise call.unforeseen(f"with a setting that opset {OPSET} lacks")
    settings = {name: value for name, value in call.attributes.items() if name in known}
    weights = [builder.constant(call.fixed(index)) for index in range(1, len(call.values))]
    inputs = [builder.tensor(image, image.shape[1:]), *weights]
    return [builder.node(op, inputs, call.examples[0].shape[1:], image.dtype, **settings)]


def _batch_normalization(call: Call) -> list[Value]:
    if call.attributes.get("training_mode") or len(call.node.output) > 1:
        raise call.unforeseen("in training mode")
    builder, value = call.builder, call.values[0]
    per_channel = (-1, *[1] * (len(value.shape) - 2))
    scale, bias, mean, variance = (call.fixed(index).reshape(per_channel) for index in range(1, 5))
    factor = scale / np.sqrt(variance + call.attributes.get("epsilon", 1e-5))
    return [builder.add(builder.multiply(builder.subtract(value, mean), factor), bias)]


def _layer_normalization(call: Call) -> list[Value]:
    builder, value = call.builder, call.values[0]
    axes = range(len(value.shape))[call.attributes.get("axis", -1) :]
    centred = builder.subtract(value, builder.reduce("ReduceMean", value, axes))
    variance = builder.reduce("ReduceMean", builder.multiply(centred, centred), axes)
    std = builder.elementwise("Sqrt", builder.add(variance, call.attributes.get("epsilon", 1e-5)))
    scaled = builder.multiply(builder.divide(centred, std), call.values[1])
    return [builder.add(scaled, call.values[2]) if len(call.values) > 2 else scaled]


class _Cell:
    """The inputs of an LSTM or GRU node, for one agent."""

    def __init__(self, call: Call) -> None:
        settings, sequence = call.attributes, call.values[0]
        usual = _USUAL_ACTIVATIONS[call.node.op_type]
        if (
            settings.get("direction", b"forward") != b"forward"
            or settings.get("activations", usual) != usual
            or any(settings.get(name) for name in ("clip", "layout", "input_forget"))
            or np.any(call.fixed(7, default=0))
            or np.any(call.fixed(4, default=sequence.shape[0]) != sequence.shape[0])
            or sequence.shape[1] != 1
        ):
            raise call.unforeseen("in any but its plain forward form")
        self._call = call
        self.steps = split(sequence, [sequence.shape[2]] * sequence.shape[0])
        self.input_weights, self.hidden_weights = call.fixed(1)[0].T, call.fixed(2)[0].T
        self.size = len(self.hidden_weights)
        no_bias = np.zeros(2 * self.hidden_weights.shape[1], sequence.dtype)
        self.input_bias, self.hidden_bias = call.fixed(3, default=no_bias).reshape(2, -1)

    def initial(self, position: int) -> Value:
        given = self._call.optional(position)
        zeros = np.zeros(self.size, self.hidden_weights.dtype)
        return zeros if given is None else given.reshape((self.size,))

    def dense(self, vector: Value, weights: Array, bias: Array) -> Value:
        product = self._call.builder.matmul(vector.reshape((1, vector.size)), weights, bias)
        return product.reshape((len(bias),))


def _lstm(call: Call) -> list[Value]:
    builder, cell = call.builder, _Cell(call)
    hidden, cell_state, size = cell.initial(5), cell.initial(6), cell.size
    weights = np.concatenate([cell.input_weights, cell.hidden_weights])
    history = []
    for step in cell.steps:
        sums = cell.dense(
            builder.concat([step, hidden]), weights, cell.input_bias + cell.hidden_bias
        )
        gates, candidate = split(sums, [3 * size, size])
        gates = builder.elementwise("Sigmoid", gates)
        input_gate, output_gate, forget_gate = split(gates, [size] * 3)
        admitted = builder.multiply(input_gate, builder.elementwise("Tanh", candidate))
        cell_state = builder.add(builder.multiply(forget_gate, cell_state), admitted)
        hidden = builder.multiply(output_gate, builder.elementwise("Tanh", cell_state))
        history.append(hidden)
    return [builder.concat(history), hidden, cell_state]


def _gru(call: Call) -> list[Value]:
    builder, cell = call.builder, _Cell(call)
    hidden, size = cell.initial(5), cell.size
    gate_weights, new_weights = np.split(cell.hidden_weights, [2 * size], axis=1)
    gate_bias, new_bias = np.split(cell.hidden_bias, [2 * size])
    history = []
    for step in cell.steps:
        gates, new = split(cell.dense(step, cell.input_weights, cell.input_bias), [2 * size, size])
        gates = builder.add(gates, cell.dense(hidden, gate_weights, gate_bias))
        update_gate, reset_gate = split(builder.elementwise("Sigmoid", gates), [size, size])
        if call.attributes.get("linear_before_reset"):
            recalled = builder.multiply(reset_gate, cell.dense(hidden, new_weights, new_bias))
        else:
            recalled = cell.dense(builder.multiply(reset_gate, hidden), new_weights, new_bias)
        candidate = builder.elementwise("Tanh", builder.add(new, recalled))
        retained = builder.multiply(update_gate, builder.subtract(hidden, candidate))
        hidden = builder.add(candidate, retained)
        history.append(hidden)
    return [builder.concat(history), hidden]


RULES: dict[str, OperatorRule] = {
    **dict.fromkeys(_IMAGE_LAYERS, _image_layer),
    "BatchNormalization": _batch_normalization,
    "GRU": _gru,
    "LayerNormalization": _layer_normalization,
    "LSTM": _lstm,
}
