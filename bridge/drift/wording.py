"""A fault in the words of the game's developer."""

import math

from bridge.drift.columns import Columns, Entry
from bridge.drift.faults import Fault
from bridge.drift.findings import Finding, named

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


def describe(fault: Fault, columns: Columns) -> Finding:
    if fault.cause == "period":
        return _period(fault.amount, columns.decision_period)
    if fault.is_in_actions:
        return _of_actions(fault, columns)
    entries = [columns.numbers[row] for row in fault.rows]
    subject, them = f"The game gives {named(entries)}", "it" if len(entries) == 1 else "them"
    amount = float(f"{fault.amount:.3g}")
    if fault.cause == "scale":
        unit = unit_of(amount)
        text = f"{subject} times {amount:g}{f': {unit}' if unit else ''}. Divide {them} by that."
        return Finding("scale", entries, text, {"factor": amount, "unit": unit})
    if fault.cause == "offset":
        text = f"{subject} {abs(amount):g} too {'high' if amount > 0 else 'low'}. Check the origin."
        return Finding("offset", entries, text, {"offset": amount})
    if fault.cause == "sign":
        return Finding("sign", entries, f"{subject} negated. Check which way the axis points.")
    sent_as = {
        entry.field: columns.numbers[s].field
        for entry, s in zip(entries, fault.sources, strict=True)
    }
    return Finding("order", entries, _order(fault, columns), {"sent_as": sent_as})


def wrong_size(surplus: dict[str, int], columns: Columns, row: int | None = None) -> Finding | None:
    """For a vector with a number too many or too few; `row` is the place, if it is known."""
    if not surplus:
        return None
    name, extra = next(iter(surplus.items()))
    size, entries = len(columns.keys[name]), [] if row is None else [columns.numbers[row]]
    where = "With --reference, drift finds the place."
    if entries:
        where = (
            f"It leaves out {entries[0]}." if extra < 0 else f"The extra one is at {entries[0]}."
        )
    text = f"The game gives {name} {size + extra} numbers, where the policy takes {size}. {where}"
    return Finding("order", entries, text)


def _order(fault: Fault, columns: Columns) -> str:
    first, last = columns.numbers[fault.rows[0]], columns.numbers[fault.rows[-1]]
    if len(fault.rows) == 2:
        return f"The game swaps {first} and {last}."
    if abs(shift := fault.shift) == 1:
        misplaced = "It has what belongs in {} as {}"
        ends_a_key = fault.rows[-1] + 1 == columns.keys[last.name].stop
        if shift > 0:
            other = f"inserts a number before {first}" if ends_a_key else None
            moved, how = misplaced.format(last, first.field), "late"
        else:
            other = f"leaves out {first}" if ends_a_key else None
            moved, how = misplaced.format(first, last.field), "early"
        if other and len(fault.rows) > 3:
            return f"The game {other}, so the numbers up to {last} come one place {how}."
        return (
            f"The game has {first} to {last} out of order. {moved}, and the rest one place {how}."
        )
    moves = [
        f"{columns.numbers[r]} as {columns.numbers[s].field}" for r, s in fault.source_of.items()
    ]
    return f"The game sends {named(moves)}."


def _of_actions(fault: Fault, columns: Columns) -> Finding:
    controls = list(dict.fromkeys(map(columns.control_of, fault.rows)))
    entries: list[Entry] = [control.entry for control in controls]
    if fault.cause == "action_sign":
        text = f"The game applies {named(entries)} the wrong way round. Negate it there."
    elif len(controls) == 1:
        choices = [row - controls[0].rows.start for row in fault.rows]
        text = f"The game mixes up the choices {named(choices)} of {entries[0]}, counted from 0."
    else:
        entry_of = {row: columns.control_of(row).entry for row in fault.rows}
        moves = (
            f"{entry_of[s]} where {entry_of[row]} belongs" for row, s in fault.source_of.items()
        )
        text = f"The game applies {named(list(dict.fromkeys(moves)))}."
    return Finding(fault.cause, entries, text)


def _period(ratio: float, decision_period: int | None) -> Finding:
    ratio = float(f"{ratio:.2g}")
    trained = f" Training decided every {decision_period} ticks." if decision_period else ""
    text = (
        f"The game goes about {ratio:g} times as far between decisions as the reference."
        f"{trained} Check the decision period (action repeat) and the physics ticks a second."
    )
    return Finding("period", [], text, {"factor": ratio})
