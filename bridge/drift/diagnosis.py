"""From a game's trace, and a healthy one if there is one, to the cause of their difference."""

from dataclasses import dataclass
from typing import Any

from bridge.drift.findings import DriftFinding, listed
from bridge.drift.images import judge_image
from bridge.drift.judging import Judgement, judge_motion
from bridge.drift.playthrough import LEAST_STEPS, Playthrough
from bridge.drift.ranges import judge_ranges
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

    game: Playthrough
    reference: Playthrough | None
    judgement: Judgement
    findings: list[DriftFinding]

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def finding(self) -> DriftFinding | None:
        return self.findings[0] if self.findings else None

    @property
    def alternatives(self) -> list[DriftFinding]:
        """Other causes that fit nearly as well, best first."""
        return self.judgement.alternatives if self.finding is self.judgement.finding else []

    @property
    def headline(self) -> str:
        if self.finding:
            return f"Drift. Cause: {self.finding.cause}"
        against = "against the reference" if self.reference else "with no reference"
        return f"No drift found in {self.game.steps:,} steps, {against}"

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
        game, notes = self.game, []
        numbers = game.numbering.numbers
        blamed = set(self.finding.entries if self.finding else ())
        if rows := [row for row in game.constants if numbers[row] not in blamed]:
            values = [f"{numbers[row]} at {game.lowest[row]:g}" for row in rows]
            notes.append(f"Constant throughout: {listed(values)}.")
        if rows := sorted(game.outside.nonzero()[0].tolist(), key=lambda r: -game.outside[r]):
            spans = [
                f"{numbers[row]} ({game.lowest[row]:.3g} to {game.highest[row]:.3g})"
                for row in rows
            ]
            notes.append(f"Outside their space at times: {listed(spans)}.")
        return notes + self.judgement.limits

    @property
    def lines(self) -> list[str]:
        return [f"{self.headline}.", *self.reasons, *(f"note: {note}" for note in self.notes)]

    def to_document(self) -> dict[str, Any]:
        numbers, game = self.game.numbering.numbers, self.game
        return {
            "ok": self.ok,
            **(self.finding.to_document() if self.finding else {"cause": None, "fields": []}),
            "alternatives": [finding.to_document() for finding in self.alternatives],
            "others": [finding.to_document() for finding in self.findings[1:]],
            "constants": [numbers[row].field for row in game.constants],
            "outside": [numbers[row].field for row in game.outside.nonzero()[0]],
            "steps": game.steps,
            "notes": self.notes,
        }


def diagnose(policy: Policy, trace: Trace, reference: Trace | None = None) -> Diagnosis:
    """Only the policy's names, spaces and statistics are read: its actions play no part.

    Raises:
        BridgeError: A trace is not one for this policy, or is too short to compare.
    """
    game, healthy = Playthrough.of(trace, policy.spec, exact=False), None
    if reference is None:
        judgement = _judge_alone(policy, game)
    else:
        try:
            healthy = Playthrough.of(reference, policy.spec, exact=True)
        except BridgeError as error:
            raise BridgeError(f"the reference: {error}", error.code) from None
        judgement = judge_motion(game, healthy) if game.numbering.numbers else Judgement()
    of_images = [
        judge_image(name, space, game.images[name], healthy.images[name] if healthy else None)
        for name, space in game.numbering.images.items()
    ]
    findings = sorted(
        filter(None, [judgement.finding, *of_images]), key=lambda f: f.cause == "unknown"
    )
    if not findings and game.steps < LEAST_STEPS:
        raise BridgeError(
            f"the trace: expected at least {LEAST_STEPS} steps, to call a game healthy, got "
            f"{game.steps}. Record for longer."
        )
    return Diagnosis(game, healthy, judgement, findings)


def _judge_alone(policy: Policy, game: Playthrough) -> Judgement:
    model = policy.model if isinstance(policy, LocalPolicy) else None
    normalizers = normalizers_inside(model, policy.spec)
    limit = (
        f"With no reference{'' if normalizers else ' and no statistics'}, most faults cannot show. "
        "Give a healthy game's trace with --reference."
    )
    return Judgement(wrong_size(game) or judge_ranges(game, normalizers), limits=[limit])
