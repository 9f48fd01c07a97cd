"""Recording a module's tensor operations, for modules that torch's own tracer cannot follow.

The tracer would freeze a TorchScript module's buffers into constants, and it takes a TensorDict's
batch size for a fixed number. A replay of the operations has neither fault.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # where torch's manual has it

from bridge.exporting.torch_graphs import Graph, Tensors, run_eagerly

# A prime that no layer is likely to have for a width, so that a size of this value is the batch.
RECORDED_BATCH = 251
_ATEN = torch.ops.aten


@dataclass(frozen=True)
class _Slot:
    """A tensor of the recording: an input's or a weight's name, or the number of a result."""

    key: str | int


class _Batch:
    """Stands for the number of agents in a list of sizes."""


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Tensors, weight_names: dict[int, str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations: list[tuple[Any, Any, dict[str, Any], list[_Slot]]] = []
        self.weights: Tensors = {}
        self._weight_names = weight_names
        self._slots = {id(tensor): _Slot(name) for name, tensor in inputs.items()}
        self._alive: list[Tensor] = []  # so that no id is used twice
        self._clones: set[_Slot] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = self.symbolic(args)
        keywords = {name: self.symbolic(value) for name, value in (kwargs or {}).items()}
        result = func(*args, **(kwargs or {}))
        results = result if isinstance(result, list | tuple) else [result]
        if not all(isinstance(tensor, Tensor) for tensor in results):
            return result
        if func in (_ATEN.slice.Tensor, _ATEN.alias.default) and result.shape == args[0].shape:
            slots = arguments[:1]
        else:
            slots = [_Slot(len(self._alive) + place) for place in range(len(results))]
            if func is _ATEN.copy_.default and arguments[0] in self._clones:
                # `buffer[:] = value` becomes a new value, which spares the graph a scatter.
                func, slots = _ATEN.clone.default, arguments[:1]
                arguments, keywords = arguments[1:2], {}
                if args[1].shape != result.shape:
                    func, arguments = _ATEN.expand_as.default, [*arguments, *slots]
            elif func is _ATEN.clone.default:
                self._clones.add(slots[0])
            self.operations.append((func, arguments, keywords, slots))
        self._alive.extend(results)
        self._slots.update(zip(map(id, results), slots, strict=True))
        return result

    def symbolic(self, value: Any, *, is_listed: bool = False) -> Any:
        if isinstance(value, list | tuple):
            return [self.symbolic(member, is_listed=True) for member in value]
        if not isinstance(value, Tensor):
            return _Batch() if is_listed and value == RECORDED_BATCH else value
        if id(value) not in self._slots:
            name = self._weight_names.get(value.data_ptr(), "constant").replace(".", "_")
            name = f"{name}_{len(self.weights)}"
            self.weights[name], self._slots[id(value)] = value, _Slot(name)
            self._alive.append(value)
        return self._slots[id(value)]


class ReplayedGraph(Graph):
    """What `graph` did with `example`, a batch of `RECORDED_BATCH`, for any other batch."""

    def __init__(self, graph: Graph, example: Tensors) -> None:
        super().__init__()
        names = {tensor.data_ptr(): name for name, tensor in graph.state_dict().items()}
        recorder = _Recorder(example, names)
        # In inference mode an LSTM stays one operation, and is not split into its gates.
        with torch.inference_mode(), torch.jit.optimized_execution(False), recorder:  # type: ignore[attr-defined]
            outputs = run_eagerly(graph, example)
        self._outputs = {name: recorder.symbolic(tensor) for name, tensor in outputs.items()}
        self._operations = recorder.operations
        for name, weight in recorder.weights.items():
            self.register_buffer(name, weight.detach().clone())

    def compute(self, inputs: Tensors) -> Tensors:
        values: dict[str | int, Tensor] = dict([*self.named_buffers(), *inputs.items()])
        agents = next(iter(inputs.values())).shape[0]

        def concrete(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(concrete, value))
            if isinstance(value, _Slot):
                return values[value.key]
            return agents if isinstance(value, _Batch) else value

        for func, arguments, keywords, slots in self._operations:
            if any(
                isinstance(size, _Batch) for a in arguments if isinstance(a, list) for size in a
            ):
                # Only torch's Python functions let the tracer see where a size came from.
                name = func.overloadpacket.__name__.replace("_unsafe_view", "view")
                func = getattr(Tensor, name, None) or getattr(torch, name)
            result = func(*concrete(arguments), **{k: concrete(v) for k, v in keywords.items()})
            results = result if isinstance(result, list | tuple) else [result]
            values.update(zip((slot.key for slot in slots), results, strict=True))
        return {name: values[slot.key] for name, slot in self._outputs.items()}
