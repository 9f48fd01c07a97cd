"""One kind of call to one policy, for any number of agents."""

from collections.abc import Callable

import numpy as np

from bridge.arrays import Array
from bridge.checking import Batch, all_finite
from bridge.errors import BridgeError
from bridge.lowering import Builder, UnforeseenGraphError, VerifiedNetwork, lower
from bridge.lowering.encoding import encode
from bridge.lowering.lower import lower_tail, needed_outputs
from bridge.models.sessions import Hardware, Session, direct_run, gist, open_session
from bridge.policy import Step
from bridge.runtimes.layout import CallKind, InputLayout, OutputLayout
from bridge.spec import InGraph

_Run = Callable[[list[str], dict[str, Array]], list[Array]]

# More agents than this push a network's inner tensors out of the processor's cache.
_MOST_AGENTS_A_RUN = 4096


class BatchSession:
    """Runs batches of any size. Threads may share it.

    Attributes:
        session: The session of the whole policy; None if it runs in stages, around the network.
        obstacle: Why it has to run in stages, if it does.
    """

    def __init__(
        self, network: VerifiedNetwork, kind: CallKind, hardware: Hardware, revision: str
    ) -> None:
        self.revision = revision
        self.session: Session | None = None
        self.obstacle: str | None = None
        self._path = network.original.model.path
        try:
            self._run = self._in_one_graph(network, kind, hardware)
        except UnforeseenGraphError as error:
            self.obstacle = str(error)
            self._run = self._in_stages(network, kind, hardware)

    def run(self, batch: Batch) -> Step:
        layout = self.outputs
        run = self._run if batch.agents <= _MOST_AGENTS_A_RUN else self._run_in_slices
        try:
            outputs = run(layout.names, self.inputs.fill(batch))
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise BridgeError(
                f"{self._path.name} failed on these observations: {gist(error)}", "bad_output"
            ) from None
        step = Step(
            {name: slot.read(outputs) for name, slot in layout.actions.items()},
            layout.state and layout.state.read(outputs),
            {name: slot.read(outputs) for name, slot in layout.extras.items()},
            self.revision,
        )
        for index in layout.floats:
            if not all_finite(outputs[index]):
                self._refuse_broken(outputs[index], step)
        return step

    def _run_in_slices(self, names: list[str], arrays: dict[str, Array]) -> list[Array]:
        agents, most = len(next(iter(arrays.values()))), _MOST_AGENTS_A_RUN
        slices = [
            self._run(names, {name: rows[start : start + most] for name, rows in arrays.items()})
            for start in range(0, agents, most)
        ]
        return [np.concatenate(parts) for parts in zip(*slices, strict=True)]

    def _refuse_broken(self, output: Array, step: Step) -> None:
        """A logit may be infinite, as masked ones are; an action may not. Nothing may be NaN."""
        results = [*step.actions.values(), *([] if step.state is None else [step.state])]
        for bad in (np.isnan(output), *(~np.isfinite(rows) for rows in results)):
            if bad.any():
                raise BridgeError(
                    f"{self._path.name}: expected finite numbers from the model, got NaN or "
                    f"infinity for agent {np.argwhere(bad)[0][0]}. Check that agent's observations "
                    "for huge values; otherwise training diverged or the export is broken.",
                    "bad_output",
                )

    def _in_one_graph(self, network: VerifiedNetwork, kind: CallKind, hardware: Hardware) -> _Run:
        builder = Builder()
        self.inputs = InputLayout(network.spec, kind, builder)
        self.outputs = OutputLayout(
            lower(network, builder, self.inputs.feeds, kind.extras), builder
        )
        self.session = open_session(builder.finish(), hardware)
        return direct_run(self.session)

    def _in_stages(self, network: VerifiedNetwork, kind: CallKind, hardware: Hardware) -> _Run:
        """Encode, run the file's own network on as many agents as it takes, and decode."""
        spec = network.spec
        if kind.sampled and any(isinstance(a.sampling, InGraph) for a in spec.actions):
            raise BridgeError(
                f"seed: the noise of {self._path.name} is inside its graph, and out of reach "
                f"because the graph has {self.obstacle}. Leave out the seed.",
                "cannot_sample",
            )
        head, tail = Builder(), Builder()
        head_feeds = InputLayout(spec, kind, head).feeds
        encoded = encode(spec, network.original.bindings, head, head_feeds)
        for index, value in enumerate(encoded.values()):
            head.output(f"out/{index}", value)
        self.inputs = InputLayout(spec, kind, tail)
        needed = needed_outputs(spec, head_feeds.masks, kind.extras, sampled=kind.sampled)
        outputs = {
            name: tail.input(
                f"raw/{name}", network.examples[name].dtype, network.examples[name].shape[1:]
            )
            for name in needed
        }
        results = lower_tail(network, tail, outputs, self.inputs.feeds, kind.extras)
        self.outputs = OutputLayout(results, tail)
        encoder, decoder = open_session(head.finish()), open_session(tail.finish())
        encoder_inputs = [port.name for port in encoder.get_inputs()]
        run_network = network.original.runner(needed, hardware)
        batch = network.largest_batch(needed)

        def run(names: list[str], arrays: dict[str, Array]) -> list[Array]:
            rows = encoder.run(None, {name: arrays[name] for name in encoder_inputs})
            for name, raw in run_network(dict(zip(encoded, rows, strict=True)), batch).items():
                arrays[f"raw/{name}"] = raw.reshape(len(raw), *outputs[name].shape)
            decoded: list[Array] = decoder.run(names, arrays)
            return decoded

        return run
