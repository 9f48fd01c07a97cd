"""One served policy, and the choice of the thread on which its requests run."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter

from bridge.errors import BridgeError
from bridge.limits import MAX_AGENTS, MAX_MESSAGE_BYTES, MAX_WAITING_REQUESTS
from bridge.policy import Policy, Step
from bridge.server.batches import JoinedRequests, Outcome, Recorder, answer, join, refusal
from bridge.server.stats import Traffic
from bridge.spec import Spec
from bridge.wire.requests import Request


class ServedPolicy:
    """A policy and what is known of it, replaced as one on a reload.

    Attributes:
        max_agents: As many as fit one message, so that a small request cannot call for gigabytes.
        seconds: How long the last run took, by the bit length of its number of agents.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.max_agents = min(MAX_AGENTS, max(1, MAX_MESSAGE_BYTES // _row_bytes(policy.spec)))
        self.seconds: dict[int, float] = {}


class Scheduler:
    """Runs quick work on the socket's thread, and slow work on a worker thread.

    Changing threads takes longer than a small policy does, but a slow run on the socket's thread
    would delay every client. Work counts as slow until a run of its size has proved quick.
    Only `replace` may be called from another thread.

    Args:
        quick: The most seconds that a run may take on the socket's thread.
    """

    def __init__(self, name: str, policy: Policy, *, quick: float, record: Recorder | None) -> None:
        self.name = name
        self.served = ServedPolicy(policy)
        self.traffic = Traffic()
        self.reloads = 0
        self.reload_error: str | None = None
        self.waiting: list[Request] = []
        self._waiting_bytes = 0
        self.quick = quick
        self._record = record
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="policy")
        self.job: Future[list[Outcome]] | None = None

    def replace(self, policy: Policy) -> None:
        self.served = ServedPolicy(policy)
        self.reloads += 1

    def take(self, requests: list[Request]) -> list[Outcome]:
        """Answer now if that is quick. Otherwise queue them for `advance`, as many as may wait."""
        served, runs = self.served, join(requests)
        expected = 0.0
        for run in runs:
            expected += served.seconds.get(run.agents.bit_length(), math.inf)
        if expected < self.quick:
            return self._run(served, runs)
        return [refusal(r, self._busy()) for r in requests if not self._enqueue(r)]

    def advance(self, on_done: Callable[[], None]) -> list[Outcome]:
        """Collect what the worker has finished, and give it the next of what waits."""
        outcomes = []
        if self.job is not None and self.job.done():
            outcomes, self.job = self.job.result(), None
        if self.job is None and self.waiting:
            self.job = self._worker.submit(self._run, self.served, self._next_runs())
            self.job.add_done_callback(lambda _: on_done())
        return outcomes

    def close(self) -> list[Outcome]:
        """Finish the run in progress. What still waits is dropped, and clients send it again."""
        self._worker.shutdown()
        job, self.job = self.job, None
        return job.result() if job else []

    def _next_runs(self) -> list[JoinedRequests]:
        """The oldest run, and any more that can follow without delaying its replies much."""
        runs, expected = [], 0.0
        for run in join(self.waiting):
            if expected >= self.quick:
                break
            runs.append(run)
            expected += self.served.seconds.get(run.agents.bit_length(), math.inf)
        taken = {id(request) for run in runs for request in run.requests}
        self.waiting = [request for request in self.waiting if id(request) not in taken]
        self._waiting_bytes = sum(request.size for request in self.waiting)
        return runs

    def _run(self, served: ServedPolicy, runs: list[JoinedRequests]) -> list[Outcome]:
        outcomes = []
        for run in runs:
            start = perf_counter()
            results = answer(served.policy, run.requests, self._record)
            # A refusal is quick whatever the policy, so it says nothing of the next run.
            if len(results) == 1 and isinstance(results[0].result, Step):
                served.seconds[run.agents.bit_length()] = perf_counter() - start
            outcomes += results
        return outcomes

    def _enqueue(self, request: Request) -> bool:
        if len(self.waiting) >= MAX_WAITING_REQUESTS or self._waiting_bytes >= MAX_MESSAGE_BYTES:
            return False
        self.waiting.append(request)
        self._waiting_bytes += request.size
        return True

    def _busy(self) -> BridgeError:
        return BridgeError(
            f"policy {self.name!r}: at most {MAX_WAITING_REQUESTS:,} requests or "
            f"{MAX_MESSAGE_BYTES:,} bytes may wait, and they already do. Try again, send fewer "
            "requests at once, or add a replica.",
            "busy",
        )


def _row_bytes(spec: Spec) -> int:
    """The larger of one agent's shares of a full request and of a reply."""
    sent = sum(o.space.size * o.space.array_dtype.itemsize for o in spec.observations)
    returned = sum(action.space.size * action.dtype.itemsize for action in spec.actions)
    return max(sent + sum(spec.mask_sizes.values()), returned) + 4 * spec.state_size
