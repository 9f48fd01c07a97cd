"""Which numbers of which output become each action, and by which rules."""

from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np

from bridge.spec.rules import CHOICE_RULES, Rule
from bridge.spec.spaces import Box, Count, Index, Name, Record, Space
from bridge.spec.steps import EncodingStep


class Output(Record, frozen=True):
    """A graph output that actions are read from, and how many numbers it has for one agent."""

    name: Name
    width: Count


class Columns(Record, frozen=True):
    """Some of one agent's numbers in an output, which is flattened row by row."""

    output: Name
    columns: tuple[Index, ...]


class Reading(Record, frozen=True):
    """Columns of an output and the rules that finish them, as in an action."""

    output: Name
    columns: tuple[Index, ...]
    rules: tuple[Rule, ...] = ()

    @property
    def has_scores(self) -> bool:
        """Whether the numbers rank choices, so that a mask or noise can change the winner."""
        return any(rule in CHOICE_RULES and CHOICE_RULES[rule].reads_scores for rule in self.rules)


class Categorical(Record, frozen=True, tag="categorical"):
    """The scores are logits: a softmax for argmax, and a sigmoid for threshold."""


class Normal(Record, frozen=True, tag="normal"):
    """The columns are means; exp(log_std), or `std`, times standard noise is added to them."""

    log_std: Columns | tuple[float, ...] = ()
    std: Columns | None = None

    fields_since: ClassVar = {"std": 2}


class EpsilonGreedy(Record, frozen=True, tag="epsilon_greedy"):
    """With probability `epsilon` any allowed choice, else the best."""

    epsilon: Annotated[float, msgspec.Meta(ge=0, le=1)]


class InGraph(Record, frozen=True, tag="in_graph"):
    """The graph adds its own normal noise, which the remove_sampling edit hands to us."""


class Unavailable(Record, frozen=True, tag="unavailable"):
    """The action cannot be sampled; `reason` ends the sentence of the refusal."""

    reason: str


Sampling = Categorical | Normal | EpsilonGreedy | InGraph | Unavailable


class Action(Record, frozen=True):
    """A named action: `columns` of `output`, put through `rules` in order.

    No rules means that the numbers are already finished. `inner` reads the same action earlier
    in the graph, where masks and noise can still reach it; `sampling` then speaks of `inner`.
    A float Box then goes through `steps`, and `limits` is a last clip, to other bounds than those
    that the rules share. `masks` says whether a call without a mask is a mistake.
    """

    name: Name
    space: Space
    output: Name
    columns: tuple[Index, ...]
    rules: tuple[Rule, ...] = ()
    inner: Reading | None = None
    sampling: Sampling | None = None
    limits: Box | None = None
    steps: tuple[EncodingStep, ...] = ()
    masks: Literal["required", "optional"] | None = None

    fields_since: ClassVar = {"steps": 2, "masks": 2}

    @property
    def reading(self) -> Reading:
        """Where the deterministic, unmasked action comes from."""
        return Reading(self.output, self.columns, self.rules)

    @property
    def earliest(self) -> Reading:
        """Where masks and noise apply."""
        return self.inner or self.reading

    @property
    def spread_columns(self) -> Columns | None:
        """Where the graph gives the spread of normal noise, if it does."""
        if not isinstance(self.sampling, Normal):
            return None
        log_std = self.sampling.log_std
        return log_std if isinstance(log_std, Columns) else self.sampling.std

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32, int64, or int8 for switches."""
        if isinstance(self.space, Box) and self.space.array_dtype.kind != "f":
            return np.dtype(np.int64)
        return self.space.array_dtype


class Extra(Record, frozen=True):
    """An output that is no action, such as a value, returned only on request.

    `describes_mode` marks one that holds only for the unmasked, deterministic action.
    """

    name: Name
    output: Name
    describes_mode: bool = False
