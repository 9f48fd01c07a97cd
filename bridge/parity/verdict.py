"""A comparison with its explanation, in words and as JSON."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bridge.errors import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.normalizers import Normalizers, normalizers_by_origin
from bridge.parity.comparison import ActionComparison, Comparison, compare
from bridge.parity.diagnosis import diagnose
from bridge.parity.evidence import out_of_range, patterns, warnings_for
from bridge.parity.fitting import MISMATCH
from bridge.parity.precision import describe_precision
from bridge.parity.replay import StartStage
from bridge.parity.search import CauseSearch, Finding, without_warnings
from bridge.parity.tolerance import DEFAULT_ATOL, is_continuous
from bridge.policy import Policy
from bridge.traces import Trace

_STEPS_LISTED = 100


@dataclass(frozen=True, eq=False)
class Verdict:
    """Whether a policy matches a trace, and if not, why.

    Attributes:
        comparison: None if the trace has the wrong shapes or types, and the finding says why.
        evidence: Leads for a reader, where the cause is unknown.
        warnings: What the trace cannot prove.
    """

    trace: Trace
    atol: float
    summary: str
    comparison: Comparison | None
    finding: Finding | None
    evidence: list[str]
    warnings: list[str]
    is_rounded: bool = False

    @property
    def ok(self) -> bool:
        return self.comparison is not None and self.comparison.ok

    @property
    def cause(self) -> str | None:
        """None for a match, and "unknown" for a difference that no fault reproduces."""
        return None if self.ok else self.finding.cause if self.finding else "unknown"

    @property
    def explanation(self) -> str | None:
        if self.finding:
            return self.finding.explanation
        return None if self.ok else "No known fault reproduces the whole trace."

    @property
    def reasons(self) -> list[str]:
        """The cause and what to do about it, a line each; none for a match."""
        if self.ok:
            return []
        leads = (
            [f"  {self.finding.advice}"] if self.finding else [f"  - {e}" for e in self.evidence]
        )
        return [f"cause: {self.cause}", f"  {self.explanation}", *leads]

    def to_document(self) -> dict[str, Any]:
        comparison = self.comparison
        return {
            "ok": self.ok,
            "cause": self.cause,
            "summary": self.summary,
            "explanation": self.explanation,
            "advice": self.finding.advice if self.finding else None,
            "fields": list(self.finding.fields) if self.finding else [],
            "fixable": bool(self.finding and self.finding.fix),
            "evidence": self.evidence,
            "warnings": self.warnings,
            "rounded": self.is_rounded,
            "atol": self.atol,
            "steps": len(self.trace),
            "differences": int(comparison.differs.sum()) if comparison else None,
            "near_ties": comparison.near_ties if comparison else None,
            "max_error": comparison.max_error if comparison else None,
            "actions": list(map(_action_document, comparison.actions if comparison else ())),
        }


def judge(
    policy: Policy,
    trace: Trace,
    atol: float = DEFAULT_ATOL,
    *,
    normalizers: Normalizers | None = None,
    start_stage: StartStage = lambda words, steps: lambda done: None,
) -> Verdict:
    """Compare, and explain any difference.

    Raises:
        BridgeError: The trace does not fit the policy, and no known fault accounts for that.
    """
    comparison, mismatch, finding, clues = None, None, None, []
    statistics = {"the statistics of --vec-normalize": normalizers} if normalizers else {}
    model = policy.model if isinstance(policy, LocalPolicy) else None
    statistics |= normalizers_by_origin(model, policy.spec)
    try:
        progress = start_stage(f"Replaying {len(trace):,} steps", len(trace))
        comparison = compare(policy, trace, atol, progress=progress)
        trace = comparison.trace
    except BridgeError as error:
        if error.code != MISMATCH:
            raise
        mismatch = error
    if not (comparison and comparison.ok):
        start_stage("Looking for the cause", None)
        with without_warnings():
            search = CauseSearch(policy, trace, atol, comparison, statistics)
            confirming = partial(start_stage, "Confirming it on every step", len(trace))
            finding, clues = diagnose(search, confirming), search.clues
    if mismatch and not finding:
        raise mismatch
    cautions, evidence = warnings_for(policy, trace), []
    precision = describe_precision(policy.spec, trace)
    if precision and not (finding and finding.cause == "rounding"):
        cautions.append(f"The trace's {precision}, so it cannot show finer differences.")
    if comparison and not finding:
        far = out_of_range(policy.spec, trace, statistics)
        if comparison.ok:
            cautions += far
        else:
            evidence = [*far, *dict.fromkeys(clues), *patterns(comparison)]
    summary = comparison.summary if comparison else str(mismatch).split(". ")[0].rstrip(".")
    return Verdict(trace, atol, summary, comparison, finding, evidence, cautions, bool(precision))


def _action_document(result: ActionComparison) -> dict[str, Any]:
    return {
        "name": result.action.name,
        "differences": int(result.differs.sum()),
        "differing_steps": np.flatnonzero(result.differs)[:_STEPS_LISTED].tolist(),
        "near_ties": int(result.tied.sum()),
        "near_tie_steps": np.flatnonzero(result.tied)[:_STEPS_LISTED].tolist(),
        "max_error": float(result.errors.max()) if is_continuous(result.action) else None,
    }
