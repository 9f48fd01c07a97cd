"""The server's loop. Every request is read, admitted, joined with others, run and answered."""

from collections import defaultdict
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from bridge._version import __version__
from bridge.errors import BridgeError, brief, listing, suggestion
from bridge.limits import MAX_FRAMES, MAX_JSON_DEPTH, MAX_JSON_VALUES, MAX_MESSAGE_BYTES
from bridge.policy import Policy
from bridge.server.access import Access
from bridge.server.batches import Outcome, Recorder, as_refusal, refusal
from bridge.server.router import Router
from bridge.server.scheduler import Scheduler
from bridge.server.stats import ErrorLog
from bridge.wire import DEFAULT_ADDRESS
from bridge.wire.addresses import parse_address
from bridge.wire.description import write_description
from bridge.wire.replies import error_reply, plain_reply
from bridge.wire.requests import Request, RequestReader, identify

MAX_BATCH = 256
# The longest that a run may keep the socket's thread: longer if there is no other policy to delay.
_QUICK_SHARED_SECONDS = 0.0005
_QUICK_ALONE_SECONDS = 0.01


class Server:
    """Serves named policies on one ROUTER socket. It listens at once, and answers within `run`.

    Args:
        recorders: By policy name, what is told of each answer.
        max_batch: The most requests that are taken from the socket before any is answered.

    Attributes:
        address: Where it listens, with the port that was chosen.
    """

    def __init__(
        self,
        policies: Mapping[str, Policy],
        address: str = DEFAULT_ADDRESS,
        *,
        access: Access | None = None,
        recorders: Mapping[str, Recorder] | None = None,
        max_batch: int = MAX_BATCH,
    ) -> None:
        self._access = access or Access()
        self._router = Router(parse_address(address), self._access)
        self.address = self._router.address
        quick = _QUICK_ALONE_SECONDS if len(policies) == 1 else _QUICK_SHARED_SECONDS
        self.schedulers = {
            name: Scheduler(name, policy, quick=quick, record=(recorders or {}).get(name))
            for name, policy in policies.items()
        }
        self._only = next(iter(policies)) if len(policies) == 1 else ""
        self._working: set[Scheduler] = set()
        self._reader = RequestReader()
        self._errors = ErrorLog()
        self._max_batch = max_batch
        self._started = perf_counter()
        self._stopping = False

    def run(self) -> None:
        """Answer requests until `stop` is called."""
        while not self._stopping:
            if not self._working or self._router.wait():
                self._take_turn()
            if self._working:
                self._advance_workers()

    def stop(self) -> None:
        """End `run` within a moment. Safe in another thread, or in a signal handler."""
        self._stopping = True

    def close(self) -> None:
        for scheduler in self.schedulers.values():
            self._deliver(scheduler, scheduler.close())
        self._router.close()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take_turn(self) -> None:
        """Wait for one message, and answer it together with those that are already behind it."""
        taken = self._router.receive(self._max_batch)
        now, read = perf_counter(), self._reader.read
        steps: dict[Scheduler, list[Request]] = defaultdict(list)
        for route, message, misframed in taken:
            try:
                if misframed:
                    raise misframed
                request = read(message, route, now)
                if scheduler := request.plan.destination or self._admit(request):
                    steps[scheduler].append(request)
            except Exception as failure:  # whatever one request does, the server stays up
                error, (request_id, is_binary) = as_refusal(failure), identify(message)
                self._router.send(route, error_reply(request_id, error, is_binary=is_binary))
                self._errors.add(None, error)
        for scheduler, requests in steps.items():
            self._deliver(scheduler, scheduler.take(requests))
            if scheduler.waiting:
                self._working.add(scheduler)

    def _admit(self, request: Request) -> Scheduler | None:
        """The scheduler that is to run a step. Other operations are answered here."""
        plan = request.plan
        self._access.check_token(plan.token)
        if plan.op != "step":
            fields = self._stats() if plan.op == "stats" else self._describe(plan.policy)
            reply = plain_reply(request.id, {"ok": True, **fields}, is_binary=bool(plan.layout))
            self._router.send(request.route, reply)
            return None
        scheduler = self._scheduler(plan.policy)
        if plan.agents > (most := scheduler.served.max_agents):
            raise BridgeError(
                f"obs: expected at most {most:,} agents in a request to policy "
                f"{scheduler.name!r}, got {plan.agents:,}. Split them among several requests.",
                "too_large",
            )
        plan.destination = scheduler
        return scheduler

    def _scheduler(self, name: str | None) -> Scheduler:
        scheduler = self.schedulers.get(self._only if name is None else name)
        if scheduler is None:
            known = self.schedulers
            found = "none. Name one." if name is None else f"{brief(name)}."
            raise BridgeError(
                f"policy: expected one of {listing(known, len(known))}, got {found}"
                f"{'' if name is None else suggestion(name, known)}",
                "unknown_policy",
            )
        return scheduler

    def _advance_workers(self) -> None:
        for scheduler in list(self._working):
            self._deliver(scheduler, scheduler.advance(self._router.wake))
            if scheduler.job is None:
                self._working.remove(scheduler)

    def _deliver(self, scheduler: Scheduler, outcomes: list[Outcome]) -> None:
        send, traffic = self._router.send, scheduler.traffic
        for outcome in outcomes:
            requests, result = outcome.requests, outcome.result
            for request, reply in zip(requests, outcome.replies):  # noqa: B905 - strict is slow
                if not send(request.route, reply):
                    self._deliver(scheduler, [refusal(request, _too_much_unread())])
            if isinstance(result, BridgeError):
                traffic.errors += 1
                self._errors.add(scheduler.name, result)
            else:
                traffic.add(len(requests), requests[0].received, result.actions)

    def _describe(self, name: str | None) -> dict[str, Any]:
        scheduler = self._scheduler(name)
        served = scheduler.served
        return {
            **write_description(served.policy, scheduler.name),
            "policies": list(self.schedulers),
            "limits": {
                "message_bytes": MAX_MESSAGE_BYTES,
                "agents": served.max_agents,
                "frames": MAX_FRAMES,
                "json_depth": MAX_JSON_DEPTH,
                "json_values": MAX_JSON_VALUES,
            },
        }

    def _stats(self) -> dict[str, Any]:
        policies = [
            {
                "name": scheduler.name,
                "revision": scheduler.served.policy.revision,
                **scheduler.traffic.report(),
                "waiting": len(scheduler.waiting),
                "reloads": scheduler.reloads,
                "reload_error": scheduler.reload_error,
            }
            for scheduler in self.schedulers.values()
        ]
        uptime = round(perf_counter() - self._started, 3)
        return {
            "release": __version__,
            "uptime": uptime,
            "policies": policies,
            **self._errors.report(),
        }


def _too_much_unread() -> BridgeError:
    return BridgeError(
        "The reply was dropped, because this client has left too many large ones unread. "
        "Read each reply before sending much more, and try again.",
        "busy",
    )
