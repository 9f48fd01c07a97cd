"""Stable-Baselines3 policies, exported by any recipe of its guide."""

import re
from collections.abc import Iterator
from functools import partial

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel
from bridge.models.graphs import SHAPE_OPS, dependencies
from bridge.readers.actions import Decoded, pair_outputs
from bridge.readers.arguments import (
    ACTION_SPACE,
    OBSERVATION_SPACE,
    TRAINED_BOUNDS,
    check_counted_from_zero,
    required_actions,
)
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import wire_by_name
from bridge.readers.sb3_actions import decode_output, with_spread
from bridge.readers.sb3_networks import (
    UNWRAPPED,
    checked_head,
    encode,
    find_heads,
    foreign_actor_layers,
    is_image,
)
from bridge.readers.structure import (
    batched_inputs,
    is_linear,
    origins,
    outputs_of_layer,
    source,
    weights_matching,
    widths,
)
from bridge.spec import Box, Extra, Spec

_WHERE_TO_FIND_ACTIONS = (
    "the environment's action_space, with its bounds. On the command line it is JSON, such as "
    '{"type": "discrete", "n": 3} or {"type": "box", "shape": [2], "low": 0, "high": 5}'
)


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    if not (heads := find_heads(model)):
        if not (foreign := foreign_actor_layers(model)):
            return None
        return NearMiss(
            "It has a layer 'actor.mu', as Stable-Baselines3's SAC has, but no actor of that "
            f"library has the weight {foreign[0]!r}. So nothing says whether its mean needs a tanh."
        )
    evidence = f"the weight {weights_matching(model, heads[0].weights[0])[0]!r}"
    return Claim("Stable-Baselines3", evidence, _read)


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    spaces = required_actions(given, "Stable-Baselines3", _WHERE_TO_FIND_ACTIONS)
    head = checked_head(model, given.algorithm)
    named = [port for port in model.outputs if port.name in spaces.leaves]
    by_name = len(named) == len(spaces.leaves) > 1
    if not by_name:
        _check_one_action_output(model)
    if given.observations:
        check_counted_from_zero(given.observations, OBSERVATION_SPACE)
    ports = {port.name: port for port in batched_inputs(model)}
    undivided = _undivided_images(model)
    wiring = wire_by_name(ports, given.observations, partial(encode, scale_images=undivided))
    if by_name:
        parts = [decode_output(model, head, *pair) for pair in pair_outputs(named, spaces.leaves)]
    else:
        whole = decode_output(model, head, model.outputs[0], spaces.leaves)
        parts = [with_spread(model, head, whole)]
    exporter = f"Stable-Baselines3 ({head.kind} head)"
    assumptions = _assumptions(model, given, parts, undivided)
    extras = () if by_name else _extras(model)
    return assemble(exporter, wiring, spaces, parts, assumptions, extras=extras)


def _undivided_images(model: OnnxModel) -> bool:
    """Whether it is the two-heads recipe, with pixels that reach each first Conv as they came."""
    heads = [outputs_of_layer(model, rf"(^|\.){name}\.") for name in ("action_net", "value_net")]
    tail = source(model, model.outputs[0].name)
    if heads != [[port] for port in model.outputs] or not is_linear(model, tail):
        return False
    images = [node.input[0] for node in model.proto.graph.node if node.op_type == "Conv"]
    unchanged = origins(model, images, through=("Cast", "Transpose", "Identity"))
    return not unchanged.isdisjoint(model.input_names)


def _check_one_action_output(model: OnnxModel) -> None:
    """Refuse actions that lie in several outputs, of which the first alone might seem to fit."""
    first, *others = model.outputs
    if not others:
        return
    tail = source(model, first.name)
    is_piece = bool(tail.output) and len(set(widths(model, [first.name, tail.output[0]]))) > 1
    pieces = [
        port.name
        for port in others
        # Values and log-probabilities are floats, so whole numbers are further choices.
        if port.dtype.kind != "f" or (is_piece and source(model, port.name) == tail)
    ]
    if pieces:
        raise BridgeError(
            f"its actions are spread over the outputs {listing([first.name, *pieces])}. Give "
            f"{ACTION_SPACE} as a Dict with exactly those keys, or export one action output."
        )


def _extras(model: OnnxModel) -> tuple[Extra, ...]:
    """The guide's recipes put the value second and the log-probability third."""
    others = model.output_names[1:]
    extras = []
    if others and _is_value(model, others[0]):
        extras.append(Extra("value", others.pop(0)))
        if len(others) == 1 and len(model.outputs[2].shape) == 1:
            extras.append(Extra("log_prob", others.pop(0), describes_mode=True))
    taken = {extra.name for extra in extras}
    return (*extras, *(Extra(name, name) for name in others if name not in taken))


def _is_value(model: OnnxModel, output: str) -> bool:
    names = dependencies(model.proto.graph, [output], stop_at=SHAPE_OPS)
    return any(re.search(r"(^|\.)value_net\.(weight|bias)$", name) for name in names)


def _assumptions(
    model: OnnxModel, given: LoadArguments, parts: list[Decoded], undivided: bool
) -> Iterator[str]:
    actions = [action for part in parts for action in part.actions]
    yield UNWRAPPED
    if given.observations is None:
        yield (
            "The game passes each input as the graph takes it. To have choices made one-hot or "
            f"images put channels first, give {OBSERVATION_SPACE}."
        )
    if any("clip" in a.rules for a in actions) and len(model.outputs) < 3:
        yield "The policy was trained without squash_output, so its means are clipped."
    if any(a.rules and not a.space.branches for a in actions):
        yield TRAINED_BOUNDS
    unbounded = [a.name for a in actions if isinstance(a.space, Box) and not a.space.is_bounded]
    if unbounded:
        yield (
            f"Training did not clip {listing(unbounded)}, for which no finite bounds were given. "
            "That is unlikely: today's Stable-Baselines3 trains only with finite bounds. Give "
            f"the environment's low and high in {ACTION_SPACE}."
        )
    if len(actions) > len(parts):
        yield f"The output holds the actions in the order {listing(a.name for a in actions)}."
    if undivided and given.observations and any(map(is_image, given.observations.leaves.values())):
        yield (
            "Training divided images by 255, as normalize_images does by default. The two-heads "
            "recipe leaves that out of the graph, so it is done here."
        )
    elif undivided:
        yield (
            "The game divides its images by 255, which the two-heads recipe leaves out of the "
            f"graph. To have that done, give a uint8 Box from 0 to 255 in {OBSERVATION_SPACE}."
        )
