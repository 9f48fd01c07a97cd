"""A policy's state within a graph, and the steps that may use it."""

import itertools

import numpy as np

from bridge.lowering.builder import Builder
from bridge.lowering.values import Value, flat, split
from bridge.spec import Spec
from bridge.spec.chains import Chain, StateKey
from bridge.spec.steps import RememberingStep


class Memory:
    """The state's slices, keyed as in `Spec.state_layout`: `last` comes in, `next` goes out."""

    def __init__(self, spec: Spec | None = None, state: Value | None = None) -> None:
        layout = {} if spec is None or state is None else spec.state_layout
        shares = [] if state is None else split(state, list(layout.values()))
        self.last = dict(zip(layout, shares, strict=True))
        self.next: dict[StateKey, Value] = {}

    def next_state(self, builder: Builder) -> Value | None:
        shares = [flat(builder.cast(self.next[key], np.float32)) for key in self.last]
        return builder.concat(shares) if shares else None


def lower_chain(builder: Builder, value: Value, chain: Chain, memory: Memory) -> list[Value]:
    """What each step is given, and last what comes out."""
    values = [value.reshape(chain.space.array_shape)]
    for position, (before, after) in enumerate(itertools.pairwise(chain.spaces)):
        step, key = chain.steps[position], (*chain.key, position)
        if isinstance(step, RememberingStep):
            value, memory.next[key] = step.advance(builder, values[-1], memory.last[key])
        else:
            value = step.lower(builder, values[-1], before)
        values.append(value.reshape(after.array_shape))
    return values
