"""From baked graphs to a program, with the checks that a Policy makes around them."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import onnx

from bridge.baking import Baked
from bridge.compiler.tensors.assembler import Assembler, Computed, Operand
from bridge.compiler.tensors.operators import MAX_TENSOR_SIZE, OPERATORS, truncate
from bridge.compiler.tensors.program import PANEL, Activation, Field, Program, Routine
from bridge.compiler.tensors.storage import Pools
from bridge.errors import BridgeError, brief
from bridge.models.graphs import attributes
from bridge.spec import Box, Spec

# They would turn a NaN into a choice that looks like any other.
_DECIDING = ("ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_ACTIVATIONS: dict[str, Activation] = {
    "Relu": "relu", "Elu": "elu", "Tanh": "tanh", "Sigmoid": "sigmoid",
}  # fmt: skip
_BAD_OUTPUT = "the model gave NaN or an infinity. Check the scale of the observations."
# A block of agents should fit in a core's own cache, with room left for weights.
_BLOCK_FLOATS = 96 * 1024
# A multiple of the height of every kernel's tile.
_MAX_BLOCK = 96


def translate(spec: Spec, baked: Baked, sampled: Baked | str, source: str) -> Program:
    """One step of the policy that `spec` describes.

    Args:
        baked: Its graph, with every mask.
        sampled: The same with inputs for noise, or the reason why it cannot sample.
        source: Names the model in refusals.
    """
    pools = Pools()
    deterministic, size = _routine(baked, pools, source)
    drawing, drawing_size, refusal = None, 0, ""
    if isinstance(sampled, str):
        refusal = f"seed: {sampled.rstrip('.')}. Give no seed to get the deterministic action."
    else:
        drawing, drawing_size = _routine(sampled, pools, source)
    # `Product` may read a panel past the end. An odd count of panels spreads agents over the cache.
    memory_size = (max(size, drawing_size) // PANEL + 1 | 1) * PANEL
    return Program(
        *_fields(spec),
        spec.state_size,
        memory_size,
        max(1, min(_MAX_BLOCK, _BLOCK_FLOATS // memory_size)),
        pools.weights.joined(),
        pools.constants.joined(),
        pools.offsets.joined(),
        deterministic,
        drawing,
        refusal,
    )


def _fields(spec: Spec) -> tuple[tuple[Field, ...], tuple[Field, ...], tuple[Field, ...]]:
    """The observations, the masks and the actions."""
    spaces = spec.action_spaces.leaves
    observations = [
        Field(o.name, o.space, 0, o.space.size, o.space.array_shape[1] if o.variable_length else 0)
        for o in spec.observations
    ]
    missing = {
        name: f"mask {brief(name)}: the policy requires it, got none. Give it with every step."
        for name, need in spec.mask_needs.items()
        if need == "required"
    }
    masks = [
        Field(name, spaces[name], 0, size, missing=missing.get(name, ""))
        for name, size in spec.mask_sizes.items()
    ]
    actions = [Field(name, space, 0, space.size) for name, space in spaces.items()]
    return _end_to_end(observations), _end_to_end(masks), _end_to_end(actions)


def _end_to_end(fields: Sequence[Field]) -> tuple[Field, ...]:
    starts = itertools.accumulate((field.size for field in fields), initial=0)
    return tuple(replace(field, start=start) for field, start in zip(fields, starts, strict=False))


def _routine(baked: Baked, pools: Pools, source: str) -> tuple[Routine, int]:
    assembler, ports = Assembler(pools), baked.ports
    values: dict[str, Operand] = {
        **{w.name: onnx.numpy_helper.to_array(w) for w in baked.model.graph.initializer},
        **_checked_inputs(assembler, baked),
        **{port: assembler.noise(draw) for port, draw in baked.draws.items()},
    }
    _translate_nodes(assembler, baked.model, values, source)

    def finished(names: Iterable[str]) -> Computed:
        parts = [cast(Computed, values[name]).reshape((-1,)) for name in names]
        result = assembler.contiguous(assembler.concat(parts, 0))
        assembler.require(result, "finite", "bad_output", _BAD_OUTPUT)
        return result

    actions = finished(ports.actions.values())
    return assembler.finish(actions, finished([ports.state_out]) if ports.state_out else actions)


def _checked_inputs(assembler: Assembler, baked: Baked) -> dict[str, Computed]:
    ports, state_size = baked.ports, baked.spec.state_size
    observations, masks, _ = _fields(baked.spec)
    sizes = [field.size for field in (*observations, *masks)]
    memory = assembler.reserve((1, sum(sizes) + state_size))
    shares = map(memory.at, np.split(memory.places, np.cumsum(sizes), axis=1))
    inputs = {}
    for field in observations:
        tensor = next(shares).reshape((1, *field.space.array_shape))
        inputs[ports.observations[field.name]] = tensor
        _check_observation(field, tensor)
    for field in masks:
        tensor = inputs[ports.masks[field.name]] = next(shares)
        _check_mask(field, tensor)
    if state_size:
        state = inputs[ports.state_in] = next(shares)
        message = "state: expected finite numbers. Start again from zeros."
        assembler.require(state, "finite", "bad_state", message)
    return inputs


def _translate_nodes(
    assembler: Assembler, model: onnx.ModelProto, values: dict[str, Operand], source: str
) -> None:
    types, graph = _types(model), model.graph
    readers = Counter(name for node in graph.node for name in node.input)
    readers.update(port.name for port in graph.output)
    for node in graph.node:
        inputs, output = [values[name] for name in node.input], node.output[0]
        if node.op_type not in OPERATORS:
            raise _refusal(source, node, "compiled code has no such operator")
        if any(isinstance(v, Computed | np.ndarray) and v.size > MAX_TENSOR_SIZE for v in inputs):
            raise _refusal(source, node, f"it reads more than {MAX_TENSOR_SIZE:,} numbers at once")
        on_floats = types[node.input[0]].kind == "f"
        for value in inputs if node.op_type in _DECIDING and on_floats else ():
            if isinstance(value, Computed):
                assembler.require(value, "not_nan", "bad_output", _BAD_OUTPUT)
        fused = _fuse(node, inputs) if on_floats else None
        result = fused or OPERATORS[node.op_type](*inputs, **attributes(node))
        may_be_fractional = node.op_type in ("Div", "ReduceMean") or (
            node.op_type == "Cast" and on_floats
        )
        if may_be_fractional and types[output].kind in "iu":
            result = truncate(result)
        if readers[output] > 1:
            assembler.share(result)
        values[output] = result


def _refusal(source: str, node: onnx.NodeProto, reason: str) -> BridgeError:
    return BridgeError(
        f"{source}: cannot compile the {node.op_type} node {brief(node.name)} of the baked graph, "
        f"because {reason}. Use `policy-bridge bake` and the engine's own ONNX runtime."
    )


def _fuse(node: onnx.NodeProto, inputs: Sequence[Operand]) -> Computed | None:
    """The node's result, if the layer before it can compute that in passing."""
    op = node.op_type
    match inputs[::-1] if op in ("Add", "Mul") and isinstance(inputs[0], np.ndarray) else inputs:
        case [Computed() as x] if op in _ACTIVATIONS and attributes(node).get("alpha", 1) == 1:
            return x if x.assembler.fuse_activation(x, _ACTIVATIONS[op]) else None
        case [Computed() as x, np.ndarray() as numbers] if op in ("Add", "Sub"):
            return (
                x if x.assembler.fuse_affine(x, 1, numbers if op == "Add" else -numbers) else None
            )
        case [Computed() as x, np.ndarray() as numbers] if op in ("Mul", "Div") and numbers.all():
            factor = numbers if op == "Mul" else 1 / numbers.astype(float)
            return x if x.assembler.fuse_affine(x, factor, 0) else None
    return None


