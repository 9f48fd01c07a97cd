"""From a game's trace, and a healthy one if there is one, to the cause of their difference."""

from dataclasses import dataclass
from typing import Any

from bridge.drift.conclusions import Conclusion, named
from bridge.drift.images import judge_image
from bridge.drift.judging import Judgement, judge_motion
from bridge.drift.numbering import Numbering
from bridge.drift.playthrough import Playthrough
from bridge.drift.ranges import LEAST_STEPS, Ranges, judge_ranges
from bridge.drift.wording import wrong_size
from bridge.errors import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.normalizers import normalizers_inside
from bridge.policy import Policy
from bridge.traces import Trace


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What is wrong with a game, if anything.

    Attributes:
        findings: One for the numbers and one for each image, where they have a fault.
    """

    numbering: Numbering
    game: Playthrough
    reference: Playthrough | None
    ranges: Ranges
    judgement: Judgement
    findings: list[Conclusion]

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def finding(self) -> Conclusion | None:
        return self.findings[0] if self.findings else None

    @property
    def alternatives(self) -> list[Conclusion]:
        """Other causes that fit nearly as well, best first."""
        return self.judgement.alternatives if self.finding is self.judgement.finding else []

    @property
    def headline(self) -> str:
        if self.finding:
            return f"Drift. Cause: {self.finding.cause}"
        against = "against the reference" if self.reference else "with no reference"
        return f"No drift found in {self.ranges.steps:,} steps, {against}"

    @property
    def reasons(self) -> list[str]:
        return [
            *([self.finding.explanation] if self.finding else []),
            *(f"Or else, {f.cause}: {f.explanation}" for f in self.alternatives),
            *(f"Also, {f.cause}: {f.explanation}" for f in self.findings[1:]),
        ]

    @property
    def notes(self) -> list[str]:
        """What is worth knowing, and no fault by itself."""
        numbers, ranges, notes = self.numbering.numbers, self.ranges, []
        blamed = set(self.finding.entries if self.finding else ())
        if rows := [row for row in ranges.constants if numbers[row] not in blamed]:
            values = [f"{numbers[row]} at {ranges.lowest[row]:g}" for row in rows]
            notes.append(f"Constant throughout: {named(values)}.")
        if rows := sorted(ranges.outside.nonzero()[0].tolist(), key=lambda r: -ranges.outside[r]):
            spans = [
                f"{numbers[row]} ({ranges.lowest[row]:.3g} to {ranges.highest[row]:.3g})"
                for row in rows
            ]
            notes.append(f"Outside their space at times: {named(spans)}.")
        return notes + self.judgement.limits

    @property
    def lines(self) -> list[str]:
        return [f"{self.headline}.", *self.reasons, *(f"note: {note}" for note in self.notes)]

    def to_document(self) -> dict[str, Any]:
        numbers, ranges = self.numbering.numbers, self.ranges
        return {
            "ok": self.ok,
            **(self.finding.to_document() if self.finding else {"cause": None, "fields": []}),
            "alternatives": [finding.to_document() for finding in self.alternatives],
            "others": [finding.to_document() for finding in self.findings[1:]],
            "constants": [numbers[row].field for row in ranges.constants],
            "outside": [numbers[row].field for row in ranges.outside.nonzero()[0]],
            "steps": ranges.steps,
            "notes": self.notes,
        }


def diagnose(policy: Policy, trace: Trace, reference: Trace | None = None) -> Diagnosis:
    """Only the policy's names, spaces and statistics are read: its actions play no part.

    Raises:
        BridgeError: A trace is not one for this policy, or is too short to compare.
    """
    spec, numbering = policy.spec, Numbering(policy.spec)
    game, healthy = Playthrough.of(trace, spec, numbering, exact=False), None
    ranges = Ranges.of(game, numbering)
    if reference is None:
        judgement = _judge_alone(policy, numbering, game, ranges)
    else:
        try:
            healthy = Playthrough.of(reference, spec, numbering, exact=True)
        except BridgeError as error:
            raise BridgeError(f"the reference: {error}", error.code) from None
        judgement = (
            judge_motion(numbering, game, ranges, healthy) if numbering.numbers else Judgement()
        )
    of_images = [
        judge_image(name, space, game.images[name], healthy.images[name] if healthy else None)
        for name, space in numbering.images.items()
    ]
    findings = sorted(
        filter(None, [judgement.finding, *of_images]), key=lambda f: f.cause == "unknown"
    )
    if not findings and ranges.steps < LEAST_STEPS:
        raise BridgeError(
            f"the trace: expected at least {LEAST_STEPS} steps, to call a game healthy, got "
            f"{ranges.steps}. Record for longer."
        )
    return Diagnosis(numbering, game, healthy, ranges, judgement, findings)


def _judge_alone(
    policy: Policy, numbering: Numbering, game: Playthrough, ranges: Ranges
) -> Judgement:
    model = policy.model if isinstance(policy, LocalPolicy) else None
    normalizers = normalizers_inside(model, policy.spec)
    limit = (
        f"With no reference{'' if normalizers else ' and no statistics'}, most faults cannot show. "
        "Give a healthy game's trace with --reference."
    )
    finding = wrong_size(game.surplus, numbering) or judge_ranges(
        game, ranges, numbering, normalizers
    )
    return Judgement(finding, limits=[limit])
