"""Sampling within a baked graph, for a runtime that feeds no noise."""

import numpy as np
import onnx

from bridge.lowering import NoiseInputs, Value
from bridge.noise import Distribution

# A logarithm needs a uniform draw that is neither 0 nor 1.
_MARGIN = 2**-24


class DrawnNoise(NoiseInputs):
    """Draws with the runtime's own generator, so no seed repeats it."""

    def draw(self, stream: int, distribution: Distribution, size: int) -> Value:
        builder = self._builder
        op = "RandomNormalLike" if distribution == "normal" else "RandomUniformLike"
        like = builder.tensor(np.zeros(size, np.float32), (size,))
        drawn = builder.node(op, [like], (size,), np.float32)
        if distribution in ("normal", "uniform"):
            return drawn

        def log(value: Value) -> Value:
            return builder.elementwise("Log", value)

        uniform = builder.clip(drawn, _MARGIN, 1 - _MARGIN)
        if distribution == "gumbel":
            return builder.elementwise("Neg", log(builder.elementwise("Neg", log(uniform))))
        return log(builder.divide(uniform, builder.subtract(np.ones(1, np.float32), uniform)))


def merge_duplicates(model: onnx.ModelProto) -> onnx.ModelProto:
    """Keep one of each equal weight and node, so that a policy lowered twice runs once."""
    graph, ports = model.graph, {port.name for port in model.graph.output}
    first: dict[object, str] = {}
    kept: dict[str, str] = {}
    for weight in graph.initializer:
        key: object = weight.data_type, tuple(weight.dims), weight.raw_data
        kept[weight.name] = first.setdefault(key, weight.name)
    for node in graph.node:
        node.input[:] = [kept.get(name, name) for name in node.input]
        key = node.op_type, tuple(node.input), tuple(a.SerializeToString() for a in node.attribute)
        is_own = node.op_type.startswith("Random") or node.output[0] in ports
        kept[node.output[0]] = node.output[0] if is_own else first.setdefault(key, node.output[0])
    weights = [weight for weight in graph.initializer if kept[weight.name] == weight.name]
    nodes = [node for node in graph.node if kept[node.output[0]] == node.output[0]]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, weights))
    return model
