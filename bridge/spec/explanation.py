"""A Spec in words: which numbers become which action, and why."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bridge.spec.actions import Action, Normal
from bridge.spec.inputs import ObservationInput
from bridge.spec.rules import BOX_RULES, CHOICE_RULES
from bridge.spec.spaces import Box
from bridge.spec.spec import Spec
from bridge.spec.steps import Reorder


class Meaning(NamedTuple):
    """What one number of one output is for. `action` is None for a number that nothing reads."""

    output: str
    column: int
    action: str | None
    role: str
    rule: str


def explain_outputs(spec: Spec) -> list[Meaning]:
    """Every number of every output that holds actions, in order."""
    meanings = [meaning for action in spec.actions for meaning in _meanings(action)]
    read = {(meaning.output, meaning.column) for meaning in meanings}
    meanings += [
        Meaning(output.name, column, None, "unused", "")
        for output in spec.outputs
        for column in range(output.width)
        if (output.name, column) not in read
    ]
    order = list(dict.fromkeys([*(o.name for o in spec.outputs), *(m.output for m in meanings)]))
    return sorted(meanings, key=lambda meaning: (order.index(meaning.output), meaning.column))


def explain_observation(spec: Spec, name: str) -> str:
    """The way from an observation, or a feedback, into the graph."""
    routes = [
        ", ".join([*map(str, part.steps), _destination(port, position), *map(str, port.steps)])
        for port in spec.inputs
        if isinstance(port, ObservationInput)
        for position, part in enumerate(port.parts)
        if part.observation == name
    ]
    return "; ".join(routes) or "accepted and ignored"


def _meanings(action: Action) -> Iterator[Meaning]:
    for column, (role, rule) in zip(action.columns, _roles(action), strict=True):
        yield Meaning(action.output, column, action.name, role, rule)
    if spread := action.spread_columns:
        kind = "std" if isinstance(action.sampling, Normal) and action.sampling.std else "log std"
        for entry, column in zip(_entries(action), spread.columns, strict=True):
            role = kind + _of_entry(action, entry)
            yield Meaning(spread.output, column, action.name, role, "used only with a seed")


def _bounds(box: Box, entry: int) -> str:
    return f"{box.lows[entry]:g} to {box.highs[entry]:g}"


def _roles(action: Action) -> Iterator[tuple[str, str]]:
    space = action.space
    for entry in _entries(action):
        which = _of_entry(action, entry)
        last = "".join(f", then {step}" for step in action.steps if not isinstance(step, Reorder))
        last += f", then held within {_bounds(action.limits, entry)}" if action.limits else ""
        if not action.rules:
            yield f"value{which}", f"taken as it is{last}"
        elif isinstance(space, Box):
            bounds = _bounds(space, entry)
            words = (BOX_RULES[rule].words.format(bounds=bounds) for rule in action.rules)
            yield f"mean{which}", ", then ".join(words) + last
        else:
            choices = range(space.starts[entry], space.starts[entry] + space.branches[entry])
            for role, rule in CHOICE_RULES[action.rules[0]].words(choices):
                yield role + which, rule


def _of_entry(action: Action, entry: int) -> str:
    return f" of {action.space.entry_name(entry)}" if action.space.size > 1 else ""


def _entries(action: Action) -> list[int]:
    """For each number that the network gives, the entry of the action that it ends in."""
    sources = np.arange(action.space.size)
    for step in action.steps:
        if isinstance(step, Reorder):
            sources = sources[list(step.indices)]
    return [int(entry) for entry in np.argsort(sources)]


def _destination(port: ObservationInput, position: int) -> str:
    share = f"part {position + 1} of {len(port.parts)} of " if len(port.parts) > 1 else ""
    return f"{share}input {port.name}"
