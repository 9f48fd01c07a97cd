"""The Spec: all that must be known of a model to get named actions from it."""

from typing import Annotated, ClassVar, Literal

import msgspec

from bridge.spec.actions import Action, Extra, Output, Unavailable
from bridge.spec.chains import StateKey, state_layout
from bridge.spec.checks import check_spec
from bridge.spec.edits import Edit
from bridge.spec.inputs import Feedback, Input, MaskInput, Observation, StateInput
from bridge.spec.spaces import Box, Count, Group, NamedSpaces, Record, Space

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]


class Spec(Record, frozen=True, kw_only=True):
    """How named observations reach a graph, and how its outputs become named actions.

    A frozen value that is consistent by construction. Its JSON form is the sidecar.

    Attributes:
        exporter: What wrote the model, for people to read. Nothing branches on it.
        export_batch: The only number of agents that the graph runs, where it declares otherwise.
        decision_period: Physics ticks from one decision to the next in training, if known.
        decision_seconds: The same in seconds of the game's time.
        temperature: What all noise is multiplied by; below 1 sharpens the draws.
        assumptions: What we take to be so, and the files cannot confirm.
    """

    exporter: str = ""
    observations: Annotated[tuple[Observation, ...], msgspec.Meta(min_length=1)]
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    actions: Annotated[tuple[Action, ...], msgspec.Meta(min_length=1)]
    feedback: tuple[Feedback, ...] = ()
    extras: tuple[Extra, ...] = ()
    edits: tuple[Edit, ...] = ()
    observation_groups: tuple[Group, ...] = ()
    action_groups: tuple[Group, ...] = ()
    export_batch: Count | None = None
    decision_period: Count | None = None
    decision_seconds: Positive | None = None
    temperature: Positive | None = None
    assumptions: tuple[str, ...] = ()

    fields_since: ClassVar = {"decision_seconds": 2, "temperature": 2}

    def __post_init__(self) -> None:
        check_spec(self)

    def replace(self, **changes: object) -> "Spec":
        """A checked copy with some fields changed."""
        return Spec(**{**msgspec.structs.asdict(self), **changes})

    @property
    def observation_spaces(self) -> NamedSpaces:
        leaves = {observation.name: observation.space for observation in self.observations}
        return NamedSpaces(leaves, self.observation_groups)

    @property
    def action_spaces(self) -> NamedSpaces:
        leaves = {action.name: action.space for action in self.actions}
        return NamedSpaces(leaves, self.action_groups)

    @property
    def source_spaces(self) -> dict[str, Space]:
        """All that a part may read: the observations, then the feedback."""
        sizes = {action.name: action.space.size for action in self.actions}
        fed_back = {f.name: Box((sum(sizes[a] for a in f.actions),)) for f in self.feedback}
        return {**self.observation_spaces.leaves, **fed_back}

    @property
    def state_inputs(self) -> tuple[StateInput, ...]:
        """The inputs that carry the network's own memory, with which a state's row begins."""
        return tuple(port for port in self.inputs if isinstance(port, StateInput))

    @property
    def state_layout(self) -> dict[StateKey, int]:
        """The size of each slice of one agent's state: state inputs, feedback, then steps."""
        return state_layout(self)

    @property
    def state_size(self) -> int:
        """How many numbers one agent remembers."""
        return sum(self.state_layout.values())

    @property
    def graph_masked(self) -> tuple[str, ...]:
        """The actions whose masks the graph itself takes."""
        ports = [port for port in self.inputs if isinstance(port, MaskInput)]
        return tuple(name for port in ports for name in port.actions)

    @property
    def mask_sizes(self) -> dict[str, int]:
        """The width of the mask of each action that can take one."""
        return {
            action.name: sum(action.space.branches)
            for action in self.actions
            if action.earliest.has_scores or action.name in self.graph_masked
        }

    @property
    def mask_needs(self) -> dict[str, Literal["expected", "required"]]:
        """The actions for which a call without a mask gets a warning, or a refusal."""
        return {
            action.name: "required" if action.masks else "expected"
            for action in self.actions
            if action.masks == "required" or (not action.masks and action.name in self.graph_masked)
        }

    @property
    def sampling_obstacle(self) -> str | None:
        """Why a seed must be refused, or None if every action can be sampled."""
        for action in self.actions:
            if isinstance(action.sampling, Unavailable):
                return f"action {action.name!r} cannot be sampled: {action.sampling.reason}"
            if action.sampling is None:
                needed = "probabilities" if action.space.branches else "spread (log_std)"
                return f"action {action.name!r} cannot be sampled: the file lacks its {needed}"
        return None
