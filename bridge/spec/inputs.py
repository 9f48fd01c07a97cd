"""What feeds each input of a graph: observations, masks, state or a constant."""

import math
from typing import Annotated, ClassVar, Literal

import msgspec

from bridge.spec.spaces import Box, Count, Index, Name, Record, Space
from bridge.spec.steps import EncodingStep


class Statistics(Record, frozen=True):
    """What training saw of an observation, flat. Evidence for parity; never applied."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class Observation(Record, frozen=True):
    """A named value that the game supplies, as its environment produced it.

    With `variable_length`, fewer rows than the space has may come; zeros fill the rest.
    """

    name: Name
    space: Space
    statistics: Statistics | None = None
    variable_length: bool = False

    @property
    def has_unit_pixels(self) -> bool:
        """Whether it is an image of fractions, which games mistake for one of 0 to 255."""
        box = self.space
        is_float_image = box.array_dtype.kind == "f" and len(box.array_shape) == 3
        return is_float_image and isinstance(box, Box) and bool((box.highs == 1).all())


class Feedback(Record, frozen=True):
    """The last step's `actions`, joined, which a part reads by `name` as it would an observation.

    They are taken after their rules and their first `after` steps, and are zeros at first.
    """

    name: Name
    actions: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)]
    after: Index = 0

    since: ClassVar = 2


class Part(Record, frozen=True):
    """One observation, or one feedback, on its way into a graph input."""

    observation: Name
    steps: tuple[EncodingStep, ...] = ()


class ObservationInput(Record, frozen=True, tag="observations"):
    """Its parts are flattened, joined in order, put through `steps`, and given the input's form."""

    name: Name
    parts: Annotated[tuple[Part, ...], msgspec.Meta(min_length=1)]
    steps: tuple[EncodingStep, ...] = ()

    fields_since: ClassVar = {"steps": 2}


class MaskInput(Record, frozen=True, tag="masks"):
    """The masks of these actions, joined in order; 1 means allowed."""

    name: Name
    actions: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)]


class StateInput(Record, frozen=True, tag="state"):
    """Memory: zeros at first, then the last step's `output` or else its chosen `actions`.

    `shape` is one agent's share, and `batch_axis` is where the graph wants the agents.
    """

    name: Name
    shape: tuple[Count, ...]
    output: Name | None = None
    actions: tuple[Name, ...] = ()
    batch_axis: Literal[0, 1] = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ConstantInput(Record, frozen=True, tag="constant"):
    """A placeholder that the exporter added; it is filled with `value`."""

    name: Name
    value: float = 0.0


Input = ObservationInput | MaskInput | StateInput | ConstantInput
