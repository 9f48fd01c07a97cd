"""other_weights: the trace comes from a network that is close to this one, and not the same."""

from collections.abc import Iterator

import numpy as np

from bridge.parity.causes import masks
from bridge.parity.causes.nearby_weights import is_off_bounds, with_other_weights
from bridge.parity.causes.one_number import follows_one_number
from bridge.parity.causes.sampling import SpacedSteps, has_enough_differences
from bridge.parity.evidence import correlation, out_of_range
from bridge.parity.raw_outputs import gaps_to_best
from bridge.parity.replay import continuous_columns
from bridge.parity.search import CauseSearch, Finding
from bridge.parity.tolerance import apart, is_continuous
from bridge.spec import Action

_ADVICE = (
    "Check that the model and the trace come from the same checkpoint, such as the best and not "
    "the last, and export it again. `parity --against CHECKPOINT` compares with a checkpoint."
)
_FEWEST_STEPS = 8
_LEAST_CORRELATION = 0.5
_MOST_STEPS = 128
_LEAST_LOG_ODDS = 3
_LARGEST_CHANGE = 0.4


def other_weights(search: CauseSearch) -> Iterator[Finding]:
    """A statistical claim: the errors are small, lie everywhere and follow the observations."""
    if not has_enough_differences(search):
        return
    if masks.unrecorded(search) or out_of_range(search.spec, search.trace, search.normalizers):
        return
    steps = SpacedSteps(search)
    if search.has_only_choices:
        is_likely, change = _flips_choices(search, steps), None
    else:
        has_one_culprit = follows_one_number(search, steps.trace)
        is_spread_out = not has_one_culprit and _moves_every_number(search, steps)
        fit = steps.weights_fit if is_spread_out else None
        change = fit.change if fit else None
        is_likely = bool(fit and fit.log_odds > _LEAST_LOG_ODDS and (change or 0) < _LARGEST_CHANGE)
    size = f", each off by about {change:.0%}" if change and change > 0.01 else ""
    explanation = (
        f"The differences statistically fit other weights{size}: they are small and follow the "
        "observations, as noise does not. An observation that is computed slightly otherwise can "
        "look the same."
    )
    if is_likely:
        yield Finding("other_weights", explanation, _ADVICE)


def _moves_every_number(search: CauseSearch, steps: SpacedSteps) -> bool:
    """Whether each action is off at most steps, stays close, and is no mere curve of ours.

    A curve such as tanh keeps the order of an action's values, and other weights do not.
    """
    recorded = continuous_columns(search.spec, steps.trace.actions)
    actual = continuous_columns(search.spec, steps.actual)
    is_free = is_off_bounds(search.policy, actual)
    free, moved = is_free.sum(axis=0), (is_free & apart(recorded, actual, search.atol / 10)).sum(0)
    in_order = np.take_along_axis(recorded, actual.argsort(axis=0), axis=0)
    return bool(
        ((moved >= 0.75 * free) | (free < _FEWEST_STEPS)).all()
        and correlation(recorded, actual) > _LEAST_CORRELATION
        and (np.diff(in_order, axis=0) < -search.atol).any()
    )


def _flips_choices(search: CauseSearch, steps: SpacedSteps) -> bool:
    # Other weights would have moved any continuous action too.
    if any(map(is_continuous, search.spec.actions)):
        return False
    if not any(_flips_close_calls(steps, action) for action in search.differing):
        return False
    # Any fault flips the close calls first. So also check that other weights flip this many.
    rows = slice(None, None, 1 + len(steps.trace) // _MOST_STEPS)
    some = steps.trace.take(rows)
    if (others := with_other_weights(search.policy, some)) is None:
        return False
    recorded, actual, simulated = (
        np.hstack([*v.values()]) for v in (some.actions, steps.actual, others)
    )
    counts = (simulated.reshape(-1, *recorded.shape) != actual[rows]).sum(axis=(1, 2))
    return bool((recorded != actual[rows]).sum() <= np.percentile(counts, 99))


def _flips_close_calls(steps: SpacedSteps, action: Action) -> bool:
    """Whether only close calls changed, and not as draws at a lower temperature change them."""
    recorded, actual = steps.trace.actions[action.name], steps.actual[action.name]
    if not (scores := action.space.branches and steps.raw.scores(action, actual)):
        return False
    # A choice's margin is the lead of the best score over the second.
    margins = [np.ptp(np.sort(branch, axis=1)[:, -2:], axis=1) for branch in scores]
    lost = gaps_to_best(scores, recorded, action.space)
    lost = lost[lost > 0]
    is_close = len(lost) and np.median(lost) < np.median(margins) and np.isfinite(lost).all()
    draws = steps.softmax_draws(action, as_often_wrong=True) if is_close else None
    return draws is not None and not steps.is_like(action, draws)
