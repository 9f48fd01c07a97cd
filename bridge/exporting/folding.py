"""Training's stages as part of the export: statistics in the graph, old frames in the state."""

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array, Shape, to_plain
from bridge.errors import BridgeError
from bridge.exporting.stages import Normalizing, Stacking, Stage, Transposing
from bridge.exporting.torch_graphs import FrozenNormalizer, Tensors
from bridge.spec import EncodingStep, MultiBinary, OneHot, Space, StateInput, Statistics, Transpose

_TO_CHANNELS_FIRST = (2, 0, 1)


class Preprocessor(nn.Module):
    """Does to one observation what training's wrappers did.

    Attributes:
        steps: What the Spec does before the graph.
        shape: One agent's shape after those steps.
    """

    def __init__(self, name: str, space: Space, stages: tuple[Stage, ...]) -> None:
        super().__init__()
        self.steps: tuple[EncodingStep, ...] = ()
        self.shape = space.array_shape
        self.statistics: Statistics | None = None
        self.states: list[StateInput] = []
        self.layers = nn.ModuleList()
        if space.branches and not isinstance(space, MultiBinary):
            if any(space.starts):
                raise BridgeError(
                    f"observation {name!r}: expected choices that count from 0, got {space}. "
                    "Stable-Baselines3 ignores `start`, so train on a space without it."
                )
            self.steps, self.shape = (OneHot(),), (sum(space.branches),)
        else:
            self._fold(name, stages)

    def forward(self, value: Tensor, inputs: Tensors, outputs: Tensors) -> Tensor:
        for layer in self.layers:
            value = layer(value, inputs, outputs) if isinstance(layer, _Stack) else layer(value)
        return value

    def _fold(self, name: str, stages: tuple[Stage, ...]) -> None:
        # The Spec transposes before the graph, so stages that stood before VecTransposeImage
        # need their axes permuted to match.
        is_transposed = any(isinstance(s, Transposing) and name in s.names for s in stages)
        order = _TO_CHANNELS_FIRST if is_transposed else tuple(range(len(self.shape)))
        if is_transposed:
            self.steps, self.shape = (Transpose(order),), tuple(self.shape[i] for i in order)
        shape = self.shape
        for stage in stages:
            if isinstance(stage, Transposing) and name in stage.names:
                order = tuple(range(len(shape)))
            elif isinstance(stage, Stacking) and stage.count > 1:
                axis = order.index(stage.axes[name] % len(shape))
                suffix = f"/{name}" + (f"/{len(self.states)}" if self.states else "")
                past = _lengthened(shape, axis, stage.count - 1)
                self.states.append(StateInput(f"frames_in{suffix}", past, f"frames_out{suffix}"))
                self.layers.append(_Stack(self.states[-1], axis, shape[axis]))
                shape = _lengthened(shape, axis, stage.count)
            elif isinstance(stage, Normalizing) and name in stage.statistics:
                running = stage.statistics[name]
                std = np.sqrt(running.var + stage.wrapper.epsilon)
                mean, std = np.transpose(running.mean, order), np.transpose(std, order)
                if not (np.isfinite(mean).all() and (std > 0).all()):
                    raise BridgeError(
                        f"vec_normalize: expected finite statistics for {name!r}, got NaN or no "
                        "spread. Training met a broken observation; use an earlier save."
                    )
                self.layers.append(FrozenNormalizer(mean, std, stage.wrapper.clip_obs))
                self.statistics = self.statistics or Statistics(*map(self._newest, (mean, std)))

    def _newest(self, stacked: Array) -> tuple[float, ...]:
        """The numbers that belong to the newest frame, flat and in the game's layout."""
        frame = stacked[tuple(slice(-size, None) for size in self.shape)]
        if self.steps:
            frame = frame.transpose(np.argsort(_TO_CHANNELS_FIRST))
        return tuple(to_plain(frame.astype(np.float32).ravel()))


class _Stack(nn.Module):
    def __init__(self, state: StateInput, axis: int, frame_length: int) -> None:
        super().__init__()
        self.state, self.axis, self.frame_length = state, axis, frame_length

    def forward(self, frame: Tensor, inputs: Tensors, outputs: Tensors) -> Tensor:
        frames = torch.cat([inputs[self.state.name], frame], self.axis + 1)
        all_but_oldest = (slice(None),) * (self.axis + 1) + (slice(self.frame_length, None),)
        outputs[str(self.state.output)] = frames[all_but_oldest]
        return frames


def _lengthened(shape: Shape, axis: int, factor: int) -> Shape:
    return (*shape[:axis], shape[axis] * factor, *shape[axis + 1 :])
