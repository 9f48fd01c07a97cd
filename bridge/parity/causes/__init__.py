"""One module for each kind of fault. Each applies its fault, and checks that this gives the trace.

"The trace's side" is whatever recorded the trace: the trainer, or a game.
"""

from collections.abc import Callable, Iterator

from bridge.parity.causes import (
    action_order,
    affine,
    both_orders,
    history,
    images,
    memory,
    normalization,
    observation_order,
    rounding,
    rules,
    sampling,
    timing,
    units,
    weights,
)
from bridge.parity.search import CauseSearch, Finding

# Yields the faults that reproduce the trace, the likeliest first, searching only as far as asked.
CauseTest = Callable[[CauseSearch], Iterator[Finding]]

# Narrow guesses come before those with numbers to fit, and statistical claims come last.
_CAUSE_TESTS: tuple[CauseTest, ...] = (
    rounding.too_few_digits,
    memory.usual_mistake,
    timing.step_offset,
    timing.action_repeat,
    history.kept_by_the_policy,
    images.scale_or_layout,
    normalization.missing_or_twice,
    action_order.keys_or_columns,
    rules.clip_tanh_or_rescale,
    units.of_an_action,
    observation_order.between_observations,
    history.sent_by_the_game,
    memory.other_resets,
    units.of_an_observation,
    observation_order.within_an_observation,
    both_orders.keys,
    both_orders.joints,
    affine.fitted_statistics,
    sampling.sampled,
    normalization.blanked,
    weights.other_weights,
)
_LAYOUT_TESTS = (
    images.scale_or_layout,
    action_order.keys_or_columns,
    observation_order.between_observations,
)


def tests_for(search: CauseSearch) -> tuple[CauseTest, ...]:
    """Only another layout can explain a trace whose shapes or types do not fit the policy."""
    return _CAUSE_TESTS if search.comparison else _LAYOUT_TESTS
