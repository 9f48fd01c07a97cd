"""What readers ask of a graph's structure; its inner tensors are renamed with each export."""

import math
import re
from collections.abc import Collection, Iterable

import onnx

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel, Port
from bridge.models.graphs import SHAPE_OPS, in_running_order, reads, upstream
from bridge.spec import Output

# They move or retype numbers without changing them.
PASSIVE_OPS = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Slice", "Split", "Cast"}
)
CLIPPING_OPS = frozenset({"Clip", "Min", "Max"})
_PRODUCTS = frozenset({"Gemm", "MatMul"})


def weights_matching(model: OnnxModel, pattern: str) -> list[str]:
    """The names of weights in which the regular expression `pattern` is found."""
    return [name for name in model.weights if re.search(pattern, name)]


def source(model: OnnxModel, tensor: str, through: frozenset[str] = PASSIVE_OPS) -> onnx.NodeProto:
    """The last node that computed `tensor`; an empty node if it is an input or a weight."""
    # Bounded, so that a malformed graph with a cycle cannot hang us.
    for _ in model.proto.graph.node:
        node = model.producer(tensor)
        if node is None:
            break
        if node.op_type not in through or not node.input:
            return node
        tensor = node.input[0]
    return onnx.NodeProto()


def origins(model: OnnxModel, tensors: Iterable[str], through: Collection[str]) -> set[str]:
    """`tensors`, and those that reach them by no other nodes than `through`."""
    found, pending = set(), list(tensors)
    while pending:
        if (name := pending.pop()) and name not in found:
            found.add(name)
            if (node := model.producer(name)) and node.op_type in through:
                pending += node.input if node.op_type == "Concat" else node.input[:1]
    return found


def is_linear(model: OnnxModel, node: onnx.NodeProto) -> bool:
    """Whether `node` ends a dense layer with no activation, clipped or not."""
    if node.op_type == "Clip":
        node = source(model, node.input[0])
    if node.op_type == "Add":
        return any(source(model, name).op_type == "MatMul" for name in node.input)
    # The dynamo exporter drops a bias that is all zeros.
    return node.op_type in ("Gemm", "MatMul")


def _back_to_layers(model: OnnxModel, tensor: str) -> list[onnx.NodeProto]:
    stops = {*_PRODUCTS, *SHAPE_OPS, "LSTM", "GRU", "RNN"}
    return upstream(model.proto.graph, [tensor], stop_at=stops)


def last_layers(model: OnnxModel, tensor: str) -> list[onnx.NodeProto]:
    """The matrix products of the last dense layers before `tensor`."""
    return [node for node in _back_to_layers(model, tensor) if node.op_type in _PRODUCTS]


def outputs_of_layer(model: OnnxModel, pattern: str) -> list[Port]:
    """The outputs whose last dense layer has a weight or a bias that matches `pattern`."""
    weights = set(weights_matching(model, pattern))
    return [
        port
        for port in model.outputs
        if any(weights.intersection(node.input) for node in _back_to_layers(model, port.name))
    ]


def ops_after_layer(model: OnnxModel, tensor: str) -> set[str]:
    """The operators that change the last dense layer's results on their way to `tensor`."""
    products: set[str] = set()
    results: set[str] = set()
    found = set()
    for node in in_running_order(_back_to_layers(model, tensor)):
        if node.op_type == "MatMul":
            products.update(node.output)
        if node.op_type in _PRODUCTS or (node.op_type == "Add" and products & set(node.input)):
            results.update(node.output)
        elif node.op_type not in SHAPE_OPS and results.intersection(reads(node)):
            results.update(node.output)
            found.add(node.op_type)
    return found - PASSIVE_OPS - {"Gather", "Transpose"}


def nearest(model: OnnxModel, op: str, before: str) -> list[onnx.NodeProto]:
    """The nodes that an `Expose` edit with this `op` and `before` finds, in its order."""
    nodes = upstream(model.proto.graph, [before], stop_at={op, *SHAPE_OPS})
    return [node for node in nodes if node.op_type == op]


def widths(model: OnnxModel, tensors: list[str], *, batch: int = 1) -> list[int]:
    """How many numbers each tensor holds for one agent, from a run: declarations can be wrong."""
    # In a graph for one agent, a tensor of one axis may have lost its batch axis.
    is_alone = batch == 1 and all(
        port.shape[:1] in ((), (1,), (None,)) for port in model.inputs if len(port.shape) != 3
    )
    shapes = map(model.measure(tensors, batch=batch).__getitem__, tensors)
    first = 0 if model.is_unbatched else 1
    return [math.prod(s if is_alone and len(s) == 1 else s[first:]) for s in shapes]


def batched_inputs(model: OnnxModel) -> list[Port]:
    """The inputs, each with a batch axis even if the file has none."""
    extra = (1,) if model.is_unbatched else ()
    return [Port(port.name, port.dtype, (*extra, *port.shape)) for port in model.inputs]


def measured(model: OnnxModel, output: str, *, batch: int = 1) -> Output:
    return Output(output, *widths(model, [output], batch=batch))


def check_deterministic(model: OnnxModel, outputs: list[str], fix: str) -> None:
    """Refuse outputs that are drawn inside the graph."""
    if random_ops := model.random_ops_before(outputs):
        raise BridgeError(
            f"expected a deterministic graph, got one that samples with {listing(random_ops)}, "
            f"so the same observation would give different actions. {fix}"
        )
