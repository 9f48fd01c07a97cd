"""Recording a trainer's trace: from a Gymnasium wrapper, or at the end of SB3's training."""

import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces as gym

from bridge.arrays import Array
from bridge.errors import BridgeError, brief
from bridge.exporting.libraries import require_sb3
from bridge.exporting.merging import split_masks
from bridge.exporting.options import Options, checked_count
from bridge.files import StrPath
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Space
from bridge.spec.gym_spaces import from_gym
from bridge.traces import TraceWriter

if TYPE_CHECKING:
    from stable_baselines3.common.callbacks import BaseCallback


class RecordTrace(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Records each observation with the action that answered it, for `policy-bridge parity`.

    Put it innermost, where observations and actions are the game's own, and play with the
    trainer's deterministic actions. The file is finished by `close`.

    Args:
        path: A .npz or .jsonl file.
        masks: Also record the environment's `action_masks()`, if it has that method.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], path: StrPath, *, masks: bool = True) -> None:
        if not isinstance(env, gymnasium.Env):
            raise BridgeError(
                f"env: expected one Gymnasium environment, got {brief(env)}. Wrap an environment "
                "before it goes into a vector; for Stable-Baselines3 there is also trace_callback."
            )
        super().__init__(env)
        self._observations = from_gym(env.observation_space, "observation_space", "obs").leaves
        self._actions = from_gym(env.action_space, "action_space", "action").leaves
        self._ask_masks = None
        if masks and env.has_wrapper_attr("action_masks"):
            self._ask_masks = env.get_wrapper_attr("action_masks")
        self._writer = TraceWriter(path, "trainer")
        self._waiting: dict[str, Array] | None = None
        self._fresh = True
        # Many scripts never close their environment.
        self._finish = weakref.finalize(self, self._writer.close)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._keep(observation, fresh=True)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._waiting is None:
            raise BridgeError("RecordTrace: expected reset() before the first step().")
        actions = _one_row(self._actions, self.action_space, action, "action")
        masks = self._ask_masks and split_masks(self._actions, np.ravel(self._ask_masks())[None])
        result = self.env.step(action)
        self._writer.add(self._waiting, actions, masks, reset=[self._fresh])
        self._keep(result[0], fresh=False)
        return result

    def close(self) -> None:
        try:
            self._finish()
        finally:
            self.env.close()

    def _keep(self, observation: Any, *, fresh: bool) -> None:
        self._waiting = _one_row(self._observations, self.observation_space, observation, "obs")
        self._fresh = fresh


def trace_callback(
    path: StrPath, *, steps: int = 1000, action_space: gym.Space[Any] | None = None
) -> "BaseCallback":
    """A Stable-Baselines3 callback that writes a trace when `learn` ends.

    Training's own actions are sampled, and come from weights that keep changing. So it keeps
    the game's last observations, and records what the final policy's `predict` does with them.
    It also keeps the actions that moved the game, so the trace is a reference for `drift`.

    Args:
        path: A .npz or .jsonl file.
        steps: About how many steps to keep, over all environments together.
        action_space: The game's own actions, as for `bridge.export`.
    """
    require_sb3("Recording from a callback")
    from bridge.exporting.callback import TraceCallback

    named = None if action_space is None else from_gym(action_space, "action_space", "action")
    TraceWriter(path).close()  # a bad path is refused now, not after hours of training
    return TraceCallback(Path(path), checked_count("steps", steps), Options(LoadArguments(named)))


def _one_row(
    leaves: dict[str, Space], space: gym.Space[Any], value: Any, what: str
) -> dict[str, Array]:
    """A copy of each leaf of `value`, since environments may reuse their arrays."""
    try:
        return {
            name: np.array(member, leaf.array_dtype).reshape(1, *leaf.array_shape)
            for (name, leaf), member in zip(leaves.items(), leaf_values(space, value), strict=True)
        }
    except (LookupError, TypeError, ValueError):
        raise BridgeError(
            f"RecordTrace: {what}: expected a value of {brief(space, 200)}, got {brief(value)}."
        ) from None


def leaf_values(space: gym.Space[Any], value: Any) -> Iterator[Any]:
    """The members of a value of `space`, in the order of its leaves."""
    if isinstance(space, gym.Dict | gym.Tuple):
        parts = space.spaces.items() if isinstance(space, gym.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from leaf_values(part, value[key])
    else:
        yield value
