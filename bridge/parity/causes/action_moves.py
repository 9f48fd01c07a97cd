"""Specs in which actions read other columns, with their spreads and masks moved to match."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace as changed

from bridge.errors import BridgeError
from bridge.parity import wording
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
        """Its share of one of its action's readings."""
        space = self.action.space
        if len(reading.columns) == space.size:
            return (reading.columns[self.position],)
        start = sum(space.branches[: self.position])
        return reading.columns[start : start + space.branches[self.position]]


def with_actions(spec: Spec, actions: Sequence[Action], *, masks_follow: bool = False) -> Spec:
    """`spec` with these actions. With `masks_follow`, the graph takes masks in their order."""
    names = [action.name for action in actions]
    inputs = tuple(
        changed(port, actions=tuple(sorted(port.actions, key=names.index)))
        if masks_follow and isinstance(port, MaskInput)
        else port
        for port in spec.inputs
    )
    return spec.replace(actions=tuple(actions), inputs=inputs)


def laid_out(spec: Spec, order: Sequence[str]) -> list[Action]:
    """The actions, as they would be if each output held their blocks in `order`."""
    by_name = {action.name: action for action in spec.actions}
    shifts: dict[tuple[str, str], int] = {}
    for output, starts in _block_starts(spec).items():
        ends = [*sorted(starts.values())[1:], _width(spec, output)]
        sizes = dict(zip(sorted(starts, key=starts.__getitem__), ends, strict=True))
        position = min(starts.values())
        for name in (name for name in order if name in starts):
            shifts[output, name] = position - starts[name]
            position += sizes[name] - starts[name]
    spreads = [value for action in spec.actions for value in _fixed_log_std(action)]

    def moved(action: Action) -> Action:
        def columns(place: Reading | Columns) -> tuple[int, ...]:
            return tuple(column + shifts[place.output, action.name] for column in place.columns)

        sampling = action.sampling
        if spread := action.spread_columns:
            sampling = _reading_spread(action, changed(spread, columns=columns(spread)))
        elif count := len(_fixed_log_std(action)):
            sampling = Normal(tuple(spreads.pop(0) for _ in range(count)))
        inner = action.inner and changed(action.inner, columns=columns(action.inner))
        return changed(action, columns=columns(action.reading), inner=inner, sampling=sampling)

    return [moved(by_name[name]) for name in order]


def gathered(
    spec: Spec,
    entries: Mapping[str, Sequence[ActionEntry]],
    *,
    bounds_follow: bool,
    masks_follow: bool,
) -> Spec:
    """The Spec in which each action is made of these entries of the old ones."""
    actions = [_gather(a, entries[a.name], bounds_follow, masks_follow) for a in spec.actions]
    heirs = {own[0].action.name: name for name, own in entries.items()}
    inputs = tuple(
        changed(port, actions=tuple(heirs.get(name, name) for name in port.actions))
        if masks_follow and isinstance(port, MaskInput)
        else port
        for port in spec.inputs
    )
    return spec.replace(actions=tuple(actions), inputs=inputs)


def _gather(
    action: Action, entries: Sequence[ActionEntry], bounds_follow: bool, masks_follow: bool
) -> Action:
    first, sources = entries[0].action, {entry.action for entry in entries}
    if list(entries) == [ActionEntry(action, index) for index in range(action.space.size)]:
        return action
    if any(source.steps for source in sources):
        if sources != {action}:
            raise BridgeError("an action's steps cannot be shared with another")
        # Its steps and its feedback go by the network's order, so the entries move last.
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
    if list(entries) == [ActionEntry(first, index) for index in range(first.space.size)]:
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
    if all(_fixed_log_std(entry.action) for entry in entries):
        return Normal(tuple(_fixed_log_std(entry.action)[entry.position] for entry in entries))
    places = [(entry, place) for entry in entries if (place := entry.action.spread_columns)]
    if len(places) < len(entries) or len({place.output for _, place in places}) > 1:
        return _MOVED
    columns = tuple(column for entry, place in places for column in entry.columns(place))
    return _reading_spread(entries[0].action, Columns(places[0][1].output, columns))


def _fixed_log_std(action: Action) -> tuple[float, ...]:
    log_std = action.sampling.log_std if isinstance(action.sampling, Normal) else ()
    return log_std if isinstance(log_std, tuple) else ()


def _reading_spread(action: Action, columns: Columns) -> Normal:
    """The action's noise, with its spread or its log_std read from other columns."""
    is_std = isinstance(action.sampling, Normal) and action.sampling.std
    return Normal(std=columns) if is_std else Normal(columns)


def _places(action: Action) -> list[Reading | Columns]:
    return [action.reading, action.earliest, *filter(None, [action.spread_columns])]


def _block_starts(spec: Spec) -> dict[str, dict[str, int]]:
    """For each output, the first column of each action that reads it."""
    starts: dict[str, dict[str, int]] = {}
    for action in spec.actions:
        for place in _places(action):
            known = starts.setdefault(place.output, {})
            known[action.name] = min(*place.columns, known.get(action.name, place.columns[0]))
    return starts


def _width(spec: Spec, output: str) -> int:
    """An action's block may end in columns that it does not read, such as an unused spread."""
    read = [max(p.columns) + 1 for a in spec.actions for p in _places(a) if p.output == output]
    return max(*read, 0, *(entry.width for entry in spec.outputs if entry.name == output))
