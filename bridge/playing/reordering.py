"""The Spec that a model would have if training had seen its actions in another order."""

from collections.abc import Iterator, Sequence

import msgspec

from bridge.spec import Action, Columns, MaskInput, Normal, Reading, Spec

Order = tuple[str, ...]
_Column = tuple[str, int]


def order_of(spec: Spec) -> Order:
    return tuple(action.name for action in spec.actions)


def reorder(spec: Spec, order: Order) -> Spec:
    """`spec` with the same columns dealt out to the actions in `order`.

    Raises:
        BridgeError: The model's layout does not allow that order.
    """
    by_name = {action.name: action for action in spec.actions}
    actions = [by_name[name] for name in order]
    moves = _moves(actions)
    # A constant spread was learnt for a column, and stays with it.
    spreads = {
        (action.earliest.output, column): log_std
        for action in actions
        if isinstance(action.sampling, Normal) and isinstance(action.sampling.log_std, tuple)
        for column, log_std in zip(action.earliest.columns, action.sampling.log_std, strict=False)
    }
    inputs = [
        MaskInput(port.name, tuple(sorted(port.actions, key=order.index)))
        if isinstance(port, MaskInput)
        else port
        for port in spec.inputs
    ]
    moved = tuple(_moved(action, moves, spreads) for action in actions)
    return spec.replace(actions=moved, inputs=tuple(inputs))


def _parts(action: Action) -> Iterator[tuple[str, Reading | Columns]]:
    """Each set of columns that `action` reads, and its use."""
    yield "choices" if action.space.branches else "numbers", action.reading
    if action.inner:
        yield "inner choices" if action.space.branches else "inner numbers", action.inner
    if action.spread_columns:
        yield "spreads", action.spread_columns


def _moves(actions: Sequence[Action]) -> dict[_Column, int]:
    """Where each column goes. An output holds action after action, or else use after use."""
    uses: dict[str, list[list[tuple[str, int]]]] = {}
    for action in actions:
        own: dict[str, list[tuple[str, int]]] = {}
        for use, part in _parts(action):
            own.setdefault(part.output, []).extend((use, column) for column in part.columns)
        for output, columns in own.items():
            uses.setdefault(output, []).append(sorted(columns, key=lambda pair: pair[1]))
    moves: dict[_Column, int] = {}
    for output, blocks in uses.items():
        is_by_action = all(block[-1][1] - block[0][1] < len(block) for block in blocks)
        runs: dict[str, list[int]] = {}
        for block in blocks:
            for use, column in block:
                runs.setdefault("" if is_by_action else use, []).append(column)
        for run in runs.values():
            moves |= {(output, old): new for old, new in zip(run, sorted(run), strict=True)}
    return moves


def _moved(action: Action, moves: dict[_Column, int], spreads: dict[_Column, float]) -> Action:
    def columns(part: Reading | Columns) -> tuple[int, ...]:
        return tuple(moves[part.output, column] for column in part.columns)

    replace = msgspec.structs.replace
    inner = action.inner and replace(action.inner, columns=columns(action.inner))
    sampling = action.sampling
    if isinstance(sampling, Normal) and (spread := action.spread_columns):
        moved = replace(spread, columns=columns(spread))
        sampling = replace(sampling, **{"std" if sampling.std else "log_std": moved})
    elif isinstance(sampling, Normal) and isinstance(sampling.log_std, tuple):
        places = [(action.earliest.output, column) for column in columns(action.earliest)]
        sampling = replace(sampling, log_std=tuple(map(spreads.get, places, sampling.log_std)))
    return replace(action, columns=columns(action.reading), inner=inner, sampling=sampling)
