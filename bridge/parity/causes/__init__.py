"""One module for each kind of fault. Each applies its fault and checks that the trace results."""

from collections.abc import Callable

from bridge.parity.causes import (
    action_order,
    affine,
    images,
    masks,
    memory,
    normalization,
    observation_order,
    rules,
    sampling,
    timing,
)
from bridge.parity.search import CauseSearch, Finding

# Narrow guesses come before those with numbers to fit, and the one statistical test comes last.
_CAUSES: tuple[Callable[[CauseSearch], Finding | None], ...] = (
    masks.leave_clues,
    memory.usual_mistake,
    timing.step_offset,
    timing.action_repeat,
    images.scale_or_layout,
    normalization.missing_or_twice,
    action_order.keys_or_columns,
    rules.clip_tanh_or_rescale,
    observation_order.between_observations,
    memory.other_resets,
    observation_order.within_an_observation,
    affine.unknown_statistics,
    sampling.sampled,
)


def diagnose(search: CauseSearch) -> Finding | None:
    """The first fault that reproduces the whole trace."""
    return next(filter(None, (cause(search) for cause in _CAUSES)), None)
