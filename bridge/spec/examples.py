"""Made-up input that a Spec accepts, for trying a graph and for comparing two."""

import numpy as np

from bridge.arrays import Array
from bridge.spec.inputs import Observation
from bridge.spec.spaces import Box, Space

# Bounds that are far apart usually stand for none, so examples stay this near to zero.
_REACH = 2


def example_observation(
    observation: Observation, agents: int, random: np.random.Generator
) -> Array:
    """Valid values of a usual size, one row for each agent."""
    space, size = observation.space, (agents, observation.space.size)
    values: Array
    if not isinstance(space, Box):
        values = random.integers(space.branches, size=size) + space.starts
    else:
        if space.array_dtype.kind != "f":
            # An unbounded whole number may index a table, where only the smallest are sure to fit.
            values = random.integers(256 if space.dtype == "uint8" else 2, size=size)
        elif observation.statistics:
            values = random.normal(observation.statistics.mean, observation.statistics.std, size)
        else:
            centre = np.clip(0, space.lows, space.highs)
            low = np.maximum(space.lows, centre - _REACH)
            values = random.uniform(low, np.minimum(space.highs, centre + _REACH), size)
        values = np.clip(values, space.lows, space.highs)
    return np.asarray(values, space.array_dtype).reshape(agents, *space.array_shape)


def example_mask(space: Space, agents: int, random: np.random.Generator) -> Array:
    """Masks that allow something in every branch."""
    branches = [random.random((agents, n)) < 0.7 for n in space.branches]
    for branch in branches:
        branch[np.arange(agents), random.integers(branch.shape[1], size=agents)] = True
    return np.concatenate(branches, axis=1)
