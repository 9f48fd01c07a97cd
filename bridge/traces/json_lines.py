"""Traces as JSON Lines: one flat object a step, which any engine can write."""

import json
import math
import re
from collections.abc import Iterator
from io import FileIO
from typing import Any

import msgspec
import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError, brief
from bridge.traces.trace import (
    Trace,
    append_whole,
    canonical_key,
    check_shapes,
    check_size,
    default_value,
    source_among,
)

# Besides line ends, people leave commas between rows, and joined files leave byte order marks.
_GAP = re.compile(r"[\s,\x1e\ufeff]*")
_DECODER = json.JSONDecoder(object_pairs_hook=tuple)
_ENCODER = msgspec.json.Encoder()
_BYTES_PER_NUMBER = 8


class _Column:
    """One key's numbers, packed as they are read."""

    def __init__(self, key: str, first: Array) -> None:
        self.key, self.shape, self.dtype = key, first.shape, first.dtype
        self.data = bytearray()
        self.steps = 0

    def add(self, value: Array, step: int) -> None:
        if value.size != math.prod(self.shape):
            raise BridgeError(
                f"{brief(self.key)}: expected the shape {list(self.shape)}, as in earlier rows, "
                f"got {list(value.shape)}. Pad it with zeros if its length varies."
            )
        self.catch_up(step)
        if value.dtype != self.dtype and (wide := np.result_type(value, self.dtype)) != self.dtype:
            self.data, self.dtype = bytearray(self.array.astype(wide).tobytes()), wide
        self.data += value.astype(self.dtype, copy=False).tobytes()
        self.steps += 1

    def catch_up(self, steps: int) -> None:
        """Fill in the steps that left this optional column out."""
        if self.steps < steps:
            row = np.full(self.shape, default_value(self.key), self.dtype)
            check_size(size=steps * row.nbytes)
            self.data += row.tobytes() * (steps - self.steps)
            self.steps = steps

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(self.steps, *self.shape)


class _Table:
    """The rows read so far."""

    def __init__(self) -> None:
        self.columns: dict[str, _Column] = {}
        self.agents: list[int | str] = []
        self.sources: dict[str, None] = {}
        self.required: set[str] = set()
        self.steps = 0

    def add(self, pairs: tuple[tuple[str, Any], ...]) -> None:
        row = _our_fields(pairs)
        if "source" in row:
            self.sources[str(row.pop("source"))] = None
            if not row:
                return
        self._check_keys(row, pairs)
        if "agent" in row:
            self.agents.append(_agent(row.pop("agent")))
        for key, value in row.items():
            numbers = _numbers(key, value)
            if key not in self.columns:
                self.columns[key] = _Column(key, numbers)
            self.columns[key].add(numbers, self.steps)
        self.steps += 1
        check_size(size=sum(len(column.data) for column in self.columns.values()))

    def _check_keys(self, row: dict[str, Any], pairs: tuple[tuple[str, Any], ...]) -> None:
        required = {key for key in row if default_value(key) is None}
        if not self.steps:
            check_shapes(dict.fromkeys([*row, *(key for key, _ in pairs)], (1,)))
            self.required = required
        elif required != self.required:
            key = min(required ^ self.required)
            found = "only the first row has" if key in self.required else "the first row lacks"
            raise BridgeError(f"expected the same keys in every row, but {found} {brief(key)}.")

    def trace(self) -> Trace:
        if not self.steps:
            raise BridgeError("the trace is empty: expected at least one step. Record it again.")
        for column in self.columns.values():
            column.catch_up(self.steps)
        columns = {key: column.array for key, column in self.columns.items()}
        if self.agents:
            columns["agent"] = np.array(self.agents)
        return Trace.from_columns(columns, source_among(list(self.sources)))


def parse(text: str) -> Trace:
    """The trace in `text`. Rows may also span lines, or stand in one JSON array."""
    check_size(steps=text.count("{"))
    table = _Table()
    for position, pairs in _objects(text):
        try:
            table.add(pairs)
        except BridgeError as error:
            raise BridgeError(f"{_line(text, position)}: {error}", error.code) from None
    return table.trace()


