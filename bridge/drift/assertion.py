"""Drift as a test."""

from bridge.drift.diagnosis import diagnose
from bridge.files import StrPath
from bridge.loading import load
from bridge.policy import Policy
from bridge.traces import read_trace


def assert_no_drift(
    policy: Policy | StrPath, trace: StrPath, reference: StrPath | None = None
) -> None:
    """Fail a test unless the game that recorded `trace` moves as a healthy one does.

    Args:
        policy: From `load` or `connect`, or the path of a model that needs no arguments.
        trace: The path of the game's .npz or JSON Lines trace.
        reference: The path of a healthy game's trace. Without it, only gross faults show.

    Raises:
        AssertionError: The game has a fault. The message names the cause and the numbers.
        BridgeError: A file cannot be read, or a trace is not one for this policy.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    diagnosis = diagnose(
        policy if isinstance(policy, Policy) else load(policy),
        read_trace(trace),
        None if reference is None else read_trace(reference),
    )
    if not diagnosis.ok:
        raise AssertionError(f"{trace}: " + "\n".join(diagnosis.lines))
