"""Writing a trace: all at once, or as its steps happen."""

import contextlib
import itertools
import tempfile
import threading
from collections.abc import Iterator, Mapping
from io import FileIO
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bridge.arrays import Array
from bridge.errors import BridgeError, brief, listing, warn_user
from bridge.files import StrPath, as_path, backup_names, is_folder, replacing, writing
from bridge.limits import MAX_TRACE_BYTES, MAX_TRACE_STEPS
from bridge.traces.archive_sink import ArchiveSink
from bridge.traces.json_lines import LineSink
from bridge.traces.trace import Trace, default_value

_Sink = ArchiveSink | LineSink
_SINKS: dict[str, type[_Sink]] = {".npz": ArchiveSink, ".jsonl": LineSink, ".ndjson": LineSink}


class TraceWriter:
    """Records steps in constant memory, up to the size that `read_trace` takes. Thread-safe.

    The file is begun with the first step, and can be read at any moment from then on.

    Args:
        new_name: Where the file exists, write `NAME.2.npz` or the next free name. Otherwise the
            older file is renamed to `NAME.npz.bak`.

    Attributes:
        path: The file that is written.
        steps: How many steps are recorded.
        full: Whether a limit was reached or the disk failed, after which `add` records nothing.
    """

    def __init__(self, path: StrPath, source: str | None = None, *, new_name: bool = False) -> None:
        self.path = as_path(path, "trace")
        self.steps = 0
        self.full = self._closed = False
        self._source, self._new_name = source, new_name
        self._sink_type = _sink_for(self.path)
        self._sink: _Sink | None = None
        self._first_rows: dict[str, Array] = {}
        self._lock = threading.Lock()
        if is_folder(self.path):
            raise BridgeError(f"{self.path}: expected a file's path, got a folder.")
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path.parent).close()
            self._has_placeholder = _is_placeholder(self.path)

    def add(
        self,
        observations: Mapping[str, ArrayLike],
        actions: Mapping[str, ArrayLike],
        masks: Mapping[str, ArrayLike] | None = None,
        reset: ArrayLike | None = None,
        agent: ArrayLike | None = None,
        state: ArrayLike | None = None,
    ) -> bool:
        """Record n steps: every array has n rows. Returns False once the trace is full.

        A call may leave out masks (all allowed), `reset` (false) and `state` (zeros).
        """
        named = _arrays(observations), _arrays(actions), _arrays(masks or {})
        return self._append(Trace(*named, _optional(reset), _optional(agent), _optional(state)))

    def close(self) -> None:
        """Finish the file. Closing twice is harmless."""
        with self._lock, writing(self.path):
            sink, self._sink, self._closed = self._sink, None, True
            if sink:
                sink.close()
                if not self.steps and self.path.is_file():
                    self.path.unlink()

    def __enter__(self) -> "TraceWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _append(self, trace: Trace) -> bool:
        columns, steps = trace.columns, len(trace)
        with self._lock, writing(self.path):
            if self._closed:
                raise BridgeError(f"{self.path}: the trace is already closed.", "closed")
            if self.full:
                return False
            self._check_like_earlier(columns)
            # Stays set if the disk fails part-way, so that no step lands after a torn one.
            self.full = True
            self._sink = self._sink or self._sink_type(self._open(), self._source)
            fits = self.steps + steps <= MAX_TRACE_STEPS
            if fits and self._sink.add(columns, steps, MAX_TRACE_BYTES):
                self.steps, self.full = self.steps + steps, False
            return not self.full

    def _open(self) -> FileIO:
        path = self.path
        if self._sink_type is LineSink and (path.is_fifo() or path.is_char_device()):
            return FileIO(path, "w")  # another program reads the lines as they come
        if self._has_placeholder and _is_placeholder(path):
            return FileIO(path, "w+")
        if not self._new_name:
            return _create_first(_vacating(path))
        numbered = (variant(path, str(number)) for number in itertools.count(2))
        file = _create_first(itertools.chain([path], numbered))
        self.path = Path(file.name)
        return file

    def _check_like_earlier(self, columns: dict[str, Array]) -> None:
        changed = [k for k in self._first_rows.keys() ^ columns.keys() if default_value(k) is None]
        if self.steps and changed:
            raise BridgeError(
                f"{self.path}: expected the same keys at every step, but "
                f"{listing(sorted(changed))} came or went. Start a new trace."
            )
        for key, column in columns.items():
            if column.dtype.kind not in ("biufU" if key == "agent" else "biuf"):
                raise BridgeError(f"{brief(key)}: expected numbers, got {column.dtype}.")
            first = self._first_rows.get(key, column)
            if first.shape[1:] != column.shape[1:] or not _fits_dtype_of(first, column):
                raise BridgeError(
                    f"{self.path}: {brief(key)}: expected {first.dtype}{list(first.shape[1:])}, as "
                    f"before, got {column.dtype}{list(column.shape[1:])}. Start a new trace."
                )
        for key in columns.keys() - self._first_rows.keys():
            self._first_rows[key] = columns[key][:1].copy()


