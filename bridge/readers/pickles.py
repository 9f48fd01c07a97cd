"""Reading a pickle's data without running its code.

Every class and function that the file names is replaced by a `Pickled`, which only notes what it
was given. No module is imported, and numpy's arrays are rebuilt here from their bytes.
"""

import io
import pickle
from typing import Any

import numpy as np

from bridge.arrays import Array

_NUMBER_TYPES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1")


class Pickled(dict[Any, Any]):
    """What a pickle would have built: `maker(*arguments)`, given `state` and its items."""

    maker = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, *arguments: Any, **_: Any) -> "Pickled":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def extend(self, items: Any) -> None:
        """A list's or a deque's items are not needed."""

    @property
    def fields(self) -> dict[str, Any]:
        """An object's attributes."""
        return self.state if isinstance(self.state, dict) else {}


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Pickled]:
        return type("Pickled", (Pickled,), {"maker": name})


def read_pickle(data: bytes) -> Any:
    """Raises ValueError for bytes that are no pickle."""
    try:
        return _Reader(io.BytesIO(data), encoding="latin1").load()
    except Exception as error:  # pickle documents no limit to what damaged data may raise
        raise ValueError(str(error) or type(error).__name__) from None


def numbers(value: Any) -> Array:
    """A pickled number, list or numpy array. Raises ValueError or TypeError for anything else."""
    match value:
        case Pickled(maker="_reconstruct", state=(_, shape, dtype, is_fortran, data)):
            return _array(data, dtype).reshape(shape, order="F" if is_fortran else "C")
        case Pickled(maker="_frombuffer", arguments=(data, dtype, shape, "C" | "F" as order, *_)):
            return _array(data, dtype).reshape(shape, order=order)
        case Pickled(maker="scalar", arguments=(dtype, data)):
            return _array(data, dtype).reshape(())
    return np.asarray(value, np.float64)


def _array(data: Any, dtype: Any) -> Array:
    match data:
        case Pickled(maker="encode", arguments=(str(text), "latin1")) | str(text):
            data = text.encode("latin1")
    match dtype:
        case Pickled(arguments=(code, *_), state=(_, "<" | ">" | "|" as order, *_)):
            if code in _NUMBER_TYPES:
                return np.frombuffer(data, order + code).astype(np.float64)
    raise ValueError("an array holds something other than numbers")
