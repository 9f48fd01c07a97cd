"""Unity ML-Agents exports, from its TensorFlow trainer's to today's."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from bridge.arrays import Shape
from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel, Port
from bridge.readers.arguments import ACTION_SPACE, OBSERVATION_SPACE
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.ml_agents_actions import bare_name, constant, find_constant, read_actions
from bridge.readers.observations import Steps, Wiring, declared_space, row_shape, wire_by_name
from bridge.spec import (
    Box,
    ConstantInput,
    Expose,
    Input,
    MaskInput,
    NamedSpaces,
    ObservationInput,
    RemoveSampling,
    Reshape,
    Scale,
    Space,
    Spec,
    StateInput,
    Transpose,
)

_OBSERVATION = re.compile(r"obs_\d+|vector_observation|visual_observation_\d+")
_MEMORY = ("recurrent_in", "memories")
_OTHER_INPUTS = ("action_masks", *_MEMORY, "sequence_length", "prev_action")
_NEXT_MEMORY = Expose("next_memories", "LSTM", "output", ports=(1, 2))


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | None:
    actions = {"action", "continuous_actions", "discrete_actions"}
    has_actions = not actions.isdisjoint(map(bare_name, model.output_names))
    if has_actions and all(find_constant(model, n) for n in ("version_number", "memory_size")):
        return Claim("Unity ML-Agents", "the constants 'version_number' and 'memory_size'", _read)
    return None


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    outputs = {bare_name(name): name for name in model.output_names}
    version = sum(constant(model, "version_number"))
    ports = {bare_name(port.name): port for port in model.inputs}
    _check_release(model, version, ports)
    memory = _memory_input(ports, outputs, version, sum(constant(model, "memory_size")))
    spaces, heads = read_actions(model, outputs, given.actions)
    choices = {name: space for name, space in spaces.leaves.items() if space.branches}
    wiring = _wire(model, ports, given.observations)
    samples = model.random_ops_before(head.output.name for head in heads)
    spec = assemble(
        f"Unity ML-Agents (model version {version})",
        wiring,
        spaces,
        heads,
        _assumptions(wiring, given),
        other_inputs=(*memory, *_other_inputs(ports, choices)),
        last_edits=(
            *(_NEXT_MEMORY for port in memory if port.output == _NEXT_MEMORY.name),
            *([RemoveSampling()] if samples else []),
        ),
        export_batch=1 if any(port.batch_axis for port in memory) else None,
    )
    lists = (replace(o, variable_length=len(o.space.array_shape) == 2) for o in spec.observations)
    return spec.replace(observations=tuple(lists))


def _check_release(model: OnnxModel, version: int, ports: Mapping[str, Port]) -> None:
    if version not in (2, 3):
        raise BridgeError(
            f"version_number: expected ML-Agents' model version 2 or 3, got {version}. "
            "Export it with a release from 0.15 to 1.1."
        )
    if "action_probs" in model.output_names:
        raise BridgeError(
            "its output 'action_probs' marks an unreleased draft of ML-Agents' PyTorch exporter, "
            "so what its 'action' holds is unknown. Export it with release 0.20 or later."
        )
    unknown = [n for n in ports if n not in _OTHER_INPUTS and not _OBSERVATION.fullmatch(n)]
    if unknown:
        raise BridgeError(
            f"expected only the inputs that ML-Agents writes, got {listing(unknown)} too, and "
            "cannot tell what to feed there. Export it with an unmodified release."
        )


def _memory_input(
    ports: Mapping[str, Port], outputs: Mapping[str, str], version: int, size: int
) -> tuple[StateInput, ...]:
    names = [name for name in _MEMORY if name in ports]
    if not size and not names:
        return ()
    if [ports[name].width for name in names] != [size]:
        raise BridgeError(
            f"expected one input of {size} numbers for the memory, as memory_size says, got "
            f"{', '.join(str(ports[name]) for name in names) or 'none'}. Export it again."
        )
    port = ports[names[0]]
    output = _NEXT_MEMORY.name if names == ["memories"] else outputs.get("recurrent_out")
    if output is None:
        raise BridgeError("expected the next memory in an output 'recurrent_out'. Export it again.")
    # PyTorch files of version 2 declare [batch, 1, size], but use it as [1, batch, size].
    if version == 2 and len(port.shape) == 3:
        return (StateInput(port.name, (1, size), output, batch_axis=1),)
    return (StateInput(port.name, row_shape(port), output),)


def _other_inputs(ports: Mapping[str, Port], choices: Mapping[str, Space]) -> list[Input]:
    inputs: list[Input] = []
    if port := ports.get("sequence_length"):
        inputs.append(ConstantInput(port.name, 1.0))
    if port := ports.get("prev_action"):
        _check_width(port, sum(space.size for space in choices.values()))
        inputs.append(StateInput(port.name, row_shape(port), actions=tuple(choices)))
    if port := ports.get("action_masks"):
        _check_width(port, sum(sum(space.branches) for space in choices.values()))
        inputs.append(MaskInput(port.name, tuple(choices)))
    return inputs


def _check_width(port: Port, needed: int) -> None:
    if port.width != needed:
        raise BridgeError(
            f"expected {needed} numbers an agent in {port}, to match its discrete branches. "
            "Export it again."
        )


def _wire(model: OnnxModel, ports: Mapping[str, Port], given: NamedSpaces | None) -> Wiring:
    sensors = {name: port for name, port in ports.items() if _OBSERVATION.fullmatch(name)}
    spaces = given or NamedSpaces({name: _space_of(port) for name, port in sensors.items()})
    wiring = wire_by_name(sensors, spaces, _encode)
    pairs = zip(sensors.values(), wiring.inputs, strict=True)
    return Wiring(wiring.spaces, tuple(_untransposed(model, *pair) for pair in pairs))


def _space_of(port: Port) -> Box:
    space = declared_space(port)
    return Box(space.shape, 0, 1) if len(space.shape) == 3 else space


def _encode(space: Space, shape: Shape) -> Steps | None:
    if not isinstance(space, Box):
        return None
    is_bytes = len(shape) == 3 and space.dtype == "uint8" and space.highs.max() == 255
    scale = (Scale(1 / 255),) if is_bytes else ()
    if space.shape == shape:
        return scale
    if len(shape) == 3 and space.shape == (*shape[1:], shape[0]):
        return (Transpose((2, 0, 1)), *scale)
    return None


def _untransposed(model: OnnxModel, port: Port, wired: ObservationInput) -> ObservationInput:
    """Releases 0.25 to 0.30 transpose entity lists by mistake; apply the inverse first."""
    shape = row_shape(port)
    nodes = model.proto.graph.node
    if len(shape) != 2 or not any(n.op_type == "Transpose" and port.name in n.input for n in nodes):
        return wired
    steps = (Reshape(shape[::-1]), Transpose((1, 0)))
    return replace(wired, parts=(replace(wired.parts[0], steps=steps),))


def _assumptions(wiring: Wiring, given: LoadArguments) -> Iterator[str]:
    yield (
        "The observations are the agent's sensors sorted by name, as Unity sorts them, with any "
        "stacked frames oldest first."
    )
    yield "The game decides as often as in training: by default, every 5 physics steps."
    if any(len(space.array_shape) == 3 for space in wiring.spaces.leaves.values()):
        yield (
            "Images come top row first, and training saw them from 0 to 1. To pass bytes, or "
            f"channels last, declare that in {OBSERVATION_SPACE}."
        )
    if given.actions and len(given.actions.leaves) > 1:
        yield (
            f"The members of {ACTION_SPACE} take the continuous actions and the branches in the "
            f"order given, {', '.join(given.actions.leaves)}."
        )
