"""Freeing the batch axis: write the network again, node by node, for any number of agents.

One run for one agent shows the shape of every tensor and the value of every constant one, shape
arithmetic included. Each remaining node is then written by its operator's rule, with the agents
on axis 0. So each agent gets the answer that it would get alone, whatever the file declared.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from bridge.lowering.builder import Builder
from bridge.lowering.operators import RULES, Call
from bridge.lowering.operators.movement import trace_moves
from bridge.lowering.original_network import Tensors
from bridge.lowering.values import Rows, Value
from bridge.models.graphs import (
    SHAPE_OPS,
    attributes,
    extract,
    in_running_order,
    opset,
    reads,
    upstream,
)
from bridge.models.sessions import open_session, run_session

# Given the name and size of a tensor of zeros, what to put in its place, if anything.
Substitute = Callable[[str, int], Value | None]


class SingleAgentRun:
    """The graph behind `tensors`, and what one run of it on `feeds` computed."""

    def __init__(self, model: onnx.ModelProto, tensors: Sequence[str], feeds: Tensors) -> None:
        self._opset = opset(model)
        while (simpler := _with_branches_taken(model, tensors, feeds)) is not None:
            model = simpler
        self._nodes = in_running_order(upstream(model.graph, tensors, stop_at=SHAPE_OPS))
        computed = [name for node in self._nodes for name in node.output if name]
        self._seen = _run(model, [*computed, *tensors], feeds)
        self._places = functools.cache(lambda: trace_moves(self._nodes, self._seen, self._opset))

    def emit(
        self, builder: Builder, inputs: Mapping[str, Value], substitute: Substitute | None = None
    ) -> Mapping[str, Value]:
        """Write the graph, and return its tensors. An input left out is as it was in the run."""
        values: dict[str, Value] = dict(self._seen)
        for name, value in inputs.items():
            if name in values:
                values[name] = value.reshape(values[name].shape)
        for node in self._nodes:
            example = self._seen.get(node.output[0])
            if substitute and isinstance(example, np.ndarray):
                replacement = substitute(node.output[0], example.size)
                if replacement is not None:
                    replacement = builder.cast(replacement, example.dtype)
                    values[node.output[0]] = replacement.reshape(example.shape)
                    continue
            varies = any(isinstance(values.get(name), Rows) for name in reads(node))
            if varies and node.op_type not in SHAPE_OPS:
                self._emit_node(builder, node, values)
        return values

    def _emit_node(self, builder: Builder, node: onnx.NodeProto, values: dict[str, Value]) -> None:
        operands = [values[name] if name else None for name in node.input]
        examples = [self._seen.get(name) for name in node.output]
        known = [example for example in examples if example is not None]
        call = Call(builder, node, self._opset, operands, known, self._places)
        if node.op_type not in RULES or node.domain not in ("", "ai.onnx"):
            raise call.unforeseen()
        results = RULES[node.op_type](call)
        for position, (name, example) in enumerate(zip(node.output, examples, strict=True)):
            if example is None or not example.size:
                continue
            if position < len(results):
                values[name] = results[position].reshape(example.shape)
            elif any(name in other.input for other in self._nodes):
                raise call.unforeseen(f"with its output {position} in use")


def _run(model: onnx.ModelProto, tensors: Sequence[str], feeds: Tensors) -> dict[str, Any]:
    """The values of `tensors`, and of the inputs and weights behind them."""
    probe = extract(model, tensors)
    graph = probe.graph
    used = {port.name: feeds[port.name] for port in graph.input}
    results = run_session(open_session(probe, optimize=False), None, used)
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return weights | used | dict(zip([port.name for port in graph.output], results, strict=True))


def _with_branches_taken(
    model: onnx.ModelProto, tensors: Sequence[str], feeds: Tensors
) -> onnx.ModelProto | None:
    """A copy without the If nodes that only ask about shapes, as a squeeze does, if it has any."""

    def is_settled(condition: str) -> bool:
        nodes = upstream(model.graph, [condition], stop_at=SHAPE_OPS)
        read = (name for node in nodes if node.op_type not in SHAPE_OPS for name in reads(node))
        return feeds.keys().isdisjoint([condition, *read])

    nodes = upstream(model.graph, tensors, stop_at=SHAPE_OPS)
    conditions = [n.input[0] for n in nodes if n.op_type == "If" and is_settled(n.input[0])]
    if not conditions:
        return None
    seen, simpler = _run(model, conditions, feeds), extract(model, tensors)
    graph = simpler.graph
    for node in [n for n in graph.node if n.op_type == "If" and n.input[0] in conditions]:
        branch = attributes(node)["then_branch" if seen[node.input[0]] else "else_branch"]
        graph.node.extend(branch.node)
        graph.initializer.extend(branch.initializer)
        for port, name in zip(branch.output, node.output, strict=True):
            graph.node.append(onnx.helper.make_node("Identity", [port.name], [name]))
        graph.node.remove(node)
    return simpler
