"""A file for Unity's Behavior Parameters, with the ports and constants of ML-Agents' version 3."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from bridge.arrays import Shape
from bridge.baking.graph import Baked, bake, check_counted_from_zero, finish, lower_or_refuse
from bridge.baking.sampling import DrawnNoise, merge_duplicates
from bridge.errors import listing, warn_user
from bridge.local_policy import LocalPolicy
from bridge.lowering import Builder, Feeds, Results, Value
from bridge.lowering.values import flat, split
from bridge.spec import (
    Action,
    Box,
    Columns,
    ConstantInput,
    EncodingStep,
    Input,
    MaskInput,
    Normalize,
    Observation,
    ObservationInput,
    Part,
    Reshape,
    Spec,
    StateInput,
    Transpose,
)
from bridge.spec.checks import encoded_shape
from bridge.spec.steps import RememberingStep

_VERSION = 3
_FROM_BYTES = Normalize(std=255)
_TO_CHANNELS_FIRST = Transpose((2, 0, 1))


def bake_for_ml_agents(policy: LocalPolicy, *, masks: bool = False) -> Baked:
    """ML-Agents always feeds masks, so `masks` changes nothing."""
    spec, builder = policy.spec, Builder()
    check_counted_from_zero(spec.actions, "ML-Agents")
    has_image = any(len(entry.space.array_shape) == 3 for entry in spec.observations)
    convolved = _convolved_shapes(bake(policy).model) if has_image else set()
    sensors = [Part(entry.name, _sensor_steps(entry, convolved)) for entry in spec.observations]
    inputs: list[Input] = [ObservationInput(f"obs_{n}", (part,)) for n, part in enumerate(sensors)]
    observations = {
        entry.name: _observation(builder, port.name, entry, part)
        for port, entry, part in zip(inputs, spec.observations, sensors, strict=True)
    }
    kinds = {
        "continuous": [action for action in spec.actions if not action.space.branches],
        "discrete": [action for action in spec.actions if action.space.branches],
    }
    choices, allowed, state = kinds["discrete"], {}, None
    if choices:
        widths = [sum(action.space.branches) for action in choices]
        shares = split(builder.input("action_masks", np.float32, (sum(widths),)), widths)
        pairs = zip(choices, shares, strict=True)
        allowed = {action.name: share for action, share in pairs if action.name in spec.mask_sizes}
        masked = MaskInput("action_masks", tuple(action.name for action in choices))
        inputs.append(masked if allowed else ConstantInput("action_masks", 1))
    if ignored := [action.name for action in choices if action.name not in allowed]:
        warn_user(
            f"Unity's masks are ignored for {listing(ignored)}: the model gives only the finished "
            "choice. Export it with its scores, as `policy-bridge export` does."
        )
    if spec.state_size:
        inputs.append(StateInput("recurrent_in", (1, spec.state_size), "recurrent_out"))
        state = builder.input("recurrent_in", np.float32, (1, spec.state_size))
    obstacle = spec.sampling_obstacle or _remembers_actions(spec)
    best = drawn = lower_or_refuse(policy, builder, Feeds(observations, allowed, state))
    if not obstacle:
        noisy = Feeds(observations, allowed, state, DrawnNoise(builder))
        drawn = lower_or_refuse(policy, builder, noisy)
    places: dict[str, Columns] = {}
    for kind, actions in kinds.items():
        if actions:
            port = f"deterministic_{kind}_actions"
            builder.output(f"{kind}_actions", _joined(builder, drawn, actions))
            builder.output(port, _joined(builder, best, actions))
            ends = np.cumsum([action.space.size for action in actions]).tolist()
            for action, end in zip(actions, ends, strict=True):
                places[action.name] = Columns(port, tuple(range(end - action.space.size, end)))
    if best.state is not None:
        builder.output("recurrent_out", best.state.reshape((1, spec.state_size)))
    model = merge_duplicates(builder.finish())
    _add_constants(model, spec, kinds["continuous"], choices)
    return finish(model, spec, inputs, places, notes=list(_notes(spec, sensors, kinds, obstacle)))


def _sensor_steps(observation: Observation, convolved: set[Shape]) -> tuple[EncodingStep, ...]:
    """Steps to the form of Unity's sensors: 1 to 3 axes, and images channels-first from 0 to 1."""
    space, shape = observation.space, observation.space.array_shape
    if not 1 <= len(shape) <= 3:
        return (Reshape((space.size,)),)
    if len(shape) < 3 or not isinstance(space, Box):
        return ()
    is_pixels = space.dtype == "uint8" or bool(convolved)
    is_bytes = is_pixels and bool((space.highs == 255).all())
    is_image = is_bytes or bool(convolved)
    is_channels_last = is_image and shape[2] < min(shape[:2]) and shape not in convolved
    return (*[_FROM_BYTES] * is_bytes, *[_TO_CHANNELS_FIRST] * is_channels_last)


