"""Writing an ONNX graph in which axis 0 of every computed tensor is the agents."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from bridge._version import __version__
from bridge.arrays import Array, Shape
from bridge.lowering.values import Rows, Value
from bridge.models import PRODUCER
from bridge.models.graphs import in_running_order, upstream

# The newest opset that Unity's and Unreal's own runtimes have long had in common.
OPSET = 15
GRAPH_NAME = "policy"
_IR_VERSION = 8
_AGENTS = "agents"


class GraphWriter:
    """Nodes, constants and ports. `Builder` adds the arithmetic."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, Array] = {}
        self._inputs: dict[str, Rows] = {}
        self._outputs: dict[str, Rows] = {}
        self._views: dict[tuple[str, bytes, Shape], str] = {}
        self._count = 0

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Rows:
        """Declare an input of shape `[agents, *shape]`."""
        rows = self._inputs[name] = Rows(self._fresh_name(), shape, np.dtype(dtype), shape)
        return rows

    def output(self, name: str, value: Value) -> None:
        """Declare an output of shape `[agents, *value.shape]`."""
        tensor = self.tensor(value, value.shape)
        if any(port.tensor == tensor for port in (*self._inputs.values(), *self._outputs.values())):
            tensor = self._append("Identity", [tensor])
        self._outputs[name] = Rows(tensor, value.shape, value.dtype, value.shape)

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> str:
        """The name of a tensor with no agents axis that holds `value`."""
        name = self._fresh_name()
        self._constants[name] = np.asarray(value, dtype)
        return name

    def node(
        self, op: str, inputs: Sequence[str], stored: Shape, dtype: DTypeLike, **attributes: Any
    ) -> Rows:
        """Add a node whose one output has the shape `[agents, *stored]`."""
        return Rows(self._append(op, inputs, **attributes), stored, np.dtype(dtype), stored)

    def tensor(self, value: Value, shape: Shape) -> str:
        """The name of a tensor `[agents, *shape]` that holds `value`, made now if need be."""
        rows = value if isinstance(value, Rows) else self._for_every_agent(value)
        if rows.picks is None and rows.stored == shape:
            return rows.tensor
        key = (rows.tensor, b"" if rows.picks is None else rows.picks.tobytes(), shape)
        if key not in self._views:
            if rows.picks is None:
                target = self.constant([-1, *shape], np.int64)
                self._views[key] = self._append("Reshape", [rows.tensor, target])
            else:
                self._views[key] = self.tensor(self._picked(rows.whole, rows.picks), shape)
        return self._views[key]

    def finish(self) -> onnx.ModelProto:
        """The model, without whatever no output needs."""
        everything = onnx.GraphProto(node=self._nodes)
        nodes = in_running_order(upstream(everything, [r.tensor for r in self._outputs.values()]))
        ports = {rows.tensor: name for name, rows in (self._inputs | self._outputs).items()}
        prefix = "t"
        while any(name.startswith(prefix) for name in ports.values()):
            prefix = f"_{prefix}"  # ports have users' names, which ours must not meet
        used = {name for node in nodes for name in node.input}
        for node in nodes:
            for names in (node.input, node.output):
                names[:] = [name and ports.get(name, prefix + name) for name in names]
        graph = onnx.helper.make_graph(
            nodes,
            GRAPH_NAME,
            [_declare(name, rows) for name, rows in self._inputs.items()],
            [_declare(name, rows) for name, rows in self._outputs.items()],
        )
        model = onnx.helper.make_model(
            graph,
            opset_imports=[onnx.helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name=PRODUCER,
            producer_version=__version__,
        )
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(array, prefix + name)
            for name, array in self._constants.items()
            if name in used
        )
        return model

    def _fresh_name(self) -> str:
        self._count += 1
        return str(self._count)

    def _append(self, op: str, inputs: Sequence[str], **attributes: Any) -> str:
        name = self._fresh_name()
        # Older runtimes name a fused node after its parts, and collide if those have no names.
        self._nodes.append(onnx.helper.make_node(op, inputs, [name], op + name, **attributes))
        return name

    def _picked(self, rows: Rows, picks: Array) -> Rows:
        """A Slice where the picks form a block, which copies whole runs; else a Gather."""
        size = math.prod(rows.stored)
        for layout in (rows.stored or (1,), (size,)):
            starts = np.array(np.unravel_index(picks[0], layout))
            ends = np.array(np.unravel_index(picks[-1], layout)) + 1
            block = np.arange(size).reshape(layout)[tuple(map(slice, starts, ends))]
            if np.array_equal(block.ravel(), picks):
                bounds = (starts, ends, range(1, len(layout) + 1))
                inputs = [self.tensor(rows, layout), *(self.constant(b, np.int64) for b in bounds)]
                return self.node("Slice", inputs, block.shape, rows.dtype)
        inputs = [self.tensor(rows, (size,)), self.constant(picks, np.int64)]
        return self.node("Gather", inputs, picks.shape, rows.dtype, axis=1)

    def _for_every_agent(self, constant: Array) -> Rows:
        # Arithmetic on an input gives the agents axis, where Shape and Expand would tie the
        # graph to runtimes that follow dynamic shapes.
        anchor = next(iter(self._inputs.values()))
        column = self.tensor(anchor.viewing(np.zeros(1, np.int64)), (1,))
        if anchor.dtype != np.float32:
            column = self._append("Cast", [column], to=onnx.TensorProto.FLOAT)
        zeros = self._append("Mul", [column, self.constant(0, np.float32)])
        adding = constant.dtype if constant.dtype.itemsize >= 4 else np.dtype(np.float32)
        if adding != np.float32:
            zeros = self._append("Cast", [zeros], to=element_type(adding))
        inputs = [zeros, self.constant(constant.ravel(), adding)]
        rows = self.node("Add", inputs, (constant.size,), adding)
        if adding == constant.dtype:
            return rows
        target = element_type(constant.dtype)
        return self.node("Cast", [rows.tensor], rows.stored, constant.dtype, to=target)


def element_type(dtype: DTypeLike) -> int:
    """ONNX's number for a numpy type."""
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _declare(name: str, rows: Rows) -> onnx.ValueInfoProto:
    shape: list[str | int] = [_AGENTS, *map(int, rows.shape)]
    return onnx.helper.make_tensor_value_info(name, element_type(rows.dtype), shape)
