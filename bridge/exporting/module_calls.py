"""Calling a TensorDict module or a plain torch module, with every tensor under a name."""

import inspect
from collections.abc import Mapping
from functools import reduce
from typing import Any, Literal

import torch
from torch import Tensor, nn

from bridge.arrays import Shape
from bridge.errors import BridgeError, listing
from bridge.exporting.libraries import is_instance
from bridge.exporting.torch_graphs import Graph, Tensors, input_name
from bridge.spec import Box, Group, NamedSpaces, StateInput

LONE_RESULT = "action"
STATE_IN, STATE_OUT = "state_in", "state_out"
IS_INIT = "is_init"  # TorchRL's mark on an episode's first step


def is_tensordict_module(module: nn.Module) -> bool:
    return is_instance(module, "tensordict.nn", "TensorDictModuleBase")


def joined(key: str | tuple[str, ...]) -> str:
    """A TensorDict's key as a name."""
    return key if isinstance(key, str) else "/".join(key)


def output_name(result: str) -> str:
    return f"out/{result}"


def state_port(name: str, shape: Shape, batch_axis: Literal[0, 1] = 0) -> StateInput:
    return StateInput(f"{STATE_IN}/{name}", shape, f"{STATE_OUT}/{name}", batch_axis=batch_axis)


class ModuleGraph(Graph):
    """A user's module as a graph.

    Attributes:
        memory: The ports for what it carries by itself, by the buffer's name or TensorDict's key.
        kept: The outputs to give, apart from the state; all of them while this is None.
        one_hot: The results that mark a choice, and become its index.
    """

    def __init__(
        self,
        module: nn.Module,
        observations: NamedSpaces,
        memory: Mapping[str, StateInput] | None = None,
    ) -> None:
        super().__init__()
        self.module: Any = module
        self.observations = observations
        self.memory = memory or {}
        self.kept: list[str] | None = None
        self.one_hot: list[str] = []

    def compute(self, inputs: Tensors) -> Tensors:
        observed = {name: inputs[input_name(name)] for name in self.observations.leaves}
        remembered = {name: inputs[port.name] for name, port in self.memory.items()}
        if is_tensordict_module(self.module):
            results = self._call_with_tensordict(observed | remembered)
            state = {str(p.output): results.pop(f"next/{n}") for n, p in self.memory.items()}
        else:
            for name, value in remembered.items():
                setattr(*self._attribute(name), value.clone())
            results, state = self._call_plainly(observed, inputs.get(STATE_IN))
            state |= {str(p.output): getattr(*self._attribute(n)) for n, p in self.memory.items()}
        results |= {name: results[name].float().argmax(-1) for name in self.one_hot}
        outputs = {output_name(name): value for name, value in results.items()}
        return {name: outputs[name] for name in self.kept or outputs} | state

    def _attribute(self, path: str) -> tuple[Any, str]:
        *owners, name = path.split(".")
        return reduce(getattr, owners, self.module), name

    def _call_with_tensordict(self, given: Tensors) -> Tensors:
        from tensordict import TensorDict
        from tensordict.nn import InteractionType, set_interaction_type

        agents = next(iter(given.values())).shape[:1]
        if self.memory:  # a fresh agent's memory is zeros, which is all that this flag would do
            given = {IS_INIT: torch.zeros(*agents, 1, dtype=torch.bool)} | given
        keyed = {key: given[joined(key)] for key in self.module.in_keys}
        with set_interaction_type(InteractionType.DETERMINISTIC):
            results = self.module(TensorDict(keyed, agents))
        found = {joined(key): results.get(key, None) for key in self.module.out_keys}
        return {name: value for name, value in found.items() if isinstance(value, Tensor)}

    def _call_plainly(self, observed: Tensors, state: Tensor | None) -> tuple[Tensors, Tensors]:
        arguments = self._arguments(observed)
        if state is None:
            return _named(self.module(*arguments)), {}
        returned = self.module(*arguments, state)
        is_pair = isinstance(returned, tuple) and len(returned) == 2
        if not (is_pair and getattr(returned[1], "shape", None) == state.shape):
            raise BridgeError(
                "state_size: expected the module to return its actions and then its next state, "
                f"shaped [batch, {state.shape[1]}], got {_kind(returned)}."
            )
        return _named(returned[0]), {STATE_OUT: returned[1]}

    def _arguments(self, observed: Tensors) -> list[Any]:
        """A Tuple's members go by position; a Dict's by parameter name, or else as one dict."""
        if self.observations.is_bare or Group("", "tuple") in self.observations.groups:
            return list(observed.values())
        if schema := getattr(self.module.forward, "schema", None):  # TorchScript, with `self` first
            leading = [argument.name for argument in schema.arguments][1 : 1 + len(observed)]
        else:
            leading = list(inspect.signature(self.module.forward).parameters)[: len(observed)]
        return [observed[name] for name in leading] if set(leading) == set(observed) else [observed]


def _named(returned: object) -> Tensors:
    if isinstance(returned, Tensor):
        return {LONE_RESULT: returned}
    if isinstance(returned, Mapping) and all(isinstance(v, Tensor) for v in returned.values()):
        return {str(name): value for name, value in returned.items()}
    raise BridgeError(
        f"model: expected it to return a tensor or a dict of tensors, got {_kind(returned)}. "
        "Wrap it in a module that returns the actions; if one result is memory, give state_size."
    )


def _kind(value: object) -> str:
    if isinstance(value, tuple):
        return f"a tuple of {', '.join(map(_kind, value))}"
    return f"Tensor{list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__


def box_of(batch: Tensor) -> Box:
    """The unbounded space of one row."""
    dtype: Any = "float32" if batch.is_floating_point() else str(batch.dtype).split(".")[1]
    return Box(tuple(batch.shape[1:]), dtype=dtype)


def read_example(example: Any) -> tuple[NamedSpaces, Tensors]:
    """The spaces and rows of a batch: a tensor or array, or a tuple, dict or TensorDict of them."""
    if is_instance(example, "tensordict", "TensorDictBase"):
        example = dict(example.items(include_nested=True, leaves_only=True))
    groups: tuple[Group, ...] = ()
    if isinstance(example, tuple):
        example, groups = {str(i): batch for i, batch in enumerate(example)}, (Group("", "tuple"),)
    elif not isinstance(example, Mapping):
        example, groups = {"obs": example}, (Group("", "bare"),)
    try:
        batches = {joined(key): torch.as_tensor(batch) for key, batch in example.items()}
    except (RuntimeError, TypeError, ValueError):
        kinds = listing(map(_kind, example.values()))
        raise BridgeError(f"example: expected tensors or arrays, got {kinds}.") from None
    first_axes = {tuple(batch.shape[:1]) for batch in batches.values()}
    if len(first_axes) != 1 or first_axes & {(), (0,)}:
        raise BridgeError(
            "example: expected a batch, with the same first axis throughout, got "
            f"{listing(map(_kind, batches.values()))}."
        )
    return NamedSpaces({name: box_of(batch) for name, batch in batches.items()}, groups), batches
