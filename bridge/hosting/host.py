"""A policy behind C function pointers, which HostedPolicy.cs calls."""

import ctypes
import functools
import json
from typing import Any

from bridge.errors import BridgeError, first_line
from bridge.hosting.shared_batch import LAYOUT_VERSION, view_batch
from bridge.local_policy import LocalPolicy
from bridge.policy import Policy
from bridge.runtimes.bound_session import CallersRows
from bridge.spec.description import describe

_STEP = ctypes.CFUNCTYPE(
    ctypes.c_int64,  # returned: the tag of the revision that answered
    ctypes.c_void_p,  # the batch's block
    ctypes.c_int32,  # its capacity
    ctypes.c_int32,  # agents
    ctypes.c_int32,  # whether masks apply
    ctypes.c_int64,  # the seed, or -1
    ctypes.c_int64,  # the tag that the batch's last step returned, or 0
    ctypes.POINTER(ctypes.c_uint8),  # the report: a status, then JSON and a zero after a refusal
)
# A quicker callback for one agent, since ctypes is slower with each argument. It takes the batch's
# address and a number of the caller's, and returns that number if the step succeeded.
_ACT = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32)
_SUCCEEDED = 1
_REFUSED = b"\2"
_REPORT_BYTES = 4096
_CACHED_VIEWS = 1024


class Host:
    """Keeps a policy callable from C# until it is closed. Any thread may call the pointers.

    Attributes:
        description: The `policy` object of a describe reply, as JSON.
        step: The function for any step.
        act: A faster one for one agent with no memory, mask or seed; 0 if there is none.
    """

    version = LAYOUT_VERSION

    def __init__(self, policy: Policy, name: str) -> None:
        self.description = json.dumps(
            describe(policy.spec, name, policy.revision, policy.normalized)
        )
        self._callbacks: list[Any] = []
        self.step = self._keep(_STEP(_stepper(policy)))
        self.act = 0
        if isinstance(policy, LocalPolicy) and policy.runner.binds:
            self.act = self._keep(_ACT(_actor(policy)))

    def close(self) -> None:
        """Let go of the policy. The pointers must not be called again."""
        self._callbacks.clear()

    def _keep(self, callback: Any) -> int:
        self._callbacks.append(callback)
        return ctypes.cast(callback, ctypes.c_void_p).value or 0


def _actor(policy: LocalPolicy) -> Any:
    @functools.lru_cache(_CACHED_VIEWS)
    def rows(block: int) -> CallersRows:
        shared = view_batch(policy.spec, block, 1, 1)
        actions = [(shared.actions[entry.name].ravel(), entry) for entry in policy.spec.actions]
        return (
            [row.ravel().data for row in shared.observations.values()],
            [row.data if row.dtype == entry.dtype else row for row, entry in actions],
        )

    def act(block: int, ticket: int) -> int:
        """Answers only when all is well; C# then asks `step`, which words the refusal."""
        return ticket if policy.runner.act_into(rows(block)) else 0

    return act


def _stepper(policy: Policy) -> Any:
    # Safe to cache: a view depends only on the batch's address and size, which C# passes each time.
    views = functools.lru_cache(_CACHED_VIEWS)(functools.partial(view_batch, policy.spec))

    def step(
        block: int, capacity: int, agents: int, masked: int, seed: int, tag: int, report: Any
    ) -> int:
        try:
            shared = views(block, capacity, agents)
            result = policy.step(
                shared.observations,
                state=shared.state if tag in (0, _tag(policy.revision)) else None,
                masks=shared.masks if masked else None,
                seed=None if seed < 0 else seed,
            )
            for name, rows in shared.actions.items():
                rows[...] = result.actions[name]
            if shared.state is not None:
                shared.state[...] = result.state
            tag = _tag(result.revision)
            report[0] = _SUCCEEDED
        except BaseException as error:  # nothing may unwind into C#
            refusal = _refusal(error)
            ctypes.memmove(report, refusal, len(refusal))
        return tag

    return step


def _tag(revision: str) -> int:
    """A revision as a number other than 0, so that memory does not outlive `set_weights`."""
    return hash(revision) | 1


def _refusal(error: BaseException) -> bytes:
    if isinstance(error, BridgeError):
        code, message = error.code, str(error)
    else:
        code, message = "internal", f"{type(error).__name__}: {first_line(error)}"
    while True:
        report = _REFUSED + json.dumps({"code": code, "message": message}).encode() + b"\0"
        if len(report) <= _REPORT_BYTES:
            return report
        message = message[: len(message) * 3 // 4] + "..."
