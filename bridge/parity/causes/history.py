"""history: past frames stacked in another order, or filled otherwise as an episode starts."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec.structs import replace as changed

from bridge.arrays import Array
from bridge.parity.causes.observation_order import try_orders
from bridge.parity.guessing import GuessRunner, climb, float_vectors
from bridge.parity.rewiring import with_inputs
from bridge.parity.search import CauseSearch, Finding
from bridge.spec import EncodingStep, History, ObservationInput, Part
from bridge.traces.episodes import Runs

_ADVICE = (
    "Stack past frames as training did: in the same order, and with the same stand-in, zeros or "
    "the first frame, for those before an episode's start."
)
_MOST_NUMBERS = 4096
_MOST_FRAMES = 32
_WIDEST_TERM = 48
_STEPS_COMPARED = 64
_CLIMBING_STEPS = 12
_ROWS_AT_ONCE = 256


def kept_by_the_policy(search: CauseSearch) -> Iterator[Finding]:
    if search.spec.state_size:
        yield from _other_steps(search)
        yield from _other_frames(search)


def sent_by_the_game(search: CauseSearch) -> Iterator[Finding]:
    """The game stacks the frames itself. That shows as numbers that reappear a step later."""
    if not (names := float_vectors(search, _MOST_NUMBERS)):
        return
    runner = GuessRunner(search, names)
    if (places := _recorded_stack(search, runner.values(search.trace))) is None:
        return
    yield from _other_fill(runner, places)
    words = (
        f"The observations hold {len(places)} frames, stacked in another order than the policy's."
    )
    for finding in try_orders(runner, _other_stackings(runner, places)):
        yield replace(finding, explanation=f"{words} {finding.explanation}", advice=_ADVICE)


def _other_steps(search: CauseSearch) -> Iterator[Finding]:
    """Vary the Spec's own History steps."""
    for reverse, refill, regroup in list(itertools.product((False, True), repeat=3))[1:]:
        restacked = partial(_restacked, reverse=reverse, refill=refill, regroup=regroup)
        if fix := search.verified(partial(with_inputs, search.spec, restacked)):
            words = [
                *["its frames in reverse"] * reverse,
                *["zeros and the first frame swapped as the fill"] * refill,
                *["whole frames and single terms swapped as what is stacked"] * regroup,
            ]
            explanation = f"The trace is reproduced if the history has {', and '.join(words)}."
            yield Finding("history", explanation, _ADVICE, fix)


def _restacked(
    port: ObservationInput, *, reverse: bool, refill: bool, regroup: bool
) -> ObservationInput:
    def varied(steps: Sequence[EncodingStep]) -> tuple[EncodingStep, ...]:
        return tuple(
            changed(
                step,
                newest_first=step.newest_first != reverse,
                fill="zeros" if (step.fill == "zeros") != refill else "first",
            )
            if isinstance(step, History)
            else step
            for step in steps
        )

    parts, steps = [Part(p.observation, varied(p.steps)) for p in port.parts], varied(port.steps)
    last = parts[0].steps[-1:]
    if regroup and steps and isinstance(steps[0], History):
        parts, steps = [Part(p.observation, (*p.steps, steps[0])) for p in parts], steps[1:]
    elif regroup and all(
        p.steps and isinstance(p.steps[-1], History) and p.steps[-1:] == last for p in parts
    ):
        parts, steps = [Part(p.observation, p.steps[:-1]) for p in parts], (*last, *steps)
    return ObservationInput(port.name, tuple(parts), steps)


def _other_frames(search: CauseSearch) -> Iterator[Finding]:
    """A stack inside the graph or a server is tested from outside, by feeding it other frames."""
    frame = sum(space.size for space in search.spaces.values())
    past = search.spec.state_size // frame
    if not 0 < past < _MOST_FRAMES:
        return
    episodes, trace = Runs.of_episodes(search.trace), search.trace
    is_full = episodes.time >= past
    is_fresh = np.ones(len(trace), bool)
    if trace.state is not None and trace.reset is not None:
        is_fresh = trace.reset[episodes.first]
    guesses = {
        "are filled with the first frame, not with zeros": (
            range(past, -1, -1),
            is_full | is_fresh,
        ),
        "are stacked in reverse": (range(past + 1), is_full),
    }
    for words, (ages, is_known) in guesses.items():
        frames = [episodes.at(episodes.time - age)[0] for age in ages]
        if search.differs[is_known].any() and _acts_on(search, frames, np.flatnonzero(is_known)):
            explanation = f"The trace is reproduced if its {past + 1} frames {words}."
            yield Finding("history", explanation, _ADVICE)


