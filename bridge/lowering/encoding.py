"""From named observations, masks and state to the inputs of the user's network."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from bridge.lowering.bindings import InputBinding
from bridge.lowering.builder import Builder
from bridge.lowering.memory import Memory, lower_chain
from bridge.lowering.values import Value, flat
from bridge.noise import Distribution, Draw
from bridge.spec import MaskInput, ObservationInput, Spec, StateInput
from bridge.spec.chains import joined_chain, part_chains

# From a stream's number, a distribution and a size, to the numbers drawn.
Noise = Callable[[int, Distribution, int], Value]


class NoiseInputs:
    """Declares a graph input for each draw, and remembers them for whoever runs the graph."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.draws: dict[str, Draw] = {}

    def draw(self, stream: int, distribution: Distribution, size: int) -> Value:
        name = f"noise/{stream}"
        self.draws[name] = Draw(stream, distribution, size)
        return self._builder.input(name, np.float32, (size,))

    def at(self, temperature: float | None) -> Noise:
        """Noise times `temperature`, which on logits is the same as dividing them by it.

        Uniform noise is left alone, so that epsilon-greedy explores as often as before.
        """

        def draw(stream: int, distribution: Distribution, size: int) -> Value:
            factor = 1 if distribution == "uniform" else temperature or 1
            return self._builder.multiply(self.draw(stream, distribution, size), factor)

        return draw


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
    spec: Spec,
    bindings: Mapping[str, InputBinding],
    builder: Builder,
    feeds: Feeds,
    memory: Memory | None = None,
) -> dict[str, Value]:
    """The value of each of the network's inputs, placeholders aside. Histories go to `memory`."""
    memory = memory or Memory(spec, feeds.state)
    fed_back = {entry.name: memory.last[entry.name, "feedback"] for entry in spec.feedback}
    sources, sizes = {**feeds.observations, **fed_back}, spec.mask_sizes

    def joined(values: Iterable[Value], dtype: DTypeLike) -> Value:
        return builder.concat([flat(builder.cast(value, dtype)) for value in values])

    inputs = {}
    for port in spec.inputs:
        if isinstance(port, ObservationInput):
            values = [
                lower_chain(builder, sources[part.observation], chain, memory)[-1]
                for part, chain in zip(port.parts, part_chains(spec, port), strict=True)
            ]
            if port.steps:
                whole = joined(values, np.float32)
                values = lower_chain(builder, whole, joined_chain(spec, port), memory)[-1:]
        elif isinstance(port, MaskInput):
            values = [feeds.masks.get(name, np.ones(sizes[name])) for name in port.actions]
        elif isinstance(port, StateInput):
            values = [memory.last[port.name, "input"]]
        else:
            continue
        inputs[port.name] = joined(values, bindings[port.name].port.dtype)
    return inputs
