"""action_order: the right numbers, given to other actions or other joints."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace as changed

from bridge.arrays import Array
from bridge.errors import listing
from bridge.lowering.evaluation import run_rules
from bridge.parity.causes.action_moves import ActionEntry, entries_of, with_entries_moved
from bridge.parity.causes.orders import likely_orders
from bridge.parity.reordering import order_of, reorder, reordered_actions
from bridge.parity.search import CauseSearch, Finding
from bridge.parity.tolerance import apart, misses
from bridge.parity.wording import first_few
from bridge.spec import Action, Box, MultiDiscrete, Spec

_ADVICE = (
    "Read actions by name, and give the action space with its keys and joints in the order of "
    "training. A trainer may sort the keys; `policy-bridge inspect` shows the order in use."
)
_MOST_ORDERS_RUN = 24
_MOST_ENTRIES = 512
_FIRST_LOOK = 32


def keys_or_columns(search: CauseSearch) -> Iterator[Finding]:
    if search.actual:
        yield from _other_key_order(search)
        yield from _other_branch_order(search)
        yield from _moved_entries(search)
        yield from _renumbered_choices(search)


def _other_key_order(search: CauseSearch) -> Iterator[Finding]:
    """The outputs split among the actions in another order, even if the actions differ in size."""
    spec = search.spec
    if search.comparison is None or search.raw.output(spec.actions[0].output) is None:
        return
    names = list(order_of(spec))
    layouts = ((order, reordered_actions(spec, order)) for order in likely_orders(names))
    promising = (
        order
        for order, actions in layouts
        if set(actions) != set(spec.actions) and all(_may_fit(search, a) for a in actions)
    )
    for order in itertools.islice(promising, _MOST_ORDERS_RUN):
        if fix := search.verified(partial(reorder, spec, order)):
            explanation = (
                f"The trace is reproduced if the outputs hold the actions in the order "
                f"{listing(order)}, not {listing(names)}."
            )
            yield Finding("action_order", explanation, _ADVICE, fix)


def _other_branch_order(search: CauseSearch) -> Iterator[Finding]:
    for action in search.differing if len(search.differing) == 1 else ():
        if not (isinstance(action.space, MultiDiscrete) and action.rules):
            continue
        sizes = action.space.nvec
        orders = likely_orders(list(range(len(sizes))))
        for nvec in dict.fromkeys(tuple(sizes[index] for index in order) for order in orders):
            guess = changed(action, space=changed(action.space, nvec=nvec))
            if nvec != sizes and _may_fit(search, guess) and (fix := _fix_with(search, [guess])):
                explanation = (
                    f"The branches of {action.name!r} are {list(nvec)}, not {list(sizes)}."
                )
                yield Finding("action_order", explanation, _ADVICE, fix)


def _may_fit(search: CauseSearch, action: Action) -> bool:
    """Whether `action` may give the recorded values, judged from the raw outputs alone."""
    output, mask = search.raw.output(action.output), search.trace.masks.get(action.name)
    if output is None or max(action.columns) >= output.shape[1]:
        return False
    is_masked_inside = mask is not None and (
        action.inner or action.name in search.spec.graph_masked
    )
    if is_masked_inside or action.steps:
        return True
    rows = slice(_FIRST_LOOK)
    numbers = output[rows, action.columns]
    values = run_rules(numbers, action.rules, action.space, None if mask is None else mask[rows])
    wrong = misses(action, search.trace.actions[action.name][rows], values, search.atol)
    return bool(search.is_match(np.asarray(wrong.any(axis=1))))


def _moved_entries(search: CauseSearch) -> Iterator[Finding]:
    """Each recorded number is one of the policy's, moved before its rules or after them."""
    spec, recorded, actual = search.spec, search.trace.actions, search.actual
    sources = [entry for action in spec.actions for entry in entries_of(action)]
    targets = [
        ActionEntry(a, index) for a in spec.actions for index in range(recorded[a.name].shape[1])
    ]
    if len(targets) != len(sources) or len(sources) > _MOST_ENTRIES:
        return
    wanted, finished = (np.hstack([v[a.name] for a in spec.actions]) for v in (recorded, actual))
    views: dict[bool, Callable[[int], Array]] = {True: lambda _: finished}
    if search.comparison and (raw := _raw_boxes(search)) is not None:
        views = {False: partial(_finished_as, raw, finished, sources), **views}
    findings = []
    for bounds_follow, view in views.items():
        options = [_equal_columns(search, wanted[:, t], view(t), t) for t in range(len(targets))]
        if order := _matching(options):
            moves = {target: sources[index] for target, index in zip(targets, order, strict=True)}
            if any(target != source for target, source in moves.items()):
                findings.append(_finding_for(search, moves, bounds_follow))
    yield from sorted(findings, key=lambda finding: finding.fix is None)


