"""What can be said of a trace, whether or not a cause is found."""

from collections.abc import Mapping

import numpy as np

from bridge.arrays import Array
from bridge.normalizers import Normalizers
from bridge.parity import wording
from bridge.parity.comparison import ActionComparison, Comparison
from bridge.parity.fitting import flat
from bridge.parity.tolerance import apart, is_continuous
from bridge.policy import Policy
from bridge.spec import Box, Observation, Spec
from bridge.traces import OWN_SOURCE, Trace

OWN_ACTIONS = (
    "This trace holds policy-bridge's own actions, so matching it proves nothing about the "
    "trainer. `parity --against CHECKPOINT` takes the expected actions from the trainer."
)
# Far outside: so many standard deviations from the mean, or widths beyond a bound.
_FAR_DEVIATIONS = 8
_FAR_WIDTHS = 1
# A rare event, such as a hit, is far from its mean in training too, so it must be this common.
_SHARE_OF_STEPS = 0.2


def warnings_for(policy: Policy, trace: Trace) -> list[str]:
    """Why a match with this trace would prove less than it seems to."""
    found = []
    if trace.source == OWN_SOURCE:
        found.append(OWN_ACTIONS)
    if policy.spec.state_size and len(trace) > 1:
        if trace.state is not None and not trace.state.any():
            found.append(
                "The policy has memory, but every recorded `state` is zeros. Unless each episode "
                "is one step long, the game never carries the state from one step to the next."
            )
        elif trace.state is None and trace.reset is None:
            found.append(
                "The policy has memory, but the trace has no `reset`, so each agent is taken to "
                "play one episode from its start."
            )
    return found + _unreached_clips(policy.spec, trace)


def out_of_range(spec: Spec, trace: Trace, statistics: Mapping[str, Normalizers]) -> list[str]:
    """A sentence for each observation that lies far from what training saw."""
    known = statistics.values()
    found = []
    for entry in spec.observations:
        values = flat(trace.observations[entry.name])
        if isinstance(entry.space, Box) and values.shape[1] == entry.space.size:
            values = values[:: max(1, values.size // 2**22)]
            step = next((steps[entry.name] for steps in known if entry.name in steps), None)
            low, high, reach = entry.space.lows, entry.space.highs, float(_FAR_WIDTHS)
            if step:
                mean, std = (np.broadcast_to(n, entry.space.size) for n in (step.mean, step.std))
                low, high, reach = mean - 2 * std, mean + 2 * std, (_FAR_DEVIATIONS - 2) / 4
            found += _far_outside(entry, values, low, high, reach)
    return found


def patterns(comparison: Comparison) -> list[str]:
    """Patterns in the differences, as leads for the user when no cause is found."""
    rows, steps = np.flatnonzero(comparison.differs), len(comparison.trace)
    found = []
    if is_shuffled(comparison):
        found.append(
            "The recorded actions are the policy's own, in another order of steps. "
            "Check how rows are written, and that a crowd's rows carry `agent`."
        )
    elif steps >= 8 and len(rows) <= max(1, steps // 16):
        shown = wording.cut_short([str(row) for row in rows], 8)
        found.append(f"Nearly all steps match; those that differ are: {shown}.")
    elif rows[0] >= max(8, steps // 8):
        found.append(f"The first {rows[0]:,} steps match, so something changed at step {rows[0]}.")
    return found + [_pattern(result) for result in comparison.actions if result.differs.any()]


def is_shuffled(comparison: Comparison) -> bool:
    """Whether each differing action has the policy's values, at other steps."""
    return not any(
        apart(
            np.sort(result.expected, axis=0), np.sort(result.actual, axis=0), comparison.atol
        ).any()
        for result in comparison.actions
        if result.differs.any()
    )


def correlation(one: Array, other: Array) -> float:
    """Of two arrays of `[steps, size]`, with all their columns pooled."""
    one, other = one - one.mean(axis=0), other - other.mean(axis=0)
    spread = np.linalg.norm(one) * np.linalg.norm(other)
    return float((one * other).sum() / spread) if spread else 0.0


def _unreached_clips(spec: Spec, trace: Trace) -> list[str]:
    found = []
    for action in spec.actions:
        box, values = action.space, flat(trace.actions[action.name])
        if (
            "clip" in action.rules
            and not action.steps
            and isinstance(box, Box)
            and values.shape[1] == box.size
        ):
            is_inside = ((values > box.lows + 1e-6) & (values < box.highs - 1e-6)).all()
            if is_inside and (box.low, box.high) != (None, None):
                found.append(
                    f"Action {action.name!r} never reached its clip bounds in this recording "
                    f"({box}), so the trace cannot show whether the clip is right."
                )
    return found


def _far_outside(
    entry: Observation, values: Array, low: Array, high: Array, reach: float
) -> list[str]:
    """`reach` is how many widths of the range a value may lie beyond it."""
    margin = np.where(np.isfinite(high - low), reach * (high - low), 0)
    shares = ((values < low - margin) | (values > high + margin)).mean(axis=0)
    far = np.flatnonzero(shares >= _SHARE_OF_STEPS)
    if not len(far):
        return []
    worst = int(shares.argmax())
    name = wording.entry(entry.name, entry.space, worst)
    others = f" So do {len(far) - 1} more of its {len(shares)} numbers." if len(far) > 1 else ""
    return [
        f"Observation {name} lies far outside its training range: it runs from "
        f"{values[:, worst].min():.3g} to {values[:, worst].max():.3g}, against about "
        f"{low[worst]:.3g} to {high[worst]:.3g}.{others} Check its units."
    ]


def _pattern(result: ActionComparison) -> str:
    expected, actual = result.expected, result.actual
    start = f"Action {result.action.name!r}"
    if len(expected) > 1 and not np.ptp(expected, axis=0).any():
        return f"{start} never changes in the trace. Check that the game applies and records it."
    gaps = expected - actual
    if np.ptp(gaps, axis=0).max() <= 1e-3 * np.abs(gaps).max():
        shifts = ", ".join(f"{gap:+.3g}" for gap in gaps[0, :8].round(6))
        return f"{start} is the policy's with a constant shift: {shifts}."
    if not is_continuous(result.action):
        return f"{start} is the policy's choice at {1 - result.differs.mean():.0%} of steps."
    if np.abs(gaps).max() <= 0.01 * np.abs(actual).max():
        return (
            f"{start} is off by at most {np.abs(gaps).max():.2g}. If the trace's side rounds, or "
            "runs in half precision, raise --atol."
        )
    alike = correlation(expected, actual)
    hint = " Check the sign of its axes." if alike < -0.9 else ""
    return f"{start} has a correlation of {alike:.2f} with the policy's.{hint}"
