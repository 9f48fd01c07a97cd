"""A Gymnasium environment as a game, in which each agent plays one episode of its own."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from bridge.errors import BridgeError, brief, first_line
from bridge.playing.game import Actions, Role, Turn
from bridge.spec.gym_spaces import from_gym

_Env = gymnasium.Env[Any, Any]


class GymGame:
    """`episodes` copies of the environment `name`, which step side by side."""

    is_episodic = True
    models: Sequence[Path] = ()

    def __init__(self, name: str, episodes: int) -> None:
        self.name = name
        self._episodes = episodes
        with self._make() as env:
            actions = from_gym(env.action_space, f"{name}'s action space", "action")
            observations = from_gym(env.observation_space, f"{name}'s observation space", "obs")
        self._role = Role("", None, actions, observations, period=1)

    @contextlib.contextmanager
    def start(self, seed: int) -> Iterator["_GymSession"]:
        with contextlib.ExitStack() as stack:
            envs = [stack.enter_context(self._make()) for _ in range(self._episodes)]
            yield _GymSession(envs, self._role, seed)

    def _make(self) -> _Env:
        try:
            return gymnasium.make(self.name)
        except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
            raise BridgeError(
                f"{brief(self.name)}: expected the folder of a Godot project, or the id of a "
                f"Gymnasium environment such as CartPole-v1. Gymnasium says: {first_line(error)}"
            ) from None


class _GymSession:
    def __init__(self, envs: Sequence[_Env], role: Role, seed: int) -> None:
        self._envs = envs
        self._role = role
        self._first_seed: int | None = seed * len(envs)

    def advance(self, actions: Mapping[int, Actions], ticks: int) -> list[Turn] | None:
        if self._first_seed is None:
            return [self._step(seat, chosen) for seat, chosen in actions.items()] or None
        seed, self._first_seed = self._first_seed, None
        return [
            self._turn(seat, env.reset(seed=seed + seat)[0], 0.0, is_first=True)
            for seat, env in enumerate(self._envs)
        ]

    def _step(self, seat: int, actions: Actions) -> Turn:
        env = self._envs[seat]
        obs, reward, terminated, truncated, _ = env.step(_nested(env.action_space, actions, ""))
        if not math.isfinite(reward):
            raise BridgeError(f"expected a finite reward from the environment, got {reward}.")
        if terminated or truncated:
            return Turn(seat, self._role, float(reward), None, is_first=False)
        return self._turn(seat, obs, float(reward), is_first=False)

    def _turn(self, seat: int, obs: object, reward: float, *, is_first: bool) -> Turn:
        env, masks = self._envs[seat], {}
        if env.has_wrapper_attr("action_masks"):
            # sb3-contrib's convention, which knows only one action.
            masks[""] = np.ravel(env.get_wrapper_attr("action_masks")())
        observations = dict(_leaves(obs, env.observation_space, ""))
        return Turn(seat, self._role, reward, observations, is_first, masks)


def _members(space: gymnasium.Space[Any], name: str) -> list[tuple[Any, gymnasium.Space[Any], str]]:
    """The key, space and full name of each member of a Dict or a Tuple; none for a leaf."""
    members: list[tuple[Any, gymnasium.Space[Any]]] = []
    if isinstance(space, gymnasium.spaces.Dict):
        members = list(space.spaces.items())
    elif isinstance(space, gymnasium.spaces.Tuple):
        members = list(enumerate(space.spaces))
    return [(key, member, f"{name}/{key}" if name else str(key)) for key, member in members]


def _leaves(value: Any, space: gymnasium.Space[Any], name: str) -> Iterator[tuple[str, Any]]:
    members = _members(space, name)
    if not members:
        yield name, np.array(value)
    for key, member, full_name in members:
        yield from _leaves(value[key], member, full_name)


def _nested(space: gymnasium.Space[Any], actions: Actions, name: str) -> Any:
    members = {key: _nested(member, actions, full) for key, member, full in _members(space, name)}
    if members:
        return members if isinstance(space, gymnasium.spaces.Dict) else tuple(members.values())
    (value,) = [actions[name]] if name else actions.values()
    value = value.astype(space.dtype).reshape(space.shape or ())
    return int(value) if isinstance(space, gymnasium.spaces.Discrete) else value
