"""Matching a Spec's inputs to a graph's: the shape in which the graph wants each one."""

import math
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError, listing
from bridge.models import Model, Port
from bridge.spec import ConstantInput, Input, MaskInput, ObservationInput, Spec, StateInput
from bridge.spec.chains import joined_chain


@dataclass(frozen=True)
class InputBinding:
    """A graph input that the Spec feeds.

    Attributes:
        row: One agent's shape.
        batch_axis: Where the agents go in `row`; None if the graph has no such axis.
        fill: The value of a placeholder, which takes no rows.
    """

    port: Port
    row: Shape
    batch_axis: int | None = 0
    fill: float | None = None

    def shape(self, agents: int) -> Shape:
        if self.batch_axis is None:
            return self.row
        return (*self.row[: self.batch_axis], agents, *self.row[self.batch_axis :])

    def arrange(self, rows: Array | None, agents: int) -> Array:
        """What to feed the graph, from one row for each agent."""
        if rows is None:
            return np.full(self.shape(agents), self.fill, self.port.dtype)
        stacked = np.moveaxis(rows.reshape(agents, *self.row), 0, self.batch_axis or 0)
        # onnxruntime's int64 is C's long long, which LiteRT does not take for numpy's own.
        return np.ascontiguousarray(stacked).view(self.port.dtype).reshape(self.shape(agents))


def match_inputs(model: Model, spec: Spec) -> tuple[dict[str, InputBinding], int | None]:
    """The binding for each input, and the only batch size that the graph declares, if any."""
    ports = {port.name: port for port in model.inputs}
    if ports.keys() != (fed := {entry.name: entry for entry in spec.inputs}).keys():
        raise BridgeError(f"the graph's inputs are {listing(ports)}, but {listing(fed)} are fed")
    bindings = {
        name: _data_binding(ports[name], _row_shape(entry, spec))
        for name, entry in fed.items()
        if isinstance(entry, ObservationInput | MaskInput)
    }
    sizes = [1 if s.batch_axis is None else (*s.port.shape, None)[0] for s in bindings.values()]
    batch = max(filter(None, sizes), default=None)
    for name, entry in fed.items():
        if isinstance(entry, StateInput):
            bindings[name] = _state_binding(ports[name], entry, batch or 1)
        elif isinstance(entry, ConstantInput):
            bindings[name] = _constant_binding(ports[name], entry, batch)
    return bindings, batch


def _row_shape(entry: Input, spec: Spec) -> Shape:
    if isinstance(entry, MaskInput):
        return (sum(spec.mask_sizes[name] for name in entry.actions),)
    assert isinstance(entry, ObservationInput)
    return joined_chain(spec, entry).spaces[-1].array_shape


def _data_binding(port: Port, offered: Shape) -> InputBinding:
    size, declared = math.prod(offered), port.shape[1:]
    if not port.shape:
        return InputBinding(port, offered)
    if len(declared) == len(offered):
        row = tuple(fixed or given for fixed, given in zip(declared, offered, strict=True))
    else:
        row = tuple(fixed or size // math.prod(filter(None, declared)) for fixed in declared)
    if math.prod(row) == size:
        # A flat vector may fill any shape, but a picture in another layout is a mistake.
        long_axes = [[length for length in shape if length > 1] for shape in (row, offered)]
        if long_axes[0] == long_axes[1] or min(map(len, long_axes)) < 2:
            return InputBinding(port, row)
    elif port.shape in ((size,), offered):
        return InputBinding(port, offered if len(port.shape) > 1 else (size,), batch_axis=None)
    raise BridgeError(f"the graph's input is {port}, but each agent's share is {list(offered)}")


def _state_binding(port: Port, entry: StateInput, batch: int) -> InputBinding:
    if port.shape and port.row_shape is not None:
        declared = math.prod(length or batch for length in port.shape)
        if declared not in (entry.size, entry.size * batch):
            raise BridgeError(
                f"the graph's input is {port}, but the state has {entry.size} numbers"
            )
        if entry.batch_axis == 0:
            has_batch = port.width == entry.size
            return (
                InputBinding(port, port.row_shape)
                if has_batch
                else InputBinding(port, entry.shape, None)
            )
    return InputBinding(port, entry.shape, entry.batch_axis)


def _constant_binding(port: Port, entry: ConstantInput, batch: int | None) -> InputBinding:
    shape = tuple(length or 1 for length in port.shape)
    if port.shape and port.shape[0] in (None, batch):
        return InputBinding(port, shape[1:], 0, entry.value)
    return InputBinding(port, shape, None, entry.value)
