"""From named observations, masks and state to the inputs of the user's network."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bridge.lowering.bindings import InputBinding
from bridge.lowering.builder import Builder
from bridge.lowering.values import Rows, Value, flat, split
from bridge.noise import Distribution, Draw
from bridge.spec import EncodingStep, MaskInput, ObservationInput, Space, Spec
from bridge.spec.steps import spaces_through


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
    spaces = spec.observation_spaces.leaves
    parts: dict[str, list[Value]] = {}
    for port in spec.inputs:
        if isinstance(port, ObservationInput):
            parts[port.name] = [
                lower_steps(
                    builder, feeds.observations[p.observation], p.steps, spaces[p.observation]
                )
                for p in port.parts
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


def lower_steps(
    builder: Builder, value: Value, steps: Sequence[EncodingStep], space: Space
) -> Value:
    """`value`, a member of `space`, after `steps`."""
    spaces, value = spaces_through(steps, space), value.reshape(space.array_shape)
    for step, (before, after) in zip(steps, itertools.pairwise(spaces), strict=True):
        value = step.lower(builder, value, before).reshape(after.array_shape)
    return value
