"""A fault in the words of the game's developer."""

import math

from bridge.drift.faults import Fault
from bridge.drift.findings import DriftFinding, listed
from bridge.drift.numbering import Numbering, SpaceEntry
from bridge.drift.playthrough import Playthrough

# How many of the first unit make one of the second.
_UNITS = (
    (180 / math.pi, "degrees", "radians"),
    (100, "centimetres", "metres"),
    (1000, "milliseconds or millimetres", "seconds or metres"),
    (3.28084, "feet", "metres"),
    (255, "bytes from 0 to 255", "fractions"),
)
_UNIT_TOLERANCE = 0.04


def unit_of(factor: float) -> str | None:
    """Such as "degrees for radians", if the factor is near enough to that."""
    for ratio, small, large in _UNITS:
        for exact, given, wanted in ((ratio, small, large), (1 / ratio, large, small)):
            if abs(factor / exact - 1) < _UNIT_TOLERANCE:
                return f"{given} for {wanted}"
    return None


def describe(fault: Fault, numbering: Numbering) -> DriftFinding:
    if fault.cause == "period":
        return _period(fault.amount, numbering.decision_period)
    if fault.is_in_actions:
        return _of_actions(fault, numbering)
    entries = [numbering.numbers[row] for row in fault.rows]
    subject, them = f"The game gives {listed(entries)}", "it" if len(entries) == 1 else "them"
    amount = float(f"{fault.amount:.3g}")
    if fault.cause == "scale":
        unit = unit_of(amount)
        text = f"{subject} times {amount:g}{f': {unit}' if unit else ''}. Divide {them} by that."
        return DriftFinding("scale", entries, text, {"factor": amount, "unit": unit})
    if fault.cause == "offset":
        text = f"{subject} {abs(amount):g} too {'high' if amount > 0 else 'low'}. Check the origin."
        return DriftFinding("offset", entries, text, {"offset": amount})
    if fault.cause == "sign":
        return DriftFinding("sign", entries, f"{subject} negated. Check which way the axis points.")
    sent_as = {
        entry.field: numbering.numbers[s].field
        for entry, s in zip(entries, fault.sources, strict=True)
    }
    return DriftFinding("order", entries, _order(fault, numbering), {"sent_as": sent_as})


def wrong_size(game: Playthrough, row: int | None = None) -> DriftFinding | None:
    """For a vector with a number too many or too few; `row` is the place, if it is known."""
    if not game.surplus:
        return None
    name, extra = next(iter(game.surplus.items()))
    numbering = game.numbering
    size, entries = len(numbering.places[name]), [] if row is None else [numbering.numbers[row]]
    where = "With --reference, drift finds the place."
    if entries:
        where = (
            f"It leaves out {entries[0]}." if extra < 0 else f"The extra one is at {entries[0]}."
        )
    text = f"The game gives {name} {size + extra} numbers, where the policy takes {size}. {where}"
    return DriftFinding("order", entries, text)


def _order(fault: Fault, numbering: Numbering) -> str:
    first, last = numbering.numbers[fault.rows[0]], numbering.numbers[fault.rows[-1]]
    if len(fault.rows) == 2:
        return f"The game swaps {first} and {last}."
    if abs(shift := fault.shift) == 1:
        misplaced = "It has what belongs in {} as {}"
        is_at_the_end = fault.rows[-1] + 1 == numbering.places[last.name].stop
        if shift > 0:
            other = f"inserts a number before {first}" if is_at_the_end else None
            moved, how = misplaced.format(last, first.field), "late"
        else:
            other = f"leaves out {first}" if is_at_the_end else None
            moved, how = misplaced.format(first, last.field), "early"
        if other and len(fault.rows) > 3:
            return f"The game {other}, so the numbers up to {last} come one place {how}."
        return (
            f"The game has {first} to {last} out of order. {moved}, and the rest one place {how}."
        )
    moves = [
        f"{numbering.numbers[r]} as {numbering.numbers[s].field}"
        for r, s in fault.source_of.items()
    ]
    return f"The game sends {listed(moves)}."


def _of_actions(fault: Fault, numbering: Numbering) -> DriftFinding:
    controls = list(dict.fromkeys(map(numbering.control_of, fault.rows)))
    entries: list[SpaceEntry] = [control.entry for control in controls]
    if fault.cause == "action_sign":
        text = f"The game applies {listed(entries)} the wrong way round. Negate it there."
    elif len(controls) == 1:
        choices = [row - controls[0].rows.start for row in fault.rows]
        text = f"The game mixes up the choices {listed(choices)} of {entries[0]}, counted from 0."
    else:
        entry_of = {row: numbering.control_of(row).entry for row in fault.rows}
        moves = (
            f"{entry_of[s]} where {entry_of[row]} belongs" for row, s in fault.source_of.items()
        )
        text = f"The game applies {listed(list(dict.fromkeys(moves)))}."
    return DriftFinding(fault.cause, entries, text)


def _period(ratio: float, decision_period: int | None) -> DriftFinding:
    ratio = float(f"{ratio:.2g}")
    trained = f" Training decided every {decision_period} ticks." if decision_period else ""
    text = (
        f"The game goes about {ratio:g} times as far between decisions as the reference."
        f"{trained} Check the decision period (action repeat) and the physics ticks a second."
    )
    return DriftFinding("period", [], text, {"factor": ratio})
