"""The binary encoding's framing: a fixed prefix, a JSON header, then raw tensors."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError, brief, listing
from bridge.limits import MAX_HEADER_BYTES, MAX_MESSAGE_BYTES
from bridge.wire.fields import VERSION, whole_number, wrong_field
from bridge.wire.json_text import parse_object

MAGIC = b"PBB"
NO_SEED = -1
PREFIX = struct.Struct("<3sBIQq")  # magic, version, header length, id, seed
ID_BYTES = slice(8, 16)
ID_AND_SEED = struct.Struct("<8xQq")

# From this size on a copy takes noticeable time, so the data is passed as a view.
LARGE_BYTES = 2**16
Message = bytes | memoryview

_BEFORE_ID = slice(ID_BYTES.start)
_ALIGNMENT = 8
_MAX_RANK = 16
_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(name)
    for name in (
        "float32", "float64", "int8", "int16", "int32", "int64",
        "uint8", "uint16", "uint32", "uint64", "bool",
    )
}  # fmt: skip
_T = TypeVar("_T")


class TensorEntry(NamedTuple):
    """One member of a header's `tensors`."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape


class MessageLayout:
    """One header, and where it puts each tensor. Made once, then used on every tick.

    Attributes:
        size: The length in bytes of a whole message with this header.
        views: Each tensor's shape, type and first byte.
    """

    def __init__(self, header: bytes, tensors: Iterable[TensorEntry]) -> None:
        self.header = header
        self.tensors = tuple(tensors)
        self.names = [tensor.name for tensor in self.tensors]
        self.size = PREFIX.size + len(header)
        self._header_bytes = slice(PREFIX.size, self.size)
        self._before_id = PREFIX.pack(MAGIC, VERSION, len(header), 0, 0)[_BEFORE_ID]
        self.views: list[tuple[Shape, np.dtype[Any], int]] = []
        self._paddings: list[bytes] = []
        for _, dtype, shape in self.tensors:
            length = math.prod(shape) * dtype.itemsize
            self.views.append((shape, dtype, self.size))
            self._paddings.append(bytes(-length % _ALIGNMENT))
            self.size += length + -length % _ALIGNMENT

    @classmethod
    def of(cls, fields: Mapping[str, Any], arrays: Mapping[str, Array]) -> "MessageLayout":
        """The layout of a message that holds `fields` and arrays like these."""
        tensors = [TensorEntry(name, array.dtype, array.shape) for name, array in arrays.items()]
        entries = [{"name": t.name, "dtype": t.dtype.name, "shape": t.shape} for t in tensors]
        header = msgspec.json.encode({**fields, "tensors": entries})
        return cls(header + b" " * (-len(header) % _ALIGNMENT), tensors)

    def matches(self, message: Message) -> bool:
        """Whether `message` is a whole one of this version, with this header."""
        return (
            len(message) == self.size
            and message[_BEFORE_ID] == self._before_id
            and message[self._header_bytes] == self.header
        )

    def parts(self, message_id: int, seed: int, arrays: Iterable[Array]) -> list[Message]:
        """A message in pieces. The arrays have this layout's types and shapes, in its order."""
        prefix = PREFIX.pack(MAGIC, VERSION, len(self.header), message_id, seed)
        parts: list[Message] = [prefix, self.header]
        for array, padding in zip(arrays, self._paddings):  # noqa: B905 - strict is slow
            if array.nbytes < LARGE_BYTES:
                parts += array.tobytes(), padding
            else:
                parts += np.ascontiguousarray(array).data.cast("B"), padding
        return parts

    def pack(self, message_id: int, seed: int, arrays: Iterable[Array] = ()) -> bytes:
        return b"".join(self.parts(message_id, seed, arrays))

    def pack_many(self, ids: Sequence[int], arrays: Sequence[Array]) -> list[Any]:
        """A reply for each id. The arrays hold the rows of one reply after another."""
        if len(ids) == 1:
            return [self.pack(ids[0], 0, arrays)]
        start_of_each = PREFIX.pack(MAGIC, VERSION, len(self.header), 0, 0) + self.header
        block = bytearray(start_of_each.ljust(self.size, b"\0")) * len(ids)
        table = np.frombuffer(block, self._record)
        table["id"] = ids
        for name, array in zip(self.names, arrays, strict=True):
            column = table[name]
            column[...] = array.reshape(column.shape)
        size = self.size
        return [block[start : start + size] for start in range(0, len(block), size)]

    def unpack(self, message: Message | bytearray) -> list[Array]:
        """The tensors of a message of this header and size, as views of it."""
        arrays = []
        for shape, dtype, start in self.views:  # a comprehension costs a call before Python 3.12
            arrays.append(np.ndarray(shape, dtype, message, start))
        return arrays

    def unpack_many(self, messages: Sequence[Message]) -> list[Array]:
        """The tensors of several such messages, joined row by row."""
        table = np.frombuffer(b"".join(messages), self._record)
        return [table[name].copy().reshape(-1, *shape[1:]) for name, _, shape in self.tensors]

    @cached_property
    def _record(self) -> np.dtype[Any]:
        """A whole message as one row of a structured array."""
        fields: Any = {"id": (np.uint64, ID_BYTES.start)}
        for name, (shape, dtype, start) in zip(self.names, self.views, strict=True):
            fields[name] = (dtype, shape), start
        formats, offsets = map(list, zip(*fields.values(), strict=True))
        return np.dtype(
            {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": self.size}
        )


def places_in(names: Iterable[str], group: str) -> list[tuple[str, int]]:
    """For each name that begins with `group`, such as `obs/`: the rest of it, and its index."""
    return [(name[len(group) :], i) for i, name in enumerate(names) if name.startswith(group)]


class HeaderCache(dict[bytes, _T]):
    """What `make` gave for each recent header. It empties itself rather than grow without end."""

    def __init__(self, make: Callable[[bytes], _T]) -> None:
        self._make = make
        self._bytes_held = 0

    def __missing__(self, header: bytes) -> _T:
        made = self._make(header)
        if self._bytes_held > MAX_HEADER_BYTES // 4:
            self.clear()
            self._bytes_held = 0
        self._bytes_held += len(header)
        self[header] = made
        return made


def header_of(message: Message, length: int) -> bytes:
    """The header of a message whose prefix gives it `length` bytes."""
    if length > MAX_HEADER_BYTES:
        raise BridgeError(
            f"header: expected at most {MAX_HEADER_BYTES:,} bytes, got {length:,}.", "too_large"
        )
    if length % _ALIGNMENT or PREFIX.size + length > len(message):
        raise BridgeError(
            f"header: expected a length that is a multiple of {_ALIGNMENT} and fits the "
            f"message's {len(message):,} bytes, got {length:,}. Pad the header with spaces.",
            "bad_request",
        )
    return bytes(message[PREFIX.size : PREFIX.size + length])


def parse_header(header: bytes) -> tuple[dict[str, Any], MessageLayout]:
    """A peer's header: its fields, and the layout that its `tensors` describe."""
    fields = parse_object(header, "header")
    entries = [] if fields.get("tensors") is None else fields["tensors"]
    if not isinstance(entries, list):
        raise wrong_field("tensors", "a list", entries)
    tensors: dict[str, TensorEntry] = {}
    for tensor in map(_parse_tensor, entries):
        if tensors.setdefault(tensor.name, tensor) is not tensor:
            raise BridgeError(
                f"tensors: {brief(tensor.name)} appears twice. Keep one.", "bad_request"
            )
    return fields, MessageLayout(header, tensors.values())


def _parse_tensor(entry: object) -> TensorEntry:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise wrong_field("tensors", "objects with a name, a dtype and a shape", entry)
    where = f"tensor {brief(entry['name'])}"
    dtype_name, axes = entry.get("dtype"), entry.get("shape")
    if not isinstance(dtype_name, str) or dtype_name.lower() not in _DTYPES:
        raise wrong_field(f"{where}: dtype", f"one of {listing(_DTYPES)}", dtype_name)
    if not isinstance(axes, list) or len(axes) > _MAX_RANK:
        raise wrong_field(f"{where}: shape", f"a list of at most {_MAX_RANK} sizes", axes)
    dtype = _DTYPES[dtype_name.lower()]
    shape = tuple(whole_number(axis, f"{where}: shape") for axis in axes)
    # An empty axis counts as one, so that it cannot hide absurd sizes beside it.
    if math.prod(axis or 1 for axis in shape) * dtype.itemsize > MAX_MESSAGE_BYTES:
        raise BridgeError(
            f"{where}: expected at most {MAX_MESSAGE_BYTES:,} bytes, got the shape "
            f"{brief(list(shape))}. Send fewer agents at a time.",
            "too_large",
        )
    return TensorEntry(entry["name"], dtype, shape)
