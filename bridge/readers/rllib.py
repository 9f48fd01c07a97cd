"""An RLModule of RLlib's new API stack, exported bare or in a wrapper."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel, Port
from bridge.readers.actions import Q_VALUES, Decoded, pair_outputs
from bridge.readers.actors import head_outputs, read_means
from bridge.readers.arguments import (
    ALGORITHM,
    OBSERVATION_SPACE,
    STATISTICS,
    TRAINED_BOUNDS,
    Leaves,
    check_bounded,
    required_actions,
)
from bridge.readers.assembly import assemble
from bridge.readers.choices import read_choices
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.memory import paired_state, state_inputs
from bridge.readers.observations import Wiring, wire_by_name
from bridge.readers.rllib_spaces import (
    distribution_inputs,
    distribution_width,
    sorted_keys,
    unsquashing,
    wire_flattened,
)
from bridge.readers.structure import (
    CLIPPING_OPS,
    last_layers,
    measured,
    ops_after_layer,
    source,
    weights_matching,
    widths,
)
from bridge.spec import Box, ConstantInput, Expose, NamedSpaces, Output, Rule, Spec

_POLICY, _ADVANTAGES = r"(^|\.)pi\.net\.mlp\.\d+\.", r"(^|\.)af\.net\.mlp\.\d+\."
HEAD = f"{_POLICY}|{_ADVANTAGES}"
_DISTRIBUTION = "action_dist_inputs"
_SQUASHED: tuple[Rule, ...] = ("tanh", "rescale")
_ALGORITHMS = {
    "PPO": ("ppo", "appo", "impala", "bc", "marwil"),
    "SAC": ("sac", "cql"),
    "DQN": ("dqn",),
}
# The head cuts its results in two, clips the log_std, and joins them again.
_HEAD_OPS = CLIPPING_OPS | {"Concat"}


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    if head := weights_matching(model, HEAD):
        return Claim("RLlib", f"the weight {head[0]!r}", read_module)
    if _DISTRIBUTION in model.output_names:
        return NearMiss(
            f"It has RLlib's output {_DISTRIBUTION!r}, but not the weights of a default RLModule, "
            "'pi.net.mlp'. For a PPO module of your own, the layout is means-spreads-logits, with "
            "a Dict's keys sorted, and the rule is rescale."
        )
    return None


def read_module(
    model: OnnxModel, given: LoadArguments, exporter: str = "RLlib", placeholder: str | None = None
) -> Spec:
    """`placeholder` names an input that the wrapper added, and hands back as its last output."""
    spaces = required_actions(given, exporter)
    algorithm = _algorithm(model, given.algorithm, spaces.leaves)
    pairs = {name: output for name, output in paired_state(model).items() if name != placeholder}
    ports = [port for port in model.inputs if port.name not in (*pairs, placeholder)]
    wiring = _wire(ports, given.observations, is_recurrent=bool(pairs))
    return assemble(
        f"{exporter} ({algorithm})",
        wiring,
        spaces,
        _decode(model, head_outputs(model, HEAD), spaces, algorithm),
        _assumptions(algorithm, spaces, given, wiring),
        other_inputs=(
            *state_inputs(model.inputs, pairs),
            *([ConstantInput(placeholder)] if placeholder else []),
        ),
    )


def _algorithm(model: OnnxModel, said: str | None, leaves: Leaves) -> str:
    marks = {"DQN": _ADVANTAGES, "SAC": r"(^|\.)pi_encoder\.", "PPO": r"(^|\.)encoder\."}
    shown = [kind for kind, mark in marks.items() if weights_matching(model, mark)][:1]
    possible = shown or ["PPO", "SAC"]
    if fitting := [kind for kind in possible if said in _ALGORITHMS[kind]]:
        return fitting[0]
    if said is None and (shown or all(space.branches for space in leaves.values())):
        return possible[0]
    names = [name for kind in possible for name in _ALGORITHMS[kind]]
    raise BridgeError(
        f"{ALGORITHM}: expected one of {listing(names)}, as its weights suggest, got "
        f"{said or 'none'}. Give the algorithm that trained it, since SAC's mean needs a tanh."
    )


def _wire(ports: Sequence[Port], given: NamedSpaces | None, *, is_recurrent: bool) -> Wiring:
    if is_recurrent:
        ports = [_without_time_axis(port, given) for port in ports]
    by_name = {port.name: port for port in ports}
    if len(ports) != 1 or (given and list(given.leaves) == list(by_name)):
        return wire_by_name(by_name, given)
    if given is None and ports[0].name.isidentifier():
        return wire_by_name(by_name, None)
    return wire_flattened(ports[0], given)


def _without_time_axis(port: Port, given: NamedSpaces | None) -> Port:
    """A recurrent module takes [batch, time, ...], unless the wrapper adds that axis itself."""
    is_whole = given and any(s.array_shape == port.row_shape for s in given.leaves.values())
    if is_whole or len(port.shape) < 3 or port.shape[1] not in (1, None):
        return port
    return Port(port.name, port.dtype, (port.shape[0], *port.shape[2:]))


def _decode(
    model: OnnxModel, ports: Sequence[Port], spaces: NamedSpaces, algorithm: str
) -> list[Decoded]:
    leaves = spaces.leaves
    if algorithm == "DQN":
        return [read_choices(model, ports[0], leaves, Q_VALUES)]
    whole = [port for port in ports if _is_distribution(model, port, leaves)]
    if not whole:
        pairs = pair_outputs(ports, leaves, by_position=False)
        return [_one_action(model, port, own, algorithm) for port, own in pairs]
    in_order = {name: leaves[name] for name in sorted_keys(spaces)}
    decoded = distribution_inputs(measured(model, whole[-1].name), in_order)
    return [_squashed(decoded, leaves) if algorithm == "SAC" else decoded]


def _is_distribution(model: OnnxModel, port: Port, leaves: Leaves) -> bool:
    """Whether `port` holds all that the head gives, and not one action's share of it."""
    if port.name == _DISTRIBUTION:
        return True
    if port.dtype.kind != "f" or not ops_after_layer(model, port.name) <= _HEAD_OPS:
        return False
    width, head_width = widths(model, [port.name, last_layers(model, port.name)[0].output[0]])
    # With free_log_std the head gives only means, which a wrapper may return under its key.
    is_named = port.name in ("action", *leaves)
    fits = width == sum(map(distribution_width, leaves.values()))
    return width >= head_width and (fits or not is_named)


