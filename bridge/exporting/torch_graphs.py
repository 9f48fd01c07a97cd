"""From a torch module to an ONNX graph with a free batch, leaving the caller's module alone."""

import copy
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bridge._version import __version__
from bridge.arrays import Array
from bridge.errors import BridgeError, first_line
from bridge.exporting.libraries import without_native_output
from bridge.models import PRODUCER, OnnxModel
from bridge.spec import Input, Spec, StateInput
from bridge.traces import Trace

Tensors = dict[str, Tensor]
InputT = TypeVar("InputT", bound=Input)
ModuleT = TypeVar("ModuleT", bound=nn.Module)

_OPSET = 17
# Broadcasting would hide a batch fixed at 1. The self-check runs other sizes than this.
EXAMPLE_BATCH = 3


@dataclass(frozen=True)
class Draft:
    """An export that is yet to be checked, and the trainer's own way to the same actions.

    Attributes:
        known_rows: By observation, values for the check to use where none can be made up.
    """

    graph: onnx.ModelProto
    spec: Spec
    trainer_actions: Callable[[Trace], dict[str, Array]]
    takes_masks: bool = False
    known_rows: Mapping[str, Array] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


class Graph(nn.Module):
    """A module whose tensors go by name, as those of an ONNX graph do."""

    input_names: Sequence[str] = ()

    def compute(self, inputs: Tensors) -> Tensors:
        raise NotImplementedError

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.compute(dict(zip(self.input_names, tensors, strict=True))).values())


class FrozenNormalizer(nn.Module):
    """A trainer's running normaliser, with the statistics that it has now."""

    mean: Tensor
    remainder: Tensor | None
    std: Tensor

    def __init__(self, mean: Array, std: Array, clip: float | None) -> None:
        super().__init__()
        # Training subtracts in float64. Where the mean is far larger than the spread, what
        # float32 loses of it would show in the actions, so that is subtracted on its own.
        remainder = mean - mean.astype(np.float32)
        matters = (np.abs(remainder) > np.finfo(np.float32).eps * std).any()
        self.register_buffer("mean", _floats(mean))
        self.register_buffer("remainder", _floats(remainder) if matters else None)
        self.register_buffer("std", _floats(std))
        self.clip = None if clip is None else float(clip)

    def forward(self, value: Tensor) -> Tensor:
        centred = value - self.mean
        if self.remainder is not None:
            centred = centred - self.remainder
        standard = centred / self.std
        return standard if self.clip is None else standard.clamp(-self.clip, self.clip)


def _floats(array: Array) -> Tensor:
    return torch.tensor(np.array(array, np.float32, order="C"))


class _DetachingCopies(TorchFunctionMode):
    """Lets deepcopy pass the activations that a module still holds from its last training step."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def input_name(observation: str) -> str:
    """A name for the observation's graph input that no tensor of torch's own can have."""
    return observation if observation == "obs" else f"obs/{observation}"


def frozen_copy(module: ModuleT) -> ModuleT:
    """A copy on the CPU and in evaluation mode."""
    module = getattr(module, "_orig_mod", module)  # what torch.compile wraps; only that traces
    try:
        with _DetachingCopies():
            return copy.deepcopy(module).cpu().eval()
    except Exception as error:  # the user's own classes may raise anything
        raise BridgeError(
            f"model: expected one that copy.deepcopy can copy, but: {first_line(error)}. "
            "Remove the attribute that cannot be copied."
        ) from None


def fresh_state(state: StateInput, agents: int) -> Tensor:
    axis = state.batch_axis
    return torch.zeros(*state.shape[:axis], agents, *state.shape[axis:])


def run_eagerly(graph: Graph, inputs: Tensors) -> Tensors:
    try:
        with torch.no_grad():
            return graph.compute(inputs)
    except BridgeError:
        raise
    except Exception as error:
        given = ", ".join(f"{name!r} {list(tensor.shape)}" for name, tensor in inputs.items())
        raise BridgeError(
            f"model: it fails on a batch of {given} ({type(error).__name__}: {first_line(error)}). "
            "Check the observations' shapes and types."
        ) from None


def to_onnx(graph: Graph, example: Tensors, states: Sequence[StateInput]) -> onnx.ModelProto:
    """Trace `graph` on `example` and fresh states. Inputs that it never reads are left out."""
    example = example | {state.name: fresh_state(state, EXAMPLE_BATCH) for state in states}
    outputs = run_eagerly(graph, example)
    graph.input_names = list(example)
    batch_axes = dict.fromkeys([*example, *outputs], 0)
    for state in states:
        batch_axes[state.name] = batch_axes[str(state.output)] = state.batch_axis
    file = io.BytesIO()
    try:
        # On failure torch prints its whole graph, from C++, and has no switch to stop that.
        with without_native_output():
            torch.onnx.export(
                graph.eval(),
                tuple(example.values()),
                file,  # type: ignore[arg-type]
                input_names=list(example),
                output_names=list(outputs),
                dynamic_axes={name: {axis: "batch"} for name, axis in batch_axes.items()},
                opset_version=_OPSET,
                dynamo=False,  # needs no further package, and is many times faster
            )
    except Exception as error:
        raise BridgeError(
            f"model: torch cannot write it as ONNX ({first_line(error)}). Replace that operation, "
            "or export the model yourself and describe it with `policy-bridge init --layout`."
        ) from None
    model = onnx.load_from_string(file.getvalue())
    _tidy(model, outputs, batch_axes)
    _check_free_batch(model, batch_axes)
    return model


def used_inputs(model: onnx.ModelProto, ports: Sequence[InputT]) -> tuple[InputT, ...]:
    """Those of `ports` that `to_onnx` did not leave out."""
    names = {port.name for port in model.graph.input}
    return tuple(port for port in ports if port.name in names)


def _check_free_batch(model: onnx.ModelProto, batch_axes: Mapping[str, int]) -> None:
    agents, opened = EXAMPLE_BATCH - 1, OnnxModel(Path("the traced graph"), model)
    try:
        shapes = opened.measure(opened.output_names, batch=agents)
    except BridgeError:
        # A graph that fails on the example's own batch has another fault, which this names.
        opened.measure(opened.output_names, batch=EXAMPLE_BATCH)
        shapes = {}
    if not shapes or any(shape[batch_axes[name]] != agents for name, shape in shapes.items()):
        raise BridgeError(
            "model: expected a graph for any number of agents, but tracing fixed that number. "
            "In `forward`, write `x.shape[0]` for `len(x)`, and never turn it into an int."
        )


def _tidy(model: onnx.ModelProto, outputs: Tensors, batch_axes: Mapping[str, int]) -> None:
    """Sign the file, state the outputs' true widths, and drop the notes that hold source paths."""
    model.producer_name, model.producer_version = PRODUCER, __version__
    for port in model.graph.output:
        tensor = port.type.tensor_type
        shape: list[int | str] = list(outputs[port.name].shape)
        shape[batch_axes[port.name]] = "batch"
        port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, tensor.elem_type, shape))
    nodes = list(model.graph.node)
    while nodes:
        node = nodes.pop()
        node.ClearField("doc_string")
        nodes.extend(inner for attribute in node.attribute for inner in attribute.g.node)
