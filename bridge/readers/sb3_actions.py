"""From an output of a Stable-Baselines3 network to the actions that `predict` gives."""

from bridge.errors import BridgeError
from bridge.models import OnnxModel, Port
from bridge.readers.actions import (
    LOGITS,
    Q_VALUES,
    TRAINED_SPACE,
    Decoded,
    Leaves,
    chosen_indices,
    finished_choices,
    raw_actions,
)
from bridge.readers.arguments import ACTION_SPACE, check_bounded, describe, is_continuous
from bridge.readers.observations import is_categorical
from bridge.readers.sb3_networks import Sb3Head
from bridge.readers.structure import is_linear, measured, source
from bridge.spec import Box, Expose, MultiBinary, Rule


def decode_output(
    model: OnnxModel, head: Sb3Head, port: Port, leaves: Leaves, *, clipped: bool = True
) -> Decoded:
    """Cut `port` into `leaves`, in order. Without `clipped`, training left its means unbounded."""
    spaces = leaves.values()
    if head.kind == "Q" and [is_categorical(s) and s.size for s in spaces] != [1]:
        raise _mismatch(head, leaves, "the values of one Discrete")
    output, tail = measured(model, port.name), source(model, port.name)
    if (head.kind == "actor" or tail.op_type == "Tanh") and not all(map(is_continuous, spaces)):
        raise _mismatch(head, leaves, "continuous numbers (a float Box)")
    scores = Q_VALUES if head.kind == "Q" else LOGITS
    if tail.op_type == "Round" and source(model, tail.input[0]).op_type == "Sigmoid":
        check_switches(head, leaves)
        logits = Expose(f"{port.name}_logits", "Sigmoid", "input", port.name)
        return finished_choices(output, leaves, logits)
    if port.dtype.kind in "iu":
        return chosen_indices(model, output, leaves, scores)
    if tail.op_type != "Tanh" and not is_linear(model, tail):
        raise BridgeError(
            f"expected the output {port} to come from the last layer, its tanh or its choice, got "
            f"it from {tail.op_type or 'an input'}. If the wrapper finishes the action itself, say "
            "so with `policy-bridge init --layout`; or export the checkpoint with `policy-bridge "
            "export`."
        )
    if any(isinstance(space, Box) and not is_continuous(space) for space in spaces):
        raise _mismatch(head, leaves, "means for a float Box, or scores for choices")
    rules: tuple[Rule, ...] = ("clip",) if clipped else ()
    if head.kind == "actor" or tail.op_type == "Tanh":
        check_bounded(leaves)
        rules = ("rescale",) if tail.op_type == "Tanh" else ("tanh", "rescale")
    return raw_actions(output, leaves, rules, scores=scores)


def check_switches(head: Sb3Head, leaves: Leaves) -> None:
    if not all(isinstance(space, MultiBinary) for space in leaves.values()):
        raise _mismatch(head, leaves, "switches (MultiBinary)")


def _mismatch(head: Sb3Head, leaves: Leaves, holds: str) -> BridgeError:
    return BridgeError(
        f"{ACTION_SPACE}: expected a space for {holds}, which this export of the {head.kind} head "
        f"gives, got {describe(leaves)}. {TRAINED_SPACE}"
    )
