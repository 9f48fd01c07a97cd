"""An ONNX file, opened for looking at. The user's file is never changed."""

import contextlib
import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from google.protobuf.message import DecodeError

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError, first_line, listing
from bridge.files import read_bytes
from bridge.models.graphs import constant_value, extract, opset, random_ops
from bridge.models.ports import Port
from bridge.models.sessions import GraphError, open_session, run_session

_SOURCE_OPS = ("Constant", "RandomNormal", "RandomUniform", "SequenceEmpty", "Optional")
MAX_MODEL_BYTES = 2**31 - 1  # protobuf's own limit
_LARGEST_EXAMPLE, _MOST_TRIES = 4096, 16


class OnnxModel:
    """A graph with its weights in memory. Treat `proto` and `stored` as read-only.

    Attributes:
        stored: The graph as the file has it.
        proto: The same with its local functions inlined, fit for walking.
        files: Every file that it was read from; a reader adds those that describe it.
    """

    def __init__(self, path: Path, stored: onnx.ModelProto, files: Iterable[Path] = ()) -> None:
        self.path = path
        self.files = (path, *files)
        self.stored = stored
        try:
            self.proto = onnx.inliner.inline_local_functions(stored) if stored.functions else stored
            graph = self.proto.graph
            self.initializers = {tensor.name: tensor for tensor in graph.initializer}
            self.inputs = tuple(_port(p) for p in graph.input if p.name not in self.initializers)
            self.outputs = tuple(_port(port) for port in graph.output)
        except (KeyError, RuntimeError, onnx.checker.ValidationError) as error:
            raise BridgeError(
                f"{path}: expected a graph of tensors, but it is malformed or has a port of "
                f"another kind ({first_line(error)}). Export it again."
            ) from None
        self.input_names = [port.name for port in self.inputs]
        self.output_names = [port.name for port in self.outputs]
        self.metadata = {entry.key: entry.value for entry in stored.metadata_props}
        self.op_types = frozenset(node.op_type for node in graph.node)
        self._makers = {name: node for node in graph.node for name in node.output if name}

    @classmethod
    def parse(cls, path: Path, data: bytes) -> "OnnxModel":
        """The model whose file, at `path`, holds `data`."""
        stored = onnx.ModelProto()
        try:
            stored.ParseFromString(data)
        except DecodeError:
            stored.Clear()
        if not (stored.graph.output and stored.opset_import):
            raise BridgeError(
                f"{path}: expected an ONNX or TFLite model, got {len(data):,} bytes that are "
                "neither. If it was being copied or written, it is cut short: get it again."
            )
        weight_files = _load_external_weights(path, stored)
        if flaw := next(_flaws(stored.graph), None):
            raise BridgeError(f"{path}: expected a whole graph, but {flaw}. Export it again.")
        return cls(path, stored, weight_files)

    @cached_property
    def digest(self) -> bytes:
        """A hash of the graph and its weights."""
        return hashlib.sha256(self.stored.SerializeToString(deterministic=True)).digest()

    @cached_property
    def is_unbatched(self) -> bool:
        """Whether it was traced on one agent's values, with no batch axis on any port."""
        if all(len(port.shape) > 1 for port in self.outputs) or any(
            None in port.shape for port in self.inputs
        ):
            return False
        leading = {port.shape[:1] for port in self.outputs}
        vectors = {port.shape for port in self.inputs if len(port.shape) == 1} - {(1,)}
        if vectors - leading:
            return True
        # A vector as long as an output might be a batch of scalars; a dense layer tells.
        nodes = self.proto.graph.node
        tensor = next((node.input[0] for node in reversed(nodes) if node.op_type == "MatMul"), None)
        return tensor is not None and len(self.measure([tensor])[tensor]) == 1

    @cached_property
    def weights(self) -> dict[str, onnx.TensorProto]:
        """By name. torch stores equal weights once, and keeps the other names on Identity nodes."""
        weights = dict(self.initializers)
        for node in self.stored.graph.node:
            if node.op_type == "Identity" and node.input and node.input[0] in weights:
                weights[node.output[0]] = weights[node.input[0]]
        return weights

    def producer(self, tensor: str) -> onnx.NodeProto | None:
        """The node that makes `tensor`; None for an input or an initializer."""
        return self._makers.get(tensor)

    def constant(self, tensor: str) -> Array | None:
        """The value of an initializer or Constant node, seen through any Identity nodes."""
        return constant_value(self.proto.graph, tensor)

    def random_ops_before(self, tensors: Iterable[str]) -> list[str]:
        """The types of the sampling nodes whose draws reach `tensors`."""
        return random_ops(self.proto.graph, tensors)

    def measure(self, tensors: Iterable[str], *, batch: int = 1) -> dict[str, Shape]:
        """The true shapes of any tensors, from one run with `batch` for each axis left open."""
        names = list(dict.fromkeys(tensors))
        try:
            return {n: x.shape for n, x in zip(names, self.evaluate(names, batch), strict=True)}
        except GraphError as error:
            raise self.refusal(error) from None

    def evaluate(self, names: list[str], batch: int = 1) -> list[Array]:
        """The values of any tensors when the inputs are zeros. Raises `GraphError`."""
        graph = extract(self.proto, names)
        needed = {port.name for port in graph.graph.input}
        feeds = {
            # Scalar inputs are sequence lengths, which must not be zero, so they get 1.
            port.name: np.full([size or batch for size in port.shape], not port.shape, port.dtype)
            for port in self.inputs
            if port.name in needed
        }
        return run_session(open_session(graph, optimize=False), names, feeds)

    def _built_in_batch(self) -> int | None:
        """The one number of agents that runs, in a graph that declares a free batch."""
        if all(port.shape[:1] != (None,) for port in self.inputs):
            return None
        # The exporter left its example's batch in a constant: as its rows, or as a shape's start.
        constants = list(_tensors(self.proto.graph))
        shapes = [t for t in constants if t.data_type == t.INT64 and 0 < math.prod(t.dims) <= 8]
        sizes = [int(onnx.numpy_helper.to_array(tensor).flat[0]) for tensor in shapes]
        sizes += [t.dims[0] for t in constants if len(t.dims) > 1]
        candidates = dict.fromkeys(size for size in sizes if 1 < size <= _LARGEST_EXAMPLE)
        for size in (1, *list(candidates)[:_MOST_TRIES]):
            with contextlib.suppress(GraphError):
                self.evaluate(self.output_names, size)
                return size if size > 1 else None
        return None

    def refusal(self, error: GraphError) -> BridgeError:
        """What to tell the user when onnxruntime will not load or run this graph."""
        version, problem = onnxruntime.__version__, str(error)
        newer = (
            f"{self.path} is newer than onnxruntime {version}: it uses opset {opset(self.proto)} "
            f"and IR version {self.proto.ir_version}."
        )
        upgrade = "Run `pip install --upgrade onnxruntime`, or"
        if limit := re.search(r"max supported IR version: (\d+)", problem):
            return BridgeError(
                f"{newer} The cause is the IR version, which numbers the file format: {limit[1]} "
                f"is the newest that can be read. {upgrade} open the file with `onnx.load`, set "
                f"its `ir_version` to {limit[1]} and save it."
            )
        if "official support for domain" in problem:
            return BridgeError(f"{newer} {upgrade} export with a lower opset. ({problem})")
        if batch := self._built_in_batch():
            return BridgeError(
                f"{self.path}: its inputs declare a free batch, but the batch is fixed at {batch}: "
                f"the export left a constant in the graph that fits only {batch} agents at a time. "
                "Export it with an example of one agent. With RLlib, train without free_log_std, "
                "which is tiled to the example's batch."
            )
        return BridgeError(
            f"{self.path}: onnxruntime {version} cannot run it on its inputs "
            f"({', '.join(map(str, self.inputs))}): {problem}"
        )


