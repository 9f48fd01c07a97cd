"""All that arguments may do to a stored Spec: give its actions new names, or split them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from bridge.errors import BridgeError
from bridge.readers.arguments import describe
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import (
    Action,
    Box,
    Columns,
    Input,
    MaskInput,
    NamedSpaces,
    Normal,
    Reading,
    Space,
    Spec,
    StateInput,
)


class _Piece(NamedTuple):
    """The entries `start` to `stop` of a stored action, under a new name."""

    name: str
    space: Space
    action: Action
    start: int
    stop: int


def rename_actions(spec: Spec, given: LoadArguments, source: str) -> Spec:
    """`spec` with the actions of `given`, which must cut its own, in order, into like pieces."""
    limit = f"{source} describes this model, so arguments may only rename or split its actions"
    if given.algorithm is not None:
        raise BridgeError(f"algorithm: expected none, got {given.algorithm!r}: {limit}.")
    if given.observations and _layout(given.observations) != _layout(spec.observation_spaces):
        raise BridgeError(
            f"observation_space: expected {describe(spec.observation_spaces.leaves)}, got "
            f"{describe(given.observations.leaves)}: {limit}. Leave it out, or edit the sidecar."
        )
    if given.actions is None:
        return spec
    pieces = list(_cut(spec, given.actions))
    if len(pieces) != len(given.actions.leaves) or sum(p.space.size for p in pieces) != sum(
        action.space.size for action in spec.actions
    ):
        raise BridgeError(
            f"action_space: expected {describe(spec.action_spaces.leaves)}, or pieces of those in "
            f"that order with the same bounds and choices, got {describe(given.actions.leaves)}: "
            f"{limit}. To change more, edit the sidecar or run `policy-bridge init --layout`."
        )
    return spec.replace(
        actions=tuple(map(_renamed, pieces)),
        action_groups=given.actions.groups,
        inputs=tuple(_following(port, pieces) for port in spec.inputs),
    )


def _cut(spec: Spec, wanted: NamedSpaces) -> Iterator[_Piece]:
    """Pieces for as many of `wanted` as fit."""
    stored = {action.name: action for action in spec.actions}
    # The same names in another order must not move any numbers between actions.
    actions = [stored[n] for n in wanted.leaves] if stored.keys() == wanted.leaves.keys() else None
    remaining, start = list(actions or spec.actions), 0
    for name, space in wanted.leaves.items():
        if not remaining or not _is_part(space, remaining[0].space, start):
            return
        yield _Piece(name, space, remaining[0], start, start + space.size)
        start += space.size
        if start == remaining[0].space.size:
            remaining, start = remaining[1:], 0


def _is_part(part: Space, whole: Space, start: int) -> bool:
    entries = slice(start, start + part.size)
    if isinstance(part, Box) and isinstance(whole, Box):
        return part.array_dtype.kind == whole.array_dtype.kind and all(
            np.array_equal(mine.astype(np.float32), theirs[entries].astype(np.float32))
            for mine, theirs in ((part.lows, whole.lows), (part.highs, whole.highs))
        )
    same_choices = (part.branches, part.starts) == (whole.branches[entries], whole.starts[entries])
    return bool(part.branches) and same_choices


def _renamed(piece: _Piece) -> Action:
    action = piece.action

    def span(reading: Reading) -> slice:
        if reading.rules != ("argmax",):
            return slice(piece.start, piece.stop)
        branches = action.space.branches
        return slice(sum(branches[: piece.start]), sum(branches[: piece.stop]))

    inner, sampling = action.inner, action.sampling
    if isinstance(sampling, Normal):
        log_std, part = sampling.log_std, span(action.earliest)
        if isinstance(log_std, Columns):
            sampling = Normal(replace(log_std, columns=log_std.columns[part]))
        else:
            sampling = Normal(log_std[part])
    return replace(
        action,
        name=piece.name,
        space=piece.space,
        columns=action.columns[span(action.reading)],
        inner=inner and replace(inner, columns=inner.columns[span(inner)]),
        sampling=sampling,
        limits=action.limits and _part_of(action.limits, piece),
    )


def _part_of(limits: Box, piece: _Piece) -> Box:
    low, high = (
        bounds[piece.start : piece.stop].astype(np.float32).reshape(piece.space.array_shape)
        for bounds in (limits.lows, limits.highs)
    )
    return Box.between(low, high)


def _following(port: Input, pieces: list[_Piece]) -> Input:
    if not isinstance(port, MaskInput | StateInput):
        return port
    names = (piece.name for old in port.actions for piece in pieces if piece.action.name == old)
    return replace(port, actions=tuple(names))


def _layout(spaces: NamedSpaces) -> dict[str, object]:
    """What must agree in an observation space. Bounds are never enforced, so they need not."""
    return {
        name: (space.array_shape, space.array_dtype, space.branches)
        for name, space in spaces.leaves.items()
    }
