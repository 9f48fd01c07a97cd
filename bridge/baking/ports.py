"""The names and types of a baked model's inputs and outputs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge.spec import Box, MaskInput, ObservationInput, Space, Spec


@dataclass(frozen=True)
class Ports:
    """The port of each observation, mask and action, by its own name."""

    observations: dict[str, str]
    masks: dict[str, str]
    actions: dict[str, str]
    state_in: str
    state_out: str

    @classmethod
    def of_baked(cls, baked: Spec) -> "Ports":
        """Those that a baked model's own Spec names."""
        inputs, state = baked.inputs, next(iter(baked.state_inputs), None)
        return cls(
            {p.parts[0].observation: p.name for p in inputs if isinstance(p, ObservationInput)},
            {p.actions[0]: p.name for p in inputs if isinstance(p, MaskInput)},
            {action.name: action.output for action in baked.actions},
            state.name if state else "",
            state.output or "" if state else "",
        )

    @classmethod
    def choose(cls, spec: Spec, masked: Iterable[str]) -> "Ports":
        """ONNX has one namespace for all ports, so a name that is taken gets a suffix."""
        observations = {observation.name: observation.name for observation in spec.observations}
        taken = set(observations)

        def claim(name: str, suffix: str) -> str:
            while name in taken:
                name += suffix
            taken.add(name)
            return name

        masks = {name: claim(f"{name}_mask", "_in") for name in masked}
        state_in = claim("state_in", "_in") if spec.state_size else ""
        state_out = claim("state_out", "_out") if spec.state_size else ""
        names = [action.name for action in spec.actions]
        # Free names go first, so that no suffixed name takes another action's own.
        claimed = {name: claim(name, "_out") for name in sorted(names, key=taken.__contains__)}
        actions = {name: claimed[name] for name in names}
        return cls(observations, masks, actions, state_in, state_out)


def observation_dtype(space: Space) -> np.dtype[Any]:
    """float32 or int64, which every runtime takes. An image of bytes comes as floats up to 255."""
    is_small = isinstance(space, Box) and space.array_dtype.itemsize <= 2
    return np.dtype(np.float32 if is_small or space.array_dtype.kind == "f" else np.int64)
