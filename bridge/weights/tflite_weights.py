"""The parameters of a TFLite file: embedding tables, then each dense layer's kernel and bias."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError
from bridge.models import TfliteModel
from bridge.models.flatbuffer import Operand, Operator, read_contents

_STORED_TYPE = np.dtype("<f4")
# Their weights have no known place in the trainer's vector.
_OTHER_LAYERS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "UNIDIRECTIONAL_SEQUENCE_LSTM"}


@dataclass(frozen=True)
class _Variable:
    """Where a parameter lies. A kernel is trained as [inputs, outputs], and stored transposed."""

    offset: int
    shape: Shape
    is_kernel: bool = False

    def view(self, data: bytes | bytearray) -> Array:
        array = np.frombuffer(data, _STORED_TYPE, math.prod(self.shape), self.offset)
        return array.reshape(self.shape).T if self.is_kernel else array.reshape(self.shape)


def parameters(model: TfliteModel) -> list[Array]:
    return [variable.view(model.data) for variable in _variables(model)]


def replaced(model: TfliteModel, arrays: Sequence[Array]) -> TfliteModel:
    """`model` with `arrays` in the place of its `parameters`. No size or offset changes."""
    data = bytearray(model.data)
    for variable, array in zip(_variables(model), arrays, strict=True):
        variable.view(data)[...] = array
    return TfliteModel(model.path, bytes(data))


def _variables(model: TfliteModel) -> list[_Variable]:
    contents = read_contents(model)
    if "get_initial_state" in contents.signatures:
        raise _refusal(model, "it is recurrent", "Use a feed-forward policy.")
    operators = contents.operators
    if other := sorted({operator.kind for operator in operators} & _OTHER_LAYERS):
        raise _refusal(model, f"it has a {other[0]} layer", "Use dense layers and embeddings only.")
    tables = [operator.inputs[0] for operator in operators if operator.kind == "GATHER"]
    variables = [_variable(model, t) for t in tables if t and t.is_float32 and t.offset is not None]
    for operator in operators:
        if operator.kind == "FULLY_CONNECTED":
            variables += _dense(model, operator)
    if len({variable.offset for variable in variables}) != len(variables):
        raise _refusal(
            model,
            "two variables share one buffer, so writing one would change both",
            "The converter merges equal variables: save the policy after some training.",
        )
    return variables


def _dense(model: TfliteModel, operator: Operator) -> list[_Variable]:
    _, kernel, bias, *_ = (*operator.inputs, None, None)
    if kernel is None or bias is None:
        raise _refusal(
            model,
            "a dense layer has no bias, so there is no room to write one",
            "The converter drops a bias of zeros: save the policy after some training.",
        )
    return [_variable(model, kernel, is_kernel=True), _variable(model, bias)]


def _variable(model: TfliteModel, tensor: Operand, *, is_kernel: bool = False) -> _Variable:
    if tensor.offset is None or not tensor.is_float32:
        raise _refusal(
            model, f"{tensor.name!r} is not a float32 constant", "Convert it without quantising."
        )
    return _Variable(tensor.offset, tensor.shape, is_kernel)


def _refusal(model: TfliteModel, reason: str, fix: str) -> BridgeError:
    return BridgeError(f"{model.path}: its weights cannot be read or set: {reason}. {fix}")
