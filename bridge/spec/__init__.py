"""The Spec and its parts: the only thing that crosses from readers to everything else."""

from bridge.spec.actions import (
    Action,
    Categorical,
    Columns,
    EpsilonGreedy,
    Extra,
    InGraph,
    Normal,
    Output,
    Reading,
    Sampling,
    Unavailable,
)
from bridge.spec.edits import Edit, Expose, ExposeWeight, RemoveSampling
from bridge.spec.inputs import (
    ConstantInput,
    Feedback,
    Input,
    MaskInput,
    Observation,
    ObservationInput,
    Part,
    StateInput,
    Statistics,
)
from bridge.spec.rules import Rule
from bridge.spec.spaces import Box, Discrete, Group, MultiBinary, MultiDiscrete, NamedSpaces, Space
from bridge.spec.spec import Spec
from bridge.spec.steps import (
    Clip,
    EncodingStep,
    History,
    Normalize,
    OneHot,
    Reorder,
    Reshape,
    Scale,
    Smooth,
    Transpose,
)

__all__ = [
    "Action", "Box", "Categorical", "Clip", "Columns", "ConstantInput", "Discrete", "Edit",
    "EncodingStep", "EpsilonGreedy", "Expose", "ExposeWeight", "Extra", "Feedback", "Group",
    "History", "InGraph", "Input", "MaskInput", "MultiBinary", "MultiDiscrete", "NamedSpaces",
    "Normal", "Normalize", "Observation", "ObservationInput", "OneHot", "Output", "Part", "Reading",
    "RemoveSampling", "Reorder", "Reshape", "Rule", "Sampling", "Scale", "Smooth", "Space", "Spec",
    "StateInput", "Statistics", "Transpose", "Unavailable",
]  # fmt: skip
