"""Networks with random weights, each written both as ONNX and in ncnn's own layers."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bridge.arrays import Array, Shape
from bridge.spec import Action, Box, Observation, ObservationInput, Output, Part, Spec
from bridge.spec.sidecar import sidecar_path, write_sidecar

# Before each of its weight matrices, ncnn reads a word that says that they are float32.
_FLOAT32_TAG = np.zeros(1, np.float32)
_NCNN_FUSED = {"Relu": {9: 1}}
_NCNN_LAYERS = {"Tanh": ("TanH", {}), "Elu": ("ELU", {0: 1.0})}


class Network:
    """Each method adds a layer after the last, in both forms."""

    def __init__(self, space: Box) -> None:
        self.space = space
        self._shape = space.array_shape
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._tensor = "obs"
        self._ncnn_layers = ["Input obs 0 1 obs"]
        self._ncnn_weights: list[Array] = []
        self._blob = "obs"

    def dense(self, outputs: int, activation: str = "") -> None:
        weights, bias = self._weights(outputs, self._shape[-1])
        self._tensor = self._linear(self._tensor, weights, bias)
        self._shape = (*self._shape[:-1], outputs)
        self._with_activation("InnerProduct", {0: outputs, 1: 1, 2: weights.size}, activation)

    def convolve(self, channels: int, size: int, stride: int) -> None:
        weights, bias = self._weights(channels, self._shape[0], size, size)
        self._tensor = self._node("Conv", self._tensor, weights, bias, strides=[stride] * 2)
        self._shape = (channels, *((n - size) // stride + 1 for n in self._shape[1:]))
        settings = {0: channels, 1: size, 3: stride, 5: 1, 6: weights.size}
        self._with_activation("Convolution", settings, "Relu")

    def divide(self, divisor: float) -> None:
        self._tensor = self._node("Div", self._tensor, np.array(divisor, np.float32))
        self._ncnn("BinaryOp", {0: 3, 1: 1, 2: divisor})

    def flatten(self) -> None:
        self._tensor, self._shape = self._node("Flatten", self._tensor), (math.prod(self._shape),)
        self._ncnn("Flatten", {})

    def normalize(self) -> None:
        scale, bias = self._random.uniform(0.5, 1, (2, self._shape[-1])).astype(np.float32)
        self._tensor = self._node("LayerNormalization", self._tensor, scale, bias)
        self._ncnn_weights += [scale, bias]
        self._ncnn("LayerNorm", {0: scale.size, 1: 1e-5, 2: 1})

    def attend(self, heads: int) -> None:
        """Self-attention, added to its input."""
        entities, width = self._shape

        def by_head(order: list[int]) -> str:
            projected = self._linear(self._tensor, *self._weights(width, width))
            split = self._node(
                "Reshape", projected, np.array([-1, entities, heads, width // heads])
            )
            return self._node("Transpose", split, perm=order)

        queries, keys, values = map(by_head, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
        scale = np.array((width // heads) ** -0.5, np.float32)
        scores = self._node("Mul", self._node("MatMul", queries, keys), scale)
        mixed = self._node("MatMul", self._node("Softmax", scores), values)
        joined = self._node("Transpose", mixed, perm=[0, 2, 1, 3])
        rows = self._node("Reshape", joined, np.array([-1, entities, width]))
        result = self._linear(rows, *self._weights(width, width))
        self._tensor = self._node("Add", result, self._tensor)
        self._ncnn_layers.append(f"Split split 1 2 {self._blob} skipped attended")
        self._blob = "attended"
        self._ncnn("MultiHeadAttention", {0: width, 1: heads, 2: width**2, 3: width, 4: width})
        self._ncnn("BinaryOp", {0: 0}, "skipped")

    def average(self) -> None:
        self._tensor = self._node("ReduceMean", self._tensor, axes=[1], keepdims=0)
        self._shape = self._shape[1:]
        self._ncnn("Reduction", {0: 3, 1: 0, -23303: "1,0", 5: 1})

    def save(self, path: Path) -> Path:
        """Write the model and its sidecar, and ncnn's `.param` and `.bin`."""
        helper, (size,) = onnx.helper, self._shape

        def port(name: str, shape: Shape) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["agents", *shape])

        ports = [port("obs", self.space.array_shape)], [port(self._tensor, self._shape)]
        graph = helper.make_graph(self._nodes, "network", *ports, self._initializers)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        spec = Spec(
            observations=(Observation("obs", self.space),),
            inputs=(ObservationInput("obs", (Part("obs"),)),),
            outputs=(Output(self._tensor, size),),
            actions=(Action("action", Box((size,)), self._tensor, tuple(range(size))),),
        )
        write_sidecar(sidecar_path(path), spec)
        layers = [*self._ncnn_layers, f"Noop out 1 1 {self._blob} out"]
        blobs = sum(int(layer.split()[3]) for layer in layers)
        text = "\n".join(["7767517", f"{len(layers)} {blobs}", *layers, ""])
        path.with_suffix(".param").write_text(text)
        np.concatenate(self._ncnn_weights, axis=None).tofile(path.with_suffix(".bin"))
        return path

    def _weights(self, outputs: int, *inputs: int) -> tuple[Array, Array]:
        spread = math.prod(inputs) ** -0.5
        weights = self._random.normal(0, spread, (outputs, *inputs)).astype(np.float32)
        bias = self._random.normal(0, spread, outputs).astype(np.float32)
        self._ncnn_weights += [_FLOAT32_TAG, weights, bias]
        return weights, bias

    def _linear(self, tensor: str, weights: Array, bias: Array) -> str:
        if len(self._shape) == 1:
            return self._node("Gemm", tensor, weights, bias, transB=1)
        return self._node("Add", self._node("MatMul", tensor, weights.T), bias)

    def _with_activation(self, kind: str, settings: dict[int, Any], activation: str) -> None:
        self._ncnn(kind, settings | _NCNN_FUSED.get(activation, {}))
        if activation in _NCNN_LAYERS:
            self._ncnn(*_NCNN_LAYERS[activation])
        if activation:
            self._tensor = self._node(activation, self._tensor)

    def _node(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        output, names = f"t{len(self._nodes)}", []
        for position, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{output}_{position}")
            if not isinstance(value, str):
                self._initializers.append(onnx.numpy_helper.from_array(value, names[-1]))
        self._nodes.append(onnx.helper.make_node(op, names, [output], **attributes))
        return output

    def _ncnn(self, kind: str, settings: dict[int, Any], *others: str) -> None:
        inputs, self._blob = [self._blob, *others], f"b{len(self._ncnn_layers)}"
        words = [kind, self._blob, len(inputs), 1, *inputs, self._blob]
        pairs = (f"{key}={value}" for key, value in settings.items())
        self._ncnn_layers.append(" ".join(map(str, itertools.chain(words, pairs))))


def perceptron(sizes: tuple[int, ...], activation: str) -> Network:
    network = Network(Box(sizes[:1]))
    for size in sizes[1:-1]:
        network.dense(size, activation)
    network.dense(sizes[-1])
    return network


def nature_cnn() -> Network:
    network = Network(Box((4, 84, 84), 0, 255, "uint8"))
    network.divide(255.0)
    for channels, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        network.convolve(channels, size, stride)
    network.flatten()
    network.dense(512, "Relu")
    network.dense(6)
    return network


def attention() -> Network:
    """An embedding, one block of four heads with its two normalisations, a mean and a head."""
    network = Network(Box((32, 64)))
    network.dense(64, "Relu")
    network.normalize()
    network.attend(heads=4)
    network.normalize()
    network.average()
    network.dense(64, "Relu")
    network.dense(3)
    return network
