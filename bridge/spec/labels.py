"""Serving a game that lists the labelled entries of a Box, such as joints, in its own order."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from bridge.errors import BridgeError, listing, suggestion
from bridge.spec.actions import Action, Normal
from bridge.spec.inputs import Input, Observation, ObservationInput, Statistics
from bridge.spec.spaces import Box, NamedSpaces, Space
from bridge.spec.spec import Spec
from bridge.spec.steps import Reorder, Reshape


def labels_of(space: Space) -> tuple[str, ...]:
    return space.labels if isinstance(space, Box) else ()


def without_labels(spaces: NamedSpaces | None) -> NamedSpaces | None:
    if spaces is None:
        return None
    leaves = {k: replace(v, labels=()) if labels_of(v) else v for k, v in spaces.leaves.items()}
    return NamedSpaces(leaves, spaces.groups)


def labelled(spec: Spec, observations: NamedSpaces | None, actions: NamedSpaces | None) -> Spec:
    """`spec` with the labels of the given spaces.

    A Box without labels takes them as its names. A Box that has labels is put in the given order,
    and so is every other Box with the same labels, unless it was given an order too.
    """
    orders: dict[tuple[str, str], tuple[str, ...]] = {}
    for field, given in (("observations", observations), ("actions", actions)):
        entries, leaves = list(getattr(spec, field)), given.leaves if given else {}
        for (index, entry), (name, space) in itertools.product(enumerate(entries), leaves.items()):
            is_meant = entry.name == name or len(entries) == len(leaves) == 1
            if is_meant and labels_of(space) and isinstance(entry.space, Box):
                orders[field, entry.name] = labels = labels_of(space)
                box = replace(entry.space, labels=entry.space.labels or labels)
                entries[index] = replace(entry, space=box)
        spec = spec.replace(**{field: tuple(entries)}) if orders else spec
    for (field, name), labels in orders.items():
        others = [key for key in orders if key != (field, name)]
        spec = in_label_order(spec, labels, f"labels of {name!r}", leave=others)
    return spec


def in_label_order(
    spec: Spec, labels: Sequence[str], source: str, leave: Collection[tuple[str, str]] = ()
) -> Spec:
    """`spec` for a game that sends and takes every Box of these `labels` in this order.

    Args:
        leave: Boxes that keep their order, each as "observations" or "actions" and its name.
    """
    spaces = [*spec.action_spaces.leaves.values(), *spec.observation_spaces.leaves.values()]
    known = [labels_of(space) for space in spaces if labels_of(space)]
    if sorted(labels) not in map(sorted, known):
        nearest = max(known, key=lambda own: len(set(own) & set(labels)), default=())
        hints = [suggestion(label, nearest) for label in labels if label not in nearest]
        raise BridgeError(
            f"{source}: expected each label of one Box once, such as {listing(nearest)}, got "
            f"{listing(labels)}.{''.join(hints[:1])} `policy-bridge inspect` shows the labels."
        )

    def order_of(space: Space) -> list[int] | None:
        own = labels_of(space)
        is_moved = sorted(own) == sorted(labels) and own != tuple(labels)
        return [own.index(label) for label in labels] if is_moved else None

    observations, inputs, actions = list(spec.observations), spec.inputs, list(spec.actions)
    for index, observation in enumerate(observations):
        order = order_of(observation.space)
        if order and ("observations", observation.name) not in leave:
            observations[index] = _moved_observation(observation, order)
            inputs = tuple(_with_trained_order(port, observation, order) for port in inputs)
    for index, action in enumerate(actions):
        order = order_of(action.space)
        if order and ("actions", action.name) not in leave:
            actions[index] = _moved_action(spec, action, order, source)
    return spec.replace(observations=tuple(observations), inputs=inputs, actions=tuple(actions))


def _moved(value: Any, order: list[int]) -> Any:
    """A flat list, or a record's columns, in the new order. One number stands for all."""
    if hasattr(value, "columns"):
        return replace(value, columns=_moved(value.columns, order))
    return tuple(value[i] for i in order) if value and isinstance(value, tuple) else value


def _moved_box(box: Space, order: list[int]) -> Box:
    assert isinstance(box, Box)
    return replace(box, **{f: _moved(getattr(box, f), order) for f in ("low", "high", "labels")})


def _moved_observation(observation: Observation, order: list[int]) -> Observation:
    seen = observation.statistics
    statistics = seen and Statistics(_moved(seen.mean, order), _moved(seen.std, order))
    return replace(observation, space=_moved_box(observation.space, order), statistics=statistics)


def _with_trained_order(port: Input, observation: Observation, order: list[int]) -> Input:
    """`port` with a first step that undoes the game's `order` of the observation."""
    if not isinstance(port, ObservationInput):
        return port
    shape = observation.space.array_shape
    undo = (Reorder(tuple(np.argsort(order).tolist())), *[Reshape(shape)] * (len(shape) > 1))
    parts = [
        replace(part, steps=(*undo, *part.steps)) if part.observation == observation.name else part
        for part in port.parts
    ]
    return replace(port, parts=tuple(parts))


def _moved_action(spec: Spec, action: Action, order: list[int], source: str) -> Action:
    space = _moved_box(action.space, order)
    moved = replace(action, space=space, limits=action.limits and _moved_box(action.limits, order))
    is_state = any(action.name in port.actions for port in spec.state_inputs)
    if is_state or action.steps or any(action.name in entry.actions for entry in spec.feedback):
        # What is remembered must keep the network's order, so the entries move last.
        moves_bounds = replace(space, labels=()) != replace(action.space, labels=())
        if is_state or (moves_bounds and action.earliest.rules):
            raise BridgeError(
                f"{source}: action {action.name!r} cannot be reordered, since its state or its "
                "rules go by the trained order. Reorder it in the game."
            )
        return replace(moved, steps=(*action.steps, Reorder(tuple(order))))
    sampling = action.sampling
    if isinstance(sampling, Normal):
        sampling = Normal(_moved(sampling.log_std, order), _moved(sampling.std, order))
    columns, inner = _moved(action.columns, order), _moved(action.inner, order)
    return replace(moved, columns=columns, inner=inner, sampling=sampling)