def _squashed(decoded: Decoded, leaves: Leaves) -> Decoded:
    check_bounded(leaves)
    actions = (a if a.space.branches else replace(a, rules=_SQUASHED) for a in decoded.actions)
    return Decoded(decoded.output, tuple(actions), decoded.edits)


def _one_action(model: OnnxModel, port: Port, leaves: Leaves, algorithm: str) -> Decoded:
    boxes = [space for space in leaves.values() if isinstance(space, Box)]
    if not boxes:
        return read_choices(model, port, leaves)
    ops = ops_after_layer(model, port.name)
    is_rescaled = source(model, port.name).op_type in CLIPPING_OPS and {"Mul", "Div"} & ops
    if not is_rescaled:
        rules = _SQUASHED if algorithm == "SAC" else unsquashing(boxes[0])
        return read_means(model, port, leaves, rules, _HEAD_OPS)
    decoded = read_means(model, port, leaves, ())
    if algorithm != "SAC" or "Tanh" in ops:
        return decoded
    # The wrapper rescaled SAC's mean without its tanh, so the mean is read from the head.
    head = last_layers(model, port.name)[0]
    if head.op_type != "Gemm":
        raise BridgeError(
            f"the output {port} is SAC's mean rescaled without its tanh, which is not the action "
            f"of training. Export the module with the output {_DISTRIBUTION!r}."
        )
    means = Expose(f"{port.name}_head", "Gemm", "output", port.name)
    actions = tuple(replace(action, output=means.name) for action in decoded.actions)
    output = Output(means.name, *widths(model, [head.output[0]]))
    return _squashed(Decoded(output, actions, (means,)), leaves)


def _assumptions(
    algorithm: str, spaces: NamedSpaces, given: LoadArguments, wiring: Wiring
) -> Iterator[str]:
    if not given.statistics:
        yield f"No connector normalised observations. For a MeanStdFilter, give {STATISTICS}."
    if given.observations is None and len(wiring.inputs) == 1:
        yield (
            "The input is the whole observation: several keys are joined in sorted order, with "
            f"choices one-hot. To have that done, give {OBSERVATION_SPACE}."
        )
    if all(space.branches for space in spaces.leaves.values()):
        return
    yield TRAINED_BOUNDS
    if algorithm == "SAC":
        yield (
            "The action is the tanh of the mean, as in training. RLlib's own explore=False leaves "
            "the tanh out, so a trace of its evaluation differs."
        )
    else:
        yield "normalize_actions was on, as by default: means are rescaled to the bounds."
