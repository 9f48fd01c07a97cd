"""The one form that every language prints: straight-line calls of seven kinds of kernel.

A program describes one agent's step over one array of floats, the memory `m`. That begins with
the agent's observations, masks and state, end to end. Later instructions use its places again, so
the inputs do not survive, and nothing else needs a first value. No instruction's target overlaps
what it reads. Choices are whole floats, and booleans are 0 and 1.

For a crowd, give each agent a memory of its own, `memory_size` after the last one, and run each
instruction for all agents before the next. `Dense` then reads its weights once for all of them.
"""

from dataclasses import dataclass
from typing import Literal

from bridge.arrays import Array
from bridge.noise import Distribution
from bridge.spec import Space

# Matrix kernels work on panels of this many columns, which is the widest vector of any processor.
PANEL = 16

Function = Literal[
    "copy", "add", "subtract", "multiply", "divide", "power", "max", "min", "less", "less_equal",
    "equal", "select", "relu", "elu", "tanh", "sigmoid", "exp", "log", "sqrt", "abs", "floor",
    "sin", "cos", "atan",
]  # fmt: skip
Activation = Literal["copy", "relu", "elu", "tanh", "sigmoid"]
Reduction = Literal["sum", "max", "argmax"]
Test = Literal["finite", "not_nan", "whole"]


@dataclass(frozen=True)
class View:
    """Element `[p, r, c]` lies at `start + p * plane + r * row + c * column`.

    Attributes:
        constant: Whether that is a place in `Program.constants`, and not in the memory.
    """

    constant: bool
    start: int
    plane: int = 0
    row: int = 0
    column: int = 1


@dataclass(frozen=True)
class Window:
    """A matrix in the memory, such as the patches of an image, read where it lies.

    Element `[r, k]` is `m[start + offsets[row_offsets + r] + offsets[depth_offsets + k]]`, where
    `offsets` is `Program.offsets`.

    Attributes:
        contiguous: Whether the offsets along the depth are 0, 1, 2 and so on.
    """

    start: int
    rows: int
    row_offsets: int
    depth: int
    depth_offsets: int
    contiguous: bool


@dataclass(frozen=True)
class Map:
    """`target[p, r, c] = function(*operands[p, r, c])`.

    Only "copy" takes any `column` stride. Elsewhere it is 1 in the target, and 0 or 1 in an
    operand. "max", "min" and the activations pass on a NaN in the first operand. "select" gives
    its second operand where the first is not 0, else its third. "elu" has an alpha of 1.
    """

    function: Function
    planes: int
    rows: int
    columns: int
    target: View
    operands: tuple[View, ...]


@dataclass(frozen=True)
class Gather:
    """`m[target + i] = source[int(places[i])]`, for contiguous views. The places are in range."""

    size: int
    target: int
    source: View
    places: View


@dataclass(frozen=True)
class Dense:
    """A dense layer or a convolution: `activation(source @ weights + bias)`.

    Row `r` of the result starts at `target + r * padded(columns)`, and a kernel may write all of
    that width.

    Attributes:
        weights: Where the layer starts in `Program.weights`. For each panel there are `PANEL`
            biases and then `PANEL` weights for each step of the depth, with zeros past `columns`.
    """

    activation: Activation
    source: Window
    weights: int
    columns: int
    target: int


@dataclass(frozen=True)
class Product:
    """`source @ matrix` for each `b` of a batch, where both are computed, as in attention.

    The source moves on by `source_step` for each `b`. Element `[b, k, c]` of `matrix` has a
    `column` stride of 1. Row `r` of the result starts at
    `target + (b * source.rows + r) * padded(columns)`. A kernel may read and write all of that
    width.
    """

    batch: int
    source: Window
    source_step: int
    matrix: View
    columns: int
    target: int


@dataclass(frozen=True)
class Reduce:
    """`m[target + r * columns + c]` combines, for every `k`, the float `c` after `source[r, k]`.

    "argmax" gives `k`, and the first best wins.
    """

    function: Reduction
    source: Window
    columns: int
    target: int


@dataclass(frozen=True)
class Noise:
    """Write the draw that `bridge.noise` makes from the call's seed and the agent's row in it."""

    distribution: Distribution
    stream: int
    size: int
    target: int


@dataclass(frozen=True)
class Require:
    """Refuse the step unless `size` floats from `m[source]` pass. Only "whole" has bounds.

    Attributes:
        code: The protocol's error code.
    """

    test: Test
    source: int
    size: int
    low: float
    high: float
    code: str
    message: str


Instruction = Map | Gather | Dense | Product | Reduce | Noise | Require


@dataclass(frozen=True)
class Routine:
    """Instructions, and where in the memory they leave the actions and the next state."""

    instructions: tuple[Instruction, ...]
    action_start: int
    next_state_start: int


@dataclass(frozen=True)
class Field:
    """A named observation, mask or action, and where it lies among those of its kind.

    Attributes:
        row: For a list of entities, the size of one; zeros stand for those left out. Else 0.
        missing: For a mask that the sidecar requires, the "bad_mask" refusal if it is not given.
    """

    name: str
    space: Space
    start: int
    size: int
    row: int = 0
    missing: str = ""

    @property
    def is_float(self) -> bool:
        """Whether it holds any numbers, and not only whole ones."""
        return self.space.array_dtype.kind == "f"


@dataclass(frozen=True)
class Program:
    """One step of a policy.

    Attributes:
        memory_size: How many floats one agent needs; a multiple of `PANEL`.
        block: How many agents of a crowd to run at a time, so that they stay in the cache.
        weights: float32, read by `Dense`.
        constants: float32, read through a `View`.
        offsets: int32, read through a `Window`.
        sampled: What runs when there is a seed; None if the policy cannot sample.
        sampling_refusal: The message for a seed in that case, whose code is "cannot_sample".
    """

    observations: tuple[Field, ...]
    masks: tuple[Field, ...]
    actions: tuple[Field, ...]
    state_size: int
    memory_size: int
    block: int
    weights: Array
    constants: Array
    offsets: Array
    deterministic: Routine
    sampled: Routine | None
    sampling_refusal: str

    @property
    def observation_size(self) -> int:
        return sum(field.size for field in self.observations)

    @property
    def mask_size(self) -> int:
        return sum(field.size for field in self.masks)

    @property
    def action_size(self) -> int:
        return sum(field.size for field in self.actions)

    @property
    def state_start(self) -> int:
        return self.observation_size + self.mask_size

    @property
    def mask_refusal(self) -> str:
        """The "bad_mask" message for a call with no masks at all; empty if that is allowed."""
        return next((field.missing for field in self.masks if field.missing), "")

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        """Those of both routines, which share their weights."""
        return self.deterministic.instructions + (self.sampled.instructions if self.sampled else ())

    def layer(self, step: Dense) -> tuple[Array, Array]:
        """The weights `[depth, columns]` and the bias, for a language that packs them itself."""
        height, width = step.source.depth + 1, padded(step.columns)
        panels = self.weights[step.weights :][: height * width].reshape(-1, height, PANEL)
        layer = panels.transpose(1, 0, 2).reshape(height, width)[:, : step.columns]
        return layer[1:], layer[0]

    def offsets_of(self, window: Window) -> tuple[Array, Array]:
        """The offsets of its rows, and those along its depth."""
        rows, depth = self.offsets[window.row_offsets :], self.offsets[window.depth_offsets :]
        return rows[: window.rows], depth[: window.depth]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded(columns: int) -> int:
    """The width of whole panels."""
    return round_up(columns, PANEL)
