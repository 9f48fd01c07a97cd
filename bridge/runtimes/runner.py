"""A model and its Spec, with a session for each kind of call."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from bridge.checking import Batch, Checker
from bridge.errors import BridgeError
from bridge.lowering import VerifiedNetwork
from bridge.models import Model
from bridge.models.sessions import GraphError, Hardware
from bridge.policy import Actions, Step, stale_state
from bridge.runtimes.batch_session import BatchSession
from bridge.runtimes.bound_session import BoundSession, CallersRows, can_bind
from bridge.runtimes.layout import CallKind
from bridge.spec import Spec
from bridge.spec.description import revision_of

_In = TypeVar("_In")
_Out = TypeVar("_Out")


class Runner:
    """Runs one revision of a policy, from any number of threads.

    Attributes:
        plain: The session for calls with no mask, seed or extra output.
        binds: Whether such a call for one agent runs on bound buffers.
    """

    def __init__(self, model: Model, spec: Spec, hardware: Hardware, checker: Checker) -> None:
        self._checker = checker
        self.network = VerifiedNetwork(model, spec)
        self.hardware = hardware
        self.revision = revision_of(model.digest, spec)
        self._sessions: dict[CallKind, BatchSession] = {}
        self._building = threading.Lock()
        self.plain = self._session(CallKind())
        self.binds = can_bind(self.plain, hardware)
        self._idle: list[BoundSession] = []  # pop and append are atomic, so it needs no lock

    def act(self, obs: Any) -> Actions | None:
        """One agent's actions from unchecked input. None means: check it, and call `run`."""
        return self._on_bound_buffers(BoundSession.act, obs)

    def step(self, obs: Any) -> Step | None:
        """As `act`, for arrays of one row."""
        return self._on_bound_buffers(BoundSession.step, obs)

    def act_into(self, rows: CallersRows) -> bool | None:
        """As `act`, between a caller's own rows, which have the Spec's order and sizes."""
        return self._on_bound_buffers(BoundSession.act_into, rows)

    def run(self, batch: Batch) -> Step:
        agents, _, state, masks, seed, extras, revision = batch
        if revision is not None and revision != self.revision and state is not None:
            raise stale_state(revision, self.revision)
        if masks is not None or seed is not None or extras:
            return self._session(CallKind(masks is not None, seed is not None, extras)).run(batch)
        step = self._on_bound_buffers(BoundSession.run, batch) if agents == 1 else None
        return step or self.plain.run(batch)

    def _on_bound_buffers(
        self, method: Callable[[BoundSession, _In], _Out], argument: _In
    ) -> _Out | None:
        if not self.binds:
            return None
        try:
            bound = self._idle.pop()
        except IndexError:
            bound = BoundSession(self.plain, self.network.spec, self._checker)
        result = method(bound, argument)
        self._idle.append(bound)
        return result

    def _session(self, kind: CallKind) -> BatchSession:
        if kind not in self._sessions:
            with self._building:
                if kind not in self._sessions:
                    self._sessions[kind] = self._build(kind)
        return self._sessions[kind]

    def _build(self, kind: CallKind) -> BatchSession:
        try:
            return BatchSession(self.network, kind, self.hardware, self.revision)
        except GraphError as error:
            path = self.network.original.model.path
            raise BridgeError(f"{path}: onnxruntime cannot run it as described: {error}") from None
