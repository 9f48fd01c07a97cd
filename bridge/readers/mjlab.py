"""The settings that mjlab, and some Isaac Lab trackers, put in a model's metadata."""

import math
from collections.abc import Collection, Mapping

from bridge.errors import BridgeError, brief, listing
from bridge.readers.arguments import ACTION_SPACE, CONFIG
from bridge.readers.robots import Settings, Term, bounds, scaling
from bridge.spec import Clip, EncodingStep
from bridge.spec.steps import Numbers

Metadata = Mapping[str, str]

_KEYS = ("joint_names", "default_joint_pos", "observation_names", "action_scale")
_SOURCE = "the model's metadata"


def has_settings(metadata: Metadata) -> bool:
    return all(key in metadata for key in _KEYS)


def names(metadata: Metadata, key: str) -> tuple[str, ...]:
    """A list of names; none unless they are all there and all different."""
    found = tuple(name.strip() for name in metadata.get(key, "").split(","))
    return found if all(found) and len(set(found)) == len(found) else ()


def driven_joints(metadata: Metadata, actions: int, named: Collection[str]) -> tuple[str, ...]:
    """The joint of each action, if known. The metadata lists passive ones too; `named` may not."""
    joints = names(metadata, "joint_names")
    found = joints if len(joints) == actions else tuple(name for name in joints if name in named)
    return found if len(found) == actions else ()


def read_settings(metadata: Metadata, actions: int, driven: tuple[str, ...]) -> Settings:
    if not has_settings(metadata):
        raise BridgeError(
            f"{CONFIG}: 'embedded' needs mjlab's metadata, {listing(_KEYS)}, but the model has "
            f"{listing(metadata)}. Give the path of its deploy.yaml, or leave the config out."
        )
    joints, terms = names(metadata, "joint_names"), names(metadata, "observation_names")
    for key, found in (("joint_names", joints), ("observation_names", terms)):
        if not found:
            raise _malformed(key, "different names with commas between", metadata[key])
    assumptions = [
        "The targets are offset by the default joint positions and are not clipped; the metadata "
        "would not record otherwise."
    ]
    if "observation_terms_scale" not in metadata:
        assumptions.append(
            "No term was scaled or clipped, and none has a history that is not listed: this "
            "metadata is from before mjlab 1.5.1 and cannot say. mjlab's own height_scan is "
            "scaled by 0.2, which the game must then do."
        )
    return Settings(
        _SOURCE,
        {"obs": _terms(metadata, terms)},
        _one_or_many(_numbers(metadata["action_scale"], "action_scale", ",")),
        _offset(metadata, joints, actions, driven),
        joints=joints,
        assumptions=assumptions,
    )


def _terms(metadata: Metadata, terms: tuple[str, ...]) -> list[Term]:
    def each(key: str, default: tuple[float, ...]) -> list[tuple[float, ...]]:
        if key not in metadata:
            return [default] * len(terms)
        if len(entries := metadata[key].split(",")) != len(terms):
            raise _malformed(key, f"an entry for each of {len(terms)} terms", metadata[key])
        return [_numbers(entry, key, ";") for entry in entries]

    older = "observation_history_lengths"
    history_key = older if older in metadata else "observation_terms_history_length"
    found = []
    for name, scale, clip, history, is_flat in zip(
        terms,
        each("observation_terms_scale", (1,)),
        each("observation_terms_clip", (-math.inf, math.inf)),
        each(history_key, (0,)),
        each("observation_terms_flatten_history_dim", (1,)),
        strict=True,
    ):
        if len(history) != 1 or not 0 <= history[0] <= 10_000 or history[0] % 1:
            raise _malformed(history_key, "whole numbers of frames", metadata[history_key])
        if history[0] and is_flat != (1,):
            raise BridgeError(
                f"{CONFIG}: the term {name!r} keeps its history on an axis of its own "
                "(flatten_history_dim is off), which is not read. Load the policy without the "
                "config, and join its observation in the game."
            )
        low, high = bounds(clip, f"{CONFIG}: observation_terms_clip")
        steps: list[EncodingStep] = [] if (low, high) == (None, None) else [Clip(low, high)]
        steps += scaling(scale)
        width = len(scale) if len(scale) > 1 else None
        found.append(Term(name, width, tuple(steps), int(history[0]) or 1))
    return found


def _offset(
    metadata: Metadata, joints: tuple[str, ...], actions: int, driven: tuple[str, ...]
) -> Numbers:
    defaults = _numbers(metadata["default_joint_pos"], "default_joint_pos", ",")
    if len(defaults) != len(joints):
        expected = f"a number for each of {len(joints)} joints"
        raise _malformed("default_joint_pos", expected, metadata["default_joint_pos"])
    if driven:
        return tuple(defaults[joints.index(name)] for name in driven)
    if len(joints) > actions and len(set(defaults)) == 1:
        return defaults[0]
    raise BridgeError(
        f"{CONFIG}: the metadata names {len(joints)} joints, but the policy gives {actions} "
        "actions. It does not say which joints are passive, and their default positions differ, "
        f"so the offsets of the targets are unknown. Give {ACTION_SPACE}: a Dict with a Box of one "
        f"number for each driven joint, named as in {listing(joints, 100)}."
    )


def _one_or_many(numbers: tuple[float, ...]) -> Numbers:
    return numbers[0] if len(numbers) == 1 else numbers


def _numbers(text: str, key: str, separator: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(separator)))
    except ValueError:
        raise _malformed(key, f"numbers with {separator!r} between", text) from None


def _malformed(key: str, expected: str, text: str) -> BridgeError:
    return BridgeError(
        f"{CONFIG}: {key} in {_SOURCE}: expected {expected}, got {brief(text)}. Export it again."
    )
