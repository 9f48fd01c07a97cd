"""The graph and the Spec of a TensorDict actor or critic, a torch module or TorchScript."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from bridge.arrays import Array, to_plain
from bridge.decoding import decode
from bridge.errors import BridgeError, first_line, listing
from bridge.exporting import module_calls as calls
from bridge.exporting.module_calls import IS_INIT, STATE_IN, STATE_OUT, ModuleGraph, output_name
from bridge.exporting.module_memory import memory_in_buffers, memory_in_keys
from bridge.exporting.module_results import choose_results, one_hot_results
from bridge.exporting.operations import RECORDED_BATCH, ReplayedGraph
from bridge.exporting.options import Options
from bridge.exporting.torch_graphs import (
    EXAMPLE_BATCH,
    Draft,
    Graph,
    Tensors,
    fresh_state,
    frozen_copy,
    input_name,
    run_eagerly,
    to_onnx,
    used_inputs,
)
from bridge.files import StrPath
from bridge.models import OnnxModel
from bridge.readers.layout import read_layout
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import (
    Action,
    Box,
    Extra,
    MultiBinary,
    NamedSpaces,
    Normal,
    Observation,
    ObservationInput,
    Part,
    Space,
    Spec,
    StateInput,
)
from bridge.traces import Trace
from bridge.traces.episodes import Runs


def draft_torchscript(path: StrPath, options: Options) -> Draft:
    try:
        module = torch.jit.load(str(path), map_location="cpu")  # type: ignore[no-untyped-call]
    except Exception as error:  # its code may raise anything
        raise BridgeError(
            f"{path}: torch cannot load this TorchScript ({first_line(error)}). Use the release of "
            "torch that saved it, or a later one."
        ) from None
    return draft_module(module, options)


def draft_module(module: nn.Module, options: Options) -> Draft:
    is_keyed = calls.is_tensordict_module(module)
    is_script = isinstance(module, torch.jit.ScriptModule)
    kind = f"{'TensorDict' if is_keyed else 'TorchScript' if is_script else 'torch'} module"
    options.refuse("vec_normalize", "frame_stack", "algorithm", kind=f"a {kind}")
    observations, indices = _observations(options)
    module, size, memory = frozen_copy(module).float(), options.state_size, {}
    if is_keyed:
        options.refuse("state_size", kind=f"a {kind}")
        memory = memory_in_keys(module, observations)
        observations = _under_its_keys(observations, module, [*memory, IS_INIT] if memory else [])
        if observations.is_bare:
            indices = dict(zip(observations.leaves, indices.values(), strict=False))
    elif not size:
        memory = memory_in_buffers(module, observations, _zeros(observations, [], 1))
    states = [StateInput(STATE_IN, (size,), STATE_OUT)] if size else list(memory.values())
    example = _zeros(observations, states, EXAMPLE_BATCH)
    network = ModuleGraph(module, observations, memory)
    network.one_hot = one_hot_results(run_eagerly(network, example), options.given.actions)
    chosen = choose_results(run_eagerly(network, example), options, is_keyed=is_keyed)
    network.kept = [*chosen.layout.outputs, *map(output_name, chosen.extras)]
    traceable: Graph = network
    if is_script or memory:
        traceable = ReplayedGraph(network, _zeros(observations, states, RECORDED_BATCH))
    graph = to_onnx(traceable, example, states)
    states = list(used_inputs(graph, states))
    layout = dataclasses.replace(chosen.layout, state=[(s.name, str(s.output)) for s in states])
    spaces = chosen.actions
    if is_script and spaces.is_bare:
        # Robots' trainers write both TorchScript and ONNX, so a game gets one name from either.
        spaces = NamedSpaces.bare("actions", *spaces.leaves.values())
    read = read_layout(OnnxModel(Path("model"), graph), LoadArguments(spaces), layout)
    ports = [ObservationInput(input_name(name), (Part(name),)) for name in observations.leaves]
    buffers = f"The buffers {listing(memory)} are memory, and zeros when an episode starts."
    spec = Spec(
        exporter=f"policy-bridge export of a {kind}",
        observations=tuple(Observation(name, s) for name, s in observations.leaves.items()),
        inputs=(*used_inputs(graph, ports), *states),
        outputs=read.outputs,
        actions=tuple(_with_spread(action, network.module) for action in read.actions),
        extras=tuple(Extra(name, output_name(name)) for name in chosen.extras),
        observation_groups=observations.groups,
        action_groups=chosen.actions.groups,
        decision_period=options.decision_period,
        assumptions=(buffers,) if memory and not is_keyed else (),
    )
    return Draft(graph, spec, partial(_play_alone, network, spec), known_rows=indices)


def _observations(options: Options) -> tuple[NamedSpaces, dict[str, Array]]:
    """The spaces, and the example's whole numbers, which may be indices with unknown limits."""
    given = options.given.observations
    if (given is None) == (options.example is None):
        raise BridgeError(
            "a torch module does not know its observations: expected either observation_space "
            f"(--observation-space) or example, a batch of them, "
            f"got {'neither' if given is None else 'both'}."
        )
    if given:
        return given, {}
    spaces, batches = calls.read_example(options.example)
    whole = {n: rows for n, rows in batches.items() if rows.dtype in (torch.int32, torch.int64)}
    return spaces, {name: rows.cpu().numpy() for name, rows in whole.items()}


