"""Finding a recurrent network's memory: which input each output feeds, and whether any does."""

from collections.abc import Iterable, Iterator, Mapping

import onnx

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel, Port
from bridge.models.graphs import SHAPE_OPS, attributes, dependencies, upstream
from bridge.readers.observations import row_shape
from bridge.readers.structure import PASSIVE_OPS, origins
from bridge.spec import StateInput

_CELLS = ("LSTM", "GRU", "RNN")
_MOVING_OPS = PASSIVE_OPS | {"Transpose", "Concat", "Gather"}
# Which of a cell's inputs are its initial h and c, and which of its outputs the final ones.
_FIRST_STATE, _LAST_STATE = slice(5, 7), slice(1, 3)


def cell_inputs(model: OnnxModel, through: frozenset[str] = PASSIVE_OPS) -> list[str]:
    """The inputs from which a recurrent node takes its state, by no other nodes than `through`."""
    starts = [name for cell in _cells(model.proto.graph.node) for name in cell.input[_FIRST_STATE]]
    names = origins(model, starts, through)
    return [name for name in model.input_names if name in names]


def paired_state(model: OnnxModel) -> dict[str, str]:
    """For each input that holds memory, the output that has its next value.

    The graph shows the pairs where a recurrent node lies between them. Names settle the rest.
    """
    cells = _cells(model.proto.graph.node)
    starts = {
        (index, slot): origins(model, [name], _MOVING_OPS)
        for index, cell in enumerate(cells)
        for slot, name in enumerate(cell.input[_FIRST_STATE])
    }
    ends = {
        name: (index, slot)
        for index, cell in enumerate(cells)
        for slot, name in enumerate(cell.output[_LAST_STATE])
    }
    held = {
        port.name: {ends[n] for n in origins(model, [port.name], _MOVING_OPS) if n in ends}
        for port in model.outputs
    }
    pairs = {}
    for port in model.inputs:
        fed = {place for place, names in starts.items() if port.name in names}
        # A GRU's state is also its result, so an earlier output may hold the same numbers.
        found = [name for name, places in reversed(held.items()) if fed and places == fed]
        if found := found or [name for name in _next_names(port.name) if name in held]:
            pairs[port.name] = found[0]
    if lost := [name for name in cell_inputs(model, _MOVING_OPS) if name not in pairs]:
        raise BridgeError(
            f"it takes memory in {listing(lost)}, but none of its outputs, {listing(held)}, holds "
            "the next value. Export it again, returning the new state too."
        )
    return pairs


def state_inputs(
    ports: Iterable[Port], pairs: Mapping[str, str], *, layers_first: bool = False
) -> list[StateInput]:
    """With `layers_first`, a state of three axes is [layers, batch, size], as torch holds it."""

    def state(port: Port, output: str) -> StateInput:
        match port.shape:
            case (int(layers), _, int(size)) if layers_first:
                return StateInput(port.name, (layers, size), output, batch_axis=1)
        return StateInput(port.name, row_shape(port), output)

    return [state(port, pairs[port.name]) for port in ports if port.name in pairs]


def frozen_memory(model: OnnxModel, outputs: Iterable[str]) -> str | None:
    """What to tell the user, if a cell before `outputs` starts every step from a constant."""
    graph = model.proto.graph
    for cell in _cells(upstream(graph, outputs, stop_at=SHAPE_OPS)):
        sources = dependencies(graph, cell.input[_FIRST_STATE], stop_at=SHAPE_OPS)
        if sources.isdisjoint(model.input_names) and _time_steps(model, cell) == 1:
            return (
                f"its {cell.op_type} node runs one time step from a state that no input feeds: "
                "the export froze its memory, so it would forget everything at every step. If it "
                "came from TorchScript, run `policy-bridge export policy.pt --observation-space "
                "SPACE -o MODEL.onnx`. Otherwise export its state as an input and an output."
            )
    return None


def _time_steps(model: OnnxModel, cell: onnx.NodeProto) -> int:
    shape = model.measure([cell.input[0]])[cell.input[0]]
    return int(shape[attributes(cell).get("layout", 0)])


def _cells(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    return [node for node in nodes if node.op_type in _CELLS]


def _next_names(name: str) -> Iterator[str]:
    """What exporters call the output that follows the input `name`."""
    yield f"next_{name}"
    if name.endswith(".1"):  # torch renames an input that has an output's name
        yield name.removesuffix(".1")
    if "in" in (words := name.split("_")):
        yield "_".join("out" if word == "in" else word for word in words)
