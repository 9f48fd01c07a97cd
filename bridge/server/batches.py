"""Answering several clients' requests with one run, each as if it had come alone."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bridge.checking import Batch
from bridge.errors import BridgeError, brief, first_line
from bridge.local_policy import LocalPolicy
from bridge.policy import Step
from bridge.server.router import Route
from bridge.spec import Spec
from bridge.wire.replies import error_reply, step_arrays, step_reply
from bridge.wire.requests import Request

# Past this a joined run saves nothing more, and only makes the first request wait for the last.
_MAX_JOINED_AGENTS = 4096


class Call(msgspec.Struct):
    """A request, where its reply goes, its size in bytes and when it came."""

    route: Route
    request: Request
    size: int
    received: float


class Outcome(msgspec.Struct):
    """What one run gave: a reply for each of its calls, and the step or the error behind them."""

    calls: list[Call]
    replies: list[bytes]
    result: Step | BridgeError


class Answered(NamedTuple):
    """One request's part in a run: `rows` of the batch and of the step."""

    peer: bytes
    spec: Spec
    batch: Batch
    step: Step
    rows: slice


Recorder = Callable[[Answered], None]


def joinable(calls: list[Call]) -> list[tuple[list[Call], int]]:
    """Split `calls` into batches that can each be one run, and count their agents."""
    if len(calls) == 1:
        return [(calls, calls[0].request.plan.agents)]
    batches: list[list[Call]] = []
    sizes: list[int] = []
    open_places: dict[str | None, int] = {}
    for call in calls:
        plan = call.request.plan
        # A row's noise depends on its index, which joining would shift.
        kind = plan.kind if call.request.seed is None else None
        place = open_places.get(kind, -1)
        if kind is None or place < 0 or sizes[place] + plan.agents > _MAX_JOINED_AGENTS:
            open_places[kind] = len(batches)
            batches.append([call])
            sizes.append(plan.agents)
        else:
            batches[place].append(call)
            sizes[place] += plan.agents
    return list(zip(batches, sizes, strict=True))


def answer(policy: LocalPolicy, calls: list[Call], record: Recorder | None) -> list[Outcome]:
    """Run a joinable batch. If it fails, its halves are tried, until the bad request is alone."""
    try:
        return [_run(policy, calls, record)]
    except Exception as failure:  # whatever one request does, the server stays up
        error = as_refusal(failure)
    if len(calls) > 1:
        half = len(calls) // 2
        return answer(policy, calls[:half], record) + answer(policy, calls[half:], record)
    return [refusal(calls[0], error)]


def refusal(call: Call, error: BridgeError) -> Outcome:
    request = call.request
    reply = error_reply(request.id, error, is_binary=request.plan.layout is not None)
    return Outcome([call], [reply], error)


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


def _run(policy: LocalPolicy, calls: list[Call], record: Recorder | None) -> Outcome:
    first = calls[0].request
    header = first.plan.header
    if first.state is not None and header.revision not in (None, policy.revision):
        raise BridgeError(
            f"state: expected one from revision {policy.revision}, got one from "
            f"{brief(header.revision)}. The policy was replaced: describe it again, and repeat "
            "the request without state.",
            "stale_state",
        )
    obs, masks, state = (first.obs, first.masks, first.state) if len(calls) == 1 else _join(calls)
    batch = policy.checker.batch(obs, state, masks, first.seed, header.extras)
    step = policy.run(batch)
    arrays = step_arrays(step)
    if len(calls) == 1:
        shares, replies = [slice(None)], [step_reply(first, step, arrays)]
    else:
        shares = _shares(calls)
        replies = [
            step_reply(call.request, step, [array[rows] for array in arrays])
            for call, rows in zip(calls, shares, strict=True)
        ]
    if record is not None:
        for call, rows in zip(calls, shares, strict=True):
            record(Answered(call.route[0], policy.spec, batch, step, rows))
    return Outcome(calls, replies, step)


def _join(calls: list[Call]) -> tuple[dict[str, Any], dict[str, Any] | None, Any]:
    requests = [call.request for call in calls]
    first = requests[0]
    return (
        _join_named([request.obs for request in requests], first.obs),
        first.masks and _join_named([request.masks or {} for request in requests], first.masks),
        None if first.state is None else np.concatenate([request.state for request in requests]),
    )


def _join_named(parts: list[dict[str, Any]], names: Iterable[str]) -> dict[str, Any]:
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


def _shares(calls: list[Call]) -> list[slice]:
    shares, start = [], 0
    for call in calls:
        end = start + call.request.plan.agents
        shares.append(slice(start, end))
        start = end
    return shares