def _objects(text: str) -> Iterator[tuple[int, tuple[tuple[str, Any], ...]]]:
    """Each row's place in `text`, and its keys and values."""
    position, end = _skip_gap(text, 0), len(text)
    if text.startswith("[", position):
        end = text.rfind("]")
        if end < 0 or _skip_gap(text, end + 1) < len(text):
            raise BridgeError("the list of rows is never closed: the file is truncated.")
        position = _skip_gap(text, position + 1)
    while position < end:
        if text[position] != "{":
            raise BridgeError(
                f"{_line(text, position)}: expected a JSON object for each step, got "
                f"{brief(text[position : position + 24])}. docs/traces.md gives the format."
            )
        try:
            pairs, after = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise _syntax_error(text, position, error) from None
        except (RecursionError, ValueError):
            raise BridgeError(
                f"{_line(text, position)}: expected arrays of numbers, got nesting or digits "
                "past any real use.",
                "too_large",
            ) from None
        yield position, pairs
        position = _skip_gap(text, after)


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _line(text: str, position: int) -> str:
    ends = text.count("\n", 0, position) or text.count("\r", 0, position)
    return f"line {ends + 1}"


def _syntax_error(text: str, row_start: int, error: json.JSONDecodeError) -> BridgeError:
    if text.find("}", row_start) < 0:
        return BridgeError(
            f"{_line(text, row_start)}: the last row is unfinished, so the file is truncated. "
            "Delete that line, or record the trace again."
        )
    return BridgeError(
        f"{_line(text, error.pos)}: expected JSON, got {brief(text[error.pos : error.pos + 24])} "
        f"({error.msg.lower()}). Correct or delete that row."
    )


def _our_fields(pairs: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for written, value in pairs:
        key = canonical_key(written)
        if key in row:
            raise BridgeError(f"the key {brief(key)} appears twice. Keep one.")
        # An engine may write an optional field that it lacks as null or as an empty array.
        is_optional = key is not None and (key == "source" or default_value(key) is not None)
        if key is not None and not (is_optional and value in (None, [])):
            row[key] = value
    return row


def _agent(value: Any) -> int | str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int | str) or len(str(value)) > 256:
        raise BridgeError(f"'agent': expected a whole number or a short name, got {brief(value)}.")
    return value if isinstance(value, int) and abs(value) < 2**63 else str(value)


def _numbers(key: str, value: Any) -> Array:
    try:
        numbers = np.array(value)
        if numbers.dtype.kind in "biuf":
            return numbers
    except ValueError:
        pass
    raise BridgeError(
        f"{brief(key)}: expected a number or an array of numbers, got {brief(value)}. "
        "Write vectors as arrays; null stands where an engine met NaN."
    )


class LineSink:
    """Appends whole lines as they come, so that the file outlives a crash."""

    def __init__(self, file: FileIO, source: str | None) -> None:
        self._file, self._source = file, {"source": source} if source else {}
        self._text_size = self._steps = 0
        self._widths: dict[str, int] = {}

    def add(self, columns: dict[str, Array], steps: int, room: int) -> bool:
        """Append these steps, unless a reader would then count more than `room` bytes."""
        values = zip(*(column.tolist() for column in columns.values()), strict=True)
        rows = [dict(zip(columns, row, strict=True), **self._source) for row in values]
        lines = _ENCODER.encode_lines(rows)
        self._widths.update({key: column.size // steps for key, column in columns.items()})
        unpacked = sum(self._widths.values()) * _BYTES_PER_NUMBER * (self._steps + steps)
        if max(unpacked, self._text_size + len(lines)) > room:
            return False
        append_whole(self._file, lines, self._text_size)
        self._text_size += len(lines)
        self._steps += steps
        return True

    def close(self) -> None:
        self._file.close()
