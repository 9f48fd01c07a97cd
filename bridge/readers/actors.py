"""For libraries that have no exporter, whose users name the ports: actors known by their layers."""

from collections.abc import Iterable, Sequence

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel, Port
from bridge.readers.actions import Decoded, raw_actions
from bridge.readers.arguments import Leaves, check_bounded, is_continuous, wrong_actions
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


def head_outputs(model: OnnxModel, layer: str) -> list[Port]:
    """The outputs of the layer whose weights match `layer`, other than random draws."""
    ports = outputs_of_layer(model, layer)
    if not ports:
        raise BridgeError(
            f"expected an output that comes from the policy's last layer, got "
            f"{listing(model.output_names)}. Export the actor's mean or logits."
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
        raise wrong_actions(f"float Boxes for the means in {port}", leaves)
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
    """The Spec of an actor whose inputs take observations, unless they hold its memory."""
    pairs = paired_state(model)
    ports = [port for port in batched_inputs(model) if port.name not in pairs]
    wiring = wire_in_order(ports, given.observations)
    orders = [
        f"The {kind} lie side by side in the order given, {', '.join(named.leaves)}."
        for kind, named, count in (
            ("actions", spaces, 1),
            ("observations", wiring.spaces, len(ports)),
        )
        if len(named.leaves) > count == 1
    ]
    state = state_inputs(model.inputs, pairs, layers_first=True)
    return assemble(exporter, wiring, spaces, decoded, [*assumptions, *orders], other_inputs=state)
