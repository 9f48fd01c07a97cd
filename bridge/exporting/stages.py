"""The wrappers that stood between the game's observations and the network in training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces as gym
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from bridge.arrays import Shape

Spaces = dict[str, gym.Space[Any]]
LONE = "obs"  # the name of an observation that is in no Dict


def members(space: gym.Space[Any]) -> Spaces:
    """A Dict's members, or a lone space under its usual name."""
    return dict(space.spaces) if isinstance(space, gym.Dict) else {LONE: space}


def by_key(observations: Any) -> dict[str, Any]:
    """A VecEnv's observations under the same names."""
    return dict(observations) if isinstance(observations, dict) else {LONE: observations}


def shapes(spaces: Spaces) -> dict[str, Shape]:
    return {name: space.shape or () for name, space in spaces.items()}


def image_space(shape: Shape) -> gym.Box:
    return gym.Box(0, 255, shape, np.uint8)


def is_channels_last(space: gym.Space[Any]) -> bool:
    """Whether SB3 takes `space` for an image whose channels it must move to the front."""
    return is_image_space(space) and np.argmin(space.shape or ()).item() != 0


@dataclass(frozen=True)
class Stacking:
    """VecFrameStack: the last `count` frames, oldest first, joined on axis 0 or -1 of each."""

    count: int
    axes: Mapping[str, int]

    def after(self, spaces: Spaces) -> Spaces:
        def stacked(space: Any, axis: int) -> gym.Box:
            low, high = (np.repeat(bound, self.count, axis) for bound in (space.low, space.high))
            return gym.Box(low, high, dtype=space.dtype)

        return {name: stacked(space, self.axes[name]) for name, space in spaces.items()}


@dataclass(frozen=True)
class Normalizing:
    """VecNormalize, frozen. The wrapper is the caller's, so it is only ever read."""

    wrapper: VecNormalize

    @property
    def statistics(self) -> dict[str, RunningMeanStd]:
        """By name, for the observations that it normalises."""
        if not self.wrapper.norm_obs:
            return {}
        running = self.wrapper.obs_rms
        if isinstance(running, dict):
            return {name: running[name] for name in self.wrapper.norm_obs_keys or ()}
        return {LONE: running}

    @property
    def before(self) -> Spaces:
        """The spaces inside it. VecNormalize overwrites an image's, so `old_obs` must tell."""
        spaces = members(self.wrapper.observation_space)
        for name, value in by_key(vars(self.wrapper).get("old_obs")).items():
            if name in self.statistics and value is not None and value.dtype == np.uint8:
                spaces[name] = image_space(value.shape[1:]) if value.ndim == 4 else spaces[name]
        return spaces

    def after(self, spaces: Spaces) -> Spaces:
        return spaces | {
            name: gym.Box(-math.inf, math.inf, spaces[name].shape) for name in self.statistics
        }


@dataclass(frozen=True)
class Transposing:
    """VecTransposeImage: the channels of these images move from last to first."""

    names: tuple[str, ...]

    def after(self, spaces: Spaces) -> Spaces:
        turned = {name: shapes(spaces)[name] for name in self.names}
        return spaces | {name: image_space((s[-1], *s[:-1])) for name, s in turned.items()}


Stage = Stacking | Normalizing | Transposing


def spaces_after(stages: Sequence[Stage], spaces: Spaces) -> Spaces:
    for stage in stages:
        spaces = stage.after(spaces)
    return spaces


@dataclass(frozen=True)
class Pipeline:
    """What the game gives, under the trainer's keys, and each stage on the way to the network."""

    spaces: Spaces
    stages: tuple[Stage, ...]
    assumptions: tuple[str, ...] = ()
