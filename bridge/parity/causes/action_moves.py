"""Specs in which single entries of actions change places, along with their spreads and masks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace as changed

from bridge.errors import BridgeError
from bridge.parity import wording
from bridge.parity.reordering import fixed_log_std, noise_from
from bridge.spec import (
    Action,
    Box,
    Columns,
    Discrete,
    MaskInput,
    MultiDiscrete,
    Normal,
    Reading,
    Reorder,
    Sampling,
    Space,
    Spec,
    Unavailable,
)
from bridge.spec.labels import labels_of

_MOVED = Unavailable("parity --fix moved it away from its distribution")


class ActionEntry(NamedTuple):
    """One number of an action."""

    action: Action
    position: int

    def __str__(self) -> str:
        return wording.entry(self.action.name, self.action.space, self.position)

    def columns(self, reading: Reading | Columns) -> tuple[int, ...]:
        """The columns of `reading` that this entry is made from."""
        space = self.action.space
        if len(reading.columns) == space.size:
            return (reading.columns[self.position],)
        start = sum(space.branches[: self.position])
        return reading.columns[start : start + space.branches[self.position]]


def entries_of(action: Action) -> list[ActionEntry]:
    return [ActionEntry(action, position) for position in range(action.space.size)]


def with_entries_moved(
    spec: Spec,
    entries: Mapping[str, Sequence[ActionEntry]],
    *,
    bounds_follow: bool,
    masks_follow: bool,
) -> Spec:
    """The Spec in which each action is made of these entries of the old ones.

    Args:
        bounds_follow: Whether an entry takes its rules and bounds along.
        masks_follow: Whether it takes its mask along, where the graph applies that.
    """
    actions = [_made_of(a, entries[a.name], bounds_follow, masks_follow) for a in spec.actions]
    new_names = {own[0].action.name: name for name, own in entries.items()}
    inputs = tuple(
        changed(port, actions=tuple(new_names.get(name, name) for name in port.actions))
        if masks_follow and isinstance(port, MaskInput)
        else port
        for port in spec.inputs
    )
    return spec.replace(actions=tuple(actions), inputs=inputs)


def _made_of(
    action: Action, entries: Sequence[ActionEntry], bounds_follow: bool, masks_follow: bool
) -> Action:
    first, sources = entries[0].action, {entry.action for entry in entries}
    if list(entries) == entries_of(action):
        return action
    if any(source.steps for source in sources):
        if sources != {action}:
            raise BridgeError("an action's steps cannot be shared with another")
        # Its steps and its feedback expect the network's order, so reorder in a last step.
        order = Reorder(tuple(entry.position for entry in entries))
        return changed(
            action,
            space=_relabelled(_space(entries, action.space), entries),
            steps=(*action.steps, order),
        )
    keeps_rules = isinstance(action.space, Box) and not bounds_follow
    if len({(source.output, keeps_rules or source.rules) for source in sources}) > 1:
        raise BridgeError("an action reads one output, by one set of rules")
    inner, sampling = None, _sampling(entries)
    if masks_follow and first.inner and all(source.inner for source in sources):
        columns = tuple(c for entry in entries for c in entry.columns(entry.action.earliest))
        inner = changed(first.inner, columns=columns)
    elif any(source.inner for source in sources):
        sampling = _MOVED
    return changed(
        action,
        space=_relabelled(action.space if keeps_rules else _space(entries, action.space), entries),
        output=first.output,
        columns=tuple(
            column for entry in entries for column in entry.columns(entry.action.reading)
        ),
        rules=action.rules if keeps_rules else first.rules,
        inner=inner,
        sampling=sampling,
        limits=action.limits if keeps_rules else None,
    )


def _relabelled(space: Space, entries: Sequence[ActionEntry]) -> Space:
    """A label names a joint, so it moves with that joint's number."""
    if not isinstance(space, Box):
        return space
    labels = [label for e in entries for label in labels_of(e.action.space)[e.position :][:1]]
    return changed(space, labels=tuple(labels) if len(labels) == len(entries) else ())


def _space(entries: Sequence[ActionEntry], declared: Space) -> Space:
    """The space of these entries, in the declared form where that can hold them."""
    first = entries[0].action
    if list(entries) == entries_of(first):
        return first.space
    spaces = [(entry.action.space, entry.position) for entry in entries]
    shape = declared.array_shape if declared.size == len(entries) else (len(entries),)
    bounds = [(s.lows[index], s.highs[index]) for s, index in spaces if isinstance(s, Box)]
    if len(bounds) == len(entries):
        low, high = np.array(bounds, np.float32).T
        return Box.between(low.reshape(shape), high.reshape(shape))
    if bounds:
        raise BridgeError("an action holds numbers or choices, not both")
    sizes = tuple(space.branches[index] for space, index in spaces)
    starts = tuple(space.starts[index] for space, index in spaces)
    if (sizes, starts) == (declared.branches, declared.starts):
        return declared
    return (
        MultiDiscrete(sizes, starts if any(starts) else None)
        if shape
        else Discrete(*sizes, *starts)
    )


def _sampling(entries: Sequence[ActionEntry]) -> Sampling | None:
    kinds = {entry.action.sampling for entry in entries}
    if not any(isinstance(kind, Normal) for kind in kinds):
        return kinds.pop() if len(kinds) == 1 else _MOVED
    if all(fixed_log_std(entry.action) for entry in entries):
        return Normal(tuple(fixed_log_std(entry.action)[entry.position] for entry in entries))
    places = [(entry, place) for entry in entries if (place := entry.action.spread_columns)]
    if len(places) < len(entries) or len({place.output for _, place in places}) > 1:
        return _MOVED
    columns = tuple(column for entry, place in places for column in entry.columns(place))
    return noise_from(entries[0].action, Columns(places[0][1].output, columns))
