"""Finding the normaliser that a policy applies to its observations, and its statistics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike

from bridge.arrays import Array, to_plain
from bridge.models import Model, OnnxModel
from bridge.models.graphs import attributes, dependencies
from bridge.models.sessions import GraphError
from bridge.spec import Normalize, ObservationInput, Part, Spec
from bridge.spec.checks import encoded_shape

Normalizers = Mapping[str, Normalize]

# These operators pass their input's numbers on, unchanged and in order.
_PASSING = frozenset({"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})


@dataclass(frozen=True)
class _NormalizerNodes:
    """The nodes between the tensors `start` and `end`, which compute clip((x - mean) / std)."""

    start: str
    end: str
    mean: Array
    std: Array
    clip: float | None


def normalizer(mean: Array, std: Array, clip: float | None = None) -> Normalize:
    mean, std = (numbers.astype(np.float32).ravel() for numbers in (mean, std))
    return Normalize(tuple(to_plain(mean)), tuple(to_plain(std)), clip)


def normalizers_inside(model: Model | None, spec: Spec) -> Normalizers:
    """Training's statistics for each observation that the policy normalises by itself.

    The game must send these observations raw. Without `model`, only the Spec is read.
    """
    found = normalizers_by_origin(model, spec).values()
    return {name: step for steps in reversed(found) for name, step in steps.items()}


def normalizers_by_origin(model: Model | None, spec: Spec) -> dict[str, Normalizers]:
    """The same, under words that say where they were found. The sidecar's come first."""
    found: dict[str, Normalizers] = {
        "the sidecar's statistics": {
            entry.name: Normalize(entry.statistics.mean, entry.statistics.std)
            for entry in spec.observations
            if entry.statistics and min(entry.statistics.std) > 0
        },
        "the sidecar's normalize step": _in_steps(spec),
        "the model's own statistics": _in_graph(model, spec)
        if isinstance(model, OnnxModel)
        else {},
    }
    return {origin: normalizers for origin, normalizers in found.items() if normalizers}


def without_normalizers(model: OnnxModel, spec: Spec) -> OnnxModel | None:
    """A copy of the model that skips the normalisers in its graph; None if it has none."""
    if not (starts := {nodes.end: nodes.start for nodes, _ in _find_nodes(model, spec)}):
        return None
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for node in proto.graph.node:
        if node.output and node.output[0] in starts:
            inputs = [starts[node.output[0]]]
            node.CopyFrom(onnx.helper.make_node("Identity", inputs, node.output[:1]))
    return OnnxModel(model.path, proto)


def observation_inputs(spec: Spec) -> dict[str, ObservationInput]:
    return {port.name: port for port in spec.inputs if isinstance(port, ObservationInput)}


def _in_steps(spec: Spec) -> Normalizers:
    found: dict[str, Normalize] = {}
    for port in observation_inputs(spec).values():
        if port.steps and isinstance(step := port.steps[0], Normalize):
            found |= _by_observation(spec, port.parts, step.mean, step.std, step.clip)
        for part in port.parts:
            if part.steps and isinstance(part.steps[0], Normalize):
                found[part.observation] = part.steps[0]
    return {name: step for name, step in found.items() if name in spec.observation_spaces.leaves}


def _in_graph(model: OnnxModel, spec: Spec) -> Normalizers:
    ports = observation_inputs(spec)
    found: dict[str, Normalize] = {}
    for nodes, inputs in _find_nodes(model, spec):
        if not any(ports[name].steps for name in inputs):
            parts = [part for name in inputs for part in ports[name].parts]
            found |= _by_observation(spec, parts, nodes.mean, nodes.std, nodes.clip)
    return found


def _by_observation(
    spec: Spec, parts: Sequence[Part], mean: ArrayLike, std: ArrayLike, clip: float | None
) -> Normalizers:
    """The statistics of joined `parts`, for each observation that is joined as it comes."""
    spaces = spec.source_spaces
    ends = np.cumsum([math.prod(encoded_shape(part, spaces[part.observation])) for part in parts])
    if not {np.size(mean), np.size(std)} <= {1, ends[-1]}:
        return {}
    means, stds = (np.split(np.resize(n, ends[-1]), ends[:-1]) for n in (mean, std))
    return {
        part.observation: normalizer(own_mean, own_std, clip)
        for part, own_mean, own_std in zip(parts, means, stds, strict=True)
        if not part.steps and part.observation in spec.observation_spaces.leaves
    }


def _find_nodes(model: OnnxModel, spec: Spec) -> Iterator[tuple[_NormalizerNodes, list[str]]]:
    """Each normaliser in the graph, and the observation inputs whose joined numbers it takes."""
    ports = observation_inputs(spec)
    for node in model.proto.graph.node:
        inputs = _joined_inputs(model, node.input[0]) if node.op_type == "Sub" else []
        if inputs and set(inputs) <= ports.keys() and (nodes := _nodes_from(model, node)):
            yield nodes, inputs


def _nodes_from(model: OnnxModel, subtraction: onnx.NodeProto) -> _NormalizerNodes | None:
    end, mean = subtraction.output[0], _operand(model, subtraction)
    # Our exports subtract a large mean in two parts, since one float32 would round it.
    if (again := _consumer(model, end, "Sub")) and mean is not None:
        end, remainder = again.output[0], _operand(model, again)
        mean = None if remainder is None else mean + remainder
    scaling = _consumer(model, end, "Div", "Mul")
    scale = _operand(model, scaling) if scaling else None
    if mean is None or scaling is None or scale is None or not (scale > 0).all():
        return None
    end, clip = scaling.output[0], None
    while node := _consumer(model, end, "Clip", "Min", "Max"):
        operand = _operand(model, node)
        bound = attributes(node).get("max") if operand is None else operand.flat[0]
        end, clip = node.output[0], abs(float(bound)) if bound else None
    std = scale if scaling.op_type == "Div" else 1 / scale
    return _NormalizerNodes(subtraction.input[0], end, mean, std, clip)


def _joined_inputs(model: OnnxModel, tensor: str) -> list[str]:
    """The graph inputs whose numbers `tensor` holds unchanged; none if it holds anything else."""
    node = model.producer(tensor)
    if node is None:
        return [tensor]
    if node.op_type in _PASSING:
        return _joined_inputs(model, node.input[0])
    members = [_joined_inputs(model, name) for name in node.input if node.op_type == "Concat"]
    return [name for member in members for name in member] if all(members) else []


def _consumer(model: OnnxModel, tensor: str, *ops: str) -> onnx.NodeProto | None:
    nodes = model.proto.graph.node
    return next((n for n in nodes if n.op_type in ops and n.input[0] == tensor), None)


def _operand(model: OnnxModel, node: onnx.NodeProto) -> Array | None:
    """The node's second input, if it is a constant or is computed from constants alone."""
    if len(node.input) < 2 or not (tensor := node.input[1]):
        return None
    if (stored := model.constant(tensor)) is not None:
        return stored.astype(float)
    if dependencies(model.proto.graph, [tensor]).intersection(model.input_names):
        return None
    try:
        return np.asarray(model.evaluate([tensor])[0], float)
    except GraphError:
        return None
