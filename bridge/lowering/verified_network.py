"""A model checked against its Spec, and ready to be written into a graph."""

from collections.abc import Mapping, Sequence

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.lowering.actions import STREAMS_PER_ACTION
from bridge.lowering.batching import SingleAgentRun, Substitute
from bridge.lowering.builder import Builder
from bridge.lowering.encoding import Noise
from bridge.lowering.evaluation import evaluate
from bridge.lowering.fit import check_outputs, example_inputs, outputs_read
from bridge.lowering.operators import UnforeseenGraphError
from bridge.lowering.original_network import OriginalNetwork, Tensors
from bridge.lowering.shrinking import single_agent_guesses
from bridge.lowering.values import Value, flat
from bridge.models import Model, OnnxModel
from bridge.models.graphs import extract
from bridge.models.sessions import GraphError
from bridge.spec import MaskInput, Spec


class MismatchError(BridgeError):
    """A Spec that does not describe its model. Whoever knows the Spec's source adds the fix."""


class VerifiedNetwork:
    """The network in the middle of a policy.

    Attributes:
        examples: Each output's rows for a few made-up agents, from the file's own graph.
        chunk: The batch size at which they were computed.

    Raises:
        MismatchError: The Spec does not fit the graph.
        BridgeError: The graph does not run.
    """

    def __init__(self, model: Model, spec: Spec) -> None:
        self.spec = spec
        self._runs: dict[tuple[str, ...], SingleAgentRun] = {}
        try:
            self.original = OriginalNetwork(model, spec)
            self._inputs = example_inputs(spec, self.original.bindings)
            self.chunk, self.examples = self._run_original()
            check_outputs(spec, self.examples)
        except GraphError as error:
            raise model.refusal(error) if isinstance(model, OnnxModel) else error from None
        except BridgeError as error:
            raise MismatchError(str(error).rstrip(".")) from None

    def emit(
        self,
        builder: Builder,
        inputs: Mapping[str, Value],
        outputs: Sequence[str],
        noise: Noise | None = None,
    ) -> dict[str, Value]:
        """Write the network with a free batch axis, verified against the original.

        Raises:
            UnforeseenGraphError: That cannot be done, and nothing has been written.
        """
        key = tuple(outputs)
        if key not in self._runs:
            self._runs[key] = self._verified_run(outputs)
        return self._emit(self._runs[key], builder, inputs, outputs, noise)

    def largest_batch(self, outputs: Sequence[str]) -> int | None:
        """How many agents the original graph can take at a time; None for any number."""
        if self.original.batch is None and self.chunk == 1:
            try:
                if self._agrees(self.original.runner(outputs)(self._inputs, None)):
                    return None
            except BridgeError:
                pass
        return self.chunk

    def _run_original(self) -> tuple[int, dict[str, Array]]:
        run = self.original.runner(outputs_read(self.spec))
        chunk = self.original.batch or self.spec.export_batch or 1
        try:
            return chunk, run(self._inputs, chunk)
        except GraphError:
            if self.original.batch or chunk == 1:
                raise
        return 1, run(self._inputs, 1)

    def _verified_run(self, outputs: Sequence[str]) -> SingleAgentRun:
        graph = self.original.graph
        if graph is None:
            raise UnforeseenGraphError("a TFLite graph, which cannot be rewritten as ONNX")
        tensors = self.original.tensors(outputs)
        # With every choice allowed, what depends only on masks is a constant of unmasked graphs.
        unmasked = {port.name for port in self.spec.inputs if isinstance(port, MaskInput)}
        rows = {k: np.ones_like(v) if k in unmasked else v for k, v in self._inputs.items()}
        feeds = {
            name: binding.arrange(rows[name][:1] if name in rows else None, 1)
            for name, binding in self.original.bindings.items()
        }
        for guess in single_agent_guesses(extract(graph.proto, tensors), self.chunk):
            try:
                run = SingleAgentRun(guess, tensors, feeds)
                if self._agrees(self._run_rewritten(run, outputs)):
                    return run
            except GraphError:
                continue
        raise UnforeseenGraphError(f"a layout that holds only for {self.chunk} agents at a time")

    def _run_rewritten(self, run: SingleAgentRun, outputs: Sequence[str]) -> Tensors:
        def write(builder: Builder, *values: Value) -> list[Value]:
            inputs = dict(zip(self._inputs, values, strict=True))
            return list(self._emit(run, builder, inputs, outputs, None).values())

        return dict(zip(outputs, evaluate(write, *self._inputs.values()), strict=True))

    def _emit(
        self,
        run: SingleAgentRun,
        builder: Builder,
        inputs: Mapping[str, Value],
        outputs: Sequence[str],
        noise: Noise | None,
    ) -> dict[str, Value]:
        values = run.emit(builder, inputs, self._noise_source(noise))
        return {
            output: builder.concat([flat(values[name]) for name in self.original.sources[output]])
            for output in outputs
        }

    def _noise_source(self, noise: Noise | None) -> Substitute:
        assert self.original.graph is not None
        first = STREAMS_PER_ACTION * len(self.spec.actions)
        streams = {name: first + index for index, name in enumerate(self.original.graph.noise)}

        def substitute(name: str, size: int) -> Value | None:
            if name not in streams:
                return None
            return noise(streams[name], "normal", size) if noise else np.zeros(size)

        return substitute

    def _agrees(self, results: Tensors) -> bool:
        return all(_close(rows, self.examples[name]) for name, rows in results.items())


def _close(actual: Array, expected: Array) -> bool:
    if actual.size != expected.size:
        return False
    # Sums run in another order, and their rounding grows with the size of the numbers.
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
    tolerance = 1e-4 * scale if expected.dtype.kind == "f" else 0
    return np.allclose(actual.ravel(), expected.ravel(), rtol=0, atol=tolerance, equal_nan=True)
