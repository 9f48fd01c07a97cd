"""Type names for arrays, and their form in JSON."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
NamedArrays = dict[str, Array]


def to_plain(array: Array) -> Any:
    """Nested lists in which a float32 keeps its shortest spelling: 0.1, not 0.10000000149."""
    if array.dtype == np.float32:
        return array.astype(str).astype(np.float64).tolist()
    return array.tolist()
