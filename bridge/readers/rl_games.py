"""rl_games networks, exported as its notebooks show."""

from bridge.models import OnnxModel, Port
from bridge.readers.actions import Decoded
from bridge.readers.actors import actor_spec, head_outputs, read_means
from bridge.readers.arguments import TRAINED_BOUNDS, Leaves, required_actions, wrong_actions
from bridge.readers.choices import read_choices
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.structure import outputs_of_layer, weights_matching
from bridge.spec import Extra, Spec

_HEAD = r"(^|\.)a2c_network\.(mu|logits)\."
_BODY = r"(^|\.)actor_mlp\.\d+\."
_MEAN, _LOGITS, _VALUE = (
    rf"(^|\.){name}\.(\d+\.)?(weight|bias)$" for name in ("mu", "logits", "value")
)
_RECIPE_OUTPUTS = (["mu", "log_std", "value"], ["logits", "value"])


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    names = model.output_names
    body = weights_matching(model, _BODY)
    if head := weights_matching(model, _HEAD):
        evidence = f"the weight {head[0]!r}"
    elif body and any(names[: len(recipe)] == recipe for recipe in _RECIPE_OUTPUTS):
        evidence = f"the outputs {names[0]!r} and 'value' and the weight {body[0]!r}"
    elif body:
        return NearMiss(
            f"The weight {body[0]!r} is named as rl_games names it, but a wrapper has renamed the "
            "network and its outputs, and may have changed the mean. For rl_games' own mean, the "
            "layout is means-logits and the rule is rescale."
        )
    else:
        return None
    return Claim("rl_games", evidence, _read, normalizer_clip=5.0)


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    spaces = required_actions(given, "rl_games")
    assumptions = ["Any normaliser of observations is in the graph, as the notebooks put it."]
    if weights_matching(model, _LOGITS):
        decoded = _choices(model, head_outputs(model, _LOGITS), spaces.leaves)
    else:
        decoded = [_means(model, spaces.leaves)]
        assumptions += [
            "clip_actions was on, as by default, so the mean is held within -1 and 1 and then "
            "rescaled. If it was off, use `policy-bridge init --layout means-logits --output mu "
            "--box-rule none`.",
            TRAINED_BOUNDS,
        ]
    spec = actor_spec(model, given, "rl_games", spaces, decoded, assumptions)
    values = outputs_of_layer(model, _VALUE)[:1]
    return spec.replace(extras=tuple(Extra("value", port.name) for port in values))


def _means(model: OnnxModel, leaves: Leaves) -> Decoded:
    mean = head_outputs(model, _MEAN)[0]
    decoded = read_means(model, mean, leaves, ("rescale", "clip"), own_ops=["Tanh"])
    has_log_std = "log_std" in model.output_names and mean.name != "log_std"
    return decoded.with_spread("log_std") if has_log_std else decoded


def _choices(model: OnnxModel, ports: list[Port], leaves: Leaves) -> list[Decoded]:
    """A Tuple of Discretes has a layer, and so an output, for each member."""
    if len(ports) == 1:
        return [read_choices(model, ports[0], leaves)]
    if len(ports) != len(leaves):
        outputs = ", ".join(map(str, ports))
        expected = f"a Tuple or Dict with one Discrete for each of the outputs {outputs}"
        raise wrong_actions(expected, leaves, "List them in that order.")
    pairs = zip(ports, leaves.items(), strict=True)
    return [read_choices(model, port, dict([leaf])) for port, leaf in pairs]
