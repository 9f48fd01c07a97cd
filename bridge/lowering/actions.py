"""From a network's outputs to finished actions: noise, masks, then the rules."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from bridge.lowering.builder import Builder
from bridge.lowering.encoding import NoiseInputs
from bridge.lowering.values import Rows, Value, split, take
from bridge.spec import Action, Categorical, Columns, EpsilonGreedy, Normal, Reading, Rule
from bridge.spec.rules import CHOICE_RULES, lower_rules

# Each action has two noise streams; those of the network's own noise follow them.
STREAMS_PER_ACTION = 2


def reading_for(action: Action, *, masked: bool, sampled: bool) -> Reading:
    """Where to read `action`: earlier in the graph only if a mask or noise must reach it."""
    return action.earliest if masked or sampled else action.reading


def decode_actions(
    builder: Builder,
    actions: Sequence[Action],
    outputs: Mapping[str, Value],
    masks: Mapping[str, Value],
    noise: NoiseInputs | None = None,
) -> dict[str, Value]:
    """Each action in its own shape and type."""
    # Actions that share a tensor and their rules share nodes, each of which costs a step time.
    alike: dict[tuple[object, tuple[Rule, ...]], list[tuple[Action, Value]]] = defaultdict(list)
    for index, action in enumerate(actions):
        reading = reading_for(action, masked=action.name in masks, sampled=noise is not None)
        numbers = take(outputs[reading.output], reading.columns)
        if reading.rules:
            numbers = builder.cast(numbers, np.float32)
        if noise:
            numbers = _add_noise(builder, action, numbers, outputs, noise, index)
        if reading.rules and action.name in masks:
            mask = builder.cast(masks[action.name], bool)
            numbers = CHOICE_RULES[reading.rules[0]].mask(builder, numbers, mask)
        source = numbers.tensor if isinstance(numbers, Rows) else action.name
        alike[source, reading.rules].append((action, numbers))
    finished = {}
    for (_, rules), members in alike.items():
        group = [action for action, _ in members]
        joined = builder.concat([numbers for _, numbers in members])
        joined = lower_rules(builder, joined, rules, [action.space for action in group])
        if len({action.dtype for action in group}) == 1:
            joined = builder.cast(joined, group[0].dtype)
        for action, part in zip(group, split(joined, [a.space.size for a in group]), strict=True):
            values = builder.cast(part, action.dtype)
            if action.limits:
                values = builder.clip(values, action.limits.lows, action.limits.highs)
            finished[action.name] = values.reshape(action.space.array_shape)
    return {action.name: finished[action.name] for action in actions}


def _add_noise(
    builder: Builder,
    action: Action,
    numbers: Value,
    outputs: Mapping[str, Value],
    noise: NoiseInputs,
    index: int,
) -> Value:
    stream, size = index * STREAMS_PER_ACTION, numbers.size
    match action.sampling:
        case Categorical():
            distribution = CHOICE_RULES[action.earliest.rules[0]].noise
            return builder.add(numbers, noise.draw(stream, distribution, size))
        case Normal(log_std):
            if isinstance(log_std, Columns):
                logs = builder.cast(take(outputs[log_std.output], log_std.columns), np.float32)
            else:
                logs = np.array(log_std, np.float32)
            spread = builder.elementwise("Exp", logs) if isinstance(logs, Rows) else np.exp(logs)
            scaled = builder.multiply(noise.draw(stream, "normal", size), spread)
            return builder.add(builder.cast(numbers, np.float32), scaled)
        case EpsilonGreedy(epsilon):
            chance = np.array(epsilon, np.float32)
            explores = builder.elementwise(
                "Less", noise.draw(stream, "uniform", 1), chance, dtype=bool
            )
            return builder.elementwise(
                "Where", explores, noise.draw(stream + 1, "logistic", size), numbers
            )
    return numbers