def _port(info: onnx.ValueInfoProto) -> Port:
    tensor = info.type.tensor_type
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    return Port(info.name, np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)), shape)


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("g"):
                yield from _tensors(attribute.g)


def _flaws(graph: onnx.GraphProto) -> Iterator[str]:
    """Damage that would trip code which walks the graph before a runtime has refused it.

    onnx's own checker is no use here: it also refuses real exports that run well.
    """
    for node in graph.node:
        needs_input = not node.domain and node.op_type not in _SOURCE_OPS
        if not node.output or (needs_input and not node.input):
            yield f"a {node.op_type} node lacks its inputs or outputs"
        if node.op_type == "Constant" and len(node.attribute) != 1:
            yield "a Constant node lacks its value"
    for tensor in _tensors(graph):
        try:
            onnx.numpy_helper.to_array(tensor)
        except (KeyError, TypeError, ValueError):
            yield f"the numbers of {tensor.name!r} do not fill its shape"


def _load_external_weights(path: Path, model: onnx.ModelProto) -> list[Path]:
    """Bring weights kept in other files into `model`, and return those files."""
    contents: dict[Path, bytes] = {}
    for tensor in _tensors(model.graph):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entry = {pair.key: pair.value for pair in tensor.external_data}
        location = Path(entry.get("location", ""))
        if location.is_absolute() or ".." in location.parts:
            raise BridgeError(
                f"{path}: expected its weights in its own folder, got {listing([str(location)])}. "
                "Export it again."
            )
        file = path.parent / location
        if file not in contents:
            if not file.exists():
                raise BridgeError(
                    f"{path} keeps its weights in {location}, which is missing from {path.parent}. "
                    "Copy that file beside the model, under that name.",
                    "missing_file",
                )
            contents[file] = read_bytes(file, limit=MAX_MODEL_BYTES)
        offset, length = entry.get("offset", "0"), entry.get("length", str(len(contents[file])))
        if not (offset.isdecimal() and length.isdecimal()):
            raise BridgeError(f"{path}: the place of weight {tensor.name!r} is malformed.")
        end = int(offset) + int(length) if "length" in entry else len(contents[file])
        if end > len(contents[file]):
            raise BridgeError(
                f"{file}: expected at least {end:,} bytes for {path.name}, got "
                f"{len(contents[file]):,}. It is cut short or from another export: copy both again."
            )
        tensor.raw_data = contents[file][int(offset) : end]
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return list(contents)
