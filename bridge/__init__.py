"""Give a game the named actions that a policy's trainer would have given.

Everything public is named here, and `docs/python.md` lists the public members of these classes.
Other members, and all submodules, are private and may change in any release.
"""

import importlib
import os
from typing import TYPE_CHECKING

from bridge._version import __version__
from bridge.errors import BridgeError

# onnxruntime reads this once, as it starts; its API switch comes too late for the first event.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from bridge.client import connect
    from bridge.decoding import decode
    from bridge.drift.assertion import assert_no_drift
    from bridge.exporting.exporter import export
    from bridge.exporting.recording import RecordTrace, trace_callback
    from bridge.hosting.dotnet import load_dotnet, to_dotnet
    from bridge.loading import load
    from bridge.parity.assertion import assert_parity
    from bridge.policy import Agent, Policy, Step
    from bridge.spec import Spec

# Imported on first use, so that `--help` and a socket client never pay for a runtime.
_HOMES = {
    "Agent": "bridge.policy",
    "Policy": "bridge.policy",
    "RecordTrace": "bridge.exporting.recording",
    "Spec": "bridge.spec",
    "Step": "bridge.policy",
    "assert_no_drift": "bridge.drift.assertion",
    "assert_parity": "bridge.parity.assertion",
    "connect": "bridge.client",
    "decode": "bridge.decoding",
    "export": "bridge.exporting.exporter",
    "load": "bridge.loading",
    "load_dotnet": "bridge.hosting.dotnet",
    "to_dotnet": "bridge.hosting.dotnet",
    "trace_callback": "bridge.exporting.recording",
}

__all__ = [
    "Agent",
    "BridgeError",
    "Policy",
    "RecordTrace",
    "Spec",
    "Step",
    "__version__",
    "assert_no_drift",
    "assert_parity",
    "connect",
    "decode",
    "export",
    "load",
    "load_dotnet",
    "to_dotnet",
    "trace_callback",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'bridge' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
