"""Putting a reader's findings together as a Spec."""

from collections.abc import Iterable, Sequence
from typing import Any

from bridge.readers.actions import Decoded
from bridge.readers.observations import Wiring
from bridge.spec import Edit, Input, NamedSpaces, Observation, Spec


def assemble(
    exporter: str,
    wiring: Wiring,
    spaces: NamedSpaces,
    decoded: Sequence[Decoded],
    assumptions: Iterable[str],
    *,
    other_inputs: Iterable[Input] = (),
    last_edits: Iterable[Edit] = (),
    **fields: Any,
) -> Spec:
    """The Spec, with its actions in the order of `spaces`. `fields` are further ones of its own."""
    actions = {action.name: action for part in decoded for action in part.actions}
    return Spec(
        exporter=exporter,
        observations=tuple(Observation(*leaf) for leaf in wiring.spaces.leaves.items()),
        inputs=(*wiring.inputs, *other_inputs),
        outputs=tuple(part.output for part in decoded),
        actions=tuple(actions[name] for name in spaces.leaves),
        edits=(*dict.fromkeys(edit for part in decoded for edit in part.edits), *last_edits),
        observation_groups=wiring.spaces.groups,
        action_groups=spaces.groups,
        assumptions=(*assumptions, *wiring.assumptions),
        **fields,
    )
