"""Sample Factory's `export_onnx`, also for the Tuple of heads that Godot RL Agents gives it."""

from bridge.errors import BridgeError
from bridge.models import OnnxModel, Port
from bridge.readers.actions import NO_SPREAD, Decoded, finished_actions, pair_outputs, scored
from bridge.readers.arguments import (
    ACTION_SPACE,
    TRAINED_SPACE,
    Leaves,
    is_categorical,
    is_continuous,
    required_actions,
    wrong_actions,
)
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import row_shape, wire_by_key
from bridge.readers.rllib_old import key_order
from bridge.readers.structure import measured, nearest, weights_matching, widths
from bridge.spec import Expose, InGraph, RemoveSampling, Spec, StateInput

_OUTPUT, _STATE = "output_actions", "rnn_states"
_HEAD = r"^actor_critic\.action_parameterization\.distribution_linear\."


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    if model.outputs[0].name != _OUTPUT:
        return None
    if not (head := weights_matching(model, _HEAD)):
        return NearMiss(
            f"It has Sample Factory's output {_OUTPUT!r}, but not the weights of its last layer, "
            "'actor_critic.action_parameterization.distribution_linear'."
        )
    evidence = f"the output {_OUTPUT!r} and the weight {head[0]!r}"
    return Claim("Sample Factory", evidence, _read, wraps=True)


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    spaces = required_actions(given, "Sample Factory")
    ports = {port.name: port for port in model.inputs}
    memory = ports.pop(_STATE, None)
    # By position: with an output for each head, the second head gets the name of the state.
    outputs = model.outputs[:-1] if memory else model.outputs
    state = [StateInput(_STATE, row_shape(memory), model.outputs[-1].name)] if memory else []
    decoded = [_finished(model, *pair) for pair in pair_outputs(outputs, spaces.leaves)]
    samples = model.random_ops_before(port.name for port in outputs)
    return assemble(
        "Sample Factory",
        wire_by_key(ports, given.observations),
        spaces,
        _with_logits(model, decoded),
        (
            *key_order(spaces),
            "The environment took continuous actions unclipped, as Sample Factory sends them.",
        ),
        other_inputs=state,
        last_edits=[RemoveSampling()] if samples else [],
    )


def _finished(model: OnnxModel, port: Port, leaves: Leaves) -> Decoded:
    is_float = port.dtype.kind == "f"
    if not all(map(is_continuous if is_float else is_categorical, leaves.values())):
        expected = "a float Box" if is_float else "choices"
        raise wrong_actions(f"{expected} for the output {port}", leaves)
    spread = InGraph() if nearest(model, "RandomNormalLike", port.name) else NO_SPREAD
    return finished_actions(measured(model, port.name), leaves, spread)


def _with_logits(model: OnnxModel, decoded: list[Decoded]) -> list[Decoded]:
    """The heads are joined before they are split again, so any one output leads to all logits."""
    choices = [action for part in decoded for action in part.actions if action.space.branches]
    heads = nearest(model, "Softmax", choices[0].output) if choices else []
    sizes = [size for action in choices for size in action.space.branches]
    if not heads or len(heads) != len(sizes):
        return decoded
    if (found := widths(model, [node.input[0] for node in heads])) != sizes:
        raise BridgeError(
            f"{ACTION_SPACE}: expected choices of the sizes {found}, in that order, got {sizes}. "
            f"{TRAINED_SPACE}"
        )
    logits = Expose("logits", "Softmax", "input", choices[0].output)
    by_name = {action.name: action for action in scored(choices, logits.name)}
    return [
        Decoded(part.output, tuple(by_name.get(a.name, a) for a in part.actions), (logits,))
        for part in decoded
    ]
