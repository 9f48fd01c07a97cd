"""Working out the stages from a model's environment, its checkpoint and what the user says."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from bridge.errors import BridgeError, brief
from bridge.exporting.checkpoints import load_normalizer
from bridge.exporting.stages import (
    Normalizing,
    Pipeline,
    Spaces,
    Stacking,
    Stage,
    Transposing,
    by_key,
    image_space,
    is_channels_last,
    members,
    shapes,
    spaces_after,
)
from bridge.exporting.wrappers import read_pipeline
from bridge.files import as_path

_NOT_NORMALIZED = "The network takes observations as they come: no VecNormalize was folded in."
_NOT_STACKED = "Training stacked no frames. If it used VecFrameStack, give --frame-stack."

Normalizer = VecNormalize | Literal[False] | None


def find_pipeline(
    model: BaseAlgorithm, vec_normalize: object, frame_stack: int | None, game: Spaces | None
) -> Pipeline:
    """The stages between the game and `model`'s network. Arguments override its environment."""
    normalizer = _normalizer(vec_normalize)
    trained = members(model.observation_space)
    env = model.get_env()
    if env is None and isinstance(vec_normalize, VecEnv) and getattr(vec_normalize, "venv", None):
        env = vec_normalize
    known = read_pipeline(env) if env else _deduce(model, normalizer, frame_stack, game)
    spaces = known.spaces if game is None else _matching(game, trained)
    if spaces.keys() != trained.keys():
        raise _misfit(spaces, trained)
    stages = _complete(spaces, known.stages, trained, normalizer, frame_stack)
    if shapes(reached := spaces_after(stages, spaces)) != shapes(trained):
        raise _misfit(reached, trained)
    assumptions = list(known.assumptions)
    if not any(isinstance(stage, Normalizing) for stage in stages):
        if normalizer is None:
            _refuse_lost_normalizer(model)
        if normalizer is False or env is None:
            assumptions.append(_NOT_NORMALIZED)
    return Pipeline(spaces, tuple(stages), tuple(assumptions))


def _normalizer(given: object) -> Normalizer:
    if given is None or given is False:
        return given
    if not isinstance(given, VecEnv):
        return load_normalizer(as_path(given, "vec_normalize"))
    if found := unwrap_vec_normalize(given):
        return found
    raise BridgeError(
        f"vec_normalize: expected a VecNormalize or its pickle's path, got {type(given).__name__}."
    )


def _refuse_lost_normalizer(model: BaseAlgorithm) -> None:
    # An on-policy model keeps its last raw observation only when it trains under VecNormalize.
    if isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None:
        raise BridgeError(
            "vec_normalize: this policy was trained under VecNormalize, whose statistics are in "
            "no checkpoint. Give the file that `VecNormalize.save` wrote (--vec-normalize). If "
            "only rewards were normalised, export with --no-vec-normalize (vec_normalize=False)."
        )


def _deduce(
    model: BaseAlgorithm, normalizer: Normalizer, frame_stack: int | None, game: Spaces | None
) -> Pipeline:
    """The game's spaces with no environment to ask: undo what the given wrappers did."""
    assumptions = [_NOT_STACKED] if frame_stack is None else []
    if game is not None:
        return Pipeline(game, (), tuple(assumptions))
    trained = members(model.observation_space)
    spaces = Normalizing(normalizer).before if normalizer else _untransposed(model)
    if frame_stack and _sizes(spaces) == _sizes(trained):
        spaces = {name: _one_frame(name, space, frame_stack) for name, space in spaces.items()}
    assumptions += [
        f"The game gives the image {name!r} channels first, {list(space.shape or ())}. "
        "If it gives channels last, say so with --observation-space."
        for name, space in spaces.items()
        if is_image_space(space) and not is_channels_last(space)
    ]
    return Pipeline(spaces, (), tuple(assumptions))


def _untransposed(model: BaseAlgorithm) -> Spaces:
    """The model's spaces, with channels last for each image that can be seen to have had them.

    SB3 transposes without copying, and newer numpy keeps the strides of the last observation.
    """
    spaces = members(model.observation_space)
    for name, batch in by_key(model._last_obs).items():
        if batch is not None and is_image_space(spaces[name]) and not batch.flags.c_contiguous:
            original = batch.transpose(0, 2, 3, 1)
            if original.flags.c_contiguous:
                spaces[name] = image_space(original.shape[1:])
    return spaces


def _sizes(spaces: Spaces) -> dict[str, int]:
    return {name: int(np.prod(shape)) for name, shape in shapes(spaces).items()}


def _usual_axis(name: str, space: gym.Space[Any]) -> int:
    if not (isinstance(space, gym.Box) and space.shape):
        raise BridgeError(
            f"frame_stack: VecFrameStack stacks only Boxes, but the observation {name!r} is "
            f"{space}. Leave frame_stack out."
        )
    return 0 if is_image_space(space) and not is_channels_last(space) else -1


