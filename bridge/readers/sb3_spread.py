"""The spread of continuous actions, which some Stable-Baselines3 graphs keep but do not output."""

from msgspec.structs import replace

from bridge.models import OnnxModel
from bridge.readers.actions import Decoded
from bridge.readers.sb3_networks import Sb3Head
from bridge.readers.structure import source, weights_matching, widths
from bridge.spec import Columns, Edit, Expose, ExposeWeight, Normal, Reading, Unavailable

_LOG_STD, _MEAN = "exposed_log_std", "exposed_mean"
_STATE_DEPENDENT = Unavailable("gSDE keeps its noise from step to step, which a seed cannot give")


def with_spread(model: OnnxModel, head: Sb3Head, decoded: Decoded) -> Decoded:
    """The same actions, made fit for sampling where the graph holds their spread."""
    actions, output = decoded.actions, decoded.output
    if any(action.space.branches for action in actions):
        return decoded
    parameters = [
        name for name in weights_matching(model, r"(^|\.)log_std$") if name in model.initializers
    ]
    shapes = [tuple(model.initializers[name].dims) for name in parameters]
    if any(len(shape) == 2 for shape in shapes):
        return Decoded(output, tuple(replace(a, sampling=_STATE_DEPENDENT) for a in actions))
    tail = source(model, output.name).op_type
    edits: tuple[Edit, ...]
    if head.kind == "policy" and shapes == [(output.width,)] and tail in ("Gemm", "Add", "MatMul"):
        edits = (ExposeWeight(_LOG_STD, parameters[0]),)
    elif head.kind == "actor" and tail == "Tanh" and _has_spread_layer(model, output.width):
        edits = (Expose(_MEAN, "Tanh", "input", output.name), Expose(_LOG_STD, "Clip", "output"))
        actions = tuple(
            replace(a, inner=Reading(_MEAN, a.columns, ("tanh", *a.rules))) for a in actions
        )
    else:
        return decoded
    sampled = (replace(a, sampling=Normal(Columns(_LOG_STD, a.columns))) for a in actions)
    return Decoded(output, tuple(sampled), edits)


def _has_spread_layer(model: OnnxModel, width: int) -> bool:
    """Whether the graph's only Clip clamps an actor's log_std layer, kept there for its shape."""
    clips = [node for node in model.proto.graph.node if node.op_type == "Clip"]
    return (
        len(clips) == 1
        and any(name.endswith("log_std.weight") for name in source(model, clips[0].input[0]).input)
        and widths(model, [clips[0].output[0]]) == [width]
    )
