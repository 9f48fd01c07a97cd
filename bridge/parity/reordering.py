"""The Spec that a model would have if training had seen its actions in another order."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace as changed

from bridge.spec import Action, Box, Columns, MaskInput, Normal, Reading, Spec

Order = tuple[str, ...]
_Column = tuple[str, int]


def order_of(spec: Spec) -> Order:
    """The order in which the outputs hold the actions. A Spec may list them in the game's."""
    listed = tuple(action.name for action in spec.actions)
    if reordered_actions(spec, listed) == spec.actions:
        return listed
    by_column = sorted(spec.actions, key=lambda action: (action.output, min(action.columns)))
    return tuple(action.name for action in by_column)


def reorder(spec: Spec, order: Order) -> Spec:
    """`spec` with its actions, and the masks that its graph takes, in `order`.

    Raises:
        BridgeError: The model's layout does not allow that order.
    """
    inputs = tuple(
        changed(port, actions=tuple(sorted(port.actions, key=order.index)))
        if isinstance(port, MaskInput)
        else port
        for port in spec.inputs
    )
    return spec.replace(actions=reordered_actions(spec, order), inputs=inputs)


def reordered_actions(spec: Spec, order: Order) -> tuple[Action, ...]:
    """The actions, with the same columns dealt out to them in `order`. Nothing is checked."""
    by_name = {action.name: action for action in spec.actions}
    actions = [by_name[name] for name in order]
    moves = dict(_moves(spec, actions))
    # A constant log_std was learnt for a column, and stays with it.
    log_stds = {
        (action.earliest.output, column): log_std
        for action in actions
        for column, log_std in zip(action.earliest.columns, fixed_log_std(action), strict=False)
    }

    def columns(part: Reading | Columns) -> tuple[int, ...]:
        return tuple(moves[part.output, column] for column in part.columns)

    def moved(action: Action) -> Action:
        sampling = action.sampling
        if spread := action.spread_columns:
            sampling = noise_from(action, changed(spread, columns=columns(spread)))
        elif log_std := fixed_log_std(action):
            places = [(action.earliest.output, column) for column in columns(action.earliest)]
            sampling = Normal(tuple(map(log_stds.get, places, log_std)))
        inner = action.inner and changed(action.inner, columns=columns(action.inner))
        return changed(action, columns=columns(action.reading), inner=inner, sampling=sampling)

    return tuple(map(moved, actions))


def fixed_log_std(action: Action) -> tuple[float, ...]:
    """The action's log_std if the Spec holds it as numbers, and else nothing."""
    log_std = action.sampling.log_std if isinstance(action.sampling, Normal) else ()
    return log_std if isinstance(log_std, tuple) else ()


def noise_from(action: Action, columns: Columns) -> Normal:
    """The action's noise, with its spread or its log_std read from other columns."""
    is_std = isinstance(action.sampling, Normal) and action.sampling.std
    return Normal(std=columns) if is_std else Normal(columns)


def _moves(spec: Spec, actions: Sequence[Action]) -> Iterator[tuple[_Column, int]]:
    """Where each column goes if the outputs hold `actions` in this order."""
    # For each output and column: the place of the action that reads it, and what for.
    readers: dict[str, dict[int, tuple[int, str]]] = defaultdict(dict)
    for place, action in enumerate(actions):
        kind = "choices" if action.space.branches else "numbers"
        uses = {kind: action.reading, f"inner {kind}": action.inner}
        for use, part in {**uses, "spreads": action.spread_columns}.items():
            if part:
                readers[part.output] |= dict.fromkeys(part.columns, (place, use))
    for output in spec.outputs:
        # A sidecar may leave the spread after each Box unread. It still moves with that Box.
        unread = {
            max(action.columns) + 1 + index: (place, "spreads")
            for place, action in enumerate(actions)
            if action.output == output.name and isinstance(action.space, Box)
            for index in range(action.space.size)
        }
        if unread.keys() <= set(range(output.width)) - readers[output.name].keys():
            readers[output.name] |= unread
    for name, by_column in readers.items():
        # An output holds action after action, or else one use after another, such as all means
        # and then all spreads. In the second case, columns move only within their use.
        places = [by_column[column][0] for column in sorted(by_column)]
        is_by_action = len(list(itertools.groupby(places))) == len(set(places))
        runs = defaultdict(list)
        for column in sorted(by_column, key=lambda column: (by_column[column][0], column)):
            runs["" if is_by_action else by_column[column][1]].append(column)
        for run in runs.values():
            yield from (((name, old), new) for old, new in zip(run, sorted(run), strict=True))