def _under_its_keys(given: NamedSpaces, module: Any, supplied: list[str]) -> NamedSpaces:
    """Just the observations that a TensorDict module reads, without those that we supply."""
    names = [n for n in dict.fromkeys(map(calls.joined, module.in_keys)) if n not in supplied]
    if given.is_bare and len(names) == 1:
        return NamedSpaces.bare(names[0], *given.leaves.values())
    if not given.leaves.keys() >= set(names):
        raise BridgeError(
            f"observations: expected the module's in_keys, {listing(names)}, "
            f"got {listing(given.leaves)}."
        )
    return NamedSpaces({name: given.leaves[name] for name in names})


def _zeros(observations: NamedSpaces, states: list[StateInput], agents: int) -> Tensors:
    return {
        input_name(name): _tensor(np.zeros((agents, *space.array_shape)), space)
        for name, space in observations.leaves.items()
    } | {state.name: fresh_state(state, agents) for state in states}


def _tensor(values: Array, space: Space) -> Tensor:
    """Choices stay indices. Switches and pixels become floats, as layers want them."""
    as_floats = isinstance(space, MultiBinary) or space.array_dtype == np.uint8
    return torch.tensor(values.astype(np.float32 if as_floats else space.array_dtype))


def _with_spread(action: Action, module: nn.Module) -> Action:
    """A ProtoMotions actor draws about `mean_action`, with the spread in its `logstd`."""
    spreads = [v for name, v in module.state_dict().items() if name.split(".")[-1] == "logstd"]
    is_mean = action.output == output_name("mean_action") and isinstance(action.space, Box)
    if not is_mean or len(spreads) != 1 or spreads[0].numel() <= max(action.columns):
        return action
    log_std = spreads[0].numpy().ravel()[list(action.columns)]
    return replace(action, sampling=action.sampling or Normal(tuple(to_plain(log_std))))


def _play_alone(network: ModuleGraph, spec: Spec, trace: Trace) -> dict[str, Array]:
    """The module's own results, a row at a time, so that rows that affect each other show."""
    episodes, states = Runs.of_episodes(trace), {*spec.state_inputs, *network.memory.values()}
    results: dict[int, Tensors] = {}
    state: Tensors = {}
    for row, begins in zip(episodes.order, episodes.begins, strict=True):
        if begins:
            state = {port.name: fresh_state(port, 1) for port in states}
        observed = {
            input_name(entry.name): _tensor(trace.observations[entry.name][[row]], entry.space)
            for entry in spec.observations
        }
        results[row] = run_eagerly(network, observed | state)
        state = {port.name: results[row][str(port.output)] for port in states}
    rows = [results[row] for row in sorted(results)]
    names = [output.name for output in spec.outputs]
    return decode(spec, {n: np.stack([row[n].numpy().ravel() for row in rows]) for n in names})
