"""Writing what a server was asked, and what it answered, as a trace."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.limits import MAX_AGENTS
from bridge.server.batches import AnsweredRequest
from bridge.traces import OWN_SOURCE, TraceWriter

# The states of ended episodes never come back, so only the latest are kept. An agent whose state is
# forgotten gets a new number, and still replays, since its first row holds that state.
_ROWS_REMEMBERED = 2**14


class Recording:
    """One policy's trace. A trace has one revision, so each reload begins another file.

    Attributes:
        failed: Whether the disk refused a step, or an archive could not be packed.
    """

    def __init__(self, path: Path, log: Callable[[str], None]) -> None:
        self.failed = False
        self._path, self._log = path, log
        self._stopped = False
        self._begin_file()
        self._revision: str | None = None
        self._lock = threading.Lock()
        self._packer = ThreadPoolExecutor(1, thread_name_prefix="recording")

    def add(self, answered: AnsweredRequest) -> None:
        """Record one request. A failure to do so never costs it its answer."""
        with self._lock:
            previous, self._revision = self._revision, answered.step.revision
            problem = None
            try:
                if previous not in (None, self._revision):
                    finished = self._writer
                    self._begin_file()
                    self._packer.submit(self._finish, finished)
                if not self._stopped and not self._write(answered):
                    problem = f"{self._writer.path} is as large as a trace may be."
            except BridgeError as error:
                problem, self.failed = str(error), True
            if previous is None and self._writer.path != self._path:
                self._log(f"warning: {self._path} exists, so this run goes in {self._writer.path}.")
            if problem:
                self._stopped = True
                self._log(f"Recording has stopped, and serving goes on: {problem}")

    def close(self) -> None:
        self._packer.shutdown()
        self._finish(self._writer)

    def _write(self, answered: AnsweredRequest) -> bool:
        peer, spec, batch, step, rows = answered
        observations, actions, masks = (
            {name: array[rows] for name, array in arrays}
            for arrays in (
                zip(spec.observation_spaces.leaves, batch.observations, strict=True),
                step.actions.items(),
                (batch.masks or {}).items(),
            )
        )
        if step.state is None:
            agents = self._agents.by_row(peer, len(next(iter(actions.values()))))
            return self._writer.add(observations, actions, masks, agent=agents)
        outgoing = step.state[rows]
        state = np.zeros_like(outgoing) if batch.state is None else batch.state[rows]
        reset, agents = np.logical_not(state.any(axis=1)), self._agents.by_state(state, outgoing)
        return self._writer.add(observations, actions, masks, reset, agents, state)

    def _begin_file(self) -> None:
        self._writer = TraceWriter(self._path, OWN_SOURCE, new_name=True)
        self._agents, self._stopped = _Agents(), False

    def _finish(self, writer: TraceWriter) -> None:
        try:
            writer.close()
        except BridgeError as error:
            self.failed = True
            self._log(f"The recording stays unpacked, and can be read as it is: {error}")
        if writer.steps:
            self._log(f"Recorded {writer.steps:,} step{'s' * (writer.steps > 1)} in {writer.path}")
        else:
            self._log(f"Nothing was recorded, so {writer.path} was not written.")


class _Agents:
    """Numbers the agents. Requests carry no agent ids, so these are inferred."""

    def __init__(self) -> None:
        self._peers: dict[bytes, int] = {}
        # The agents that were last sent each state, by its hash. Two generations bound the memory.
        self._holders: dict[int, list[int]] = {}
        self._older_holders: dict[int, list[int]] = {}
        self._count = self._rows_since_older = self._largest_crowd = 0

    def by_row(self, peer: bytes, rows: int) -> Array:
        """Without memory, an agent is a row of one connection's requests."""
        if peer not in self._peers:
            if len(self._peers) >= _ROWS_REMEMBERED:
                del self._peers[next(iter(self._peers))]
            self._peers[peer] = self._new_number()
        return self._peers[peer] * MAX_AGENTS + np.arange(rows)

    def by_state(self, incoming: Array, outgoing: Array) -> Array:
        """With memory, an agent is known by the state that it was last sent."""
        agents = [self._claim(row) if row.any() else self._new_number() for row in incoming]
        self._largest_crowd = max(self._largest_crowd, len(agents))
        if self._rows_since_older > max(_ROWS_REMEMBERED, 2 * self._largest_crowd):
            self._older_holders, self._holders, self._rows_since_older = self._holders, {}, 0
        self._rows_since_older += len(agents)
        for agent, row in zip(agents, outgoing, strict=True):
            self._holders.setdefault(_fingerprint(row), []).append(agent)
        return np.array(agents, np.int64)

    def _claim(self, state: Array) -> int:
        key = _fingerprint(state)
        for generation in (self._holders, self._older_holders):
            if holders := generation.get(key):
                if len(holders) == 1:
                    del generation[key]
                return holders.pop(0)
        return self._new_number()

    def _new_number(self) -> int:
        self._count += 1
        return self._count - 1


def _fingerprint(state: Array) -> int:
    return hash((state + 0).tobytes())  # adding zero turns -0.0 into 0.0, as some JSON writers do
