"""The parameters of a TFLite file: embedding tables, then each dense layer's kernel and bias."""

from collections.abc import Sequence

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.models import TfliteModel
from bridge.models.flatbuffer import Operand, Operator, read_contents

# Their weights have no known place in the trainer's vector.
_OTHER_LAYERS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "UNIDIRECTIONAL_SEQUENCE_LSTM"}


def parameters(model: TfliteModel) -> list[Array]:
    return _variables(model, model.data)


def replaced(model: TfliteModel, arrays: Sequence[Array]) -> TfliteModel:
    """`model` with `arrays` in the place of its `parameters`. No size or offset changes."""
    data = bytearray(model.data)
    for variable, array in zip(_variables(model, data), arrays, strict=True):
        variable[...] = array
    return TfliteModel(model.path, bytes(data))


def _variables(model: TfliteModel, data: bytes | bytearray) -> list[Array]:
    """Views of `data`, which is the model's bytes or a copy of them."""
    contents = read_contents(model.path, data)
    if "get_initial_state" in contents.signatures:
        raise _refusal(model, "it is recurrent", "Use a feed-forward policy.")
    operators = contents.operators
    if other := sorted({operator.kind for operator in operators} & _OTHER_LAYERS):
        raise _refusal(model, f"it has a {other[0]} layer", "Use dense layers and embeddings only.")
    tables = [operator.inputs[0] for operator in operators if operator.kind == "GATHER"]
    variables = [table.floats for table in tables if table and table.floats is not None]
    for operator in operators:
        if operator.kind == "FULLY_CONNECTED":
            variables += _dense(model, operator)
    if len({variable.ctypes.data for variable in variables}) != len(variables):
        raise _refusal(
            model,
            "two variables share one buffer, so writing one would change both",
            "The converter merges equal variables: save the policy after some training.",
        )
    return variables


def _dense(model: TfliteModel, operator: Operator) -> list[Array]:
    _, kernel, bias, *_ = (*operator.inputs, None, None)
    if kernel is None or bias is None:
        raise _refusal(
            model,
            "a dense layer has no bias, so there is no room to write one",
            "The converter drops a bias of zeros: save the policy after some training.",
        )
    # A kernel is trained as [inputs, outputs], and stored transposed.
    return [_floats(model, kernel).T, _floats(model, bias)]


def _floats(model: TfliteModel, tensor: Operand) -> Array:
    if tensor.floats is None:
        raise _refusal(
            model, f"{tensor.name!r} is not a float32 constant", "Convert it without quantising."
        )
    return tensor.floats


def _refusal(model: TfliteModel, reason: str, fix: str) -> BridgeError:
    return BridgeError(f"{model.path}: its weights cannot be read or set: {reason}. {fix}")
