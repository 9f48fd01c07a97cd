"""From a network's outputs to finished actions: noise, masks, the rules, then the steps."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from bridge.lowering.builder import Builder
from bridge.lowering.encoding import Noise
from bridge.lowering.memory import Memory, lower_chain
from bridge.lowering.values import Rows, Value, flat, split, take
from bridge.spec import Action, Categorical, EpsilonGreedy, Normal, Reading, Rule, Spec
from bridge.spec.chains import action_chain
from bridge.spec.rules import CHOICE_RULES, lower_rules

# Each action has two noise streams; those of the network's own noise follow them.
STREAMS_PER_ACTION = 2


def reading_for(action: Action, *, masked: bool, sampled: bool) -> Reading:
    """Where to read `action`: earlier in the graph only if a mask or noise must reach it."""
    return action.earliest if masked or sampled else action.reading


def decode_actions(
    builder: Builder,
    spec: Spec,
    outputs: Mapping[str, Value],
    masks: Mapping[str, Value],
    noise: Noise | None = None,
    memory: Memory | None = None,
) -> dict[str, Value]:
    """Each action in its own shape and type. What is fed back or smoothed goes to `memory`."""
    actions, memory = spec.actions, memory or Memory()
    # Actions with the same tensor and rules share nodes, since each adds to the latency.
    alike: dict[tuple[object, tuple[Rule, ...]], list[tuple[Action, Value]]] = defaultdict(list)
    for index, action in enumerate(actions):
        reading = reading_for(action, masked=action.name in masks, sampled=noise is not None)
        numbers = take(outputs[reading.output], reading.columns)
        if reading.rules:
            numbers = builder.cast(numbers, np.float32)
        if noise:
            numbers = _add_noise(builder, action, numbers, outputs, noise, index)
        if reading.has_scores and action.name in masks:
            mask = builder.cast(masks[action.name], bool)
            numbers = CHOICE_RULES[reading.rules[0]].mask(builder, numbers, mask)
        source = numbers.tensor if isinstance(numbers, Rows) else action.name
        alike[source, reading.rules].append((action, numbers))
    finished, stages = {}, {}
    for (_, rules), members in alike.items():
        group = [action for action, _ in members]
        joined = builder.concat([numbers for _, numbers in members])
        joined = lower_rules(builder, joined, rules, [action.space for action in group])
        if len({action.dtype for action in group}) == 1:
            joined = builder.cast(joined, group[0].dtype)
        for action, part in zip(group, split(joined, [a.space.size for a in group]), strict=True):
            values = builder.cast(part, action.dtype)
            stages[action.name] = lower_chain(builder, values, action_chain(action), memory)
            values = flat(stages[action.name][-1])
            if action.limits:
                values = builder.clip(values, action.limits.lows, action.limits.highs)
            finished[action.name] = values.reshape(action.space.array_shape)
    for entry in spec.feedback:
        taken = [builder.cast(stages[name][entry.after], np.float32) for name in entry.actions]
        memory.next[entry.name, "feedback"] = builder.concat(list(map(flat, taken)))
    return {action.name: finished[action.name] for action in actions}


def _add_noise(
    builder: Builder,
    action: Action,
    numbers: Value,
    outputs: Mapping[str, Value],
    noise: Noise,
    index: int,
) -> Value:
    stream, size = index * STREAMS_PER_ACTION, numbers.size
    match action.sampling:
        case Categorical():
            distribution = CHOICE_RULES[action.earliest.rules[0]].noise
            return builder.add(numbers, noise(stream, distribution, size))
        case Normal(log_std, std):
            place = action.spread_columns
            spread = take(outputs[place.output], place.columns) if place else np.array(log_std)
            spread = builder.cast(spread, np.float32)
            if not std:
                is_fixed = isinstance(spread, np.ndarray)
                spread = (
                    np.exp(np.asarray(spread)) if is_fixed else builder.elementwise("Exp", spread)
                )
            scaled = builder.multiply(noise(stream, "normal", size), spread)
            return builder.add(builder.cast(numbers, np.float32), scaled)
        case EpsilonGreedy(epsilon):
            chance = np.array(epsilon, np.float32)
            explores = builder.elementwise("Less", noise(stream, "uniform", 1), chance, dtype=bool)
            return builder.elementwise(
                "Where", explores, noise(stream + 1, "logistic", size), numbers
            )
    return numbers
