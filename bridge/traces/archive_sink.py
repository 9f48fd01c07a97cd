"""Recording an .npz trace so that a kill or a full disk loses nothing.

An archive keeps each column in one piece, so it cannot grow. Until the recording ends, the file is
therefore a .npy array with one record a step, which `read_trace` and `numpy.load` both open.
"""

import contextlib
import os
import zipfile
from collections.abc import Iterator, Mapping
from io import FileIO
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from bridge.arrays import Array
from bridge.errors import BridgeError, warn_user
from bridge.files import naming_last, replacing
from bridge.traces.trace import append_whole, default_value

_MEMBER_HEADER_BYTES = 256
_CHUNK_BYTES = 2**18
_AGENT_NAME = np.dtype("U64")  # with room, since the names of later agents may be longer

_Field = tuple[str, np.dtype[Any], tuple[int, ...]]


class _MovedError(BridgeError):
    """The file was renamed while it was written, as a second recorder of that name does."""


class ArchiveSink:
    def __init__(self, file: FileIO, source: str | None) -> None:
        self._file, self._path, self._source = file, Path(file.name), source
        self._fields: dict[str, _Field] = {}
        self._record: np.dtype[Any] = np.dtype([])
        self._header_size = self._steps = 0

    def add(self, columns: dict[str, Array], steps: int, room: int) -> bool:
        """Append these steps, unless a reader would then count more than `room` bytes."""
        if self._source:
            columns = {**columns, "source": np.array([self._source.encode()])}
        fields, record = self._fields, self._record
        if unfit := [key for key, column in columns.items() if not _fits(column, fields.get(key))]:
            fields = fields | {key: _field(key, columns[key]) for key in unfit}
            record = np.dtype(list(fields.values()))
        if record.itemsize * (self._steps + steps) + _MEMBER_HEADER_BYTES * len(fields) > room:
            return False
        if record is not self._record:
            self._start_with(record)
            self._fields = fields
        end = self._file.seek(self._header_size + self._steps * record.itemsize)
        append_whole(self._file, _records(record, columns, steps), end)
        # The count is raised last, so that the file is whole at every moment.
        self._file.seek(_COUNT_START)
        self._file.write(_count(self._steps + steps))
        self._steps += steps
        return True

    def close(self) -> None:
        """Pack the archive. If that fails, the file stays as it is."""
        with self._file:
            if self._steps and not self._file.closed:
                try:
                    with self._rewriting() as packed:
                        self._pack(packed)
                except _MovedError as error:
                    warn_user(str(error))

    @contextlib.contextmanager
    def _rewriting(self) -> Iterator[IO[bytes]]:
        """Yield a file that then takes the place of ours, but never of another recording."""
        with replacing(self._path) as scratch:
            with naming_last(scratch) as file:
                yield file
            ours = os.fstat(self._file.fileno())
            if self._path.exists() and not os.path.samestat(ours, self._path.stat()):
                raise _MovedError(
                    f"{self._path} now names another file, so this recording stays where it was "
                    "moved to, unpacked. Give each recorder its own path."
                )
            self._file.close()  # Windows cannot replace an open file

    def _start_with(self, record: np.dtype[Any]) -> None:
        """Write the header. A late mask or state, or a longer name, means copying the file."""
        header = _header(record, self._steps)
        if self._steps:
            with self._rewriting() as wider:
                wider.write(header)
                for chunk in self._chunks():
                    columns = {key: chunk[key] for key in self._fields}
                    wider.write(_records(record, columns, len(chunk)))
            self._file = FileIO(self._path, "r+")
        else:
            append_whole(self._file, header, 0)
        self._record, self._header_size = record, len(header)

    def _chunks(self) -> Iterator[Array]:
        self._file.seek(self._header_size)
        size = self._record.itemsize
        most = _CHUNK_BYTES // size + 1
        for start in range(0, self._steps, most):
            yield np.frombuffer(
                self._file.read(size * min(most, self._steps - start)), self._record
            )

    def _pack(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for key, dtype, shape in self._fields.values():
                with archive.open(f"{key}.npy", "w") as member:
                    if key == "source":
                        npy.write_array(member, np.array(self._source))
                        continue
                    form = {"descr": dtype.str, "fortran_order": False}
                    npy.write_array_header_1_0(member, {**form, "shape": (self._steps, *shape)})
                    for chunk in self._chunks():
                        member.write(chunk[key].tobytes())


def _fits(column: Array, field: _Field | None) -> bool:
    return field is not None and (column.dtype.kind != "U" or column.itemsize <= field[1].itemsize)


def _field(key: str, column: Array) -> _Field:
    is_name = column.dtype.kind == "U"
    dtype = np.promote_types(column.dtype, _AGENT_NAME) if is_name else column.dtype
    return key, dtype, column.shape[1:]


def _records(record: np.dtype[Any], columns: Mapping[str, Array], steps: int) -> bytes:
    rows = np.empty(steps, record)
    for key in record.names or ():
        rows[key] = columns[key] if key in columns else default_value(key)
    return rows.tobytes()


_HEADER_START = b"{'shape': ("
_COUNT_START = npy.MAGIC_LEN + 4 + len(_HEADER_START)


def _count(steps: int) -> bytes:
    return b"%12d" % steps


def _header(record: np.dtype[Any], steps: int) -> bytes:
    """Written by hand, so that the count has a fixed place and width. Version 3 is in UTF-8."""
    rest = f",), 'fortran_order': False, 'descr': {record.descr!r}}}\n"
    text = _HEADER_START + _count(steps) + rest.encode()
    return npy.magic(3, 0) + len(text).to_bytes(4, "little") + text
