"""A policy's actions beside a trace's, with no attempt to explain a difference."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bridge.arrays import Array
from bridge.parity.fitting import fit
from bridge.parity.raw_outputs import RawOutputs
from bridge.parity.replay import Progress, blocks
from bridge.parity.ties import ties_by_jitter, ties_by_scores
from bridge.parity.tolerance import DEFAULT_ATOL, checked_atol, is_continuous, misses
from bridge.policy import Policy
from bridge.spec import Action
from bridge.traces import Trace


@dataclass(frozen=True, eq=False)
class ActionComparison:
    """One action over the whole trace.

    Attributes:
        expected: The trace's values, `[steps, size]`.
        actual: The policy's.
        differs: For each step, whether they really differ.
        tied: For each step, whether they differ only by a near-tie.
    """

    action: Action
    expected: Array
    actual: Array
    differs: Array
    tied: Array

    @cached_property
    def errors(self) -> Array:
        """Each step's largest error; for choices, how many of them differ."""
        if is_continuous(self.action):
            largest: Array = np.abs(self.expected - self.actual).max(axis=1)
            return largest
        count: Array = (self.expected != self.actual).sum(axis=1) * self.differs
        return count


@dataclass(frozen=True, eq=False)
class Comparison:
    """The outcome of replaying a trace. Near-ties are counted, and fail nothing."""

    trace: Trace
    actions: tuple[ActionComparison, ...]
    atol: float

    @property
    def ok(self) -> bool:
        return not self.differs.any()

    @cached_property
    def differs(self) -> Array:
        """For each step, whether any action really differs."""
        any_action: Array = np.any([action.differs for action in self.actions], axis=0)
        return any_action

    @property
    def near_ties(self) -> int:
        """How many steps have a near-tie."""
        return int(np.any([action.tied for action in self.actions], axis=0).sum())

    @property
    def max_error(self) -> float | None:
        """The largest error in a continuous action, if there is one."""
        errors = [float(a.errors.max()) for a in self.actions if is_continuous(a.action)]
        return max(errors, default=None)

    @property
    def summary(self) -> str:
        """One line, such as `all 64 steps match (largest error 1.2e-07, atol 0.0001)`."""
        steps, details = len(self.trace), []
        if self.max_error is not None:
            details.append(f"largest error {self.max_error:.2g}, atol {self.atol:g}")
        if self.near_ties:
            details.append(f"{self.near_ties:,} near-tie{'s' * (self.near_ties > 1)}")
        outcome = (
            f"all {steps:,} steps match"
            if self.ok
            else f"{self.differs.sum():,} of {steps:,} steps differ, "
            f"first at step {self.differs.argmax()}"
        )
        return f"{outcome} ({'; '.join(details)})" if details else outcome

    @property
    def table(self) -> tuple[list[str], list[list[str]]]:
        """A heading, and a row for each action."""
        rows = [
            [
                result.action.name,
                str(result.action.space),
                f"{result.differs.sum():,}",
                f"{result.tied.sum():,}" if result.action.space.branches else "",
                f"{result.errors.max():.2g}" if is_continuous(result.action) else "",
            ]
            for result in self.actions
        ]
        return ["action", "space", "differences", "near-ties", "largest error"], rows

    def worst_steps(self, count: int) -> list[int]:
        """The steps that differ most, the worst first."""
        severity = sum(action.errors * action.differs for action in self.actions)
        ranked = np.argsort(-np.asarray(severity, float), kind="stable")[:count]
        return [int(step) for step in ranked if self.differs[step]]


def compare(
    policy: Policy, trace: Trace, atol: float = DEFAULT_ATOL, *, progress: Progress | None = None
) -> Comparison:
    """Replay `trace` through `policy`.

    Raises:
        BridgeError: The trace does not fit the policy; the code is `trace_mismatch`.
    """
    atol = checked_atol(atol)
    trace = fit(trace, policy.checker, policy.spec)
    actions, raw = policy.spec.actions, RawOutputs(policy, trace)
    results = [
        ActionComparison(
            action, expected, np.empty_like(expected), *np.zeros((2, len(trace)), bool)
        )
        for action, expected in zip(actions, trace.actions.values(), strict=True)
    ]
    for block in blocks(policy, trace):
        for result in results:
            action, actual = result.action, block.results[result.action.name].astype(float)
            differs = np.asarray(misses(action, result.expected[block.rows], actual, atol).any(1))
            tied = np.zeros_like(differs)
            if action.space.branches and differs.any():
                steps = block.standalone(trace, differs)
                if scores := raw.on(steps).scores(action, actual[differs]):
                    tied[differs] = ties_by_scores(scores, action, steps.actions[action.name], atol)
                elif atol:
                    tied[differs] = ties_by_jitter(policy, steps, action)
            result.actual[block.rows] = actual
            result.differs[block.rows], result.tied[block.rows] = differs & ~tied, tied
        if progress:
            progress(len(block.rows))
    return Comparison(trace, tuple(results), atol)
