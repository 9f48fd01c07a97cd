"""Running a few nodes on arrays, so that nobody keeps a numpy copy of a step or a rule."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bridge.arrays import Array
from bridge.lowering.bindings import InputBinding
from bridge.lowering.builder import Builder
from bridge.lowering.encoding import Feeds, encode
from bridge.lowering.memory import Memory, lower_chain
from bridge.lowering.values import Value
from bridge.models.sessions import open_session, run_session
from bridge.spec import Box, EncodingStep, Rule, Space, Spec
from bridge.spec.chains import Chain
from bridge.spec.rules import CHOICE_RULES, lower_rules


def evaluate(write: Callable[..., Sequence[Value]], *arrays: Array) -> list[Array]:
    """Run the nodes of `write(builder, *values)` once, on arrays of one row for each agent."""
    builder = Builder()
    feeds = {f"in/{index}": np.ascontiguousarray(array) for index, array in enumerate(arrays)}
    values = [builder.input(name, rows.dtype, rows.shape[1:]) for name, rows in feeds.items()]
    for index, value in enumerate(write(builder, *values)):
        builder.output(f"out/{index}", value)
    return run_session(open_session(builder.finish(), optimize=False), None, feeds)


def encode_rows(
    spec: Spec,
    bindings: Mapping[str, InputBinding],
    observations: Sequence[Array],
    masks: Mapping[str, Array],
    state: Array,
) -> dict[str, Array]:
    """Flat rows for each of the network's inputs. Without memory, `state` has no columns."""
    names: list[str] = []

    def write(builder: Builder, *values: Value) -> list[Value]:
        feeds = Feeds(
            dict(zip(spec.observation_spaces.leaves, values[: len(observations)], strict=True)),
            dict(zip(masks, values[len(observations) : -1], strict=True)),
            values[-1] if state.size else None,
        )
        inputs = encode(spec, bindings, builder, feeds)
        names.extend(inputs)
        return list(inputs.values())

    results = evaluate(write, *observations, *masks.values(), state)
    return dict(zip(names, results, strict=True))


def run_steps(rows: Array, steps: Sequence[EncodingStep]) -> Array:
    """`[n, *shape]` after steps that remember nothing. Only moves keep the rows' type."""
    chain = Chain(tuple(steps), Box(rows.shape[1:]), "steps")
    return evaluate(lambda nodes, value: lower_chain(nodes, value, chain, Memory())[-1:], rows)[0]


def run_rules(
    numbers: Array, rules: Sequence[Rule], space: Space, mask: Array | None = None
) -> Array:
    """The `[n, space.size]` actions that `rules` make of `numbers`."""

    def write(builder: Builder, scores: Value, *allowed: Value) -> list[Value]:
        if allowed:
            scores = CHOICE_RULES[rules[0]].mask(builder, scores, *allowed)
        actions = lower_rules(builder, scores, rules, [space])
        return [builder.cast(actions, np.int64) if space.branches else actions]

    masks = [] if mask is None else [mask.astype(bool)]
    return evaluate(write, numbers.astype(np.float32), *masks)[0] if rules else numbers