def _types(model: onnx.ModelProto) -> dict[str, np.dtype[Any]]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    numbers = {weight.name: weight.data_type for weight in graph.initializer}
    for info in (*graph.input, *graph.value_info, *graph.output):
        numbers[info.name] = info.type.tensor_type.elem_type
    return {name: onnx.helper.tensor_dtype_to_np_dtype(number) for name, number in numbers.items()}


def _check_observation(field: Field, tensor: Computed) -> None:
    space, where = field.space, f"observation {brief(field.name)}"
    require = tensor.assembler.require
    if field.is_float:
        message = f"{where}: expected finite numbers, got NaN or an infinity."
        require(tensor, "finite", "bad_observation", message)
        return
    if not isinstance(space, Box):
        bounds = [(low, low + n - 1) for low, n in zip(space.starts, space.branches, strict=True)]
    elif space.dtype == "bool":
        bounds = [(0, 1)] * field.size
    else:
        bounds = [(np.iinfo(space.array_dtype).min, np.iinfo(space.array_dtype).max)] * field.size
    first = 0
    for (low, high), entries in itertools.groupby(bounds):
        end = first + len(list(entries))
        place = "" if end - first == field.size else f" at [{first}:{end}]"
        message = f"{where}: expected whole numbers from {low} to {high}{place}, got another."
        part = tensor.at(tensor.places.ravel()[first:end])
        require(part, "whole", "bad_observation", message, low, high)
        first = end


def _check_mask(field: Field, tensor: Computed) -> None:
    assembler, where = tensor.assembler, f"mask {brief(field.name)}"
    message = f"{where}: expected only true and false, got another number."
    assembler.require(tensor, "whole", "bad_mask", message, 0, 1)
    first = 0
    for length, branches in itertools.groupby(field.space.branches):
        end = first + length * len(list(branches))
        grouped = tensor.at(tensor.places[0, first:end].reshape(-1, length))
        allowed = assembler.reduce("sum", grouped, (1,))
        message = f"{where} allows nothing in a branch. Allow at least one choice in each."
        assembler.require(allowed, "whole", "bad_mask", message, 1, length)
        first = end
