"""observation_order: the right numbers, under other names or in other places."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace as changed

from bridge.arrays import Array
from bridge.errors import listing
from bridge.normalizers import observation_inputs
from bridge.parity.causes.orders import likely_orders, misplacements, swaps_of
from bridge.parity.guessing import GuessRunner, climb, is_image
from bridge.parity.rewiring import Rewiring, try_rewiring, with_inputs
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


def between_observations(search: CauseSearch) -> Iterator[Finding]:
    if len(search.spaces) < 2 or not search.actions_fit:
        return
    runner = GuessRunner(search, search.spaces)
    yield from try_orders(runner, _swapped_names(runner))
    for explanation, build in itertools.islice(other_joins(search), search.guess_limit):
        if search.has_time() and (fix := search.verified(build)):
            yield Finding("observation_order", explanation, ADVICE, fix)
    yield from try_orders(runner, other_cuts(runner))


def within_an_observation(search: CauseSearch) -> Iterator[Finding]:
    vectors = [
        (GuessRunner(search, [name]), space.size)
        for name, space in search.spaces.items()
        if 1 < space.size <= _LONGEST_VECTOR and not is_image(space)
    ]
    for runner, size in vectors:
        guesses = itertools.islice(misplacements(size), _MOST_GUESSES // len(vectors))
        yield from try_orders(runner, guesses)
    for runner, size in vectors:
        if size <= _LONGEST_CLIMBED and search.guess_limit > _MOST_GUESSES:
            yield from try_orders(runner, [_climbed(runner)])


def _swapped_names(runner: GuessRunner) -> Iterator[Array]:
    """Orders in which whole observations of the same size change places."""
    spaces, places = runner.spaces, runner.places
    for order in likely_orders(list(spaces)):
        for names, sources in ((spaces, order), (order, spaces)):
            source_of = dict(zip(names, sources, strict=True))
            if all(len(places[source_of[name]]) == space.size for name, space in spaces.items()):
                yield np.concatenate([places[source_of[name]] for name in spaces])


def other_joins(search: CauseSearch) -> Iterator[tuple[str, SpecBuilder]]:
    """Specs that concatenate the observations in another order, each after its own steps."""
    spec = search.spec
    ports = observation_inputs(spec).values()
    parts = {part.observation: part for port in ports for part in port.parts}
    sizes = [len(port.parts) for port in ports]
    is_plain = max(sizes) == 1 and not any(part.steps for part in parts.values())
    if search.comparison is None or is_plain or len(parts) != sum(sizes):
        return

    def joined(order: Sequence[str]) -> Spec:
        pending = (parts[name] for name in order)

        def refilled(port: ObservationInput) -> ObservationInput:
            return changed(port, parts=tuple(itertools.islice(pending, len(port.parts))))

        return with_inputs(spec, refilled)

    orders = likely_orders(list(parts), list(spec.source_spaces))
    for order in itertools.islice(orders, _MOST_JOINS):
        explanation = (
            f"The trace is reproduced if the observations are joined as {listing(order)}, "
            f"not as {listing(parts)}."
        )
        yield explanation, partial(joined, order)


def other_cuts(runner: GuessRunner) -> Iterator[Array]:
    """Orders in which one side concatenated the observations and the other split them wrongly."""
    for order in likely_orders(list(runner.places)):
        joined = np.concatenate([runner.places[name] for name in order])
        yield from (joined, np.argsort(joined))


def _climbed(runner: GuessRunner) -> Array:
    """Keep making the swap that brings the actions closest, as an order may have no pattern."""
    excerpt, start = runner.excerpt(_CLIMBING_STEPS), np.arange(runner.size)
    best, _ = climb(runner.search, start, swaps_of, partial(runner.losses, excerpt))
    return best


def try_orders(runner: GuessRunner, orders: Iterable[Array]) -> Iterator[Finding]:
    """A finding for each of these orders of the runner's numbers that reproduces the trace."""
    if runner.size != sum(space.size for space in runner.spaces.values()):
        return
    for _, order in runner.reorderings_that_fit((None, order) for order in orders):
        rewiring, explanation = rewiring_for(runner, order)
        if rewiring:
            yield from try_rewiring(
                runner.search, rewiring, "observation_order", explanation, ADVICE
            )


def rewiring_for(runner: GuessRunner, order: Array) -> tuple[Rewiring, str]:
    """The rewiring that puts the runner's numbers in `order`, and a sentence for it."""
    spaces, places = runner.spaces, runner.places
    rewiring = {
        name: tuple(_parts(share, places))
        for name, share in runner.split(order).items()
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