def _convolved_shapes(model: onnx.ModelProto) -> set[Shape]:
    """One agent's shape at the input of each convolution, which has its channels first."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    read = {node.input[0] for node in graph.node if node.op_type == "Conv"}
    return {
        tuple(axis.dim_value for axis in tensor.type.tensor_type.shape.dim[1:])
        for tensor in (*graph.input, *graph.value_info)
        if tensor.name in read
    }


def _observation(builder: Builder, port: str, observation: Observation, sensor: Part) -> Value:
    """Declare the sensor's input, and undo its steps."""
    value: Value = builder.input(port, np.float32, encoded_shape(sensor, observation.space))
    if _TO_CHANNELS_FIRST in sensor.steps:
        value = builder.transpose(value, (1, 2, 0))
    if _FROM_BYTES in sensor.steps:
        value = builder.multiply(value, 255)
        if observation.space.array_dtype.kind != "f":
            value = builder.elementwise("Round", value)
    return value


def _remembers_actions(spec: Spec) -> str | None:
    smooths = any(isinstance(s, RememberingStep) for action in spec.actions for s in action.steps)
    if smooths or spec.feedback or any(port.actions for port in spec.state_inputs):
        return "the policy remembers its last action, and cannot know which output Unity took"
    return None


def _joined(builder: Builder, results: Results, actions: Sequence[Action]) -> Value:
    dtype = np.int64 if actions[0].space.branches else np.float32
    return builder.concat([flat(builder.cast(results.actions[a.name], dtype)) for a in actions])


def _add_constants(
    model: onnx.ModelProto, spec: Spec, boxes: Sequence[Action], choices: Sequence[Action]
) -> None:
    """Unity reads each as a float output, and refuses a kind of action that has size 0."""
    constants: dict[str, object] = {"version_number": [_VERSION], "memory_size": [spec.state_size]}
    if boxes:
        constants["continuous_action_output_shape"] = [sum(box.space.size for box in boxes)]
    if choices:
        branches = [n for choice in choices for n in choice.space.branches]
        constants["discrete_action_output_shape"] = [branches]
    for name, numbers in constants.items():
        value = onnx.numpy_helper.from_array(np.array(numbers, np.float32), f"{name}/value")
        model.graph.initializer.append(value)
        model.graph.node.append(onnx.helper.make_node("Identity", [value.name], [name], name))
        port = onnx.helper.make_tensor_value_info(name, value.data_type, value.dims)
        model.graph.output.append(port)


def _notes(
    spec: Spec, sensors: Sequence[Part], kinds: dict[str, list[Action]], obstacle: str | None
) -> Iterator[str]:
    if len(sensors) > 1:
        names = listing(part.observation for part in sensors)
        yield f"Unity sorts sensors by name, so name them to sort as {names}."
    for part in sensors:
        if _FROM_BYTES in part.steps:
            yield f"{part.observation!r} takes pixels from 0 to 1, as a camera sensor gives them."
        if _TO_CHANNELS_FIRST in part.steps:
            yield f"{part.observation!r} takes its channels first, as a camera sensor gives them."
    for kind, actions in kinds.items():
        if actions:
            yield f"The {kind} actions are, in order, {listing(a.name for a in actions)}."
    if obstacle:
        yield f"It never samples, whatever Deterministic Inference says: {obstacle}."
    else:
        yield "It samples, unless Deterministic Inference is ticked in Behavior Parameters."
