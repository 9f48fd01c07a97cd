"""A model and its Spec, with a program for each kind of call."""

import threading

from bridge.checking import Batch
from bridge.errors import BridgeError
from bridge.lowering import VerifiedNetwork
from bridge.models import Model
from bridge.models.sessions import GraphError, Hardware
from bridge.policy import Step
from bridge.runtimes.lane import Lane
from bridge.runtimes.layout import Variant
from bridge.runtimes.program import Program
from bridge.spec import Spec
from bridge.spec.description import revision_of


class Engine:
    """Never changes its answers, so replacing a policy's engine swaps all of them at once.

    Attributes:
        lanes: The idle lanes. Taking one and putting it back are atomic, so they need no lock.
    """

    def __init__(self, model: Model, spec: Spec, hardware: Hardware) -> None:
        self.network = VerifiedNetwork(model, spec)
        self.hardware = hardware
        self.revision = revision_of(model.digest, spec)
        self._programs: dict[Variant, Program] = {}
        self._building = threading.Lock()
        self.plain = self._program(Variant())
        # Another provider would copy a bound buffer once, rather than read it on every run.
        self.has_lanes = (
            self.plain.session is not None
            and hardware.provider == Hardware().provider
            and all(
                rows.dtype.kind != "f" or rows.dtype == "float32"
                for rows in self.plain.outputs.tensors
            )
        )
        self.lanes: list[Lane] = []

    def new_lane(self) -> Lane:
        return Lane(self.plain, self.network.spec)

    def run(self, batch: Batch) -> Step:
        agents, _, state, masks, seed, extras, revision = batch
        if revision is not None and revision != self.revision and state is not None:
            raise BridgeError(
                f"state: it came from revision {revision[:32]}, but the policy is now "
                f"{self.revision}. Start the agents afresh by leaving the state out.",
                "stale_state",
            )
        if masks is not None or seed is not None or extras:
            return self._program(Variant(masks is not None, seed is not None, extras)).run(batch)
        if agents == 1 and self.has_lanes:
            try:
                lane = self.lanes.pop()
            except IndexError:
                lane = self.new_lane()
            step = lane.step(batch)
            self.lanes.append(lane)
            if step is not None:
                return step
        return self.plain.run(batch)

    def _program(self, variant: Variant) -> Program:
        if variant not in self._programs:
            with self._building:
                if variant not in self._programs:
                    self._programs[variant] = self._build(variant)
        return self._programs[variant]

    def _build(self, variant: Variant) -> Program:
        try:
            return Program(self.network, variant, self.hardware, self.revision)
        except GraphError as error:
            path = self.network.original.model.path
            raise BridgeError(f"{path}: onnxruntime cannot run it as described: {error}") from None
