"""Streaming logged outputs, one row at a time: JSON Lines, CSV or .npy."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from bridge.errors import BridgeError, brief, first_line
from bridge.files import parse_json, text_encoding

_NPY = b"\x93NUMPY"
_UNFINISHED_JSON = re.compile(r"[\[{]|\[\s*[\[{].*,")
_NUMBERED = re.compile(r"(\D+)(\d{1,9})\]?")
# What stands in a number's place when logging goes wrong. A row of these is no heading.
_GARBLED_NUMBER = re.compile(r"[-+(]*\.?\d.*|#[A-Z/0]+[!?]?|(?i:n/?a|null|none|nil)")
_MAX_ROW_BYTES = 64 * 2**20


class Row(NamedTuple):
    """One agent's outputs, or in JSON several agents', and the words that locate them."""

    place: str
    outputs: Any


def read_rows(stream: "io.BufferedReader[Any]", source: str) -> Iterator[Row]:
    """The rows of a log, whose format is known by its content."""
    start = stream.peek(len(_NPY))
    rows = (
        _npy_rows(stream, source) if start.startswith(_NPY) else _text_rows(stream, start, source)
    )
    if (first := next(rows, None)) is None:
        raise BridgeError(
            f"{source}: expected rows of numbers as JSON Lines, CSV or .npy, got none."
        )
    return itertools.chain([first], rows)


def _npy_rows(stream: "io.BufferedReader[Any]", source: str) -> Iterator[Row]:
    """A logger may call numpy.save again and again on one open file."""
    yield from _array_rows(stream, source)
    for number in itertools.count(2):
        if not stream.peek(1):
            return
        yield from _array_rows(stream, f"{source}, array {number}")


def _array_rows(stream: IO[bytes], source: str) -> Iterator[Row]:
    layout = np.lib.format
    try:
        is_first_version = layout.read_magic(stream) == (1, 0)
        read = layout.read_array_header_1_0 if is_first_version else layout.read_array_header_2_0
        shape, by_columns, dtype = read(stream)
    except (ValueError, EOFError, SyntaxError) as error:
        raise BridgeError(f"{source}: its .npy header is broken ({first_line(error)}).") from None
    # A flat array, or one stored column by column, can only be read whole.
    count, block = (1, shape) if by_columns or len(shape) < 2 else (shape[0], (1, *shape[1:]))
    size = math.prod(block) * dtype.itemsize
    if dtype.kind not in "fiub" or not 0 <= size <= _MAX_ROW_BYTES:
        raise BridgeError(
            f"{source}: expected an array of numbers with at most {_MAX_ROW_BYTES:,} bytes a row, "
            f"got {dtype} {list(shape)}. Save it with numpy.save, in C order."
        )
    for number in range(1, count + 1):
        data = stream.read(size)
        if len(data) != size:
            raise BridgeError(f"{source}, row {number}: the file is cut short. Save it again.")
        values = np.frombuffer(data, dtype).reshape(block, order="F" if by_columns else "C")
        yield Row(f"{source}, row {number}" if count > 1 else source, values)


def _text_rows(stream: IO[bytes], start: bytes, source: str) -> Iterator[Row]:
    lines = _lines(io.TextIOWrapper(stream, text_encoding(start[:4]), errors="replace"), source)
    if (first := next(lines, None)) is None:
        return
    lines = itertools.chain([first], lines)
    if _UNFINISHED_JSON.fullmatch(first[1]):  # one value, laid out over many lines
        document = parse_json("\n".join(line for _, line in lines), source)
        if isinstance(document, list) and all(isinstance(row, dict) for row in document):
            yield from (Row(f"{source}, row {n}", row) for n, row in enumerate(document, 1))
        else:
            yield Row(source, document)
    elif first[1].startswith(("[", "{")):
        yield from (Row(place, parse_json(line, place)) for place, line in lines)
    else:
        yield from _table_rows(lines)


def _lines(text: IO[str], source: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(iter(lambda: text.readline(_MAX_ROW_BYTES), ""), 1):
        place = f"{source}, line {number}"
        if len(line) == _MAX_ROW_BYTES:
            raise BridgeError(f"{place}: expected under {_MAX_ROW_BYTES:,} characters, got more.")
        line = line.strip(" \r\n\ufeff\x1a")
        if line.strip('\t,;|" ') and not line.startswith(("# ", "//", "```")):
            yield place, line


def _table_rows(lines: Iterable[tuple[str, str]]) -> Iterator[Row]:
    in_heading, is_first = True, True
    for place, line in lines:
        separator = next((mark for mark in "\t;|," if mark in line), " ")
        try:
            cells = [
                c.strip()
                for c in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            ]
        except csv.Error as error:
            raise BridgeError(f"{place}: expected a row of numbers ({error}).") from None
        while cells and not cells[-1]:
            cells.pop()
        numbers = [_number(cell) for cell in cells]
        is_garbled = len(cells) > 1 and all(map(_GARBLED_NUMBER.fullmatch, cells))
        if in_heading and not is_garbled and all(number is None for number in numbers):
            _check_heading(place, cells)
            is_first = False
            continue
        if is_first and len(cells) > 2 and cells == [str(index) for index in range(len(cells))]:
            raise BridgeError(
                f"{place}: {brief(line)} may be a heading of column numbers, or data. "
                "Remove it if it is a heading; if it is data, write 0.0 for 0."
            )
        in_heading = is_first = False
        if None in numbers:
            column = numbers.index(None)
            raise BridgeError(
                f"{place}: expected a number in column {column + 1}, got {brief(cells[column])}. "
                "Correct or remove that row."
            )
        yield Row(place, [numbers])


def _check_heading(place: str, cells: list[str]) -> None:
    """Columns are read by position, so a heading must not number them in another order."""
    numbered = [match for cell in cells if (match := _NUMBERED.fullmatch(cell))]
    if len({match[1] for match in numbered}) == 1:
        places = [int(match[2]) for match in numbered]
        if places != sorted(places):
            raise BridgeError(
                f"{place}: expected the columns in the model's order, got {brief(cells)}. "
                "Sort them by their numbers."
            )


def _number(cell: str) -> float | None:
    # A comma that is still inside a cell is a decimal comma: outputs never group thousands.
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
