"""observation_order: the right numbers, under other names or in other places."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace as changed

from bridge.arrays import Array
from bridge.errors import listing
from bridge.parity.causes.images import is_image
from bridge.parity.causes.orders import likely_orders, misplacements
from bridge.parity.guessing import GuessRunner
from bridge.parity.rewiring import Rewiring, explain
from bridge.parity.search import CauseSearch, Finding
from bridge.spec import ObservationInput, Part, Reorder, Spec

_ADVICE = (
    "Build the observations in the order of training. A trainer may sort a dictionary's keys; "
    "`policy-bridge inspect` shows the order that the policy assumes."
)
_MOST_LOWERED = 120
_LONGEST_VECTOR = 4096
_MOST_GUESSES = 300_000
_LONGEST_CLIMBED = 32
_CLIMBING_STEPS = 32


def between_observations(search: CauseSearch) -> Finding | None:
    if len(search.spec.observations) < 2 or not search.actions_fit:
        return None
    return _swapped_names(search) or _joined_otherwise(search) or _cut_otherwise(search)


def within_an_observation(search: CauseSearch) -> Finding | None:
    if search.comparison is None:
        return None
    spaces = search.spec.observation_spaces.leaves
    names = [n for n, s in spaces.items() if 1 < s.size <= _LONGEST_VECTOR and not is_image(s)]
    for name in names:
        guesses = itertools.islice(misplacements(spaces[name].size), _MOST_GUESSES // len(names))
        if finding := _first_that_holds(search, [name], guesses):
            return finding
    for name in names if search.guess_limit > _MOST_GUESSES else ():
        if spaces[name].size <= _LONGEST_CLIMBED and (
            finding := _first_that_holds(search, [name], _climb(search, name))
        ):
            return finding
    return None


def _swapped_names(search: CauseSearch) -> Finding | None:
    spaces, recorded = search.spec.observation_spaces.leaves, search.trace.observations
    places = _places(search, list(spaces))

    def guesses() -> Iterator[Array]:
        for order in likely_orders(list(spaces)):
            for names, sources in ((spaces, order), (order, spaces)):
                source_of = dict(zip(names, sources, strict=True))
                if all(recorded[source_of[n]][0].size == s.size for n, s in spaces.items()):
                    yield np.concatenate([places[source_of[name]] for name in spaces])

    return _first_that_holds(search, list(spaces), guesses())


def _joined_otherwise(search: CauseSearch) -> Finding | None:
    """Reorder what the Spec joins. Unlike moving numbers, this also moves one-hot blocks."""
    spec = search.spec
    ports = [port for port in spec.inputs if isinstance(port, ObservationInput)]
    parts = {part.observation: part for port in ports for part in port.parts}
    sizes = [len(port.parts) for port in ports]
    is_plain = max(sizes) == 1 and not any(part.steps for part in parts.values())
    if search.comparison is None or is_plain or len(parts) != sum(sizes):
        return None

    def joined(order: Sequence[str]) -> Spec:
        pending = (parts[name] for name in order)
        inputs = [
            changed(port, parts=tuple(itertools.islice(pending, len(port.parts))))
            if isinstance(port, ObservationInput)
            else port
            for port in spec.inputs
        ]
        return spec.replace(inputs=tuple(inputs))

    orders = likely_orders(list(parts), [entry.name for entry in spec.observations])
    for order in itertools.islice(orders, min(_MOST_LOWERED, search.guess_limit)):
        if search.has_time() and (fix := search.verified(partial(joined, order))):
            explanation = (
                f"The trace is reproduced if the observations are joined as {listing(order)}, "
                f"not as {listing(parts)}."
            )
            return Finding("observation_order", explanation, _ADVICE, fix)
    return None


def _cut_otherwise(search: CauseSearch) -> Finding | None:
    """One side joined the observations in one order, and the other cut them in another."""
    names = list(search.spec.observation_spaces.leaves)
    places = _places(search, names)

    def guesses() -> Iterator[Array]:
        for order in likely_orders(names):
            joined = np.concatenate([places[name] for name in order])
            yield from (joined, np.argsort(joined))

    return _first_that_holds(search, names, guesses())


def _climb(search: CauseSearch, name: str) -> Iterator[Array]:
    """Keep making the swap that brings the actions closest, as an order may have no pattern."""
    runner, size = GuessRunner(search, [name]), search.trace.observations[name][0].size
    excerpt, order = runner.excerpt(_CLIMBING_STEPS), np.arange(size)
    swaps = np.tile(order, (size * (size - 1) // 2, 1))
    for swap, pair in zip(swaps, itertools.combinations(range(size), 2), strict=True):
        swap[list(pair)] = pair[::-1]
    best = runner.losses(excerpt, order[None])[0]
    while best > 0 and search.has_time():
        losses = runner.losses(excerpt, order[swaps])
        if losses.min() >= best:
            return
        order, best = order[swaps[losses.argmin()]], losses.min()
    yield order


def _places(search: CauseSearch, names: Sequence[str]) -> dict[str, Array]:
    """Where each observation's recorded numbers lie once they are joined."""
    sizes = [search.trace.observations[name][0].size for name in names]
    return dict(zip(names, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))


def _first_that_holds(
    search: CauseSearch, names: Sequence[str], orders: Iterator[Array]
) -> Finding | None:
    spaces, places = search.spec.observation_spaces.leaves, _places(search, names)
    if sum(map(len, places.values())) != sum(spaces[name].size for name in names):
        return None
    guesses = ((None, order) for order in orders)
    for _, order in GuessRunner(search, names).reorderings_that_fit(guesses):
        shares = np.split(order, np.cumsum([spaces[name].size for name in names])[:-1])
        rewiring = {
            name: tuple(_parts(share, places))
            for name, share in zip(names, shares, strict=True)
            if not np.array_equal(share, places[name])
        }
        explanation = f"The trace is reproduced if {_describe(rewiring)}."
        if rewiring and (
            found := explain(search, rewiring, "observation_order", explanation, _ADVICE)
        ):
            return found
    return None


def _parts(share: Array, places: dict[str, Array]) -> Iterator[Part]:
    owners = [name for name, own in places.items() for _ in own]
    for name, run in itertools.groupby(share.tolist(), key=owners.__getitem__):
        indices = tuple(place - int(places[name][0]) for place in run)
        is_whole = indices == tuple(range(len(places[name])))
        yield Part(name, () if is_whole else (Reorder(indices),))


def _describe(rewiring: Rewiring) -> str:
    def source(part: Part) -> str:
        picks = [_spans(step.indices) for step in part.steps if isinstance(step, Reorder)]
        return f"{part.observation!r}{''.join(picks)}"

    made = [f"{name!r} is taken from {' + '.join(map(source, p))}" for name, p in rewiring.items()]
    return ", and ".join(made[:4]) + (", and so on" if len(made) > 4 else "")


def _spans(indices: Sequence[int]) -> str:
    """Such as `[3-5, 0-2, 6]`."""
    breaks = np.flatnonzero(np.diff(indices) != 1) + 1
    runs = np.split(np.array(indices), breaks)
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return f"[{', '.join(spans[:16])}{', ...' if len(spans) > 16 else ''}]"