def write_trace(path: StrPath, trace: Trace) -> None:
    """Write a whole trace, atomically, in the format that the path's extension names."""
    path = as_path(path, "trace")
    sink_type = _sink_for(path)
    with (
        replacing(path) as scratch,
        contextlib.closing(sink_type(FileIO(scratch, "x+"), trace.source)) as sink,
    ):
        columns = {key: np.asarray(column) for key, column in trace.columns.items()}
        if len(trace) > MAX_TRACE_STEPS or not sink.add(columns, len(trace), MAX_TRACE_BYTES):
            raise BridgeError(
                f"{path}: expected at most {MAX_TRACE_STEPS:,} steps and {MAX_TRACE_BYTES:,} "
                "bytes, got a larger trace. Write a shorter one.",
                "too_large",
            )


def variant(path: Path, label: str) -> Path:
    """`run.npz` becomes `run.LABEL.npz`."""
    return path.with_name(f"{path.stem}.{label}{path.suffix}")


def _is_placeholder(path: Path) -> bool:
    """An empty file, as from mktemp, or a dangling link. It is written in place, not backed up."""
    return path.stat().st_size == 0 if path.is_file() else path.is_symlink() and not path.exists()


def _create_first(names: Iterator[Path]) -> FileIO:
    """Open the first of `names` that is free. Two processes never get the same file."""
    while True:
        with contextlib.suppress(FileExistsError):
            return FileIO(next(names), "x+")


def _vacating(path: Path) -> Iterator[Path]:
    """`path` again and again, each time after moving what holds that name to a backup."""
    while True:
        yield path
        with _create_first(backup_names(path)) as placeholder:
            backup = Path(placeholder.name)
        try:
            path.replace(backup)
        except OSError as error:
            backup.unlink()
            if not isinstance(error, FileNotFoundError):  # another recorder may just have moved it
                raise
        else:
            warn_user(f"{path} already existed, and is kept as {backup.name}.")


def _arrays(values: Mapping[str, ArrayLike]) -> dict[str, Array]:
    return {name: np.asarray(value) for name, value in values.items()}


def _optional(value: ArrayLike | None) -> Array | None:
    return None if value is None else np.asarray(value)


def _sink_for(path: Path) -> type[_Sink]:
    if path.suffix.lower() not in _SINKS:
        raise BridgeError(
            f"{path}: expected a trace's name to end in .npz or .jsonl, got {brief(path.suffix)}."
        )
    return _SINKS[path.suffix.lower()]


def _fits_dtype_of(first: Array, later: Array) -> bool:
    """Whether `later` can be kept in the type of `first`, with at most a float's rounding."""
    if first.dtype == later.dtype:
        return True
    if "U" in (first.dtype.kind, later.dtype.kind):
        return first.dtype.kind == later.dtype.kind
    return first.dtype.kind == "f" or np.array_equal(later.astype(first.dtype), later)
