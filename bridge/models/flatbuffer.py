"""The inside of a TFLite file: its operators, signatures and stored tensors."""

import struct
from dataclasses import dataclass
from typing import Any

from bridge.arrays import Shape
from bridge.errors import BridgeError
from bridge.extras import import_extra
from bridge.models.tflite_model import TfliteModel

_BUFFER_DATA_FIELD = 4


@dataclass(frozen=True)
class Operand:
    """An operator's input. `offset` is where in the file its numbers lie, if it is a constant."""

    name: str
    shape: Shape
    is_float32: bool
    offset: int | None


@dataclass(frozen=True)
class Operator:
    """`kind` is a builtin's name, such as GATHER, or CUSTOM. An omitted input is None."""

    kind: str
    inputs: tuple[Operand | None, ...]


@dataclass(frozen=True)
class Contents:
    """The first subgraph's operators in order, and each signature's output tensors by name."""

    operators: tuple[Operator, ...]
    signatures: dict[str, dict[str, str]]


def read_contents(model: TfliteModel) -> Contents:
    schema = import_extra(
        "ai_edge_litert.schema_py_generated", extra="tflite", purpose="Reading a TFLite file"
    )
    try:
        root = schema.Model.GetRootAs(model.data, 0)
        signatures = map(root.SignatureDefs, range(root.SignatureDefsLength()))
        return Contents(
            _operators(schema, root),
            {_text(entry.SignatureKey()): _outputs(root, entry) for entry in signatures},
        )
    except (struct.error, IndexError, TypeError, AttributeError):
        raise BridgeError(f"{model.path}: its graph is malformed. Get the file again.") from None


def _operators(schema: Any, root: Any) -> tuple[Operator, ...]:
    kinds = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    graph, operators = root.Subgraphs(0), []
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        code = root.OperatorCodes(operator.OpcodeIndex())
        kind = kinds.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "CUSTOM")
        indices = map(operator.Inputs, range(operator.InputsLength()))
        inputs = (_operand(schema, root, graph.Tensors(i)) if i >= 0 else None for i in indices)
        operators.append(Operator(kind, tuple(inputs)))
    return tuple(operators)


def _operand(schema: Any, root: Any, tensor: Any) -> Operand:
    buffer = root.Buffers(tensor.Buffer())
    # The generated classes give a buffer's bytes, but only their table knows where those lie.
    table = buffer._tab
    return Operand(
        _text(tensor.Name()),
        tuple(map(tensor.Shape, range(tensor.ShapeLength()))),
        tensor.Type() == schema.TensorType.FLOAT32,
        table.Vector(table.Offset(_BUFFER_DATA_FIELD)) if buffer.DataLength() else None,
    )


def _outputs(root: Any, signature: Any) -> dict[str, str]:
    graph = root.Subgraphs(signature.SubgraphIndex())
    entries = map(signature.Outputs, range(signature.OutputsLength()))
    return {_text(e.Name()): _text(graph.Tensors(e.TensorIndex()).Name()) for e in entries}


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
