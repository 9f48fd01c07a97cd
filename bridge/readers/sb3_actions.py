"""From an output of a Stable-Baselines3 network to the actions that `predict` gives."""

from msgspec.structs import replace

from bridge.errors import BridgeError
from bridge.models import OnnxModel, Port
from bridge.readers.actions import LOGITS, Q_VALUES, Decoded, finished_actions, raw_actions
from bridge.readers.arguments import (
    Leaves,
    check_bounded,
    is_categorical,
    is_continuous,
    wrong_actions,
)
from bridge.readers.choices import chosen_indices
from bridge.readers.sb3_networks import Sb3Head
from bridge.readers.structure import is_linear, measured, source, widths
from bridge.spec import Box, Expose, ExposeWeight, MultiBinary, Reading, Rule, Unavailable

_LOG_STD, _MEAN = "exposed_log_std", "exposed_mean"
_STATE_DEPENDENT = Unavailable("gSDE keeps its noise from step to step, which a seed cannot give")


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
        return finished_actions(output, leaves).with_scores(logits)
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
    expected = f"a space for {holds}, which this export of the {head.kind} head gives"
    return wrong_actions(expected, leaves)


def with_spread(model: OnnxModel, head: Sb3Head, decoded: Decoded) -> Decoded:
    """The same actions, with the log_std that some graphs keep but do not output."""
    actions, output = decoded.actions, decoded.output
    if any(action.space.branches for action in actions):
        return decoded
    parameters = [name for name in model.initializers if name.split(".")[-1] == "log_std"]
    shapes = [tuple(model.initializers[name].dims) for name in parameters]
    if any(len(shape) == 2 for shape in shapes):
        return Decoded(output, tuple(replace(a, sampling=_STATE_DEPENDENT) for a in actions))
    tail = source(model, output.name).op_type
    if head.kind == "policy" and shapes == [(output.width,)] and tail in ("Gemm", "Add", "MatMul"):
        return decoded.with_spread(_LOG_STD, ExposeWeight(_LOG_STD, parameters[0]))
    if head.kind == "actor" and tail == "Tanh" and _has_spread_layer(model, output.width):
        edits = (Expose(_MEAN, "Tanh", "input", output.name), Expose(_LOG_STD, "Clip", "output"))
        means = (replace(a, inner=Reading(_MEAN, a.columns, ("tanh", *a.rules))) for a in actions)
        return Decoded(output, tuple(means)).with_spread(_LOG_STD, *edits)
    return decoded


def _has_spread_layer(model: OnnxModel, width: int) -> bool:
    """Whether the graph's only Clip clamps an actor's log_std layer, kept there for its shape."""
    clips = [node for node in model.proto.graph.node if node.op_type == "Clip"]
    return (
        len(clips) == 1
        and any(name.endswith("log_std.weight") for name in source(model, clips[0].input[0]).input)
        and widths(model, [clips[0].output[0]]) == [width]
    )
