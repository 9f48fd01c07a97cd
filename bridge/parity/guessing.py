"""Trying many versions of the observations at once, on as few steps as will rule them out."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from bridge.arrays import Array
from bridge.parity.episodes import Runs, is_sequential
from bridge.parity.fitting import fit_inputs, flat
from bridge.parity.replay import Named, replay, tiled
from bridge.parity.search import CauseSearch, unless_refused
from bridge.spec import Space
from bridge.traces import Trace

_Label = TypeVar("_Label")

_STAGES = (1, 2, 6, 24, 128)
_NUMBERS_AT_ONCE = 2**21


class GuessRunner:
    """Runs the policy on changed values of the observations `names`, flattened and joined."""

    def __init__(
        self, search: CauseSearch, names: Sequence[str], trace: Trace | None = None
    ) -> None:
        self._search, self._trace = search, trace or search.trace
        self._spaces = {name: search.spec.observation_spaces.leaves[name] for name in names}
        self._row_size = sum(column[0].size for column in self._trace.observations.values())

    def excerpt(self, count: int) -> Trace:
        """About `count` steps that can be replayed alone and show the difference best."""
        search, trace = self._search, self._trace
        if not is_sequential(trace, search.spec.state_size):
            return trace.take(np.argsort(~search.differs, kind="stable")[:count])
        episodes = Runs.of_episodes(trace)
        earliest = np.argmin(np.where(search.differs, episodes.time, len(trace)))
        rows = episodes.rows(episodes.run[earliest])
        return trace.take(rows[: episodes.time[earliest] + count])

    def values(self, excerpt: Trace) -> Array:
        """The recorded numbers, `[steps, size]`."""
        return np.hstack([flat(excerpt.observations[name]) for name in self._spaces])

    def run(self, excerpt: Trace, versions: Array) -> Named | None:
        """The actions, `[versions * steps, size]`, for `versions` of the excerpt's values."""
        search, copies = self._search, tiled(excerpt, len(versions))
        observations = copies.observations | self._split(versions.reshape(len(copies), -1))
        with unless_refused():
            changed = replace(copies, observations=observations)
            return replay(search.policy, fit_inputs(changed, search.policy.checker, search.spec))
        return None

    def reorderings_that_fit(
        self, guesses: Iterable[tuple[_Label, Array]]
    ) -> Iterator[tuple[_Label, Array]]:
        """Those of the labelled orders that give the recorded actions on an excerpt."""
        excerpts = [self.excerpt(count) for count in _STAGES]
        pending = itertools.islice(guesses, self._search.guess_limit)
        most = max(1, _NUMBERS_AT_ONCE // (self._row_size * len(excerpts[0])))
        count = min(most, 64)
        while (batch := list(itertools.islice(pending, count))) and self._search.has_time():
            orders, alive = np.array([order for _, order in batch]), np.arange(len(batch))
            for excerpt in excerpts:
                alive = alive[self.losses(excerpt, orders[alive]) == 0]
            yield from (batch[index] for index in alive)
            count = min(most, count * 4)

    def losses(self, excerpt: Trace, orders: Array) -> Array:
        """For each order, how far it leaves the actions from the recorded; 0 if they match."""
        values, losses = self.values(excerpt), np.full(len(orders), np.inf)
        most = max(1, _NUMBERS_AT_ONCE // (self._row_size * len(excerpt)))
        for start in range(0, len(orders), most):
            versions = values[:, orders[start : start + most]].swapaxes(0, 1)
            valid = np.flatnonzero(self._are_valid(versions))
            if len(valid) and (actions := self.run(excerpt, versions[valid])):
                losses[start + valid] = self._loss(excerpt, actions).reshape(len(valid), -1).sum(1)
        return losses

    def _loss(self, excerpt: Trace, actions: Named) -> Array:
        copies = len(next(iter(actions.values()))) // len(excerpt)
        expected = {name: np.tile(excerpt.actions[name], (copies, 1)) for name in actions}
        gaps = sum(
            np.minimum(
                np.abs(expected[a.name] - actions[a.name]), 1 if a.space.branches else 1e9
            ).sum(axis=1)
            for a in self._search.spec.actions
        )
        loss: Array = gaps * self._search.wrong_steps(expected, actions)
        return loss

    def _split(self, values: Array) -> Named:
        ends = np.cumsum([space.size for space in self._spaces.values()])
        return dict(zip(self._spaces, np.split(values, ends[:-1], axis=-1), strict=True))

    def _are_valid(self, versions: Array) -> Array:
        """Which versions the policy would take. One that it refused would spoil the whole call."""
        valid = np.ones(len(versions), bool)
        for name, values in self._split(versions).items():
            if self._spaces[name].array_dtype.kind != "f":
                valid &= _belong(values, self._spaces[name]).all(axis=(1, 2))
        return valid


def _belong(values: Array, space: Space) -> Array:
    with np.errstate(invalid="ignore"):
        kept: Array = values.astype(space.array_dtype) == values
    if space.branches:
        kept &= (values >= space.starts) & (values < np.add(space.starts, space.branches))
    return kept
