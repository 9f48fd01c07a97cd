"""Answering several clients' requests with one run, each as if it had come alone."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from bridge.checking import Batch
from bridge.errors import BridgeError, first_line
from bridge.policy import Policy, Step, stale_state
from bridge.spec import Spec
from bridge.wire.replies import error_reply, step_replies
from bridge.wire.requests import Request, joined_inputs

# Past this a joined run saves nothing more, and only makes the first request wait for the last.
_MAX_JOINED_AGENTS = 4096


class JoinedRequests(msgspec.Struct):
    """Requests that share one run, and how many agents they have in all."""

    requests: list[Request]
    agents: int


class Outcome(msgspec.Struct):
    """What one run gave: a reply for each of its requests, and the step or error behind them."""

    requests: list[Request]
    replies: list[bytes]
    result: Step | BridgeError


class AnsweredRequest(NamedTuple):
    """One request's part in a run: `rows` of the batch and of the step."""

    peer: bytes
    spec: Spec
    batch: Batch
    step: Step
    rows: slice


Recorder = Callable[[AnsweredRequest], None]


def join(requests: list[Request]) -> list[JoinedRequests]:
    """Group the requests that can share a run."""
    agents = requests[0].plan.agents * len(requests)
    if len(requests) == 1 or (agents <= _MAX_JOINED_AGENTS and _are_alike(requests)):
        return [JoinedRequests(requests, agents)]
    runs: list[JoinedRequests] = []
    open_runs: dict[str | None, JoinedRequests] = {}
    for request in requests:
        agents = request.plan.agents
        # A row's noise depends on its index, which joining would shift.
        kind = request.plan.kind if request.seed is None else None
        run = open_runs.get(kind)
        if kind is None or run is None or run.agents + agents > _MAX_JOINED_AGENTS:
            open_runs[kind] = run = JoinedRequests([request], agents)
            runs.append(run)
        else:
            run.requests.append(request)
            run.agents += agents
    return runs


def _are_alike(requests: list[Request]) -> bool:
    """Whether all have one header and may be joined, as the clients of one game mostly do."""
    plan = requests[0].plan
    for request in requests:
        if request.plan is not plan or request.seed is not None:
            return False
    return plan.kind is not None


def answer(policy: Policy, requests: list[Request], record: Recorder | None) -> list[Outcome]:
    """Run joined requests. If that fails, their halves are tried, until the bad one is alone."""
    first = requests[0]
    plan = first.plan
    try:
        obs, state, masks = joined_inputs(requests)
        # Before the checks, which would blame a replaced policy's state for its size.
        if state is not None and plan.revision not in (None, policy.revision):
            raise stale_state(plan.revision, policy.revision)
        step = policy.step(obs, state=state, masks=masks, seed=first.seed, extras=plan.extras)
        outcome = Outcome(requests, step_replies(requests, step), step)
        if record is not None:
            batch, end = policy.checker.batch(obs, state, masks), 0
            for request in requests:
                start, end = end, end + (request.plan.agents if len(requests) > 1 else batch.agents)
                peer = request.route[0]
                record(AnsweredRequest(peer, policy.spec, batch, step, slice(start, end)))
        return [outcome]
    except Exception as failure:  # whatever one request does, the server stays up
        error = as_refusal(failure)
    if len(requests) == 1:
        return [refusal(first, error)]
    half = len(requests) // 2
    return answer(policy, requests[:half], record) + answer(policy, requests[half:], record)


def refusal(request: Request, error: BridgeError) -> Outcome:
    reply = error_reply(request.id, error, is_binary=request.plan.layout is not None)
    return Outcome([request], [reply], error)


def as_refusal(failure: Exception) -> BridgeError:
    """A new error with no traceback, which would keep the request's memory alive."""
    if isinstance(failure, BridgeError):
        return BridgeError(str(failure), failure.code)
    if isinstance(failure, MemoryError):
        return BridgeError(
            "The server ran out of memory. Send fewer agents at a time.", "too_large"
        )
    return BridgeError(
        f"The server failed on this request ({type(failure).__name__}: {first_line(failure)}). "
        "This is a fault in policy-bridge; please report it.",
        "internal",
    )
