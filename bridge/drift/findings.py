"""What `drift` concludes, for people and for programs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bridge.drift.faults import Cause
from bridge.drift.numbering import SpaceEntry

_MOST_NAMED = 8


@dataclass(frozen=True)
class DriftFinding:
    """A cause, and where it lies.

    Attributes:
        details: Further keys for the JSON, such as `factor`.
    """

    cause: Cause
    entries: Sequence[SpaceEntry]
    explanation: str
    details: dict[str, Any] = field(default_factory=dict)

    def to_document(self) -> dict[str, Any]:
        return {
            "cause": self.cause,
            "fields": [entry.field for entry in self.entries],
            "labels": {entry.field: entry.label for entry in self.entries if entry.label},
            "explanation": self.explanation,
            **self.details,
        }


def listed(things: Sequence[object]) -> str:
    """`a, b and c`, cut short if there are many."""
    names = [str(thing) for thing in things[:_MOST_NAMED]]
    if len(things) > _MOST_NAMED:
        names.append(f"{len(things) - _MOST_NAMED} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
