"""onnxruntime sessions, set up to share a machine with a game."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx
import onnxruntime

from bridge.errors import BridgeError, brief, first_line, listing

Session = Any
_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4
_CPP_ORIGIN = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ :"
    # GCC and Clang write the function's whole signature, and MSVC only its name.
    r"|\S+\.(?:cc|h):\d+ (?:.*?::\w+\(.*?\)(?: const)?|\w+(?:::\w+)+) "
)

onnxruntime.disable_telemetry_events()


class GraphError(BridgeError):
    """onnxruntime refused a graph or a run of it. Callers add the file's name and the fix."""


@dataclass(frozen=True)
class Hardware:
    """Where graphs run. One thread is fastest for small policies and leaves the game its cores."""

    threads: int = 1
    provider: str = _CPU

    @classmethod
    def choose(cls, threads: int = 1, provider: str | None = None) -> "Hardware":
        """Check a user's choice. A provider may go by its short name, such as `cuda`."""
        if isinstance(threads, bool) or not isinstance(threads, int) or not 0 < threads <= 1024:
            raise BridgeError(f"threads: expected a whole number, 1 to 1024, got {brief(threads)}.")
        if provider is None:
            return cls(threads)
        present: list[str] = onnxruntime.get_available_providers()
        for name in present:
            if str(provider).lower() in (name.lower(), name.lower().split("execution")[0]):
                return cls(threads, name)
        raise BridgeError(
            f"provider: expected one that this onnxruntime has ({listing(present)}), "
            f"got {brief(provider)}. Choose one of those, or install a build that has it."
        )


def open_session(
    graph: onnx.ModelProto, hardware: Hardware | None = None, *, optimize: bool = True
) -> Session:
    """Load `graph`. Turn `optimize` off for one that will run only a few times."""
    hardware = hardware or Hardware()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = hardware.threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    # Failures reach the user as our errors, so the runtime's own log would only repeat them.
    options.log_severity_level = _FATAL_ONLY
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(
            graph.SerializeToString(), options, providers=[hardware.provider], enable_fallback=False
        )
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise GraphError(gist(error)) from None
    if hardware.provider not in session.get_providers():
        raise BridgeError(
            f"provider: {hardware.provider} is installed but did not start. "
            "Install the libraries that it needs, or choose another."
        )
    return session


def gist(error: Exception) -> str:
    """An onnxruntime error without the C++ file and signature that it starts with."""
    return _CPP_ORIGIN.sub("", first_line(error, 4000)).strip()[:400]


def direct_run(session: Session) -> Callable[[list[str], dict[str, Any]], list[Any]]:
    """`session.run` for feeds that are known to be right."""
    if not hasattr(session, "_sess"):
        return functools.partial(session.run)
    run, options = session._sess.run, onnxruntime.RunOptions()
    return lambda outputs, feeds: run(outputs, feeds, options)


def direct_bound_run(session: Session, binding: Any) -> Callable[[], None]:
    """`session.run_with_iobinding(binding)`, less Python checks that can cost more than the run.

    It reaches past onnxruntime's wrapper where that still has its long-standing form.
    """
    if not (hasattr(session, "_sess") and hasattr(binding, "_iobinding")):
        return functools.partial(session.run_with_iobinding, binding)
    options = onnxruntime.RunOptions()
    return functools.partial(session._sess.run_with_iobinding, binding._iobinding, options)


def run_session(session: Session, outputs: list[str] | None, feeds: dict[str, Any]) -> list[Any]:
    """`session.run`, raising `GraphError`."""
    try:
        results: list[Any] = session.run(outputs, feeds)
    except Exception as error:
        raise GraphError(gist(error)) from None
    return results
