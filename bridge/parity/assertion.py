"""Parity as a test."""

import warnings

from bridge.files import StrPath
from bridge.loading import load
from bridge.parity.evidence import OWN_ACTIONS
from bridge.parity.tolerance import DEFAULT_ATOL
from bridge.parity.verdict import judge
from bridge.policy import Policy
from bridge.traces import OWN_SOURCE, read_trace


def assert_parity(policy: Policy | StrPath, trace: StrPath, *, atol: float = DEFAULT_ATOL) -> None:
    """Fail a test unless a policy gives the actions of a trace. Near-ties do not fail it.

    Args:
        policy: From `load` or `connect`, or the path of a model that needs no arguments.
        trace: The path of an .npz or JSON Lines trace.
        atol: How far a continuous action may be off.

    Raises:
        AssertionError: They differ. The message names the cause, or gives the evidence.
        BridgeError: A file cannot be read, or the trace is not one for this policy.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    verdict = judge(policy if isinstance(policy, Policy) else load(policy), read_trace(trace), atol)
    if verdict.trace.source == OWN_SOURCE:
        warnings.warn(OWN_ACTIONS, stacklevel=2)
    if not verdict.ok:
        raise AssertionError("\n".join([f"{trace}: {verdict.summary}", *verdict.reasons]))
