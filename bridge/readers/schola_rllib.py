"""AMD Schola's exports of RLlib policies: the old API stack in release 1.3, the new one after."""

from functools import partial

from bridge.models import OnnxModel
from bridge.readers import rllib, rllib_old
from bridge.readers.actions import pair_outputs, raw_actions
from bridge.readers.arguments import TRAINED_BOUNDS, required_actions
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import wire_by_name
from bridge.readers.rllib_spaces import check_trainable
from bridge.readers.structure import check_deterministic, measured, weights_matching
from bridge.spec import ConstantInput, Spec

_PLACEHOLDER = "state_in"


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    states = [port for port in model.inputs if port.name == _PLACEHOLDER]
    has_placeholder = [port.shape[1:] for port in states] == [(1, 1)] and len(model.outputs) > 1
    old_head = weights_matching(model, rllib_old.HEAD)
    new_head = [w for w in weights_matching(model, rllib.HEAD) if w.startswith("rl_module.")]
    names = {name for name in model.output_names if not name.startswith("state_out")}
    if has_placeholder and old_head and "LSTM" not in model.op_types:
        release, read = "1.3", _read_old_stack
    elif has_placeholder and new_head:
        release = "2.0"
        read = partial(rllib.read_module, exporter="Schola 2.0, RLlib", placeholder=_PLACEHOLDER)
    elif new_head and names in ({"action"}, given.actions and set(given.actions.leaves)):
        release, read = "2.1", partial(rllib.read_module, exporter="Schola 2.1, RLlib")
    elif states and old_head:
        return NearMiss(
            "It has the ports of Schola 1.3's RLlib export, but with memory, and that release's "
            "recurrent files are not read. Schola 2.1's are."
        )
    else:
        return None
    evidence = f"the ports of release {release} and the weight {(old_head or new_head)[0]!r}"
    return Claim("Schola", evidence, read, wraps=True)


def _read_old_stack(model: OnnxModel, given: LoadArguments) -> Spec:
    spaces = required_actions(given, "Schola", "the agent's actuators, under their names")
    check_trainable(spaces.leaves)
    outputs = model.outputs[:-1]
    check_deterministic(model, model.output_names[:-1], "Use Schola's own exporter.")
    ports = {port.name: port for port in model.inputs if port.name != _PLACEHOLDER}
    return assemble(
        "Schola 1.3, RLlib",
        wire_by_name(ports, given.observations),
        spaces,
        [
            raw_actions(measured(model, port.name), leaves, ("clip",))
            for port, leaves in pair_outputs(outputs, spaces.leaves, by_position=False)
        ],
        (
            "Schola's launcher trained it, with normalize_actions off: means are only clipped.",
            TRAINED_BOUNDS,
            "The game still does whatever Unreal did to observations in training.",
        ),
        other_inputs=[ConstantInput(_PLACEHOLDER)],
    )
