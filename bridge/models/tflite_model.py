"""A TFLite file, run through LiteRT, which the `tflite` extra provides."""

import hashlib
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError, first_line
from bridge.extras import import_extra
from bridge.models.ports import Port


class TfliteModel:
    """The file's first subgraph, at the shapes that it was saved with."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        self.files: tuple[Path, ...] = (path,)
        self.data = data
        self.metadata: dict[str, str] = {}
        litert = import_extra(
            "ai_edge_litert.interpreter", extra="tflite", purpose=f"{path} is a TFLite file, which"
        )
        try:
            self._interpreter = litert.Interpreter(model_content=data, num_threads=1)
        except (ValueError, RuntimeError) as error:
            raise self._refusal(error) from None
        inputs = self._interpreter.get_input_details()
        outputs = self._interpreter.get_output_details()
        self.inputs = tuple(map(_port, inputs))
        self.outputs = tuple(map(_port, outputs))
        self._indices = {details["name"]: details["index"] for details in (*inputs, *outputs)}
        self._allocated = False
        # The interpreter holds its inputs and outputs, so runs cannot overlap.
        self._lock = threading.Lock()

    @cached_property
    def digest(self) -> bytes:
        """A hash of the graph and its weights."""
        return hashlib.sha256(self.data).digest()

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Array]) -> list[Array]:
        """One run, on arrays of exactly the declared shapes and types."""
        with self._lock:
            try:
                # Not at opening, so that a reader can first explain a file that cannot start.
                if not self._allocated:
                    self._interpreter.allocate_tensors()
                    self._allocated = True
                for name, value in feeds.items():
                    self._interpreter.set_tensor(self._indices[name], value)
                self._interpreter.invoke()
            except (ValueError, RuntimeError) as error:
                raise self._refusal(error) from None
            return [self._interpreter.get_tensor(self._indices[name]) for name in outputs]

    def _refusal(self, error: Exception) -> BridgeError:
        return BridgeError(f"{self.path}: LiteRT cannot run it: {first_line(error)}")


def _port(details: dict[str, Any]) -> Port:
    return Port(details["name"], np.dtype(details["dtype"]), tuple(details["shape"].tolist()))