def _finding_for(
    search: CauseSearch, moves: dict[ActionEntry, ActionEntry], bounds_follow: bool
) -> Finding:
    moved = [f"{to} is the policy's {source}" for to, source in moves.items() if to != source]
    entries: dict[str, list[ActionEntry]] = {}
    for target, source in moves.items():
        entries.setdefault(target.action.name, []).append(source)
    draft = partial(with_entries_moved, search.spec, entries, bounds_follow=bounds_follow)
    fix = search.verified(partial(draft, masks_follow=True), partial(draft, masks_follow=False))
    explanation = f"In the trace, {first_few(moved)}."
    return Finding("action_order", explanation, _ADVICE, fix)


def _raw_boxes(search: CauseSearch) -> Array | None:
    """Every entry of every action, with those of a Box as they are before its rules."""
    columns = []
    for action in search.spec.actions:
        if (numbers := search.raw.before_rules(action)) is None:
            return None
        columns.append(numbers if isinstance(action.space, Box) else search.actual[action.name])
    return np.hstack(columns)


def _finished_as(raw: Array, finished: Array, entries: Sequence[ActionEntry], target: int) -> Array:
    """Every entry as it would be under the rules and bounds of entry `target`."""
    action, index = entries[target]
    if not isinstance(action.space, Box):
        return finished
    bounds = Box.between(action.space.lows[index, None], action.space.highs[index, None])
    return run_rules(raw.reshape(-1, 1), action.rules, bounds).reshape(raw.shape)


def _equal_columns(search: CauseSearch, wanted: Array, columns: Array, own: int) -> list[int]:
    """The columns that equal `wanted`, the nearest to `own` first."""
    start = slice(_FIRST_LOOK)
    near = np.flatnonzero(search.is_match(apart(wanted[start, None], columns[start], search.atol)))
    equal = near[search.is_match(apart(wanted[:, None], columns[:, near], search.atol))]
    return sorted(equal.tolist(), key=lambda column: abs(column - own))


def _matching(options: Sequence[Sequence[int]]) -> list[int] | None:
    """A different option for each target, by augmenting paths; None if there are too few."""
    holders = {target: target for target, choices in enumerate(options) if target in choices}

    def place(target: int, seen: set[int]) -> bool:
        for option in sorted(options[target], key=holders.__contains__):
            if option not in seen:
                seen.add(option)
                if option not in holders or place(holders[option], seen):
                    holders[option] = target
                    return True
        return False

    unplaced = [target for target in range(len(options)) if target not in holders]
    if not all(place(target, set()) for target in unplaced):
        return None
    return sorted(holders, key=holders.__getitem__)


def _renumbered_choices(search: CauseSearch) -> Iterator[Finding]:
    """The same choices under other numbers, as when two lists of moves differ in order."""
    if not search.differing or not all(action.space.branches for action in search.differing):
        return
    guesses, words = [], []
    for action in search.differing:
        orders = list(_renumberings(search, action))
        if len(orders) < action.space.size:
            return
        words.append(f"{action.name!r} in the order {', '.join(str(order) for order in orders)}")
        starts = np.cumsum([0, *action.space.branches])
        places = [start + choice for start, o in zip(starts, orders, strict=False) for choice in o]
        if action.rules == ("argmax",) and not action.inner:
            guesses.append(changed(action, columns=tuple(action.columns[p] for p in places)))
    fix = _fix_with(search, guesses)
    explanation = f"The trace's side numbers the policy's choices otherwise: {'; '.join(words)}."
    yield Finding("action_order", explanation, _ADVICE, fix)


def _renumberings(search: CauseSearch, action: Action) -> Iterator[list[int]]:
    """For each branch until one has none: the policy's choice behind each recorded one."""
    space = action.space
    recorded, actual = (
        named[action.name] - space.starts for named in (search.trace.actions, search.actual)
    )
    for theirs, ours, size in zip(recorded.T, actual.T, space.branches, strict=True):
        pairs = np.unique(np.stack([theirs, ours], axis=1), axis=0)
        is_one_to_one = len(pairs) == len(set(pairs[:, 0])) == len(set(pairs[:, 1]))
        # A branch that never changes could be stuck as well as renumbered.
        is_telling = np.array_equal(theirs, ours) or (
            len(pairs) > 1 and len(ours) >= 4 * len(pairs)
        )
        if not (is_one_to_one and is_telling and np.isin(theirs, np.arange(size)).all()):
            return
        behind = {int(their): int(our) for their, our in pairs}
        unseen = (choice for choice in range(size) if choice not in behind.values())
        yield [behind[choice] if choice in behind else next(unseen) for choice in range(size)]


def _fix_with(search: CauseSearch, guesses: Sequence[Action]) -> Spec | None:
    """The Spec with these in place of the actions of their names, if that reproduces the trace."""
    by_name = {action.name: action for action in (*search.spec.actions, *guesses)}
    return search.verified(lambda: search.spec.replace(actions=tuple(by_name.values())))