def _one_frame(name: str, space: Any, count: int) -> gym.Box:
    axis = _usual_axis(name, space)
    if space.shape[axis] % count:
        raise BridgeError(
            f"frame_stack: expected a number that divides {space.shape[axis]}, the stacked axis "
            f"of {name!r} {list(space.shape)}, got {count}. Give the n_stack of training."
        )
    # VecFrameStack repeats each bound in place, though it lays whole frames side by side.
    every = range(0, space.shape[axis], count)
    return gym.Box(space.low.take(every, axis), space.high.take(every, axis), dtype=space.dtype)


def _matching(game: Spaces, trained: Spaces) -> Spaces:
    """`game`, refused unless it has the trainer's choices and images."""
    for name, space in trained.items():
        if not (isinstance(space, gym.Box) and isinstance(game[name], gym.Box)):
            if game[name] != space:
                raise BridgeError(
                    f"observation_space: {name!r}: expected {brief(space)}, as in training, "
                    f"got {brief(game[name])}."
                )
        elif is_image_space(space) and not is_image_space(game[name]):
            raise BridgeError(
                f"observation_space: {name!r}: expected an image, a uint8 Box of three axes from "
                f"0 to 255, as in training, got {brief(game[name])}."
            )
    return game


def _complete(
    spaces: Spaces,
    found: tuple[Stage, ...],
    trained: Spaces,
    normalizer: Normalizer,
    frame_stack: int | None,
) -> list[Stage]:
    """`found`, with the given wrappers put where their shapes say that they stood."""
    stages = [stage for stage in found if normalizer is None or not isinstance(stage, Normalizing)]
    counts = [stage.count for stage in stages if isinstance(stage, Stacking)]
    if counts and frame_stack not in (None, *counts):
        raise BridgeError(
            f"frame_stack: expected {counts[0]}, as in the model's VecFrameStack, got "
            f"{frame_stack}. Leave it out."
        )
    if stages and isinstance(stages[-1], Transposing):
        stages.pop()  # it comes back below, if the game's images still need it
    # Each later stage depends on whether the normaliser, which makes images floats, precedes it.
    stages = _with_normalizer(stages, spaces, normalizer)
    if frame_stack and frame_stack > 1 and not counts:
        stacking = _stacking(frame_stack, trained, spaces_after(stages, spaces))
        stages = _with_normalizer([*stages, stacking], spaces, normalizer)
    if transposing := _transposing(trained, spaces_after(stages, spaces)):
        stages = _with_normalizer([*stages, transposing], spaces, normalizer)
    if normalizer and Normalizing(normalizer) not in stages:
        raise BridgeError(
            f"vec_normalize: expected statistics for {_describe(spaces)}, got some for "
            f"{_describe(Normalizing(normalizer).before)}. Give the file of this training run."
        )
    return stages


def _with_normalizer(stages: list[Stage], spaces: Spaces, normalizer: Normalizer) -> list[Stage]:
    """`stages`, with `normalizer` at the first place where it fits, if it is not yet among them."""
    if normalizer and (stage := Normalizing(normalizer)) not in stages:
        for place in range(len(stages) + 1):
            if shapes(stage.before) == shapes(spaces_after(stages[:place], spaces)):
                return [*stages[:place], stage, *stages[place:]]
    return stages


def _stacking(count: int, trained: Spaces, frames: Spaces) -> Stacking:
    axes = {name: _usual_axis(name, space) for name, space in frames.items()}
    for name, (first, *rest) in shapes(frames).items():
        if rest and trained[name].shape == (first * count, *rest):
            axes[name] = 0  # channels_order="first"
    return Stacking(count, axes)


def _transposing(trained: Spaces, current: Spaces) -> Transposing | None:
    names = [n for n, s in current.items() if is_channels_last(s) and s.shape != trained[n].shape]
    return Transposing(tuple(names)) if names else None


def _describe(spaces: Spaces) -> str:
    return ", ".join(f"{name!r} {list(shape)}" for name, shape in shapes(spaces).items())


def _misfit(reached: Spaces, trained: Spaces) -> BridgeError:
    have, want = _sizes(reached), _sizes(trained)
    ratios = {size / have[name] if name in have else 0.0 for name, size in want.items()}
    ratio = ratios.pop() if len(ratios) == 1 else 0.0
    fix = (
        f"If training stacked {ratio:g} frames, say so with --frame-stack (frame_stack)."
        if ratio > 1 and ratio.is_integer()
        else "Check frame_stack, observation_space and vec_normalize against this training run."
    )
    return BridgeError(
        f"observations: the network expects {_describe(trained)}, but would get "
        f"{_describe(reached)}. {fix}"
    )
