"""What the `stats` op reports. Every store is bounded, and touched by the socket's thread alone."""

import time
from collections import Counter, deque
from typing import Any

import numpy as np

from bridge.arrays import Array, to_plain
from bridge.errors import BridgeError
from bridge.wire.replies import error_text

_TIMINGS_KEPT = 1000
_ERRORS_KEPT = 10
_NUMBERS_SHOWN = 16


class Traffic:
    """One policy's answers."""

    def __init__(self) -> None:
        self.requests = self.agents = self.runs = self.errors = 0
        self._seconds: deque[float] = deque(maxlen=_TIMINGS_KEPT)
        self._last_actions: dict[str, Array] = {}

    def add(self, requests: int, received: float, actions: dict[str, Array]) -> None:
        """Count one run, just replied to, whose first request was `received` at that time."""
        self.requests += requests
        self.agents += len(next(iter(actions.values())))
        self.runs += 1
        self._seconds.append(time.perf_counter() - received)
        self._last_actions = actions

    def report(self) -> dict[str, Any]:
        timing = None
        if self._seconds:
            median, p99 = np.percentile(self._seconds, [50, 99]) * 1e6
            timing = {"median": round(float(median), 1), "p99": round(float(p99), 1)}
        return {
            "requests": self.requests,
            "agents": self.agents,
            "runs": self.runs,
            "errors": self.errors,
            "microseconds": timing,
            "last_actions": {
                name: to_plain(rows[0].ravel()[:_NUMBERS_SHOWN] if rows.ndim > 1 else rows[0, ...])
                for name, rows in self._last_actions.items()
            },
        }


class ErrorLog:
    """A count of each code, and the latest messages with repeats folded together."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._recent: dict[tuple[str | None, str, str], tuple[int, float]] = {}

    def add(self, policy: str | None, error: BridgeError) -> None:
        self._counts[error.code] += 1
        key = policy, error.code, error_text(error)
        count, _ = self._recent.pop(key, (0, 0.0))
        self._recent[key] = count + 1, time.monotonic()
        if len(self._recent) > _ERRORS_KEPT:
            del self._recent[next(iter(self._recent))]

    def report(self) -> dict[str, Any]:
        now = time.monotonic()
        recent = [
            {
                "policy": policy,
                "code": code,
                "message": message,
                "count": count,
                "seconds_ago": round(now - when, 1),
            }
            for (policy, code, message), (count, when) in reversed(self._recent.items())
        ]
        return {"errors": dict(self._counts), "recent_errors": recent}
