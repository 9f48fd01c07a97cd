"""What arguments may do to a stored Spec: rename or split its actions, and add statistics."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from bridge.errors import BridgeError, listing
from bridge.readers.arguments import ACTION_SPACE, describe
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.statistics import with_statistics
from bridge.spec import (
    Action,
    Box,
    Clip,
    Columns,
    MaskInput,
    NamedSpaces,
    Normal,
    Normalize,
    Reading,
    Scale,
    Smooth,
    Space,
    Spec,
    StateInput,
)
from bridge.spec.labels import labels_of


class _Piece(NamedTuple):
    """The entries `start` to `stop` of a stored action, under a new name."""

    name: str
    space: Space
    action: Action
    start: int
    stop: int


def rename_actions(spec: Spec, given: LoadArguments, source: str) -> Spec:
    """`spec` with the actions of `given`, each of which must be a piece of one of its own."""
    limit = f"{source} describes this model, so arguments may only rename or split its actions"
    for name, value in (("algorithm", given.algorithm), ("config", given.config)):
        if value is not None:
            raise BridgeError(f"{name}: expected none, got {str(value)!r}: {limit}.")
    if given.observations and _structure(given.observations) != _structure(spec.observation_spaces):
        raise BridgeError(
            f"observation_space: expected {describe(spec.observation_spaces.leaves)}, got "
            f"{describe(given.observations.leaves)}: {limit}. Leave it out, or edit the sidecar."
        )
    if given.statistics:
        spec = with_statistics(spec, given.statistics)
    if given.actions is None:
        return spec
    pieces = list(_cut(spec, given.actions))
    covers = sum(piece.space.size for piece in pieces) == sum(a.space.size for a in spec.actions)
    if not (covers and len(pieces) == len(given.actions.leaves) and all(map(_is_alike, pieces))):
        raise BridgeError(
            f"action_space: expected {describe(spec.action_spaces.leaves)}, or pieces of those in "
            f"that order with the same bounds and choices, got {describe(given.actions.leaves)}: "
            f"{limit}. To change more, edit the sidecar or use `init --force --layout`."
        )
    return split_actions(spec, given.actions)


def split_actions(spec: Spec, wanted: NamedSpaces) -> Spec:
    """`spec` with its actions cut into the leaves of `wanted`, which must cover them."""
    pieces = list(_cut(spec, wanted))

    def following(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(piece.name for old in names for piece in pieces if piece.action.name == old)

    actions = {piece.name: _renamed(piece) for piece in pieces}
    return spec.replace(
        actions=tuple(actions[name] for name in wanted.leaves),
        action_groups=wanted.groups,
        inputs=tuple(
            replace(port, actions=following(port.actions))
            if isinstance(port, MaskInput | StateInput)
            else port
            for port in spec.inputs
        ),
        feedback=tuple(replace(each, actions=following(each.actions)) for each in spec.feedback),
    )


def _cut(spec: Spec, wanted: NamedSpaces) -> Iterator[_Piece]:
    """Pieces for as many of `wanted` as fit, in the Spec's order."""
    remaining, start = list(spec.actions), 0
    for name in _in_stored_order(spec, wanted):
        space = wanted.leaves[name]
        if not remaining or start + space.size > remaining[0].space.size:
            return
        labels = labels_of(remaining[0].space)
        if name in labels and (space.size, labels.index(name)) != (1, start):
            raise BridgeError(
                f"{ACTION_SPACE}: {name!r} is the model's name for entry {labels.index(name)}, but "
                f"by its place it would get entry {start}. Give one Box of one number for each of "
                f"{listing(labels)}, in any order."
            )
        yield _Piece(name, space, remaining[0], start, start + space.size)
        start += space.size
        if start == remaining[0].space.size:
            remaining, start = remaining[1:], 0


def _in_stored_order(spec: Spec, wanted: NamedSpaces) -> list[str]:
    """The model's own names, of actions or of their entries, beat the order of a Dict."""
    names: list[str] = []
    for action in spec.actions:
        names += [action.name] if action.name in wanted.leaves else labels_of(action.space) or [""]
    return names if sorted(names) == sorted(wanted.leaves) else list(wanted.leaves)


def _is_alike(piece: _Piece) -> bool:
    part, whole, entries = piece.space, piece.action.space, slice(piece.start, piece.stop)
    if isinstance(part, Box) and isinstance(whole, Box):
        return part.array_dtype.kind == whole.array_dtype.kind and all(
            np.array_equal(mine.astype(np.float32), theirs[entries].astype(np.float32))
            for mine, theirs in ((part.lows, whole.lows), (part.highs, whole.highs))
        )
    same_choices = (part.branches, part.starts) == (whole.branches[entries], whole.starts[entries])
    return bool(part.branches) and same_choices


def _renamed(piece: _Piece) -> Action:
    action, space, entries = piece.action, piece.space, slice(piece.start, piece.stop)

    def span(reading: Reading) -> slice:
        if reading.rules not in (("argmax",), ("one_hot",)):
            return entries
        branches = action.space.branches
        return slice(sum(branches[: piece.start]), sum(branches[: piece.stop]))

    inner, sampling = action.inner, action.sampling
    if isinstance(sampling, Normal):
        sampling = _sliced(sampling, span(action.earliest))
    if labels := labels_of(action.space)[entries]:
        space = replace(space, labels=labels)
    return replace(
        action,
        name=piece.name,
        space=space,
        columns=action.columns[span(action.reading)],
        inner=inner and replace(inner, columns=inner.columns[span(inner)]),
        sampling=sampling,
        limits=action.limits and _part_of(action.limits, piece),
        steps=_steps_of(piece),
    )


def _sliced(record: Any, entries: slice) -> Any:
    """A record whose flat lists, and lists of columns, are cut down to `entries`."""
    changes = {
        name: value[entries] if isinstance(value, tuple) else _sliced(value, entries)
        for name, value in asdict(record).items()
        if isinstance(value, tuple | Columns)
    }
    return replace(record, **changes)


def _steps_of(piece: _Piece) -> tuple[Any, ...]:
    steps = piece.action.steps
    if piece.space.size == piece.action.space.size:
        return steps
    if not all(isinstance(step, Scale | Clip | Normalize | Smooth) for step in steps):
        raise BridgeError(
            f"{ACTION_SPACE}: {piece.action.name!r} cannot be split, since its steps move its "
            "entries about. Keep it whole, or describe the model afresh with `policy-bridge init "
            "--force` and the arguments that you want."
        )
    return tuple(_sliced(step, slice(piece.start, piece.stop)) for step in steps)


def _part_of(limits: Box, piece: _Piece) -> Box:
    low, high = (
        bounds[piece.start : piece.stop].astype(np.float32).reshape(piece.space.array_shape)
        for bounds in (limits.lows, limits.highs)
    )
    return Box.between(low, high)


def _structure(spaces: NamedSpaces) -> dict[str, object]:
    """What must agree in an observation space. Bounds are never enforced, so they need not."""
    return {
        name: (space.array_shape, space.array_dtype, space.branches)
        for name, space in spaces.leaves.items()
    }
