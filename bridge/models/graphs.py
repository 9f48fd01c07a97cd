"""Walking and trimming ONNX graphs."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import onnx

from bridge.arrays import Array

# They read only their input's shape, so no value flows through them.
SHAPE_OPS = frozenset({"Shape", "Size"})
_RANDOM_OPS = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
    | {"Multinomial", "Bernoulli"}
)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}


def opset(model: onnx.ModelProto) -> int:
    """The version of the standard operators that `model` uses."""
    return max(
        (int(o.version) for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0
    )


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The tensors that `node` reads, those of its If and Loop bodies included."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from reads(inner)
        yield from (port.name for port in attribute.g.output)


def upstream(
    graph: onnx.GraphProto, tensors: Iterable[str], *, stop_at: Collection[str] = ()
) -> list[onnx.NodeProto]:
    """The nodes that `tensors` depend on, in the order of a depth-first walk back.

    Nodes of a type in `stop_at` are listed, but the walk does not go through them.
    """
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    seen: dict[int, onnx.NodeProto] = {}
    pending = list(tensors)[::-1]
    while pending:
        index = makers.get(pending.pop())
        if index is None or index in seen:
            continue
        node = seen[index] = graph.node[index]
        if node.op_type not in stop_at:
            pending.extend(list(reads(node))[::-1])
    return list(seen.values())


def dependencies(
    graph: onnx.GraphProto, tensors: Collection[str], *, stop_at: Collection[str] = ()
) -> set[str]:
    """`tensors` and all that they are computed from, but for what nodes of `stop_at` read."""
    nodes = upstream(graph, tensors, stop_at=stop_at)
    return {*tensors, *(name for n in nodes if n.op_type not in stop_at for name in reads(n))}


def random_ops(graph: onnx.GraphProto, tensors: Iterable[str]) -> list[str]:
    """The types of the sampling nodes whose draws reach `tensors`."""
    found = set()
    for node in upstream(graph, tensors, stop_at=SHAPE_OPS):
        if node.op_type in _RANDOM_OPS:
            found.add(node.op_type)
        # Its third input is true in a module that was exported without eval().
        elif node.op_type == "Dropout" and any(
            np.any(constant_value(graph, name)) for name in node.input[2:]
        ):
            found.add("Dropout in training mode")
    return sorted(found)


def constant_value(graph: onnx.GraphProto, tensor: str) -> Array | None:
    """The value of an initializer or Constant node, seen through any Identity nodes."""
    for node in upstream(graph, [tensor]):
        if node.op_type == "Constant":
            (value,) = attributes(node).values()
            is_tensor = isinstance(value, onnx.TensorProto)
            return onnx.numpy_helper.to_array(value) if is_tensor else np.array(value)
        if node.op_type != "Identity":
            return None
        tensor = node.input[0]
    weight = next((weight for weight in graph.initializer if weight.name == tensor), None)
    return None if weight is None else onnx.numpy_helper.to_array(weight)


def in_running_order(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """`nodes` with each after those that it reads from; some exporters write them otherwise."""
    listed = list(nodes)
    makers = {name: index for index, node in enumerate(listed) for name in node.output if name}
    ordered: list[onnx.NodeProto] = []
    entered: set[int] = set()
    pending = [(index, False) for index in reversed(range(len(listed)))]
    while pending:
        index, inputs_done = pending.pop()
        if inputs_done:
            ordered.append(listed[index])
        elif index not in entered:
            entered.add(index)
            pending.append((index, True))
            pending.extend((makers[name], False) for name in reads(listed[index]) if name in makers)
    return ordered


def extract(model: onnx.ModelProto, outputs: Iterable[str]) -> onnx.ModelProto:
    """A copy with just what `outputs` need, and no declared shapes, which exporters get wrong."""
    wanted = list(dict.fromkeys(outputs))
    nodes = in_running_order(upstream(model.graph, wanted))
    used = dependencies(model.graph, wanted)
    weights = [tensor for tensor in model.graph.initializer if tensor.name in used]
    used -= {tensor.name for tensor in weights}
    graph = onnx.helper.make_graph(
        nodes,
        "extract",
        [
            onnx.helper.make_tensor_value_info(port.name, port.type.tensor_type.elem_type, None)
            for port in model.graph.input
            if port.name in used
        ],
        [onnx.ValueInfoProto(name=name) for name in wanted],
        weights,
    )
    # Version 4 is the first in which a weight need not also be listed as an input.
    ir_version = max(model.ir_version, 4)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=ir_version)
