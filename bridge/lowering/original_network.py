"""The user's network, run as the file has it, on as many agents at a time as it accepts."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError, listing
from bridge.lowering.bindings import match_inputs
from bridge.lowering.edits import RepairedGraph
from bridge.models import Model, OnnxModel
from bridge.models.graphs import extract, random_ops
from bridge.models.sessions import Hardware, open_session, run_session
from bridge.spec import ExposeWeight, Spec

Tensors = Mapping[str, Array]


class OriginalNetwork:
    """A model whose ports match a Spec.

    Attributes:
        graph: The repaired ONNX graph; None for TFLite.
        sources: For each output, the tensors that it joins.
        batch: The only number of agents that it declares, or None for any.
    """

    def __init__(self, model: Model, spec: Spec) -> None:
        self.model = model
        self.bindings, self.batch = match_inputs(model, spec)
        self.graph = RepairedGraph(model, spec.edits) if isinstance(model, OnnxModel) else None
        if self.graph is None and spec.edits:
            raise BridgeError("edits apply only to ONNX graphs")
        own = {port.name: [port.name] for port in model.outputs}
        self.sources = self.graph.sources if self.graph else own
        self._shared = {edit.name for edit in spec.edits if isinstance(edit, ExposeWeight)}
        self._batch_on_axis_1 = {port.output for port in spec.state_inputs if port.batch_axis}

    def tensors(self, outputs: Sequence[str]) -> list[str]:
        """The graph's tensors behind `outputs`, which must exist and be deterministic."""
        if absent := [name for name in outputs if name not in self.sources]:
            raise BridgeError(
                f"the graph's outputs are {listing(self.sources)}, but {listing(absent)} is read"
            )
        names = list(dict.fromkeys(name for output in outputs for name in self.sources[output]))
        if self.graph and (random := random_ops(self.graph.proto.graph, names)):
            raise BridgeError(
                f"the graph draws random numbers ({listing(random)}) on its way to "
                f"{listing(outputs)}, so its actions would not repeat; export it without sampling"
            )
        return names

    def runner(
        self, outputs: Sequence[str], hardware: Hardware | None = None
    ) -> Callable[[Tensors, int | None], dict[str, Array]]:
        """A function from rows for each input to rows for each output.

        Its second argument is how many agents to run at a time; None runs them all at once.
        Without `hardware`, it is set up for a few runs only.
        """
        names = self.tensors(outputs)
        run: Callable[[dict[str, Array]], list[Array]]
        if isinstance(self.model, OnnxModel):
            assert self.graph is not None
            graph = extract(self.graph.proto, names)
            session = open_session(graph, hardware, optimize=hardware is not None)
            run = functools.partial(run_session, session, names)
            bindings = {port.name: self.bindings[port.name] for port in graph.graph.input}
        else:
            run, bindings = functools.partial(self.model.run, names), self.bindings

        def run_rows(rows: Tensors, batch: int | None) -> dict[str, Array]:
            agents = len(next(iter(rows.values())))
            batch = batch or agents
            chunks = []
            for start in range(0, agents, batch):
                # The last agent stands in for the missing ones, since zeros may be invalid.
                chosen = np.minimum(np.arange(start, start + batch), agents - 1)
                feeds = {
                    name: binding.arrange(rows[name][chosen] if name in rows else None, batch)
                    for name, binding in bindings.items()
                }
                results = dict(zip(names, run(feeds), strict=True))
                chunks.append([self._rows_of(output, results, batch) for output in outputs])
            joined = (np.concatenate(parts)[:agents] for parts in zip(*chunks, strict=True))
            return dict(zip(outputs, joined, strict=True))

        return run_rows

    def _rows_of(self, output: str, results: Tensors, agents: int) -> Array:
        parts = []
        for tensor in (np.asarray(results[name]) for name in self.sources[output]):
            if output in self._shared:
                tensor = np.broadcast_to(tensor, (agents, *tensor.shape))
            elif output in self._batch_on_axis_1 and tensor.shape[1:2] == (agents,):
                tensor = tensor.swapaxes(0, 1)
            if tensor.size % agents:
                raise BridgeError(f"output {output!r} has no row for each of {agents} agents")
            is_batched = tensor.shape[:1] == (agents,)
            parts.append(tensor if is_batched else tensor.reshape(agents, -1))
        if len(parts) == 1:
            return parts[0]
        return np.concatenate([part.reshape(agents, -1) for part in parts], axis=1)
