"""MuJoCo Playground's conversion of a Brax policy, whose graph finishes the action."""

from bridge.models import OnnxModel
from bridge.readers.actions import NO_SPREAD, continuous_actions
from bridge.readers.arguments import named_or
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import wire_in_order
from bridge.readers.structure import measured, source
from bridge.spec import Box, Spec

_OUTPUT = "continuous_actions"


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    if model.input_names + model.output_names != ["obs", _OUTPUT]:
        return None
    tail = source(model, _OUTPUT)
    feeder = model.producer(tail.input[0]) if tail.op_type == "Tanh" else None
    if model.stored.producer_name != "tf2onnx" or not feeder or feeder.op_type != "Split":
        return NearMiss(
            "It has the ports of MuJoCo Playground's export, but that comes from tf2onnx and ends "
            "in the tanh of the first half of its last layer."
        )
    evidence = f"the producer tf2onnx and the output {_OUTPUT!r}"
    return Claim("MuJoCo Playground", evidence, _read)


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    output = measured(model, _OUTPUT)
    spaces = named_or(given.actions, _OUTPUT, Box((output.width,), -1, 1))
    return assemble(
        "MuJoCo Playground",
        wire_in_order(model.inputs, given.observations),
        spaces,
        [continuous_actions(spaces.leaves, output, NO_SPREAD)],
        (
            "The observation is the environment's 'state', with the last action where it has one.",
            "The game scales the actions, which run from -1 to 1, into joint targets itself.",
        ),
    )
