"""AMD Schola's exports of Stable-Baselines3 policies, from release 1.0 on."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

from bridge.errors import BridgeError
from bridge.models import OnnxModel, Port
from bridge.readers.actions import Decoded, pair_outputs, raw_actions
from bridge.readers.arguments import (
    OBSERVATION_SPACE,
    TRAINED_BOUNDS,
    Leaves,
    check_counted_from_zero,
    required_actions,
)
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import Steps, Wiring, flat_steps, wire_by_name, wire_joined
from bridge.readers.sb3_actions import check_switches, decode_output, with_spread
from bridge.readers.sb3_networks import (
    UNWRAPPED,
    Sb3Head,
    checked_head,
    encode,
    find_heads,
    image_steps,
    is_image,
)
from bridge.readers.structure import is_linear, measured, source, weights_matching
from bridge.spec import Box, ConstantInput, Expose, NamedSpaces, Output, Space, Spec

_Release = Literal["1.0", "1.1 to 2.0", "2.1"]
_PLACEHOLDER = "state_in"


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    heads = find_heads(model)
    release = _release_of(model, heads[0], given) if heads else None
    if release is None and _has_placeholder(model):
        return NearMiss(
            f"It has Schola's input {_PLACEHOLDER!r}, but its weights are named as neither "
            "Stable-Baselines3 nor RLlib names a policy's last layer."
        )
    if release is None:
        return None
    evidence = f"the ports of release {release} around a Stable-Baselines3 head"
    return Claim("Schola", evidence, partial(_read, release), wraps=True)


def _read(release: _Release, model: OnnxModel, given: LoadArguments) -> Spec:
    spaces = required_actions(given, "Schola", "the agent's actuators, in the order of training")
    head = checked_head(model, given.algorithm)
    if given.observations:
        check_counted_from_zero(given.observations, OBSERVATION_SPACE)
    wiring = _wire(model, head, release, given.observations)
    # By position, since release 1.1 can call the second action `state_out`.
    ports = model.outputs[:-1] if release == "1.1 to 2.0" else model.outputs
    clipped = not _acted_in_a_dict(release, ports, spaces)
    parts = [
        _decode(model, head, port, leaves, clipped)
        for port, leaves in pair_outputs(ports, spaces.leaves)
    ]
    if release == "2.1" and len(parts) == 1:
        # A plain export whose output is named `action` looks the same, and may hold a log_std.
        parts = [with_spread(model, head, parts[0])]
    return assemble(
        f"Schola {release} ({head.kind} head)",
        wiring,
        spaces,
        parts,
        (
            *_action_assumptions(head, release, ports, spaces),
            *_observation_assumptions(head, release, given.observations),
        ),
        other_inputs=[ConstantInput(_PLACEHOLDER)] if release == "1.1 to 2.0" else [],
    )


def _has_placeholder(model: OnnxModel) -> bool:
    last = model.producer(model.outputs[-1].name)
    return (
        [(port.name, port.shape[1:]) for port in model.inputs[-1:]] == [(_PLACEHOLDER, (1, 1))]
        and len(model.outputs) > 1
        and last is not None
        and (last.op_type, list(last.input)) == ("Identity", [_PLACEHOLDER])
    )


def _release_of(model: OnnxModel, head: Sb3Head, given: LoadArguments) -> _Release | None:
    if _has_placeholder(model):
        return "1.1 to 2.0"
    if (
        head.kind == "policy"
        and [(port.name, len(port.shape)) for port in model.inputs] == [("input", 1)]
        # An index chosen for a Discrete observation has these shapes too, but with a batch.
        and [(port.dtype.kind, len(port.shape)) for port in model.outputs] == [("f", 1)]
    ):
        return "1.0"
    keys = set(given.actions.leaves) if given.actions else set()
    if (
        _PLACEHOLDER not in model.input_names
        and any(name.startswith("policy.") for name in weights_matching(model, head.weights[0]))
        and not weights_matching(model, "value_net")
        and set(model.output_names) in ({"action"}, keys)
    ):
        return "2.1"
    return None


def _wire(model: OnnxModel, head: Sb3Head, release: _Release, given: NamedSpaces | None) -> Wiring:
    if release == "1.0":
        (port,) = model.inputs
        if (width := port.shape[0]) is None:
            raise BridgeError(f"expected {port} to have a fixed size. Export it again with Schola.")
        spaces = given or NamedSpaces({port.name: Box((width,))})
        return wire_joined(port, width, spaces, spaces.leaves, _preprocess)
    ports = {port.name: port for port in model.inputs if port.name != _PLACEHOLDER}
    return wire_by_name(ports, given, partial(encode, scale_images=_is_unprocessed(head, release)))


def _is_unprocessed(head: Sb3Head, release: _Release) -> bool:
    """Whether the exporter left the trainer's preprocessing out of the graph."""
    return release != "2.1" and head.kind != "Q"


