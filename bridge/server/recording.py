"""Writing what a server was asked, and what it answered, as a trace."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.limits import MAX_AGENTS
from bridge.server.batches import Answered
from bridge.traces import OWN_SOURCE, TraceWriter


class Recording:
    """One policy's trace. A trace speaks of one revision, so each reload begins `NAME.2.npz`."""

    def __init__(self, path: Path, log: Callable[[str], None]) -> None:
        self._path, self._log = path, log
        self._writer = TraceWriter(path, OWN_SOURCE)
        self._agents = _Agents()
        self._revision: str | None = None
        self._files = 1
        self._stopped = False
        self._lock = threading.Lock()
        self._packer = ThreadPoolExecutor(1, thread_name_prefix="recording")

    def add(self, answered: Answered) -> None:
        """Record one request. A failure to do so never costs it its answer."""
        revision = answered.step.revision
        with self._lock:
            try:
                if self._revision not in (None, revision):
                    self._begin_next_file()
                self._revision = revision
                if not self._stopped and not self._write(answered):
                    raise BridgeError(f"{self._writer.path} is as large as a trace may be.")
            except BridgeError as error:
                self._stopped = True
                self._log(f"Recording has stopped, and serving goes on: {error}")

    def close(self) -> None:
        self._packer.shutdown()
        self._finish(self._writer)

    def _write(self, answered: Answered) -> bool:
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

    def _begin_next_file(self) -> None:
        self._files += 1
        finished = self._writer
        self._writer = TraceWriter(variant(self._path, str(self._files)), OWN_SOURCE)
        self._agents, self._stopped = _Agents(), False
        self._packer.submit(self._finish, finished)

    def _finish(self, writer: TraceWriter) -> None:
        try:
            writer.close()
        except BridgeError as error:
            self._log(f"The recording is lost: {error}")
            return
        if writer.steps:
            self._log(f"Recorded {writer.steps:,} steps in {writer.path}")
        else:
            self._log(f"Nothing was recorded, so {writer.path} was not written.")


def variant(path: Path, label: str) -> Path:
    """`run.npz` becomes `run.LABEL.npz`."""
    return path.with_name(f"{path.stem}.{label}{path.suffix}")


class _Agents:
    """Numbers the agents. Requests carry no agent ids, so these are inferred."""

    def __init__(self) -> None:
        self._peers: dict[bytes, int] = {}
        self._holders: dict[int, list[int]] = {}
        self._count = 0

    def by_row(self, peer: bytes, rows: int) -> Array:
        """Without memory, an agent is a row of one connection's requests."""
        return self._peers.setdefault(peer, len(self._peers)) * MAX_AGENTS + np.arange(rows)

    def by_state(self, incoming: Array, outgoing: Array) -> Array:
        """With memory, an agent is known by the state that it was last sent."""
        agents = [self._claim(row) for row in incoming]
        if len(self._holders) > MAX_AGENTS:
            self._holders.clear()  # each finished episode leaves an entry behind
        for agent, row in zip(agents, outgoing, strict=True):
            self._holders.setdefault(_fingerprint(row), []).append(agent)
        return np.array(agents, np.int64)

    def _claim(self, state: Array) -> int:
        key = _fingerprint(state)
        if state.any() and (holders := self._holders.get(key)):
            if len(holders) == 1:
                del self._holders[key]
            return holders.pop(0)
        self._count += 1
        return self._count - 1


def _fingerprint(state: Array) -> int:
    return hash((state + 0).tobytes())  # adding zero turns -0.0 into 0.0, as some JSON writers do
