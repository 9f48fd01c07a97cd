"""Finding the memory that a module carries from step to step by itself."""

from typing import Any

import torch
from torch import nn

from bridge.errors import BridgeError
from bridge.exporting.module_calls import ModuleGraph, joined, state_port
from bridge.exporting.torch_graphs import Tensors, frozen_copy, run_eagerly
from bridge.spec import NamedSpaces, StateInput


def memory_in_buffers(
    module: nn.Module, observations: NamedSpaces, one_agent: Tensors
) -> dict[str, StateInput]:
    """The buffers that a step changes, as in the TorchScript of Isaac Lab and legged_gym."""
    probe = ModuleGraph(frozen_copy(module), observations)
    before = {name: buffer.clone() for name, buffer in probe.module.named_buffers()}
    if not before:
        return {}
    try:
        for value in (0.5, -0.25):  # zeros could leave an empty memory as it is
            run_eagerly(
                probe, {n: x + value if x.is_floating_point() else x for n, x in one_agent.items()}
            )
    except BridgeError:
        return {}  # the run on a whole batch will say why
    ports = {
        name: _buffer_port(name, before[name].shape)
        for name, buffer in probe.module.named_buffers()
        if name in before and not torch.equal(buffer.nan_to_num(), before[name].nan_to_num())
    }
    return {name: port for name, port in ports.items() if port}


def memory_in_keys(module: Any, given: NamedSpaces) -> dict[str, StateInput]:
    """The `in_keys` of a TensorDict module that it also writes under "next", as TorchRL does."""
    shapes = {name: space.array_shape for name, space in given.leaves.items()}
    for part in module.modules():
        if hasattr(part, "make_tensordict_primer"):
            primers = part.make_tensordict_primer().primers.items(True, True)
            shapes |= {joined(key): tuple(spec.shape) for key, spec in primers}
    written = set(map(joined, module.out_keys))
    carried = [name for name in map(joined, module.in_keys) if f"next/{name}" in written]
    for name in carried:
        if name not in shapes:
            raise BridgeError(
                f"model: it carries {name!r} from step to step, so expected that in `example`, "
                "to know its shape."
            )
    return {name: state_port(name, shapes[name]) for name in carried}


def _buffer_port(name: str, shape: torch.Size) -> StateInput | None:
    if len(shape) == 3 and shape[1] == 1:  # as torch's LSTM and GRU hold it
        return state_port(name, (shape[0], shape[2]), batch_axis=1)
    if len(shape) > 1 and shape[0] == 1:
        return state_port(name, tuple(shape[1:]))
    return None  # such as a count of calls; if it bears on the actions, the self-check fails
