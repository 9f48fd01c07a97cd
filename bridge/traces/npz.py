"""Reading traces that NumPy's formats hold. Headers are checked before any array is unpacked."""

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError, brief, first_line
from bridge.limits import MAX_HEADER_BYTES
from bridge.traces.trace import Trace, canonical_key, check_shapes, check_size, source_among

# What zipfile and numpy raise for a damaged, encrypted or oddly compressed archive.
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, tokenize.TokenError,
    EOFError, OSError, OverflowError, RuntimeError, SyntaxError, TypeError, ValueError,
)  # fmt: skip


def read(path: Path) -> Trace:
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(archive)
            _check_headers(archive, members)
            columns = {}
            for key, member in members.items():
                with archive.open(member) as file:
                    columns[key] = npy.read_array(file, allow_pickle=False)
    except _DAMAGE as error:
        raise BridgeError(
            f"expected a whole .npz archive, but it is truncated or damaged ({first_line(error)}). "
            "Copy or record it again."
        ) from None
    return _trace(columns)


def read_unpacked(path: Path) -> Trace | None:
    """A recording that was never packed, as `ArchiveSink` leaves it. None for any other .npy."""
    try:
        rows = np.load(path, mmap_mode="r", max_header_size=MAX_HEADER_BYTES)
    except _DAMAGE:
        return None
    if rows.ndim != 1 or not rows.dtype.names:
        return None
    check_size(steps=len(rows), size=rows.nbytes)
    columns = {key: rows[key] for key in rows.dtype.names if canonical_key(key) == key}
    for key, column in columns.items():
        _check_column(key, column.shape, column.dtype)
    return _trace({k: np.array(v[:1] if k == "source" else v) for k, v in columns.items()})


def _trace(columns: dict[str, Array]) -> Trace:
    sources = np.unique(columns.pop("source", [])).tolist()
    names = [s.decode(errors="replace") if isinstance(s, bytes) else str(s) for s in sources]
    return Trace.from_columns(columns, source_among(names))


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    members: dict[str, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        key = canonical_key(member.filename.removesuffix(".npy"))
        if key is None or member.is_dir():
            continue
        if key in members:
            raise BridgeError(f"the key {brief(key)} appears twice. Keep one.")
        # zipfile unpacks the other methods without a bound on what one read may yield.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BridgeError(f"{brief(key)}: expected deflate or no compression. Use numpy.savez.")
        members[key] = member
    check_size(size=sum(member.file_size for member in members.values()))
    return members


def _check_headers(archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo]) -> None:
    shapes = {}
    for key, member in members.items():
        with archive.open(member) as file:
            is_first_version = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, _, dtype = header(file)
        _check_column(key, shape, dtype)
        if math.prod(shape) * dtype.itemsize > member.file_size:
            raise EOFError(f"{brief(key)} lacks part of its shape, {list(shape)}")
        if key != "source":
            shapes[key] = shape
    check_shapes(shapes or {m.filename.removesuffix(".npy"): () for m in archive.infolist()})


def _check_column(key: str, shape: Shape, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in ("biufUS" if key in ("agent", "source") else "biuf"):
        found = "pickled objects, which are never loaded" if dtype.hasobject else dtype
        raise BridgeError(
            f"{brief(key)}: expected numbers, got {found}. Save one plain array for each key."
        )
    check_size(steps=shape[0] if shape else 0, size=math.prod(shape) * dtype.itemsize)