def _preprocess(space: Space) -> Steps:
    return image_steps(space, scaled=True) if is_image(space) else flat_steps(space)


def _acted_in_a_dict(release: _Release, ports: Sequence[Port], spaces: NamedSpaces) -> bool:
    """Whether PPO was patched to act in a Dict, in which case nothing clipped its means."""
    if release == "1.0":
        return not spaces.is_bare
    return release == "1.1 to 2.0" and ports[0].name != "action"


def _decode(model: OnnxModel, head: Sb3Head, port: Port, leaves: Leaves, clipped: bool) -> Decoded:
    tail = source(model, port.name)
    if tail.op_type == "Round" and is_linear(model, source(model, tail.input[0])):
        # Release 2.1 rounds the logit and casts it to bool, so a very negative one is on too.
        check_switches(head, leaves)
        logits = Expose(f"{port.name}_logits", "Round", "input", port.name)
        output = Output(logits.name, measured(model, port.name).width)
        return Decoded(output, raw_actions(output, leaves).actions, (logits,))
    return decode_output(model, head, port, leaves, clipped=clipped)


def _action_assumptions(
    head: Sb3Head, release: _Release, ports: Sequence[Port], spaces: NamedSpaces
) -> Iterator[str]:
    leaves = spaces.leaves
    if len(leaves) > 1 and {port.name for port in ports} != set(leaves):
        yield (
            f"The actions lie in the order given, {', '.join(leaves)}. Two of equal width could "
            "be swapped unnoticed; in Python, build the Dict from a list of pairs."
        )
    if all(space.branches for space in leaves.values()):
        return
    if head.kind == "policy":
        yield "The policy was trained without squash_output."
    if head.kind == "policy" and _acted_in_a_dict(release, ports, spaces):
        yield (
            "It was trained on a Dict of actions that nobody merged into one Box, so, as in "
            "training, continuous actions are not clipped to their bounds."
        )
        return
    yield TRAINED_BOUNDS
    if head.kind == "policy" and release == "1.1 to 2.0":
        yield (
            "The output 'action' means one merged space, which training clipped, and not a Dict "
            "whose first key is 'action'."
        )


def _observation_assumptions(
    head: Sb3Head, release: _Release, given: NamedSpaces | None
) -> Iterator[str]:
    yield UNWRAPPED
    yield "The game still does whatever Unreal did to observations in training."
    if given is None:
        yield (
            "The game passes each input as the graph takes it, which before Schola 2.1 means "
            f"one-hot choices and images from 0 to 1. To have that done, give {OBSERVATION_SPACE}."
        )
        return
    if release == "1.0" and len(given.leaves) > 1:
        yield f"The observations are joined in the order given, {', '.join(given.leaves)}."
    if _is_unprocessed(head, release) and any(map(is_image, given.leaves.values())):
        yield "Training divided images by 255, as normalize_images does by default."
