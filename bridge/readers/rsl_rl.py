"""Actors from rsl_rl's exporter, and from Isaac Lab's older one."""

from functools import partial

from bridge.errors import BridgeError
from bridge.models import OnnxModel, Port
from bridge.readers.actions import NO_SPREAD, continuous_actions
from bridge.readers.arguments import ACTION_SPACE, named_or
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import Wiring, row_shape, wire_by_name, wire_joined
from bridge.readers.structure import check_deterministic, measured, weights_matching
from bridge.spec import Box, NamedSpaces, Rule, Spec, StateInput

_PORTS = (
    (["obs"], ["actions"]),
    (["obs", "h_in"], ["actions", "h_out"]),
    (["obs", "h_in", "c_in"], ["actions", "h_out", "c_out"]),
)


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | None:
    images = _image_inputs(model)
    inputs = [port for port in model.inputs if port not in images]
    names = ([port.name for port in inputs], [port.name for port in model.outputs])
    first_layer = weights_matching(model, r"^(mlp|actor)\.0\.(weight|bias)$")
    if names not in _PORTS or not first_layer:
        return None
    evidence = f"the ports 'obs' and 'actions' and the weight {first_layer[0]!r}"
    return Claim("rsl_rl", evidence, partial(_read, model, given, inputs, images))


def _read(model: OnnxModel, given: LoadArguments, inputs: list[Port], images: list[Port]) -> Spec:
    check_deterministic(model, ["actions"], "Export it with the runner's own exporter.")
    state = tuple(map(_state_input, inputs[1:], model.outputs[1:]))
    wiring = _wire(inputs[0], images, given.observations)
    output = measured(model, "actions")
    spaces = named_or(given.actions, "actions", Box((output.width,)))
    rules: tuple[Rule, ...] = ("clip",) if given.actions else ()
    return assemble(
        "rsl_rl",
        wiring,
        spaces,
        [continuous_actions(spaces.leaves, output, NO_SPREAD, rules)],
        (
            "The observation is the actor's groups side by side, in the configured order.",
            "Training clipped the actions to the given bounds."
            if given.actions
            else f"Training set no clip_actions. If it did, give its bounds in {ACTION_SPACE}.",
            "The game turns actions into joint targets itself, as the environment did.",
        ),
        other_inputs=state,
    )


def _image_inputs(model: OnnxModel) -> list[Port]:
    """A CNN actor takes each of its image groups in an input of that name."""
    has_cnn = weights_matching(model, r"^cnns\.\d+\.")
    return [port for port in model.inputs if has_cnn and len(port.shape) == 4]


def _state_input(port: Port, output: Port) -> StateInput:
    match port.shape:
        case (int(layers), _, int(hidden)):
            return StateInput(port.name, (layers, hidden), output.name, batch_axis=1)
    raise BridgeError(
        f"expected a state of the shape [layers, batch, hidden], got {port}. "
        "Export it with the runner's own exporter."
    )


def _wire(port: Port, images: list[Port], given: NamedSpaces | None) -> Wiring:
    if given is None or images or len(row_shape(port)) != 1:
        return wire_by_name({each.name: each for each in (port, *images)}, given)
    return wire_joined(port, row_shape(port)[0], given, given.leaves)
