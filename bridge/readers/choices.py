"""Choices in whatever form a wrapper left them: scores, probabilities, indices or one-hot marks."""

from msgspec.structs import replace

from bridge.errors import BridgeError
from bridge.models import OnnxModel, Port
from bridge.readers.actions import LOGITS, NO_SCORES, Decoded, finished_actions, raw_actions
from bridge.readers.arguments import Leaves, is_categorical, wrong_actions
from bridge.readers.structure import (
    CLIPPING_OPS,
    measured,
    nearest,
    ops_after_layer,
    source,
    widths,
)
from bridge.spec import Expose, Output, Sampling, Unavailable

_ORDER_KEEPING_OPS = CLIPPING_OPS | {"Concat", "LogSoftmax", "ReduceLogSumExp", "Sub"}
_NO_LOGITS = Unavailable("the export holds probabilities in a form whose logits were not found")


def read_choices(
    model: OnnxModel, port: Port, leaves: Leaves, sampling: Sampling = LOGITS
) -> Decoded:
    """An output that holds nothing but the Discretes and MultiDiscretes of `leaves`."""
    if not all(map(is_categorical, leaves.values())):
        expected = f"choices (Discrete or MultiDiscrete), which the output {port} holds"
        raise wrong_actions(expected, leaves)
    output, ops = measured(model, port.name), ops_after_layer(model, port.name)
    if is_one_hot(model, port) and output.width != sum(s.size for s in leaves.values()):
        return _one_hot(model, output, leaves, sampling)
    if port.dtype.kind != "f" or "ArgMax" in ops:
        return chosen_indices(model, output, leaves, sampling)
    if ops <= _ORDER_KEEPING_OPS:
        return raw_actions(output, leaves, scores=sampling)
    if ops - _ORDER_KEEPING_OPS != {"Softmax"}:
        raise BridgeError(
            f"expected the output {port} to hold the last layer's scores or a choice among them, "
            f"but {', '.join(sorted(ops))} follow that layer. Say what it holds with "
            "`policy-bridge init --layout`."
        )
    logits = _scores_behind(model, output, leaves, "Softmax")
    return raw_actions(output, leaves, scores=_NO_LOGITS).with_scores(logits, sampling)


def is_one_hot(model: OnnxModel, port: Port) -> bool:
    """Whether an output with a number for each choice marks one, rather than ranking them."""
    marking = {"OneHot", "Hardmax", "ArgMax"} & ops_after_layer(model, port.name)
    return port.dtype.kind != "f" or bool(marking) or source(model, port.name).op_type == "Equal"


def _one_hot(model: OnnxModel, output: Output, leaves: Leaves, sampling: Sampling) -> Decoded:
    found = (_scores_behind(model, output, leaves, op) for op in ("ArgMax", "ReduceMax", "Hardmax"))
    decoded = raw_actions(output, leaves)
    if scores := next(filter(None, found), None):
        return decoded.with_scores(scores, sampling)
    marked = (replace(a, rules=("one_hot",), sampling=NO_SCORES) for a in decoded.actions)
    return Decoded(output, tuple(marked))


def chosen_indices(model: OnnxModel, output: Output, leaves: Leaves, sampling: Sampling) -> Decoded:
    """Indices that the graph chooses itself. Masks and noise reach the scores before the choice."""
    if not all(map(is_categorical, leaves.values())):
        expected = "a space for indices (Discrete or MultiDiscrete)"
        raise wrong_actions(f"{expected}, which the output {output.name!r} holds", leaves)
    decoded = finished_actions(output, leaves)
    return decoded.with_scores(_scores_behind(model, output, leaves, "ArgMax"), sampling)


def _scores_behind(model: OnnxModel, output: Output, leaves: Leaves, op: str) -> Expose | None:
    """The inputs of the last nodes of type `op`, if there is one for each branch of `leaves`."""
    nodes = nearest(model, op, output.name)
    branches = [size for space in leaves.values() for size in space.branches]
    if len(nodes) != len(branches):
        return None
    if (sizes := widths(model, [node.input[0] for node in nodes])) != branches:
        among = f"which the graph chooses among for {output.name!r}"
        raise wrong_actions(f"choices of the sizes {sizes}, {among}", leaves)
    # torch takes the mode of the probabilities; masks and noise need the logits before them.
    if all(source(model, node.input[0]).op_type == "Softmax" for node in nodes):
        op = "Softmax"
    return Expose(f"{output.name}_scores", op, "input", output.name)
