"""observation_order: the right numbers, under other names or in other places."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace as changed

from bridge.arrays import Array
from bridge.errors import listing
from bridge.parity.causes.orders import likely_orders, misplacements, swaps_of
from bridge.parity.guessing import GuessRunner, climb, is_image
from bridge.parity.rewiring import Rewiring, explain
from bridge.parity.search import CauseSearch, Finding, SpecBuilder
from bridge.parity.wording import cut_short, entry_label, first_few
from bridge.spec import ObservationInput, Part, Reorder, Space, Spec
from bridge.spec.labels import labels_of

ADVICE = (
    "Build the observations in the order of training. A trainer may sort a dictionary's keys; "
    "`policy-bridge inspect` shows the order that the policy assumes."
)
_MOST_JOINS = 120
_LONGEST_VECTOR = 4096
_MOST_GUESSES = 300_000
_LONGEST_CLIMBED = 32
_CLIMBING_STEPS = 32


def between_observations(search: CauseSearch) -> Finding | None:
    if len(search.spec.observations) < 2 or not search.actions_fit:
        return None
    return (
        _swapped_names(search)
        or _joined_otherwise(search)
        or first_that_holds(search, list(search.trace.observations), other_cuts(search))
    )


def within_an_observation(search: CauseSearch) -> Finding | None:
    spaces = search.spec.observation_spaces.leaves
    names = [n for n, s in spaces.items() if 1 < s.size <= _LONGEST_VECTOR and not is_image(s)]
    for name in names:
        guesses = itertools.islice(misplacements(spaces[name].size), _MOST_GUESSES // len(names))
        if finding := first_that_holds(search, [name], guesses):
            return finding
    for name in names if search.guess_limit > _MOST_GUESSES else ():
        if spaces[name].size <= _LONGEST_CLIMBED and (
            finding := first_that_holds(search, [name], [_climbed(search, name)])
        ):
            return finding
    return None


def _swapped_names(search: CauseSearch) -> Finding | None:
    spaces, recorded = search.spec.observation_spaces.leaves, search.trace.observations
    places = GuessRunner(search, list(spaces)).places

    def guesses() -> Iterator[Array]:
        for order in likely_orders(list(spaces)):
            for names, sources in ((spaces, order), (order, spaces)):
                source_of = dict(zip(names, sources, strict=True))
                if all(recorded[source_of[n]][0].size == s.size for n, s in spaces.items()):
                    yield np.concatenate([places[source_of[name]] for name in spaces])

    return first_that_holds(search, list(spaces), guesses())


def _joined_otherwise(search: CauseSearch) -> Finding | None:
    for explanation, build in itertools.islice(other_joins(search), search.guess_limit):
        if search.has_time() and (fix := search.verified(build)):
            return Finding("observation_order", explanation, ADVICE, fix)
    return None


def other_joins(search: CauseSearch) -> Iterator[tuple[str, SpecBuilder]]:
    """Specs that join their parts in another order, which moves one-hot blocks and history too."""
    spec = search.spec
    ports = [port for port in spec.inputs if isinstance(port, ObservationInput)]
    parts = {part.observation: part for port in ports for part in port.parts}
    sizes = [len(port.parts) for port in ports]
    is_plain = max(sizes) == 1 and not any(part.steps for part in parts.values())
    if search.comparison is None or is_plain or len(parts) != sum(sizes):
        return

    def joined(order: Sequence[str]) -> Spec:
        pending = (parts[name] for name in order)
        inputs = [
            changed(port, parts=tuple(itertools.islice(pending, len(port.parts))))
            if isinstance(port, ObservationInput)
            else port
            for port in spec.inputs
        ]
        return spec.replace(inputs=tuple(inputs))

    orders = likely_orders(list(parts), list(spec.source_spaces))
    for order in itertools.islice(orders, _MOST_JOINS):
        explanation = (
            f"The trace is reproduced if the observations are joined as {listing(order)}, "
            f"not as {listing(parts)}."
        )
        yield explanation, partial(joined, order)


def other_cuts(search: CauseSearch) -> Iterator[Array]:
    """One side joined the observations in one order, and the other cut them in another."""
    places = GuessRunner(search, list(search.trace.observations)).places
    for order in likely_orders(list(places)):
        joined = np.concatenate([places[name] for name in order])
        yield from (joined, np.argsort(joined))


def _climbed(search: CauseSearch, name: str) -> Array:
    """Keep making the swap that brings the actions closest, as an order may have no pattern."""
    runner = GuessRunner(search, [name])
    excerpt, start = runner.excerpt(_CLIMBING_STEPS), runner.places[name]
    best, _ = climb(search, start, swaps_of, lambda some: runner.losses(excerpt, np.array(some)))
    return best


def first_that_holds(
    search: CauseSearch, names: Sequence[str], orders: Iterable[Array]
) -> Finding | None:
    """The first of these orders of the joined numbers of `names` that reproduces the trace."""
    runner, spaces = GuessRunner(search, names), search.spec.observation_spaces.leaves
    if sum(map(len, runner.places.values())) != sum(spaces[name].size for name in names):
        return None
    for _, order in runner.reorderings_that_fit((None, order) for order in orders):
        rewiring, explanation = rewiring_for(search, names, order)
        if rewiring and (
            finding := explain(search, rewiring, "observation_order", explanation, ADVICE)
        ):
            return finding
    return None


def rewiring_for(search: CauseSearch, names: Sequence[str], order: Array) -> tuple[Rewiring, str]:
    """The rewiring that puts the joined numbers of `names` in `order`, and a sentence for it."""
    spaces, places = search.spec.observation_spaces.leaves, GuessRunner(search, names).places
    shares = np.split(order, np.cumsum([spaces[name].size for name in names])[:-1])
    rewiring = {
        name: tuple(_parts(share, places))
        for name, share in zip(names, shares, strict=True)
        if not np.array_equal(share, places[name])
    }

    def source(part: Part) -> str:
        space = spaces[part.observation]
        picks = [_spans(step.indices, space) for step in part.steps if isinstance(step, Reorder)]
        return f"{part.observation!r}{''.join(picks)}"

    made = [f"{name!r} is taken from {' + '.join(map(source, p))}" for name, p in rewiring.items()]
    return rewiring, f"The trace is reproduced if {first_few(made)}."


def _parts(share: Array, places: dict[str, Array]) -> Iterator[Part]:
    owners = [name for name, own in places.items() for _ in own]
    for name, run in itertools.groupby(share.tolist(), key=owners.__getitem__):
        indices = tuple(place - int(places[name][0]) for place in run)
        is_whole = indices == tuple(range(len(places[name])))
        yield Part(name, () if is_whole else (Reorder(indices),))


def _spans(indices: Sequence[int], space: Space) -> str:
    """Such as `[3-5, 0-2, 6]`, or `[knee, hip, ankle to toe]` with labels."""
    runs = np.split(np.array(indices), np.flatnonzero(np.diff(indices) != 1) + 1)
    ends = [dict.fromkeys(entry_label(space, index) for index in run[[0, -1]]) for run in runs]
    spans = list(map((" to " if labels_of(space) else "-").join, ends))
    return f"[{cut_short(spans, 16)}]"
