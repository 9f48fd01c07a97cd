"""From named observations, masks and state to the inputs of the user's network."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bridge.lowering.bindings import InputBinding
from bridge.lowering.builder import Builder
from bridge.lowering.values import Rows, Value, flat, split, take
from bridge.noise import Distribution, Draw
from bridge.spec import (
    MaskInput,
    Normalize,
    Observation,
    ObservationInput,
    OneHot,
    Part,
    Reorder,
    Reshape,
    Scale,
    Space,
    Spec,
    Transpose,
)


class NoiseInputs:
    """Declares a graph input for each draw, and remembers them for whoever runs the graph."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.draws: dict[str, Draw] = {}

    def draw(self, stream: int, distribution: Distribution, size: int) -> Rows:
        name = f"noise/{stream}"
        self.draws[name] = Draw(stream, distribution, size)
        return self._builder.input(name, np.float32, (size,))


@dataclass(frozen=True)
class Feeds:
    """What a lowered graph starts from, in one agent's shapes and any numeric type.

    Attributes:
        masks: For some of the actions that take one; the others are all allowed.
        state: Needed exactly when the policy has memory.
        noise: Given in order to sample.
    """

    observations: Mapping[str, Value]
    masks: Mapping[str, Value] = field(default_factory=dict)
    state: Value | None = None
    noise: NoiseInputs | None = None


def encode(
    spec: Spec, bindings: Mapping[str, InputBinding], builder: Builder, feeds: Feeds
) -> dict[str, Value]:
    """The value of each of the network's inputs, placeholders aside."""
    observations = {observation.name: observation for observation in spec.observations}
    parts: dict[str, list[Value]] = {}
    for port in spec.inputs:
        if isinstance(port, ObservationInput):
            parts[port.name] = [
                _encode(builder, part, observations[part.observation], feeds) for part in port.parts
            ]
        elif isinstance(port, MaskInput):
            sizes = spec.mask_sizes
            parts[port.name] = [
                feeds.masks.get(name, np.ones(sizes[name])) for name in port.actions
            ]
    if feeds.state is not None:
        shares = split(feeds.state, [port.size for port in spec.state_inputs])
        parts |= {port.name: [share] for port, share in zip(spec.state_inputs, shares, strict=True)}
    return {
        name: builder.concat([flat(builder.cast(v, bindings[name].port.dtype)) for v in values])
        for name, values in parts.items()
    }


def _encode(builder: Builder, part: Part, observation: Observation, feeds: Feeds) -> Value:
    value = feeds.observations[observation.name].reshape(observation.space.array_shape)
    for step in part.steps:
        match step:
            case OneHot():
                value = _one_hot(builder, value, observation.space)
            case Reshape(shape):
                value = value.reshape(shape)
            case Transpose(axes):
                value = builder.transpose(value, axes)
            case Reorder(indices):
                value = take(value, indices)
            case Normalize(mean, std, clip):
                numbers = flat(builder.cast(value, np.float32))
                numbers = builder.divide(builder.subtract(numbers, mean), std)
                limit = np.inf if clip is None else clip
                value = builder.clip(numbers, -limit, limit).reshape(value.shape)
            case Scale(factor, offset):
                numbers = flat(builder.cast(value, np.float32))
                value = builder.add(builder.multiply(numbers, factor), offset).reshape(value.shape)
    return value


def _one_hot(builder: Builder, value: Value, space: Space) -> Value:
    owners = np.repeat(np.arange(space.size), space.branches)
    choices = np.concatenate(
        [np.arange(n) + start for n, start in zip(space.branches, space.starts, strict=True)]
    )
    indices = builder.cast(flat(value), np.int64)
    repeated = indices if space.size == 1 else take(indices, owners)
    return builder.elementwise("Equal", repeated, choices.astype(np.int64), dtype=bool)
