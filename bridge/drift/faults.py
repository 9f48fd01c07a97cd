"""What a game can do wrong, and how to undo it."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bridge.drift.motion import Motion

Cause = Literal[
    "scale", "offset", "sign", "stuck", "order", "period", "action_order", "action_sign", "unknown"
]


@dataclass(frozen=True)
class Fault:
    """One thing that the game may be doing wrong.

    Attributes:
        rows: The observed numbers at fault; for the causes `action_*`, the action rows.
        amount: The game's factor or offset; for `period`, its time between decisions over the
            reference's.
        sources: For an order, where the trace has what belongs in each of `rows`.
    """

    cause: Cause
    rows: tuple[int, ...] = ()
    amount: float = -1.0
    sources: tuple[int, ...] = ()

    @classmethod
    def reordering(cls, cause: Cause, source_of: dict[int, int]) -> "Fault":
        moved = sorted(row for row, source in source_of.items() if row != source)
        return cls(cause, tuple(moved), sources=tuple(source_of[row] for row in moved))

    @classmethod
    def rotation(cls, rows: range, shift: int) -> "Fault":
        """The trace has each of `rows` this many places too late, and the last at the front."""
        sources = (rows[(place + shift) % len(rows)] for place in range(len(rows)))
        return cls.reordering("order", dict(zip(rows, sources, strict=True)))

    @property
    def is_in_actions(self) -> bool:
        return self.cause in ("action_order", "action_sign")

    @property
    def source_of(self) -> dict[int, int]:
        return dict(zip(self.rows, self.sources, strict=True))

    @property
    def shift(self) -> int:
        """For an order that rotates neighbours: how many places too late the trace has them."""
        rows = range(self.rows[0], self.rows[-1] + 1)
        distance = self.sources[0] - rows.start
        distance = min(distance, distance - len(rows), key=abs)
        return distance if self == Fault.rotation(rows, distance) else 0

    def then(self, other: "Fault") -> "Fault":
        """This order and then another, as one."""
        first, second = self.source_of, other.source_of
        return Fault.reordering(
            self.cause, first | {row: first.get(source, source) for row, source in second.items()}
        )

    def undo(self, motion: Motion) -> Motion:
        """The motion as it would have been recorded without this fault."""
        if self.cause == "period":
            midway, half = (motion.before + motion.after) / 2, motion.change / (2 * self.amount)
            return replace(motion, before=midway - half, after=midway + half)
        rows, undone = list(self.rows), {}
        for part in ("actions",) if self.is_in_actions else ("before", "after", "starts"):
            values = undone[part] = getattr(motion, part).copy()
            if self.sources:
                values[rows] = values[list(self.sources)]
            elif self.cause == "offset":
                values[rows] -= np.float32(self.amount)
            else:
                values[rows] /= np.float32(self.amount)
        return replace(motion, **undone)
