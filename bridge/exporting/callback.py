"""The callback that `bridge.trace_callback` makes."""

from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from bridge.arrays import Array, NamedArrays
from bridge.errors import BridgeError
from bridge.exporting.destination import keep_a_copy
from bridge.exporting.libraries import quietly
from bridge.exporting.merging import split, split_masks
from bridge.exporting.options import Options
from bridge.exporting.stages import Normalizing, Stacking, Transposing, by_key
from bridge.exporting.trainer import Trainer
from bridge.traces import Trace, write_trace


class TraceCallback(BaseCallback):
    """Keeps training's last `steps` observations, and has the final policy answer them."""

    def __init__(self, path: Path, steps: int, options: Options) -> None:
        super().__init__()
        self._path = path
        self._steps = steps
        self._options = options

    def _on_training_start(self) -> None:
        with quietly():
            self._trainer = Trainer(self.model, self._options)
        agents = self.training_env.num_envs
        self._ticks: deque[NamedArrays] = deque(maxlen=-(-self._steps // agents))
        self._waiting = self._tick(self.model._last_obs, np.ones(agents, bool))

    def _on_step(self) -> bool:
        if (joined := self.locals.get("action_masks")) is not None:
            masks = split_masks(self._trainer.actions.leaves, joined.reshape(len(joined), -1))
            self._waiting |= {f"mask/{name}": mask for name, mask in masks.items()}
        # On-policy algorithms clip a Box after they draw it.
        merged = np.asarray(self.locals.get("clipped_actions", self.locals["actions"]))
        applied = split(merged, self._trainer.merged, self._trainer.slices)
        self._ticks.append(self._waiting | {f"applied/{n}": rows for n, rows in applied.items()})
        self._waiting = self._tick(self.locals["new_obs"], self.locals["dones"])
        return True

    def _on_training_end(self) -> None:
        if not self._ticks:
            raise BridgeError(f"{self._path}: expected steps to record, but training took none.")
        columns = {key: np.concatenate([t[key] for t in self._ticks]) for key in self._ticks[0]}
        # The final policy meets the oldest step with no memory, as at the start of an episode.
        columns["reset"][: self.training_env.num_envs] = True
        unanswered = Trace.from_columns(columns | {"action/": columns["agent"]}, "trainer")
        with quietly():
            actions = Trainer(self.model, self._options).replay(unanswered)
        keep_a_copy(self._path, "already existed")
        write_trace(self._path, replace(unanswered, actions=actions))

    def _tick(self, seen: Any, fresh: Array) -> NamedArrays:
        """The columns of one step of every environment, with each stage undone."""
        values = by_key(seen)
        for stage in reversed(self._trainer.pipeline.stages):
            if isinstance(stage, Normalizing):
                values = by_key(stage.wrapper.get_original_obs())
            elif isinstance(stage, Transposing):
                values |= {name: values[name].transpose(0, 2, 3, 1) for name in stage.names}
            else:
                values = {name: _newest(stage, name, frames) for name, frames in values.items()}
        observations = {f"obs/{name}": np.array(value) for name, value in values.items()}
        return observations | {"reset": np.array(fresh, bool), "agent": np.arange(len(fresh))}


def _newest(stage: Stacking, name: str, frames: Array) -> Array:
    return np.split(frames, stage.count, axis=1 if stage.axes[name] == 0 else -1)[-1]
