"""What readers ask of a graph's structure; its inner tensors are renamed with each export."""

import math
import re

import onnx

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel
from bridge.models.graphs import SHAPE_OPS, upstream
from bridge.spec import Output

# They move or retype numbers without changing them.
PASSIVE_OPS = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Slice", "Split", "Cast"}
)


def weights_matching(model: OnnxModel, pattern: str) -> list[str]:
    """The names of weights in which the regular expression `pattern` is found."""
    # torch stores equal weights once, and keeps the other names on Identity nodes.
    copies = [
        node.output[0]
        for node in model.proto.graph.node
        if node.op_type == "Identity" and any(name in model.initializers for name in node.input)
    ]
    return [name for name in (*model.initializers, *copies) if re.search(pattern, name)]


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


def is_linear(model: OnnxModel, node: onnx.NodeProto) -> bool:
    """Whether `node` ends a dense layer with no activation, clipped or not."""
    if node.op_type == "Clip":
        node = source(model, node.input[0])
    if node.op_type == "Add":
        return any(source(model, name).op_type == "MatMul" for name in node.input)
    # The dynamo exporter drops a bias that is all zeros.
    return node.op_type in ("Gemm", "MatMul")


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
    first = 0 if unbatched_size(model) else 1
    return [math.prod(s if is_alone and len(s) == 1 else s[first:]) for s in shapes]


def unbatched_size(model: OnnxModel) -> int | None:
    """The length of the only input, if it is one agent's vector with no batch axis."""
    match [port.shape for port in model.inputs]:
        case [(int(size),)] if all(port.shape[:1] != (size,) for port in model.outputs):
            return size
    return None


def measured(model: OnnxModel, output: str, *, batch: int = 1) -> Output:
    return Output(output, *widths(model, [output], batch=batch))


def check_deterministic(model: OnnxModel, outputs: list[str], fix: str) -> None:
    """Refuse outputs that are drawn inside the graph."""
    if random_ops := model.random_ops_before(outputs):
        raise BridgeError(
            f"expected a deterministic graph, got one that samples with {listing(random_ops)}, "
            f"so the same observation would give different actions. {fix}"
        )
