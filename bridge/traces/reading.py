"""Opening a trace file, whose format is known by its content."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError, brief
from bridge.files import StrPath, as_path, read_text, reading
from bridge.limits import MAX_TRACE_BYTES
from bridge.traces import json_lines, npz
from bridge.traces.trace import Trace

_ZIP, _NPY = b"PK", b"\x93NUMPY"
_OTHER_BINARIES = (b"\x80", b"\x08", b"\x1f\x8b")  # pickle, ONNX, gzip


def read_trace(path: StrPath) -> Trace:
    """Read an .npz or JSON Lines trace. Arrays keep the shapes that the file gives them."""
    path = as_path(path, "trace")
    try:
        start = _start_of(path)
        is_text = not start.startswith((_ZIP, _NPY, *_OTHER_BINARIES))
        text = read_text(path, limit=MAX_TRACE_BYTES) if is_text else ""
        try:
            return _tidied(json_lines.parse(text) if is_text else _read_binary(path, start))
        except BridgeError as error:
            raise BridgeError(f"{path}: {error}", error.code) from None
    except MemoryError:
        raise BridgeError(
            f"{path}: the trace does not fit in memory. Record a shorter one.", "too_large"
        ) from None


def _start_of(path: Path) -> bytes:
    with reading(path):
        if not path.is_file():
            return b""  # a pipe can be read only once, and holds text
        with path.open("rb") as file:
            return file.read(8)


def _read_binary(path: Path, start: bytes) -> Trace:
    if start.startswith(_ZIP):
        return npz.read(path)
    if start.startswith(_NPY) and (trace := npz.read_unpacked(path)):
        return trace
    raise BridgeError(
        "expected an .npz archive or JSON Lines, got another kind of binary file. "
        "docs/traces.md gives the format."
    )


def _tidied(trace: Trace) -> Trace:
    return replace(
        trace,
        masks={name: _flags(f"mask/{name}", mask) for name, mask in trace.masks.items()},
        reset=None if trace.reset is None else _flags("reset", _one_a_step("reset", trace.reset)),
        agent=None if trace.agent is None else _one_a_step("agent", trace.agent),
    )


def _one_a_step(key: str, column: Array) -> Array:
    if column.size != len(column):
        raise BridgeError(
            f"{key!r}: expected one value a step, got the shape {list(column.shape[1:])}. "
            "Give each agent of a crowd its own rows, told apart by 'agent'."
        )
    return column.reshape(-1)


def _flags(key: str, column: Array) -> Array:
    if len(others := np.argwhere((column != 0) & (column != 1))):
        raise BridgeError(
            f"{brief(key)}: expected true, false, 1 or 0, got {column[tuple(others[0])]} "
            f"at step {others[0][0]}."
        )
    return column.astype(bool)
