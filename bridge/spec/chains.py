"""Every sequence of steps in a Spec, and the slice of the state that each needs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from bridge.errors import BridgeError
from bridge.spec.actions import Action
from bridge.spec.inputs import ObservationInput
from bridge.spec.spaces import Box, Space
from bridge.spec.steps import EncodingStep, RememberingStep

if TYPE_CHECKING:
    from bridge.spec.spec import Spec

StateKey = tuple[str | int, ...]


class Chain(NamedTuple):
    """`steps`, which start from `space`. `where` names them for people, and `key` in the state."""

    steps: tuple[EncodingStep, ...]
    space: Space
    where: str = ""
    key: StateKey = ()

    @property
    def spaces(self) -> list[Space]:
        """What each step is given, and last what comes out. Refuses a step that does not fit."""
        spaces = [self.space]
        for position, step in enumerate(self.steps):
            try:
                spaces.append(Box(step.shape_after(spaces[-1])))
            except BridgeError as error:
                raise BridgeError(f"{self.where}, step {position}: {error}") from None
        return spaces


def part_chains(spec: "Spec", port: ObservationInput) -> list[Chain]:
    spaces = spec.source_spaces
    return [
        Chain(p.steps, spaces[p.observation], f"observation {p.observation!r}", (port.name, index))
        for index, p in enumerate(port.parts)
    ]


def joined_chain(spec: "Spec", port: ObservationInput) -> Chain:
    """The input's own steps. A single part keeps its shape."""
    ends = [chain.spaces[-1] for chain in part_chains(spec, port)]
    joined = ends[0] if len(ends) == 1 else Box((sum(end.size for end in ends),))
    return Chain(port.steps, joined, f"input {port.name!r}", (port.name, "joined"))


def action_chain(action: Action) -> Chain:
    return Chain(action.steps, action.space, f"action {action.name!r}", (action.name, "action"))


def state_layout(spec: "Spec") -> dict[StateKey, int]:
    sizes: dict[StateKey, int] = {(port.name, "input"): port.size for port in spec.state_inputs}
    sizes |= {(f.name, "feedback"): spec.source_spaces[f.name].size for f in spec.feedback}
    for chain in _chains(spec):
        for position, step in enumerate(chain.steps):
            if isinstance(step, RememberingStep):
                sizes[(*chain.key, position)] = step.state_size(chain.spaces[position])
    return sizes


def _chains(spec: "Spec") -> Iterator[Chain]:
    for port in spec.inputs:
        if isinstance(port, ObservationInput):
            yield from part_chains(spec, port)
            if port.steps:
                yield joined_chain(spec, port)
    yield from map(action_chain, spec.actions)
