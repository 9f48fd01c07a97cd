"""Named actions inside the one space that a trainer saw.

Godot RL and Schola join a game's actions in order: Boxes into a Box, choices into a MultiDiscrete,
switches into a MultiBinary. Godot RL also gives a switch one number of a Box, on when above 0.
"""

import math
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError, listing
from bridge.readers.arguments import check_counted_from_zero
from bridge.spec import Box, NamedSpaces, Space


@dataclass(frozen=True)
class ActionSlice:
    """One named action, and which entries of the trainer's flattened action are its own."""

    name: str
    space: Space
    entries: tuple[int, ...]


def slice_actions(trained: Space, given: NamedSpaces) -> list[ActionSlice]:
    """Divide the `trained` space among the `given` actions, or refuse."""
    check_counted_from_zero(given, "action_space")
    for name, space in given.leaves.items():
        _check_kind(name, space, trained)
    spaces = list(given.leaves.values())
    total = sum(space.size for space in spaces)
    branches = tuple(count for space in spaces for count in space.branches)
    if total != trained.size or (trained.branches and branches != trained.branches):
        found = f"the choices {list(branches)}" if trained.branches else f"{total} numbers"
        raise BridgeError(
            f"action_space: expected actions that merge into {trained}, as in training, but "
            f"{listing(given.leaves)} make {found}. Give every action, in the order of training."
        )
    pieces = _cut(np.arange(trained.size).reshape(trained.array_shape or 1), spaces)
    return [
        ActionSlice(name, space, tuple(piece.ravel().tolist()))
        for (name, space), piece in zip(given.leaves.items(), pieces, strict=True)
    ]


def split(merged: Array, trained: Space, slices: list[ActionSlice]) -> dict[str, Array]:
    """The trainer's actions, one row a step, as its wrapper handed them to the game."""
    flat = merged.reshape(len(merged), -1)
    named = {}
    for part in slices:
        values = flat[:, part.entries]
        if isinstance(trained, Box) and part.space.branches:
            values = values > 0
        dtype = part.space.array_dtype if part.space.branches else np.float32
        named[part.name] = values.astype(dtype).reshape(-1, *part.space.array_shape)
    return named


def split_masks(actions: dict[str, Space], joined: Array) -> dict[str, Array]:
    """Rows of masks that lie end to end, as MaskablePPO takes them, by action."""
    widths = {name: sum(space.branches) for name, space in actions.items() if space.branches}
    if joined.shape[1] != sum(widths.values()):
        raise BridgeError(
            f"action_masks(): expected {sum(widths.values())} booleans, one for each choice, got "
            f"{joined.shape[1]}. To record no masks, give masks=False."
        )
    pieces = np.split(joined.astype(bool), np.cumsum(list(widths.values()))[:-1], axis=1)
    return dict(zip(widths, pieces, strict=True))


def with_trained_bounds(part: ActionSlice, trained: Space) -> Space:
    """The action's space, whose bounds must be those that the trainer clipped or scaled to."""
    if not isinstance(trained, Box):
        return part.space
    low, high = (b[list(part.entries)].astype(np.float32) for b in (trained.lows, trained.highs))
    if not isinstance(part.space, Box):
        if (low != -high).any():
            raise BridgeError(
                f"action_space: the switch {part.name!r} needs a number with bounds such as -1 "
                f"and 1, but falls on {Box.between(low, high)}. Check the order of the actions."
            )
        return part.space
    bounded = Box.between(low.reshape(part.space.shape), high.reshape(part.space.shape))
    for stated, true in ((part.space.lows, low), (part.space.highs, high)):
        if not (np.isinf(stated) | np.isclose(stated, true, rtol=1e-6, atol=0)).all():
            raise BridgeError(
                f"action_space: {part.name!r}: expected {bounded}, as in training, got "
                f"{part.space}. Check its bounds and the order of the actions."
            )
    return bounded


def _check_kind(name: str, space: Space, trained: Space) -> None:
    if isinstance(trained, Box):
        fits = set(space.branches) <= {2}
        expected = "a Box or a two-way switch"
    else:
        fits, expected = bool(space.branches), "a choice"
    if not fits:
        raise BridgeError(
            f"action_space: {name!r}: expected {expected}, since the policy was trained on "
            f"{trained}, got {space}. Give the action space of this training run."
        )


def _cut(entries: Array, spaces: list[Space]) -> list[Array]:
    """Cut along the last axis, on which Schola joins Boxes of any rank."""
    if len(spaces) == 1:
        return [entries]
    leading = entries.shape[:-1]
    if leading and any(space.array_shape[:-1] != leading for space in spaces):
        raise BridgeError(
            f"action_space: expected shapes that join on their last axis into "
            f"{list(entries.shape)}, got {listing(list(space.array_shape) for space in spaces)}."
        )
    ends = np.cumsum([space.size // math.prod(leading) for space in spaces])
    return np.split(entries, ends[:-1], axis=-1)
