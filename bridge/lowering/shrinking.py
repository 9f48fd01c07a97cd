"""Guesses at a graph for one agent, from a graph with a larger batch built into its constants.

A constant that equals the batch size may mean something else, so each guess must be verified.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import onnx

from bridge.arrays import Array
from bridge.models.graphs import SHAPE_OPS, constant_value, upstream

_SHAPE_INPUT = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0}
# Their other inputs are indices or axes, never sizes.
_ONLY_FIRST_INPUT = {"Gather", "Slice", "Squeeze", "Unsqueeze"}
_MOST_GUESSES = 64

_Replacement = tuple[int, int, Array]  # a node's index, one of its inputs, and its new value


def single_agent_guesses(model: onnx.ModelProto, batch: int) -> Iterator[onnx.ModelProto]:
    """The graph as it is, then with every possible batch size set to 1, then with fewer."""
    yield model
    replacements = list(_replacements(model.graph, batch)) if batch > 1 else []
    choices = (
        chosen
        for count in range(len(replacements), 0, -1)
        for chosen in itertools.combinations(replacements, count)
    )
    for chosen in itertools.islice(choices, _MOST_GUESSES):
        guess = onnx.ModelProto()
        guess.CopyFrom(model)
        for index, position, value in chosen:
            name = guess.graph.node[index].input[position] = f"one agent/{index}/{position}"
            guess.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
        yield guess


def _replacements(graph: onnx.GraphProto, batch: int) -> Iterator[_Replacement]:
    shapes = [
        node.input[_SHAPE_INPUT[node.op_type]]
        for node in graph.node
        if node.op_type in _SHAPE_INPUT
    ]
    computing_shapes = {node.output[0] for node in upstream(graph, shapes, stop_at=SHAPE_OPS)}
    for index, node in enumerate(graph.node):
        for position, name in enumerate(node.input):
            value = constant_value(graph, name) if node.op_type != "Identity" else None
            if value is None or not value.size:
                continue
            if value.dtype == np.int64 and value.ndim < 2:
                is_size = _SHAPE_INPUT.get(node.op_type) == position or (
                    node.output[0] in computing_shapes
                    and not (position and node.op_type in _ONLY_FIRST_INPUT)
                )
                if is_size and (found := np.flatnonzero(value == batch)).size:
                    shrunk = value.copy()
                    shrunk.flat[found[0]] = 1
                    yield index, position, shrunk
            elif batch in value.shape[:-1][:2]:
                first = value.take([0], axis=value.shape.index(batch))
                if (value == first).all():
                    yield index, position, first
