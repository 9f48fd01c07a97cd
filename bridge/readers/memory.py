"""Finding a recurrent network's memory: which input each output feeds, and whether any does."""

from collections.abc import Iterable, Iterator

import onnx

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel, Port
from bridge.models.graphs import SHAPE_OPS, attributes, reads, upstream
from bridge.readers.observations import row_shape
from bridge.readers.structure import PASSIVE_OPS
from bridge.spec import StateInput

_CELLS = ("LSTM", "GRU", "RNN")
_MOVING_OPS = PASSIVE_OPS | {"Transpose", "Concat", "Gather"}
# A cell takes its first h and c here, and gives its last ones there.
_FIRST_STATE, _LAST_STATE = slice(5, 7), slice(1, 3)


def cell_inputs(model: OnnxModel, through: frozenset[str] = PASSIVE_OPS) -> list[Port]:
    """The inputs from which a recurrent node takes its state, by no other nodes than `through`."""
    starts = [name for cell in _cells(model.proto.graph.node) for name in cell.input[_FIRST_STATE]]
    names = _origins(model, starts, through)
    return [port for port in model.inputs if port.name in names]


def paired_state(model: OnnxModel) -> dict[Port, str]:
    """For each input that holds memory, the output that has its next value.

    The graph shows the pairs where a recurrent node lies between them. Names settle the rest.
    """
    cells = _cells(model.proto.graph.node)
    starts = {
        (index, slot): _origins(model, [name], _MOVING_OPS)
        for index, cell in enumerate(cells)
        for slot, name in enumerate(cell.input[_FIRST_STATE])
    }
    ends = {
        name: (index, slot)
        for index, cell in enumerate(cells)
        for slot, name in enumerate(cell.output[_LAST_STATE])
    }
    held = {
        port.name: {ends[n] for n in _origins(model, [port.name], _MOVING_OPS) if n in ends}
        for port in model.outputs
    }
    pairs = {}
    for port in model.inputs:
        fed = {place for place, names in starts.items() if port.name in names}
        # A GRU's state is also its result, so an earlier output may hold the same numbers.
        found = [name for name, places in reversed(held.items()) if fed and places == fed]
        if found := found or [name for name in _next_names(port.name) if name in held]:
            pairs[port] = found[0]
    if lost := [port.name for port in cell_inputs(model, _MOVING_OPS) if port not in pairs]:
        raise BridgeError(
            f"it takes memory in {listing(lost)}, but none of its outputs, {listing(held)}, holds "
            "the next value. Export it again, returning the new state too."
        )
    return pairs


def state_inputs(pairs: dict[Port, str], *, layers_first: bool) -> list[StateInput]:
    """With `layers_first`, a state of three axes is [layers, batch, size], as torch holds it."""

    def state(port: Port, output: str) -> StateInput:
        match port.shape:
            case (int(layers), _, int(size)) if layers_first:
                return StateInput(port.name, (layers, size), output, batch_axis=1)
        return StateInput(port.name, row_shape(port), output)

    return [state(port, output) for port, output in pairs.items()]


def frozen_memory(model: OnnxModel, outputs: Iterable[str]) -> str | None:
    """What to tell the user, if a cell before `outputs` starts every step from a constant."""
    graph, inputs = model.proto.graph, {port.name for port in model.inputs}
    for cell in _cells(upstream(graph, outputs, stop_at=SHAPE_OPS)):
        starts = cell.input[_FIRST_STATE]
        before = upstream(graph, starts, stop_at=SHAPE_OPS)
        values = (name for node in before if node.op_type not in SHAPE_OPS for name in reads(node))
        if inputs.isdisjoint([*starts, *values]) and _time_steps(model, cell) == 1:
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


def _origins(model: OnnxModel, tensors: Iterable[str], through: frozenset[str]) -> set[str]:
    """`tensors`, and those whose numbers the nodes of `through` move into them."""
    found, pending = set(), list(tensors)
    while pending:
        if (name := pending.pop()) and name not in found:
            found.add(name)
            if (node := model.producer(name)) and node.op_type in through:
                pending += node.input if node.op_type == "Concat" else node.input[:1]
    return found


def _next_names(name: str) -> Iterator[str]:
    """What exporters call the output that follows the input `name`."""
    yield f"next_{name}"
    if name.endswith(".1"):  # torch renames an input that has an output's name
        yield name.removesuffix(".1")
    if "in" in (words := name.split("_")):
        yield "_".join("out" if word == "in" else word for word in words)
