"""The parameters of an ONNX graph, told apart from its other constants by how they are used."""

import re
from collections.abc import Iterator, Sequence

import onnx

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.models import OnnxModel
from bridge.models.graphs import in_running_order, reads

# The inputs of each layer that training changes.
_TRAINED_INPUTS = {
    "Gemm": (0, 1, 2),
    "MatMul": (0, 1),
    "Conv": (1, 2),
    "ConvTranspose": (1, 2),
    "LSTM": (1, 2, 3, 7),
    "GRU": (1, 2, 3),
    "RNN": (1, 2, 3),
    "LayerNormalization": (1, 2),
    "InstanceNormalization": (1, 2),
    "BatchNormalization": (1, 2),
    "PRelu": (1,),
}
# Embeddings, spreads and layers that were exported as plain arithmetic show only in their names.
_TRAINED_NAME = re.compile(r"(^|\.)(weight|bias|log_?std|log_sigma)$")
_INEXACT_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE)
# The first in which an initializer need not also be listed as an input.
_IR_VERSION = 4


def parameters(model: OnnxModel) -> list[Array]:
    return [onnx.numpy_helper.to_array(model.weights[name]) for name in _parameter_names(model)]


def replaced(model: OnnxModel, arrays: Sequence[Array]) -> OnnxModel:
    """`model` with `arrays` in the place of its `parameters`."""
    stored = model.weights
    new = dict(zip(_parameter_names(model), arrays, strict=True))
    # A name that shared a parameter's storage gets its own, so that the two can now differ.
    untied = [
        name for name, held in stored.items() if name != held.name and {name, held.name} & set(new)
    ]
    proto = onnx.ModelProto()
    proto.CopyFrom(model.stored)
    proto.ir_version = max(proto.ir_version, _IR_VERSION)
    graph = proto.graph
    for index in reversed(range(len(graph.node))):
        if set(graph.node[index].output) & set(untied):
            del graph.node[index]
    for name in untied:
        graph.initializer.append(stored[name])
        graph.initializer[-1].name = name
    for tensor in graph.initializer:
        if tensor.name in new:
            tensor.CopyFrom(onnx.numpy_helper.from_array(new[tensor.name], tensor.name))
    return OnnxModel(model.path, proto, model.files[1:])


def _parameter_names(model: OnnxModel) -> list[str]:
    stored = model.weights
    origins = _constant_origins(model)
    trained = {name for name in stored if _TRAINED_NAME.search(name)}
    for operand in _layer_operands(model):
        trained |= origins.get(operand, set())
    names = [name for name in stored if name in trained and stored[name].dims]
    for name in names:
        if stored[name].data_type in _INEXACT_TYPES:
            kind = onnx.TensorProto.DataType.Name(stored[name].data_type).lower()
            raise BridgeError(
                f"{model.path}: expected float32 weights, got {name!r} of the type {kind}, which "
                "a float32 vector would not carry exactly. Export the model in float32."
            )
    return [name for name in names if stored[name].data_type == onnx.TensorProto.FLOAT]


def _constant_origins(model: OnnxModel) -> dict[str, set[str]]:
    """For each tensor that no input affects, the stored tensors that it is made from."""
    origins = {name: {name} for name in model.weights}
    for node in in_running_order(model.proto.graph.node):
        inputs = list(reads(node))
        if all(name in origins for name in inputs):
            made_from = set().union(*(origins[name] for name in inputs))
            for name in node.output:
                origins.setdefault(name, made_from)
    return origins


def _layer_operands(model: OnnxModel) -> Iterator[str]:
    for node in model.proto.graph.node:
        ports = _TRAINED_INPUTS.get(node.op_type, ())
        yield from (name for port, name in enumerate(node.input) if port in ports)
        if node.op_type == "Add":
            makers = filter(None, map(model.producer, node.input))
            if any(maker.op_type in ("MatMul", "Conv") for maker in makers):
                yield from node.input
