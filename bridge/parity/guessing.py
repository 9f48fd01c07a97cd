"""Trying many versions of the observations at once, on as few steps as will rule them out."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bridge.arrays import Array, NamedArrays
from bridge.parity.fitting import fit_inputs, flat
from bridge.parity.replay import replay, tiled
from bridge.parity.search import CauseSearch, unless_refused
from bridge.spec import Box, Space
from bridge.traces import Trace
from bridge.traces.episodes import Runs, is_sequential

_Label = TypeVar("_Label")
_Guess = TypeVar("_Guess")
# Applies each guess to the recorded `[steps, size]`, which gives `[guesses, steps, size]`.
Change = Callable[[Array, Array], Array]

# Guesses are tried on excerpts of these lengths in turn, and dropped at the first miss.
_STAGES = (1, 2, 6, 24, 128)
_NUMBERS_AT_ONCE = 2**21


def is_image(space: Space) -> bool:
    return isinstance(space, Box) and (
        len(space.shape) == 3 or (len(space.shape) == 2 and space.dtype == "uint8")
    )


def float_vectors(search: CauseSearch, most: int = 1024) -> list[str]:
    """The observations that hold plain numbers; none if they hold more than `most` in all."""
    spaces = search.spaces
    names = [n for n, s in spaces.items() if s.array_dtype.kind == "f" and not is_image(s)]
    return names if sum(spaces[name].size for name in names) <= most else []


def reordered(values: Array, orders: Array) -> Array:
    return values[:, orders].swapaxes(0, 1)


class GuessRunner:
    """Runs the policy on changed values of the observations `names`, flattened and joined.

    Attributes:
        places: Where each observation's recorded numbers lie once they are joined.
        size: How many they are in all.
    """

    def __init__(
        self, search: CauseSearch, names: Collection[str], trace: Trace | None = None
    ) -> None:
        self.search, self._trace = search, trace or search.trace
        self.spaces = {name: search.spaces[name] for name in names}
        sizes = [self._trace.observations[name][0].size for name in names]
        self.size = sum(sizes)
        shares = np.split(np.arange(self.size), np.cumsum(sizes)[:-1])
        self.places = dict(zip(names, shares, strict=True))
        self._row_size = sum(column[0].size for column in self._trace.observations.values())

    def excerpt(self, count: int) -> Trace:
        """About `count` steps that can be replayed alone and show the difference best."""
        search, trace = self.search, self._trace
        if not is_sequential(trace, search.spec.state_size):
            # Differing and matching steps take turns, each from all over the trace.
            shuffled = np.random.default_rng(0).permutation(len(trace))
            differs = search.differs[shuffled]
            turns = np.where(differs, np.cumsum(differs), np.cumsum(~differs) + 0.5)
            return trace.take(shuffled[np.argsort(turns)[:count]])
        episodes = Runs.of_episodes(trace)
        earliest = np.argmin(np.where(search.differs, episodes.time, len(trace)))
        rows = episodes.rows(episodes.run[earliest])
        rows = rows[: episodes.time[earliest] + count]
        # A short episode is followed by others, which begin afresh.
        others = episodes.order[episodes.run[episodes.order] != episodes.run[earliest]]
        rows = np.append(rows, others[: max(0, count - len(rows))])
        return replace(trace.take(rows), agent=episodes.run[rows])

    def values(self, excerpt: Trace) -> Array:
        """The recorded numbers, `[steps, size]`."""
        return np.hstack([flat(excerpt.observations[name]) for name in self.spaces])

    def run(self, excerpt: Trace, versions: Array) -> NamedArrays | None:
        """The actions, `[versions * steps, size]`, for `versions` of the excerpt's values."""
        search, copies = self.search, tiled(excerpt, len(versions))
        observations = copies.observations | self.split(versions.reshape(len(copies), -1))
        with unless_refused():
            changed = replace(copies, observations=observations)
            return replay(search.policy, fit_inputs(changed, search.policy.checker, search.spec))
        return None

    def reorderings_that_fit(
        self, guesses: Iterable[tuple[_Label, Array]]
    ) -> Iterator[tuple[_Label, Array]]:
        """Those of the labelled orders that give the recorded actions on an excerpt."""
        excerpts = [self.excerpt(count) for count in _STAGES]
        pending = itertools.islice(guesses, self.search.guess_limit)
        most = max(1, _NUMBERS_AT_ONCE // (self._row_size * len(excerpts[0])))
        count = min(most, 64)
        while (batch := list(itertools.islice(pending, count))) and self.search.has_time():
            orders, alive = np.array([order for _, order in batch]), np.arange(len(batch))
            for excerpt in excerpts:
                alive = alive[self.fits(excerpt, orders[alive])]
            yield from (batch[index] for index in alive)
            count = min(most, count * 4)

    def fits(self, excerpt: Trace, guesses: Array, change: Change = reordered) -> Array:
        """For each guess, whether it gives the recorded actions."""
        return self.search.is_match(self.errors(excerpt, guesses, change).T > 0)

    def losses(self, excerpt: Trace, guesses: ArrayLike, change: Change = reordered) -> Array:
        """For each guess, how far it leaves the actions from the recorded; 0 if they match."""
        return np.asarray(self.errors(excerpt, np.array(guesses), change).sum(axis=1))

    def errors(
        self,
        excerpt: Trace,
        guesses: Array,
        change: Change = reordered,
        action_orders: Mapping[str, Array] | None = None,
    ) -> Array:
        """The losses step by step, `[guesses, steps]`. A guess may also reorder an action."""
        values, errors = self.values(excerpt), np.full((len(guesses), len(excerpt)), np.inf)
        most = max(1, _NUMBERS_AT_ONCE // (self._row_size * len(excerpt)))
        for start in range(0, len(guesses), most):
            versions = change(values, guesses[start : start + most])
            valid = np.flatnonzero(self._are_valid(versions))
            if len(valid) and (actions := self.run(excerpt, versions[valid])):
                for name, orders in (action_orders or {}).items():
                    order = orders[start + valid].repeat(len(excerpt), axis=0)
                    actions[name] = np.take_along_axis(actions[name], order, axis=1)
                errors[start + valid] = self._errors(excerpt, actions).reshape(len(valid), -1)
        return errors

    def _errors(self, excerpt: Trace, actions: NamedArrays) -> Array:
        copies = len(next(iter(actions.values()))) // len(excerpt)
        expected = {name: np.tile(excerpt.actions[name], (copies, 1)) for name in actions}
        gaps = sum(
            np.minimum(
                np.abs(expected[a.name] - actions[a.name]), 1 if a.space.branches else 1e9
            ).sum(axis=1)
            for a in self.search.spec.actions
        )
        errors: Array = gaps * self.search.wrong_steps(expected, actions)
        return errors

    def split(self, values: Array) -> NamedArrays:
        """Joined numbers, cut into the observations that the policy takes."""
        ends = np.cumsum([space.size for space in self.spaces.values()])
        return dict(zip(self.spaces, np.split(values, ends[:-1], axis=-1), strict=True))

    def _are_valid(self, versions: Array) -> Array:
        """Which versions the policy would take. One that it refused would spoil the whole call."""
        valid = np.ones(len(versions), bool)
        for name, values in self.split(versions).items():
            if self.spaces[name].array_dtype.kind != "f":
                valid &= _is_in(values, self.spaces[name]).all(axis=(1, 2))
        return valid


def climb(
    search: CauseSearch,
    start: _Guess,
    neighbours: Callable[[_Guess], Iterable[_Guess]],
    losses: Callable[[list[_Guess]], Array],
) -> tuple[_Guess, float]:
    """Keep moving to the neighbour with the least loss. Returns where that ends, and its loss."""
    guess, loss = start, losses([start])[0]
    while loss > 0 and search.has_time() and (others := list(neighbours(guess))):
        found = losses(others)
        if found.min() >= loss:
            break
        guess, loss = others[found.argmin()], found.min()
    return guess, float(loss)


def _is_in(values: Array, space: Space) -> Array:
    with np.errstate(invalid="ignore"):
        kept: Array = values.astype(space.array_dtype) == values
    if space.branches:
        kept &= (values >= space.starts) & (values < np.add(space.starts, space.branches))
    return kept
