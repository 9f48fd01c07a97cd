"""AMD Schola's exports of Stable-Baselines3 policies, from release 1.0 on."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

from bridge.errors import BridgeError
from bridge.models import OnnxModel, Port
from bridge.readers.actions import Decoded, pair_outputs, raw_actions
from bridge.readers.arguments import (
    OBSERVATION_SPACE,
    check_counted_from_zero,
    required_actions,
)
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import Steps, Wiring, flat_steps, wire_by_name, wire_joined
from bridge.readers.sb3_actions import check_switches, decode_output
from bridge.readers.sb3_networks import (
    UNWRAPPED,
    Sb3Head,
    checked_head,
    encode,
    find_heads,
    image_steps,
    is_image,
)
from bridge.readers.sb3_spread import with_spread
from bridge.readers.structure import is_linear, measured, source, weights_matching
from bridge.spec import Box, ConstantInput, Expose, NamedSpaces, Output, Space, Spec

_Layout = Literal["1.0", "1.1 to 2.0", "2.1"]
_PLACEHOLDER = "state_in"


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    heads = find_heads(model)
    layout = _layout_of(model, heads[0], given) if heads else None
    if layout is None and _has_placeholder(model):
        return NearMiss(
            f"It has Schola's input {_PLACEHOLDER!r}, but its weights are named as neither "
            "Stable-Baselines3 nor RLlib names a policy's last layer."
        )
    if layout is None:
        return None
    evidence = f"the ports of release {layout} around a Stable-Baselines3 head"
    return Claim("Schola", evidence, partial(_read, model, given, layout), wraps=True)


def _read(model: OnnxModel, given: LoadArguments, layout: _Layout) -> Spec:
    spaces = required_actions(given, "Schola", "the agent's actuators, in the order of training")
    head = checked_head(model, given.algorithm)
    if given.observations:
        check_counted_from_zero(given.observations, OBSERVATION_SPACE)
    wiring = _wire(model, head, layout, given.observations)
    # By position, since release 1.1 can call the second action `state_out`.
    ports = model.outputs[:-1] if layout == "1.1 to 2.0" else model.outputs
    clipped = not _acted_in_a_dict(layout, ports, spaces)
    parts = [
        _decode(model, head, port, leaves, clipped)
        for port, leaves in pair_outputs(ports, spaces.leaves)
    ]
    if layout == "2.1" and len(parts) == 1:
        # A plain export whose output is named `action` has this layout too, and may hold more.
        parts = [with_spread(model, head, parts[0])]
    return assemble(
        f"Schola {layout} ({head.kind} head)",
        wiring,
        spaces,
        parts,
        (
            *_action_assumptions(head, layout, ports, spaces),
            *_observation_assumptions(head, layout, given.observations),
        ),
        other_inputs=[ConstantInput(_PLACEHOLDER)] if layout == "1.1 to 2.0" else [],
    )


def _has_placeholder(model: OnnxModel) -> bool:
    last = model.producer(model.outputs[-1].name)
    return (
        [(port.name, port.shape[1:]) for port in model.inputs[-1:]] == [(_PLACEHOLDER, (1, 1))]
        and len(model.outputs) > 1
        and last is not None
        and (last.op_type, list(last.input)) == ("Identity", [_PLACEHOLDER])
    )


def _layout_of(model: OnnxModel, head: Sb3Head, given: LoadArguments) -> _Layout | None:
    if _has_placeholder(model):
        return "1.1 to 2.0"
    if (
        head.kind == "policy"
        and [(port.name, len(port.shape)) for port in model.inputs] == [("input", 1)]
        # An index chosen for a Discrete observation has these shapes too, but with a batch.
        and [(port.dtype.kind, len(port.shape)) for port in model.outputs] == [("f", 1)]
    ):
        return "1.0"
    outputs = {port.name for port in model.outputs}
    keys = set(given.actions.leaves) if given.actions else set()
    if (
        all(port.name != _PLACEHOLDER for port in model.inputs)
        and any(name.startswith("policy.") for name in weights_matching(model, head.weights[0]))
        and not weights_matching(model, "value_net")
        and outputs in ({"action"}, keys)
    ):
        return "2.1"
    return None


def _wire(model: OnnxModel, head: Sb3Head, layout: _Layout, given: NamedSpaces | None) -> Wiring:
    if layout == "1.0":
        (port,) = model.inputs
        width = _flat_width(port)
        spaces = given or NamedSpaces({port.name: Box((width,))})
        return wire_joined(port, width, spaces, spaces.leaves, _preprocess)
    ports = {port.name: port for port in model.inputs if port.name != _PLACEHOLDER}
    return wire_by_name(ports, given, partial(encode, scale_images=_is_raw(head, layout)))


def _is_raw(head: Sb3Head, layout: _Layout) -> bool:
    """Whether the exporter left the trainer's preprocessing out of the graph."""
    return layout != "2.1" and head.kind != "Q"