def _acts_on(search: CauseSearch, frames: list[Array], rows: Array) -> bool:
    """Whether a fresh policy, fed each of `frames` in turn, ends on the actions of `rows`."""
    for some in np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE):
        steps, state = search.trace.take(some), None
        for frame in frames:
            observations = search.trace.take(frame[some]).observations
            step = search.policy.step(observations, state=state, masks=steps.masks or None)
            state = step.state
        if not search.is_match(search.wrong_steps(steps.actions, step.actions)):
            return False
    return True


def _recorded_stack(search: CauseSearch, values: Array) -> Array | None:
    """Where each frame's numbers lie, `[frames, size]` with the oldest first; None if unstacked."""
    episodes, size = Runs.of_episodes(search.trace), values.shape[1]
    previous, has_previous = episodes.at(episodes.time - 1)
    rows = np.flatnonzero(has_previous)
    rows = rows[:: 1 + len(rows) // _STEPS_COMPARED]
    now, before = values[rows], values[previous[rows]]
    for frames in range(_MOST_FRAMES, 1, -1) if (now != before).any() else ():
        for direction in (1, -1) if size % frames == 0 else ():
            terms: list[Array] = []
            start, width = 0, 1
            while start + frames * width <= size:
                term = start + np.arange(frames * width).reshape(frames, width)[::direction]
                # A trace with no `reset` may still start afresh at a few of its steps.
                if (now[:, term[:-1]] == before[:, term[1:]]).all(axis=(1, 2)).mean() > 0.8:
                    terms.append(term)
                    start, width = start + term.size, 0
                width += 1
            if start == size:
                return np.hstack(terms)
    return None


def _other_fill(runner: GuessRunner, places: Array) -> Iterator[Finding]:
    search, trace = runner.search, runner.search.trace
    values, episodes = runner.values(trace), Runs.of_episodes(trace)
    is_missing = (episodes.time[:, None] < np.arange(len(places))[::-1])[..., None]
    first = values[episodes.first][:, None, places[-1]]
    for words, fill in (("zeros", 0), ("the episode's first frame", first)):
        filled = values.copy()
        filled[:, places] = np.where(is_missing, fill, values[:, places])
        observations = {name: filled[:, own] for name, own in runner.places.items()}
        if search.reproduces(replace(trace, observations=trace.observations | observations)):
            explanation = (
                f"The observations hold {len(places)} frames. The trace is reproduced if those "
                f"before an episode's start are {words}."
            )
            yield Finding("history", explanation, _ADVICE)


def _other_stackings(runner: GuessRunner, places: Array) -> Iterator[Array]:
    """Orders that stack whole frames, or each term by itself, from either end."""
    search, size = runner.search, places.shape[1]

    def order(frames: Array, cuts: frozenset[int]) -> Array:
        terms = np.split(frames, sorted(cuts - {0, size}), axis=1)
        return np.concatenate([term.ravel() for term in terms])

    def with_a_term(cuts: frozenset[int]) -> Iterator[frozenset[int]]:
        for start, end in itertools.combinations(range(size + 1), 2):
            if end - start <= _WIDEST_TERM:
                yield cuts - set(range(start, end)) | {start, end}

    def losses(frames: Array, guesses: list[frozenset[int]]) -> Array:
        return runner.losses(excerpt, [order(frames, cuts) for cuts in guesses])

    recorded = frozenset((np.flatnonzero(np.diff(places[0]) != 1) + 1).tolist())
    singles, directions = frozenset(range(size)), (places, places[::-1])
    yield from (order(f, cuts) for cuts in (recorded, frozenset(), singles) for f in directions)
    # Whole frames do not show where their terms end, so that is searched for.
    excerpt = runner.excerpt(_CLIMBING_STEPS * (8 if search.has_only_choices else 1))
    for frames in directions if not recorded else ():
        yield order(frames, climb(search, singles, with_a_term, partial(losses, frames))[0])
