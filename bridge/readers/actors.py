"""What the readers of libraries without an exporter share. They go by layers, not by ports."""

from collections.abc import Iterable, Sequence

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel, Port
from bridge.readers.actions import Decoded, Leaves, raw_actions
from bridge.readers.arguments import ACTION_SPACE, check_bounded, describe, is_continuous
from bridge.readers.assembly import assemble
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.memory import paired_state, state_inputs
from bridge.readers.observations import wire_in_order
from bridge.readers.structure import (
    CLIPPING_OPS,
    batched_inputs,
    check_deterministic,
    measured,
    ops_after_layer,
    outputs_of_layer,
)
from bridge.spec import NamedSpaces, Rule, Spec

WHERE_TO_FIND_ACTIONS = "the environment's action_space, with its bounds"
TRAINED_BOUNDS = "The given bounds of the actions are those of training."


def head_outputs(model: OnnxModel, layer: str) -> list[Port]:
    """The outputs of the layer whose weights match `layer`, other than random draws."""
    ports = outputs_of_layer(model, layer)
    if not ports:
        raise BridgeError(
            f"expected an output that comes from the policy's last layer, got "
            f"{listing(port.name for port in model.outputs)}. Export the actor's mean or logits."
        )
    if certain := [port for port in ports if not model.random_ops_before([port.name])]:
        return certain
    check_deterministic(model, [ports[0].name], "Export the mean or the logits, not a sample.")
    return ports


def read_means(
    model: OnnxModel,
    port: Port,
    leaves: Leaves,
    rules: tuple[Rule, ...],
    own_ops: Iterable[str] = (),
) -> Decoded:
    """Means that `rules` finish. `own_ops` are what the library itself may put after the layer."""
    if not all(map(is_continuous, leaves.values())):
        raise BridgeError(
            f"{ACTION_SPACE}: expected float Boxes for the means in {port}, got "
            f"{describe(leaves)}. Give the space that the policy was trained on."
        )
    # A clip before a clip changes nothing, but one before a tanh would.
    harmless = {*own_ops, *(() if "tanh" in rules else CLIPPING_OPS)}
    if rules and (foreign := ops_after_layer(model, port.name) - harmless):
        raise BridgeError(
            f"expected the mean itself in {port}, but the wrapper applies "
            f"{listing(sorted(foreign))} to it. If that finishes the action, say so with "
            "`policy-bridge init --layout finished`; otherwise export the mean."
        )
    if "rescale" in rules:
        check_bounded(leaves)
    return raw_actions(measured(model, port.name), leaves, rules)


def actor_spec(
    model: OnnxModel,
    given: LoadArguments,
    exporter: str,
    spaces: NamedSpaces,
    decoded: Sequence[Decoded],
    assumptions: Iterable[str],
) -> Spec:
    """Every input that holds no memory takes observations."""
    pairs = paired_state(model)
    memory = {port.name for port in pairs}
    ports = [port for port in batched_inputs(model) if port.name not in memory]
    wiring = wire_in_order(ports, given.observations)
    orders = [
        f"The {kind} lie side by side in the order given, {', '.join(named.leaves)}."
        for kind, named, count in (
            ("actions", spaces, 1),
            ("observations", wiring.spaces, len(ports)),
        )
        if len(named.leaves) > count == 1
    ]
    state = state_inputs(pairs, layers_first=True)
    return assemble(exporter, wiring, spaces, decoded, [*assumptions, *orders], other_inputs=state)