def _preprocess(space: Space) -> Steps:
    return image_steps(space, scaled=True) if is_image(space) else flat_steps(space)


def _flat_width(port: Port) -> int:
    if port.shape[0] is None:
        raise BridgeError(f"expected {port} to have a fixed size. Export it again with Schola.")
    return port.shape[0]


def _acted_in_a_dict(layout: _Layout, ports: Sequence[Port], spaces: NamedSpaces) -> bool:
    """Whether PPO was patched to act in a Dict, in which case nothing clipped its means."""
    if layout == "1.0":
        return not spaces.is_bare
    return layout == "1.1 to 2.0" and ports[0].name != "action"


def _pairs_by_name(ports: Sequence[Port], leaves: Mapping[str, Space]) -> bool:
    return {port.name for port in ports} == set(leaves)


def _decode(
    model: OnnxModel, head: Sb3Head, port: Port, leaves: Mapping[str, Space], clipped: bool
) -> Decoded:
    tail = source(model, port.name)
    if tail.op_type == "Round" and is_linear(model, source(model, tail.input[0])):
        # Release 2.1 rounds the logit and casts it to bool, so a very negative one is on too.
        check_switches(head, leaves)
        logits = Expose(f"{port.name}_logits", "Round", "input", port.name)
        output = Output(logits.name, measured(model, port.name).width)
        return Decoded(output, raw_actions(output, leaves).actions, (logits,))
    return decode_output(model, head, port, leaves, clipped=clipped)


def _action_assumptions(
    head: Sb3Head, layout: _Layout, ports: Sequence[Port], spaces: NamedSpaces
) -> list[str]:
    found, leaves = [], spaces.leaves
    if len(leaves) > 1 and not _pairs_by_name(ports, leaves):
        found.append(
            f"The actions lie in the order given, {', '.join(leaves)}. Two of equal width could "
            "be swapped unnoticed; in Python, build the Dict from a list of pairs."
        )
    if all(space.branches for space in leaves.values()):
        return found
    if head.kind == "policy":
        found.append("The policy was trained without squash_output.")
    if head.kind == "policy" and _acted_in_a_dict(layout, ports, spaces):
        found.append(
            "It was trained on a Dict of actions that nobody merged into one Box, so, as in "
            "training, continuous actions are not clipped to their bounds."
        )
        return found
    found.append("The given bounds of the actions are those of training.")
    if head.kind == "policy" and layout == "1.1 to 2.0":
        found.append(
            "The output 'action' means one merged space, which training clipped, and not a Dict "
            "whose first key is 'action'."
        )
    return found


def _observation_assumptions(
    head: Sb3Head, layout: _Layout, given: NamedSpaces | None
) -> list[str]:
    found = [UNWRAPPED, "The game still does whatever Unreal did to observations in training."]
    if given is None:
        found.append(
            "The game passes each input as the graph takes it, which before Schola 2.1 means "
            f"one-hot choices and images from 0 to 1. To have that done, give {OBSERVATION_SPACE}."
        )
        return found
    if layout == "1.0" and len(given.leaves) > 1:
        found.append(f"The observations are joined in the order given, {', '.join(given.leaves)}.")
    if _is_raw(head, layout) and any(map(is_image, given.leaves.values())):
        found.append("Training divided images by 255, as normalize_images does by default.")
    return found
