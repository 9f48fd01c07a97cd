"""Stable-Baselines3's networks, which several exporters wrap.

The *head* is the last layer, known by its weights' names. The *tail* of an output is the last node
that computed it. The two together say which steps of `predict` the graph leaves undone.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bridge.arrays import Shape
from bridge.errors import BridgeError, brief, listing
from bridge.models import OnnxModel
from bridge.readers.arguments import ALGORITHM, STATISTICS, algorithm_key
from bridge.readers.observations import Steps, plain_steps
from bridge.readers.structure import check_deterministic, source, weights_matching
from bridge.spec import Box, Scale, Space, Transpose

UNWRAPPED = (
    "Training used no frame stacking or other wrapper that changes observations, or the game does "
    f"the same itself. A VecNormalize is applied only if its file is given as {STATISTICS}."
)


@dataclass(frozen=True)
class Sb3Head:
    """A kind of last layer. With `needs_algorithm`, other networks could bear the same names."""

    kind: Literal["policy", "actor", "Q"]
    algorithms: tuple[str, ...]
    weights: tuple[str, ...]
    needs_algorithm: bool = False


_TO_UNIT_RANGE = Scale(1 / 255)
_END = r"\.(weight|bias)$"
_LATENT_PI = r"(^|\.)actor\.latent_pi\.\d+\."
_ACTOR = Sb3Head("actor", ("sac", "tqc", "td3", "ddpg"), (rf"(^|\.)actor\.mu(\.\d+)?{_END}",))
_HEADS = (
    Sb3Head("policy", ("ppo", "a2c", "trpo", "maskable_ppo"), (rf"(^|\.)action_net{_END}",)),
    _ACTOR,
    Sb3Head("actor", ("sac", "tqc"), (rf"^actor\.0\.\d+{_END}", rf"^actor\.1(\.0)?{_END}"), True),
    Sb3Head("Q", ("dqn", "qr_dqn"), (rf"(^|\.)(q_net|quantile_net)\.\d+{_END}",)),
)


def find_heads(model: OnnxModel) -> list[Sb3Head]:
    heads = [head for head in _HEADS if all(weights_matching(model, w) for w in head.weights)]
    if _ACTOR not in heads:
        return heads
    others = [head for head in heads if head != _ACTOR]
    if foreign_actor_layers(model):
        return others
    # SAC and TQC have `latent_pi` before `mu`, and TD3 and DDPG take the tanh in the graph.
    is_squashed = source(model, model.outputs[0].name).op_type == "Tanh"
    is_certain = is_squashed or weights_matching(model, _LATENT_PI)
    return heads if is_certain else [replace(_ACTOR, needs_algorithm=True), *others]


def foreign_actor_layers(model: OnnxModel) -> list[str]:
    """Weights that stand before `actor.mu` where Stable-Baselines3 has its `latent_pi`."""
    if not weights_matching(model, _ACTOR.weights[0]) or weights_matching(model, _LATENT_PI):
        return []
    own = r"mu|log_std|features_extractor|action_dist"
    return weights_matching(model, rf"(^|\.)actor\.(?!({own})\b).*{_END}")


def checked_head(model: OnnxModel, algorithm: str | None) -> Sb3Head:
    """The only head. Refuses a graph that no recipe gives, and an algorithm of another head."""
    head, *others = find_heads(model)
    if others:
        raise BridgeError(
            f"expected one Stable-Baselines3 head, got {listing(h.kind for h in (head, *others))}. "
            "Export one policy at a time."
        )
    if algorithm is None and head.needs_algorithm:
        raise BridgeError(
            "the names of its weights suggest a squashed actor of Stable-Baselines3, but do not "
            f"prove one. If it is one, give {ALGORITHM}: one of {listing(head.algorithms)}. "
            "Otherwise say what its output holds with `policy-bridge init --layout`."
        )
    known = map(algorithm_key, head.algorithms)
    if algorithm is not None and algorithm_key(algorithm) not in known:
        raise BridgeError(
            f"{ALGORITHM}: expected one of {listing(head.algorithms)}, since the file has the "
            f"{head.kind} head, got {brief(algorithm)}. Correct it, or check that this is the "
            "right file."
        )
    check_deterministic(model, model.output_names, "Export it with deterministic=True.")
    if recurrent := sorted(model.op_types & {"LSTM", "GRU"}):
        raise BridgeError(
            f"expected a policy without memory, got one with {listing(recurrent)}, and the file "
            "does not say how to carry its state. Export it with `policy-bridge export`."
        )
    return head


def is_image(space: Space) -> bool:
    return (
        isinstance(space, Box)
        and (space.dtype, len(space.shape)) == ("uint8", 3)
        and bool(np.all(space.lows == 0) and np.all(space.highs == 255))
    )


def image_steps(space: Space, *, scaled: bool) -> Steps:
    """Channels first, as training put them; with `scaled`, also from 0 to 1."""
    shape = space.array_shape
    transpose = () if shape[0] == min(shape) else (Transpose((2, 0, 1)),)
    return (*transpose, _TO_UNIT_RANGE) if scaled else transpose


def encode(space: Space, shape: Shape, *, scale_images: bool = False) -> Steps | None:
    """The steps that take `space` to an input of `shape`, or None if nothing does."""
    if not is_image(space):
        return plain_steps(space, shape)
    own = space.array_shape
    channels_first = own if own[0] == min(own) else (own[2], own[0], own[1])
    if shape == channels_first:
        return image_steps(space, scaled=scale_images)
    # A wrapper that takes the channels last moves them itself.
    return ((_TO_UNIT_RANGE,) if scale_images else ()) if shape == own else None
