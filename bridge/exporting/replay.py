"""What a Stable-Baselines3 model itself does with a trace's observations: no graph of ours."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import StackedObservations, VecTransposeImage
from torch.utils.hooks import RemovableHandle

from bridge.arrays import Array, NamedArrays
from bridge.errors import BridgeError, first_line
from bridge.exporting.stages import (
    LONE,
    Normalizing,
    Pipeline,
    Spaces,
    Stacking,
    Transposing,
    by_key,
)

_STEPS_AT_ONCE = 256
_FORBIDDEN = -1e8


def predict(
    model: BaseAlgorithm,
    pipeline: Pipeline,
    observations: NamedArrays,
    episodes: list[Array],
    masks: Array | None = None,
) -> Array:
    """`model.predict(deterministic=True)` for each row of the game's `observations`.

    Args:
        episodes: The rows of each episode, in order; together they hold each row once.
        masks: One row a step, with one entry for each logit or Q-value.
    """
    answers, at_once = [], 1 if isinstance(model, RecurrentPPO) else _STEPS_AT_ONCE
    for rows in episodes:
        state = None
        for steps, seen in _as_the_network_sees(pipeline, observations, rows, at_once):
            allowed = None if masks is None else masks[steps]
            try:
                actions, state = _decide(model, seen, state, allowed)
            except Exception as error:  # the user's own layers may raise anything
                raise BridgeError(
                    f"the trainer's own `predict` fails ({first_line(error)}). If training "
                    "diverged to NaN, use an earlier checkpoint."
                ) from None
            answers.append(actions)
    return np.concatenate(answers)[np.argsort(np.concatenate(episodes))]


def _decide(model: BaseAlgorithm, seen: NamedArrays, state: Any, masks: Array | None) -> Any:
    obs = seen if isinstance(model.observation_space, gym.Dict) else seen[LONE]
    if isinstance(model, MaskablePPO):
        return model.predict(obs, deterministic=True, action_masks=masks)
    with contextlib.nullcontext() if masks is None else _forbid(model, masks):
        return model.predict(obs, state, deterministic=True)


def _forbid(model: BaseAlgorithm, allowed: Array) -> RemovableHandle:
    """Lower forbidden scores as MaskablePPO does, in an algorithm that knows nothing of masks."""

    def lower(_layer: object, _inputs: object, scores: torch.Tensor) -> torch.Tensor:
        mask = torch.tensor(allowed).reshape(len(scores), *[1] * (scores.ndim - 2), -1)
        return scores.where(mask, _FORBIDDEN)

    layers = (getattr(model.policy, name, None) for name in ("action_net", "q_net", "quantile_net"))
    layer: torch.nn.Module = next(layer for layer in layers if layer is not None)
    return layer.register_forward_hook(lower)


def _as_the_network_sees(
    pipeline: Pipeline, observations: NamedArrays, rows: Array, at_once: int
) -> Iterator[tuple[Array, NamedArrays]]:
    """One episode through SB3's own wrappers, some steps at a time to bound the memory."""
    stacks, spaces = {}, pipeline.spaces
    for position, stage in enumerate(pipeline.stages):
        if isinstance(stage, Stacking):
            stacks[position] = _empty_stacks(stage, spaces)
        spaces = stage.after(spaces)
    for start in range(0, len(rows), at_once):
        steps = rows[start : start + at_once]
        values = {name: column[steps] for name, column in observations.items()}
        for position, stage in enumerate(pipeline.stages):
            if isinstance(stage, Normalizing):
                values = _normalized(stage, values)
            elif isinstance(stage, Transposing):
                values |= {n: VecTransposeImage.transpose_image(values[n]) for n in stage.names}
            else:
                values = {n: _stacked(stack, values[n]) for n, stack in stacks[position].items()}
        yield steps, values


def _empty_stacks(stage: Stacking, frames: Spaces) -> dict[str, StackedObservations[Any]]:
    def empty(space: Any, axis: int) -> StackedObservations[Any]:
        # A float frame keeps all its digits, whatever the type of its space.
        frame = gym.Box(-np.inf, np.inf, space.shape, np.float64)
        return StackedObservations(1, stage.count, frame, "first" if axis == 0 else "last")

    return {name: empty(space, stage.axes[name]) for name, space in frames.items()}


def _stacked(stack: StackedObservations[Any], frames: Array) -> Array:
    goes_on = np.zeros(1, bool)
    rows = [stack.update(frame[None], goes_on, [{}])[0].astype(frames.dtype) for frame in frames]
    return np.concatenate(rows)


def _normalized(stage: Normalizing, values: NamedArrays) -> NamedArrays:
    is_dict = isinstance(stage.wrapper.observation_space, gym.Dict)
    return by_key(stage.wrapper.normalize_obs(values if is_dict else values[LONE]))
