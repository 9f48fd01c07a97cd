"""Which rows of a trace belong to one agent or one episode, and in what order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bridge.arrays import Array
from bridge.traces.trace import Trace


@dataclass(frozen=True, eq=False)
class Runs:
    """The rows of a trace, split into runs: each agent's steps, or each episode's.

    Attributes:
        order: The rows, run by run, and within a run in time.
        begins: For each place in `order`, whether a run begins there.
    """

    order: Array
    begins: Array

    @classmethod
    def of_file(cls, trace: Trace) -> "Runs":
        rows = np.arange(len(trace))
        return cls(rows, rows == 0)

    @classmethod
    def of_agents(cls, trace: Trace) -> "Runs":
        if trace.agent is None:
            return cls.of_file(trace)
        order = np.argsort(trace.agent, kind="stable")
        agents = trace.agent[order]
        return cls(order, np.append(True, agents[1:] != agents[:-1]))

    @classmethod
    def of_episodes(cls, trace: Trace) -> "Runs":
        agents = cls.of_agents(trace)
        if trace.reset is None:
            return agents
        return cls(agents.order, agents.begins | trace.reset[agents.order].astype(bool))

    @cached_property
    def starts(self) -> Array:
        """Each run's first place in `order`."""
        return np.flatnonzero(self.begins)

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.starts, append=len(self.order))

    @cached_property
    def run(self) -> Array:
        """The number of each row's run."""
        return self._by_row(np.cumsum(self.begins) - 1)

    @cached_property
    def time(self) -> Array:
        """How many steps of its run come before each row."""
        places: Array = self._by_row(np.arange(len(self.order))) - self.starts[self.run]
        return places

    @property
    def first(self) -> Array:
        """The row with which each row's run begins."""
        return self.order[self.starts[self.run]]

    def rows(self, run: int) -> Array:
        return self.order[self.starts[run] :][: self.lengths[run]]

    def at(self, time: Array) -> tuple[Array, Array]:
        """For each row, the row of its run nearest to `time`, and whether it is at that time."""
        nearest = np.clip(time, 0, self.lengths[self.run] - 1)
        return self.order[self.starts[self.run] + nearest], nearest == time

    def _by_row(self, by_place: Array) -> Array:
        values = np.empty_like(by_place)
        values[self.order] = by_place
        return values


def is_sequential(trace: Trace, state_size: int) -> bool:
    """Whether a replay carries state from row to row, rather than take each row's own."""
    return state_size > 0 and (trace.state is None or trace.reset is not None)
