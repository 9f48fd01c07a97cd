"""Operators that only move numbers about."""

from collections.abc import Iterable, Mapping
from copy import deepcopy

import numpy as np
import onnx

from bridge.arrays import Array
from bridge.lowering.graph import element_type
from bridge.lowering.operators.call import Call, OperatorRule
from bridge.lowering.values import Rows, Value, around, flat, take
from bridge.models.sessions import open_session, run_session

# For each operator whose moves are fixed by constants: which inputs hold the numbers.
_MOVED_INPUTS = {
    **dict.fromkeys(("Slice", "Split", "Expand", "Tile", "DepthToSpace", "SpaceToDepth"), (0,)),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), (0,)),
    **dict.fromkeys(("ScatterND", "ScatterElements"), (0, 2)),
}
_LAST_EXACT_FLOAT32 = 2**24


def _unchanged(call: Call) -> list[Value]:
    return call.values[:1]


def _dropout(call: Call) -> list[Value]:
    if call.fixed(2, default=False):
        raise call.unforeseen("in training mode")
    return call.values[:1]


def _concat(call: Call) -> list[Value]:
    return [call.builder.concat(call.values, call.attributes["axis"])]


def _transpose(call: Call) -> list[Value]:
    reverse = range(len(call.values[0].shape))[::-1]
    return [call.builder.transpose(call.values[0], call.attributes.get("perm", reverse))]


def trace_moves(
    nodes: Iterable[onnx.NodeProto], seen: Mapping[str, Array], opset: int
) -> dict[str, Array]:
    """For each output of the nodes that only move numbers, the place that each came from.

    All of them run in one session, on the places of their inputs' numbers in `seen`.
    """
    copies, feeds = [], {}
    for node in nodes:
        moved = _MOVED_INPUTS.get(node.op_type, ()) if node.domain in ("", "ai.onnx") else ()
        if not 0 < sum(seen[node.input[n]].size for n in moved) <= _LAST_EXACT_FLOAT32:
            continue
        copies.append(copy := deepcopy(node))
        start = 0
        for position, name in enumerate(node.input):
            if name:
                feed = seen[name]
                if position in moved:
                    feed = np.arange(start, start + feed.size, dtype=np.float32).reshape(feed.shape)
                    start += feed.size
                copy.input[position] = f"{node.output[0]}/in/{position}"
                feeds[copy.input[position]] = feed
    names = [name for node in copies for name in node.output if name]
    if not names:
        return {}
    ports = [
        onnx.helper.make_tensor_value_info(name, element_type(feed.dtype), None)
        for name, feed in feeds.items()
    ]
    graph = onnx.helper.make_graph(
        copies, "moves", ports, [onnx.ValueInfoProto(name=n) for n in names]
    )
    opsets = [onnx.helper.make_opsetid("", opset)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    return dict(
        zip(names, run_session(open_session(model, optimize=False), None, feeds), strict=True)
    )


def _rearrange(call: Call) -> list[Value]:
    moved = _MOVED_INPUTS[call.node.op_type]
    for position in set(range(len(call.operands))) - set(moved):
        call.fixed(position)
    places = call.places()
    if call.attributes.get("reduction", b"none") != b"none" or call.node.output[0] not in places:
        raise call.unforeseen("with a reduction, or on more than 2^24 numbers")
    joined = call.builder.concat([flat(call.values[position]) for position in moved])
    return [take(joined, places[name]) for name in call.node.output if name]


def _gather(call: Call) -> list[Value]:
    table, indices = call.values
    if not isinstance(indices, Rows):
        return _rearrange(call)
    if isinstance(table, Rows) or call.attributes.get("axis", 0) % table.ndim:
        raise call.unforeseen("with indices that depend on the observations, unless on a table")
    builder = call.builder
    inputs = [builder.constant(table), builder.tensor(indices, (indices.size,))]
    return [builder.node("Gather", inputs, (indices.size, *table.shape[1:]), table.dtype)]


def _gather_elements(call: Call) -> list[Value]:
    data, indices = call.values
    if not isinstance(indices, Rows):
        return _rearrange(call)
    builder, axis = call.builder, call.attributes.get("axis", 0) % len(data.shape)
    if np.delete(data.shape, axis).tolist() != np.delete(indices.shape, axis).tolist():
        raise call.unforeseen("with indices for only a part of its input")
    stored, position = around(indices.shape, axis)
    inputs = [builder.tensor(data, around(data.shape, axis)[0]), builder.tensor(indices, stored)]
    return [builder.node("GatherElements", inputs, stored, data.dtype, axis=position + 1)]


def _one_hot(call: Call) -> list[Value]:
    builder, shape = call.builder, call.examples[0].shape
    axis = call.attributes.get("axis", -1) % len(shape)
    indices = builder.cast(call.values[0], np.int64).reshape((*shape[:axis], 1, *shape[axis + 1 :]))
    choices = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
    hot = builder.elementwise("Equal", indices, choices, dtype=bool)
    if call.opset >= 11:  # A negative index counts from the end.
        from_end = builder.elementwise("Equal", indices, choices - shape[axis], dtype=bool)
        hot = builder.elementwise("Or", hot, from_end)
    off, on = call.fixed(2)
    return [builder.add(builder.multiply(builder.cast(hot, on.dtype), on - off), off)]


def _pad(call: Call) -> list[Value]:
    builder, value = call.builder, call.values[0]
    rank = len(value.shape)
    pads = np.zeros((2, rank), np.int64)
    pads[:, list(call.fixed(3, default=range(rank)))] = np.reshape(call.fixed(1, "pads"), (2, -1))
    mode = call.attributes.get("mode", b"constant")
    if mode == b"wrap":
        raise call.unforeseen("in wrap mode")
    if not pads.any():
        return [value]
    # The one agent's own leading axis becomes the agents axis.
    skip = int(value.shape[0] == 1 and not pads[:, 0].any())
    inputs = [
        builder.tensor(value, value.shape[skip:]),
        builder.constant(np.pad(pads[:, skip:], ((0, 0), (1, 0))).ravel()),
        builder.constant(np.reshape(call.fixed(2, "value", 0), ()), value.dtype),
    ]
    return [builder.node("Pad", inputs, call.examples[0].shape[skip:], value.dtype, mode=mode)]


RULES: dict[str, OperatorRule] = {
    **dict.fromkeys(_MOVED_INPUTS, _rearrange),
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), _unchanged),
    "Concat": _concat,
    "Dropout": _dropout,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Transpose": _transpose,
}
