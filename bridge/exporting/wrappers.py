"""Reading the stages off a live VecEnv."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium import spaces as gym
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from bridge.errors import listing
from bridge.exporting.stages import (
    LONE,
    Normalizing,
    Pipeline,
    Stacking,
    Stage,
    Transposing,
    members,
    shapes,
)

_MONITORS = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)
_TRANSFORMERS = (
    gymnasium.ObservationWrapper,
    gymnasium.wrappers.FrameStackObservation,
    gymnasium.wrappers.RescaleAction,
    gymnasium.wrappers.TransformAction,
)


def read_pipeline(env: VecEnv) -> Pipeline:
    """The stages that wrap `env`, and the spaces of what lies inside them."""
    stages: list[Stage] = []
    assumptions: list[str] = []
    while isinstance(env, VecEnvWrapper):
        name = type(env).__name__
        if isinstance(env, vec_env.VecFrameStack):
            stages.insert(0, _stacking(env))
        elif isinstance(env, vec_env.VecNormalize):
            stages.insert(0, Normalizing(env))
        elif isinstance(env, vec_env.VecTransposeImage):
            is_dict = isinstance(env.observation_space, gym.Dict)
            if not env.skip:
                stages.insert(0, Transposing(tuple(env.image_space_keys) if is_dict else (LONE,)))
        elif shapes(members(env.observation_space)) != shapes(members(env.venv.observation_space)):
            assumptions.append(f"The game gives observations as the wrapper {name} passes them on.")
            break
        elif not isinstance(env, _MONITORS):
            assumptions.append(f"The wrapper {name} passes observations on unchanged.")
        env = env.venv
    if inside := list(_transformers(env)):
        assumptions.append(
            f"The game itself does what these Gymnasium wrappers did: {listing(inside)}."
        )
    first = stages[0] if stages else None
    spaces = first.before if isinstance(first, Normalizing) else members(env.observation_space)
    return Pipeline(spaces, tuple(stages), tuple(assumptions))


def _stacking(env: vec_env.VecFrameStack) -> Stacking:
    stack: Any = env.stacked_obs
    is_dict = isinstance(env.observation_space, gym.Dict)
    parts = stack.sub_stacked_observations if is_dict else {LONE: stack}
    return Stacking(stack.n_stack, {name: part.repeat_axis for name, part in parts.items()})


def _transformers(env: VecEnv) -> Iterator[str]:
    """The wrappers inside the environment that change observations or actions, where in reach."""
    inner = env.envs[0] if isinstance(env, vec_env.DummyVecEnv) else None
    while isinstance(inner, gymnasium.Wrapper):
        if isinstance(inner, _TRANSFORMERS):
            yield type(inner).__name__
        inner = inner.env
