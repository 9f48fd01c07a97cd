"""Warnings about a Spec that is valid, but probably holds a slip made in editing it by hand."""

import itertools
from collections import Counter
from collections.abc import Iterator

from bridge.errors import listing
from bridge.spec.actions import Action
from bridge.spec.inputs import ObservationInput
from bridge.spec.spec import Spec


def action_slips(spec: Spec) -> list[str]:
    """A warning for each likely mistake in how actions are read from the outputs."""
    slips = [slip for action in spec.actions for slip in _slips_in(action)]
    for first, second in itertools.combinations(spec.actions, 2):
        if first.output == second.output and (shared := set(first.columns) & set(second.columns)):
            slips.append(
                f"actions {first.name!r} and {second.name!r} both read column {min(shared)} of "
                f"{first.output!r}. Give each its own columns."
            )
    return slips


def likely_slips(spec: Spec) -> list[str]:
    """The warnings of `action_slips`, and those about states and observations."""
    slips = action_slips(spec)
    for one, other in itertools.combinations(spec.state_inputs, 2):
        if one.output and one.output == other.output:
            slips.append(
                f"states {one.name!r} and {other.name!r} are both fed from the output "
                f"{one.output!r}. Give each its own."
            )
    ports = [port for port in spec.inputs if isinstance(port, ObservationInput)]
    fed = {part.observation for port in ports for part in port.parts}
    slips += [
        f"observation {name!r} feeds no input, so it is ignored. Add it to an input's parts, or "
        "remove it."
        for name in spec.source_spaces
        if name not in fed
    ]
    return slips


def _slips_in(action: Action) -> Iterator[str]:
    for reading in dict.fromkeys([action.reading, action.earliest]):
        if twice := [column for column, count in Counter(reading.columns).items() if count > 1]:
            yield (
                f"action {action.name!r} reads column {listing(twice)} of {reading.output!r} "
                "twice. List each column once."
            )
        rules = reading.rules
        if "rescale" in rules and "tanh" in rules[rules.index("rescale") :]:
            yield (
                f"action {action.name!r} has 'rescale' before 'tanh', so it ends between -1 and 1 "
                "whatever its bounds. Put 'tanh' first."
            )
