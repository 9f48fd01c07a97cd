"""The inside of a TFLite file: its operators, signatures and stored tensors."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.extras import import_extra


@dataclass(frozen=True)
class Operand:
    """An operator's input. For a float32 constant, `floats` is a view of the file's own bytes."""

    name: str
    floats: Array | None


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


def read_contents(path: Path, data: bytes | bytearray) -> Contents:
    schema = import_extra(
        "ai_edge_litert.schema_py_generated", extra="tflite", purpose="Reading a TFLite file"
    )
    try:
        root = schema.Model.GetRootAs(data, 0)
        signatures = map(root.SignatureDefs, range(root.SignatureDefsLength()))
        return Contents(
            _operators(schema, root),
            {_text(entry.SignatureKey()): _outputs(root, entry) for entry in signatures},
        )
    except (struct.error, IndexError, TypeError, AttributeError):
        raise BridgeError(f"{path}: its graph is malformed. Get the file again.") from None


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
    shape = tuple(map(tensor.Shape, range(tensor.ShapeLength())))
    is_stored = 0 < buffer.DataLength() == 4 * math.prod(shape)
    is_float32 = is_stored and tensor.Type() == schema.TensorType.FLOAT32
    floats = buffer.DataAsNumpy().view("<f4").reshape(shape) if is_float32 else None
    return Operand(_text(tensor.Name()), floats)


def _outputs(root: Any, signature: Any) -> dict[str, str]:
    graph = root.Subgraphs(signature.SubgraphIndex())
    entries = map(signature.Outputs, range(signature.OutputsLength()))
    return {_text(e.Name()): _text(graph.Tensors(e.TensorIndex()).Name()) for e in entries}


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
