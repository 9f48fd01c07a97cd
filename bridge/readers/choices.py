"""Choices in whatever form a wrapper left them: scores, probabilities, indices or one-hot marks."""

from msgspec.structs import replace

from bridge.errors import BridgeError
from bridge.models import OnnxModel, Port
from bridge.readers.actions import (
    LOGITS,
    NO_SCORES,
    TRAINED_SPACE,
    Decoded,
    Leaves,
    chosen_indices,
    raw_actions,
    scores_behind,
)
from bridge.readers.arguments import ACTION_SPACE, describe
from bridge.readers.observations import is_categorical
from bridge.readers.structure import CLIPPING_OPS, measured, ops_after_layer, source
from bridge.spec import Expose, Output, Reading, Sampling, Unavailable

_KEEPING_ORDER = CLIPPING_OPS | {"Concat", "LogSoftmax", "ReduceLogSumExp", "Sub"}
_NO_LOGITS = Unavailable("the export holds probabilities in a form whose logits were not found")


def read_choices(
    model: OnnxModel, port: Port, leaves: Leaves, sampling: Sampling = LOGITS
) -> Decoded:
    """An output that holds nothing but the Discretes and MultiDiscretes of `leaves`."""
    if not all(map(is_categorical, leaves.values())):
        raise BridgeError(
            f"{ACTION_SPACE}: expected choices (Discrete or MultiDiscrete), which the output "
            f"{port} holds, got {describe(leaves)}. {TRAINED_SPACE}"
        )
    output, ops = measured(model, port.name), ops_after_layer(model, port.name)
    if is_one_hot(model, port) and output.width != sum(s.size for s in leaves.values()):
        return _marks(model, output, leaves, sampling)
    if port.dtype.kind != "f" or "ArgMax" in ops:
        return chosen_indices(model, output, leaves, sampling)
    if ops <= _KEEPING_ORDER:
        return raw_actions(output, leaves, scores=sampling)
    if ops - _KEEPING_ORDER != {"Softmax"}:
        raise BridgeError(
            f"expected the output {port} to hold the last layer's scores or a choice among them, "
            f"but {', '.join(sorted(ops))} follow that layer. Say what it holds with "
            "`policy-bridge init --layout`."
        )
    logits = scores_behind(model, output, leaves, "Softmax")
    return _with_scores(raw_actions(output, leaves), logits, sampling if logits else _NO_LOGITS)


def is_one_hot(model: OnnxModel, port: Port) -> bool:
    """Whether an output with a number for each choice marks one, rather than ranking them."""
    marking = {"OneHot", "Hardmax", "ArgMax"} & ops_after_layer(model, port.name)
    return port.dtype.kind != "f" or bool(marking) or source(model, port.name).op_type == "Equal"


def _marks(model: OnnxModel, output: Output, leaves: Leaves, sampling: Sampling) -> Decoded:
    found = (scores_behind(model, output, leaves, op) for op in ("ArgMax", "ReduceMax", "Hardmax"))
    decoded = raw_actions(output, leaves)
    if scores := next(filter(None, found), None):
        return _with_scores(decoded, scores, sampling)
    marked = (replace(a, rules=("one_hot",), sampling=NO_SCORES) for a in decoded.actions)
    return Decoded(output, tuple(marked))


def _with_scores(decoded: Decoded, scores: Expose | None, sampling: Sampling) -> Decoded:
    """The same choices, whose masks and noise apply to `scores` in the same columns."""
    actions = tuple(
        replace(a, inner=scores and Reading(scores.name, a.columns, a.rules), sampling=sampling)
        for a in decoded.actions
    )
    return Decoded(decoded.output, actions, (scores,) if scores else ())
