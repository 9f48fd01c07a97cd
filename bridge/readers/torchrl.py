"""TorchRL's `export_onnx_policy`, whose ports bear the policy's keys and have no batch axis."""

from bridge.models import OnnxModel, Port
from bridge.readers.actions import LOGITS, Q_VALUES, Decoded
from bridge.readers.actors import read_means
from bridge.readers.arguments import Leaves, has_choices, required_actions
from bridge.readers.assembly import assemble
from bridge.readers.choices import read_choices
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.memory import paired_state, state_inputs
from bridge.readers.observations import wire_by_name
from bridge.readers.structure import (
    batched_inputs,
    check_deterministic,
    ops_after_layer,
    weights_matching,
)
from bridge.spec import ConstantInput, Spec

_ACTION, _IS_INIT = "action", "is_init"
# The exporter wraps the policy in a TensorDictSequential, whose members are numbered.
_NESTED = r"^module\.\d+\.module\."


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    if not (weights := weights_matching(model, _NESTED)):
        return None
    if _ACTION not in model.output_names:
        return NearMiss(
            f"The weight {weights[0]!r} is named as in a TorchRL policy, but no output is "
            f"{_ACTION!r}. Export it with that key in out_keys."
        )
    evidence = f"the output {_ACTION!r} and the weight {weights[0]!r}"
    return Claim("TorchRL", evidence, _read)


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    fix = "Export it within set_exploration_type(ExplorationType.DETERMINISTIC)."
    check_deterministic(model, [_ACTION], fix)
    spaces = required_actions(given, "TorchRL")
    pairs = paired_state(model)
    ports = {port.name: port for port in batched_inputs(model) if port.name not in pairs}
    # `is_init` only zeroes the state, which a reset has done already.
    flags = [ConstantInput(_IS_INIT)] if ports.pop(_IS_INIT, None) else []
    (output,) = (port for port in model.outputs if port.name == _ACTION)
    return assemble(
        "TorchRL",
        wire_by_name(ports, given.observations),
        spaces,
        [_decode(model, output, spaces.leaves)],
        [
            "The environment had no transform that changes observations or actions, such as an "
            "ObservationNorm: only those that are part of the policy are in the file."
        ],
        other_inputs=[*state_inputs(batched_inputs(model), pairs), *flags],
    )


def _decode(model: OnnxModel, port: Port, leaves: Leaves) -> Decoded:
    if port.dtype.kind == "f" and not has_choices(leaves):
        return read_means(model, port, leaves, ())
    # A distribution normalises its logits, and a QValueActor takes its values as they are.
    has_logits = {"ReduceLogSumExp", "Softmax", "LogSoftmax"} & ops_after_layer(model, port.name)
    return read_choices(model, port, leaves, LOGITS if has_logits else Q_VALUES)
