"""How RLlib lays spaces out, on both of its API stacks."""

import math

from bridge.models import Port
from bridge.readers.actions import LOGITS, Decoded, columns_of
from bridge.readers.arguments import Leaves, is_categorical, is_continuous, wrong_actions
from bridge.readers.observations import Wiring, row_shape, wire_joined, wire_lone
from bridge.spec import Action, Box, Columns, Group, NamedSpaces, Normal, Output, Rule, Space


def sorted_keys(spaces: NamedSpaces) -> list[str]:
    """The leaves with every Dict's keys sorted; a Tuple's members stay in place."""

    def place(name: str) -> list[str]:
        keys = name.split("/")
        return [
            key.zfill(9) if Group("/".join(keys[:depth]), "tuple") in spaces.groups else key
            for depth, key in enumerate(keys)
        ]

    return sorted(spaces.leaves, key=place)


def wire_flattened(port: Port, given: NamedSpaces | None) -> Wiring:
    """One input that takes the whole observation, with its keys joined in sorted order."""
    if given is None or (len(given.leaves) == 1 and len(row_shape(port)) != 1):
        return wire_lone(port, given)
    return wire_joined(port, math.prod(row_shape(port)), given, sorted_keys(given))


def unsquashing(space: Box) -> tuple[Rule, ...]:
    """What `normalize_actions` does to a mean."""
    return ("rescale", "clip") if space.is_bounded else ()


def distribution_width(space: Space) -> int:
    return sum(space.branches) or 2 * space.size


def check_trainable(leaves: Leaves) -> None:
    if not all(is_continuous(space) or is_categorical(space) for space in leaves.values()):
        raise wrong_actions("what RLlib can train (float Box, Discrete and MultiDiscrete)", leaves)


def distribution_inputs(output: Output, leaves: Leaves) -> Decoded:
    """Action after action: a Box has its means and then its log_std, and a choice its logits."""
    check_trainable(leaves)

    def action(name: str, space: Space, columns: tuple[int, ...]) -> Action:
        if not isinstance(space, Box):
            return Action(name, space, output.name, columns, ("argmax",), sampling=LOGITS)
        means, spread = columns[: space.size], Normal(Columns(output.name, columns[space.size :]))
        return Action(name, space, output.name, means, unsquashing(space), sampling=spread)

    places = columns_of(output, leaves, list(map(distribution_width, leaves.values())))
    return Decoded(output, tuple(map(action, leaves, leaves.values(), places)))
