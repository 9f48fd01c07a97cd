"""Cutting a graph's outputs into named actions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

from msgspec.structs import replace

from bridge.errors import BridgeError, listing
from bridge.models import Port
from bridge.readers.arguments import (
    ACTION_SPACE,
    NEEDS_NONE,
    TRAINED_SPACE,
    Leaves,
    describe,
    is_continuous,
    wrong_actions,
)
from bridge.spec import (
    Action,
    Box,
    Categorical,
    Columns,
    Edit,
    Expose,
    MultiBinary,
    Normal,
    Output,
    Reading,
    Rule,
    Sampling,
    Space,
    Unavailable,
)

NO_SPREAD = Unavailable("the export holds the mean but not its spread")
NO_SCORES = Unavailable("the export holds the choice but not its probabilities")
Q_VALUES = Unavailable("the export holds Q-values, which are not probabilities")
LOGITS = Categorical()


@dataclass(frozen=True)
class Decoded:
    """The actions in one output, and the edits that they rely on."""

    output: Output
    actions: tuple[Action, ...]
    edits: tuple[Edit, ...] = ()

    def with_spread(self, tensor: str, *edits: Edit, is_std: bool = False) -> "Decoded":
        """The same means, whose log_std, or else std, lies in the same columns of `tensor`."""

        def sampled(action: Action) -> Action:
            spread = Columns(tensor, action.columns)
            return replace(action, sampling=Normal(std=spread) if is_std else Normal(spread))

        return Decoded(self.output, tuple(map(sampled, self.actions)), edits)

    def with_scores(self, scores: Expose | None, sampling: Sampling = LOGITS) -> "Decoded":
        """The same choices, whose masks and noise apply to `scores`, if those were found."""
        if scores is None:
            return self
        # Only a sigmoid gives a switch one score; any other choice of two has two.
        rule: Rule = "threshold" if scores.op == "Sigmoid" else "argmax"
        return Decoded(self.output, scored(self.actions, scores.name, sampling, rule), (scores,))


def scored(
    choices: Sequence[Action], tensor: str, sampling: Sampling = LOGITS, rule: Rule = "argmax"
) -> tuple[Action, ...]:
    """`choices`, whose masks and noise apply to scores that lie side by side in `tensor`."""
    places = cut(raw_width(action.space, rule) for action in choices)
    return tuple(
        replace(action, inner=Reading(tensor, columns, (rule,)), sampling=sampling)
        for action, columns in zip(choices, places, strict=True)
    )


def cut(widths: Iterable[int]) -> Iterator[tuple[int, ...]]:
    """The columns of pieces that lie side by side."""
    columns = count()
    return (tuple(islice(columns, width)) for width in widths)


def columns_of(output: Output, leaves: Leaves, sizes: Sequence[int]) -> list[tuple[int, ...]]:
    """The columns of each action, whose `sizes` must fill the output."""
    if sum(sizes) != output.width:
        raise BridgeError(
            f"{ACTION_SPACE}: {describe(leaves)} would take {sum(sizes)} numbers, but the output "
            f"{output.name!r} has {output.width}. {TRAINED_SPACE}"
        )
    return list(cut(sizes))


def pair_outputs(
    ports: Sequence[Port], leaves: Leaves, *, by_position: bool = True
) -> list[tuple[Port, Leaves]]:
    """The actions that each output holds: by name, or all in one, or else `by_position`."""
    if {port.name for port in ports} == set(leaves):
        return [(port, {port.name: leaves[port.name]}) for port in ports]
    if len(ports) == 1:
        return [(ports[0], leaves)]
    if len(ports) != len(leaves) or not by_position:
        raise BridgeError(
            f"{ACTION_SPACE}: expected a Dict with one member for each of the outputs "
            f"{', '.join(map(str, ports))}{'' if by_position else ', under its name'}, got "
            f"{listing(leaves)}. List every action."
        )
    return [(port, {name: leaves[name]}) for port, name in zip(ports, leaves, strict=True)]


def continuous_actions(
    leaves: Leaves, output: Output, sampling: Sampling, rules: tuple[Rule, ...] = ()
) -> Decoded:
    """An output that the file itself shows to be continuous, cut into the Boxes of `leaves`."""
    check_continuous(leaves, output)
    return raw_actions(output, leaves, rules, spread=sampling)


def check_continuous(leaves: Leaves, output: Output) -> None:
    sizes = [space.size for space in leaves.values()]
    if sum(sizes) != output.width or not all(map(is_continuous, leaves.values())):
        raise wrong_actions(f"float Boxes of {output.width} numbers in all", leaves, NEEDS_NONE)


def raw_actions(
    output: Output,
    leaves: Leaves,
    box_rules: tuple[Rule, ...] = (),
    *,
    spread: Sampling = NO_SPREAD,
    scores: Sampling = LOGITS,
    switches: Rule = "threshold",
) -> Decoded:
    """A last layer's results: means for a Box, and scores for a choice or for `switches`."""

    def action(name: str, space: Space, columns: tuple[int, ...]) -> Action:
        if isinstance(space, Box):
            return Action(name, space, output.name, columns, box_rules, sampling=spread)
        rule = switches if isinstance(space, MultiBinary) else "argmax"
        return Action(name, space, output.name, columns, (rule,), sampling=scores)

    columns = columns_of(output, leaves, [raw_width(s, switches) for s in leaves.values()])
    return Decoded(output, tuple(map(action, leaves, leaves.values(), columns)))


def raw_width(space: Space, switches: Rule = "threshold") -> int:
    is_single = isinstance(space, Box) or (isinstance(space, MultiBinary) and switches != "argmax")
    return space.size if is_single else sum(space.branches)


def finished_actions(output: Output, leaves: Leaves, spread: Sampling = NO_SPREAD) -> Decoded:
    """Numbers and choices that need no rule."""

    def action(name: str, space: Space, columns: tuple[int, ...]) -> Action:
        sampling = NO_SCORES if space.branches else spread
        return Action(name, space, output.name, columns, sampling=sampling)

    columns = columns_of(output, leaves, [space.size for space in leaves.values()])
    return Decoded(output, tuple(map(action, leaves, leaves.values(), columns)))
