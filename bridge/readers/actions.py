"""Cutting a graph's outputs into named actions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel, Port
from bridge.readers.arguments import ACTION_SPACE, describe, is_continuous
from bridge.readers.structure import nearest, source, widths
from bridge.spec import (
    Action,
    Box,
    Categorical,
    Edit,
    Expose,
    MultiBinary,
    Output,
    Rule,
    Sampling,
    Space,
    Unavailable,
)

Leaves = Mapping[str, Space]

NO_SPREAD = Unavailable("the export holds the mean but not its spread")
NO_SCORES = Unavailable("the export holds the choice but not its probabilities")
Q_VALUES = Unavailable("the export holds Q-values, which are not probabilities")
TRAINED_SPACE = "Give the space that the policy was trained on."
LOGITS = Categorical()


@dataclass(frozen=True)
class Decoded:
    """The actions in one output, and the edits that they rely on."""

    output: Output
    actions: tuple[Action, ...]
    edits: tuple[Edit, ...] = ()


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
        raise BridgeError(
            f"{ACTION_SPACE}: expected float Boxes of {output.width} numbers in all, got "
            f"{describe(leaves)}. Correct it, or leave it out: this file needs none."
        )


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


def chosen_indices(
    model: OnnxModel, output: Output, leaves: Leaves, sampling: Sampling = LOGITS
) -> Decoded:
    """Indices that the graph chooses itself. Masks and noise reach the scores before the choice."""
    if any(isinstance(space, Box | MultiBinary) for space in leaves.values()):
        raise BridgeError(
            f"{ACTION_SPACE}: expected a space for indices (Discrete or MultiDiscrete), which the "
            f"output {output.name!r} holds, got {describe(leaves)}. {TRAINED_SPACE}"
        )
    columns_of(output, leaves, [space.size for space in leaves.values()])
    return finished_choices(
        output, leaves, scores_behind(model, output, leaves, "ArgMax"), sampling
    )


def scores_behind(model: OnnxModel, output: Output, leaves: Leaves, op: str) -> Expose | None:
    """The inputs of the last nodes of type `op`, if there is one for each branch of `leaves`."""
    nodes = nearest(model, op, output.name)
    branches = [size for space in leaves.values() for size in space.branches]
    if len(nodes) != len(branches):
        return None
    if (sizes := widths(model, [node.input[0] for node in nodes])) != branches:
        raise BridgeError(
            f"{ACTION_SPACE}: expected choices of the sizes {sizes}, which the graph chooses "
            f"among for {output.name!r}, got {describe(leaves)}. {TRAINED_SPACE}"
        )
    # torch takes the mode of the probabilities; masks and noise need the logits before them.
    if all(source(model, node.input[0]).op_type == "Softmax" for node in nodes):
        op = "Softmax"
    return Expose(f"{output.name}_scores", op, "input", output.name)


def finished_choices(
    output: Output, leaves: Leaves, scores: Expose | None, sampling: Sampling = LOGITS
) -> Decoded:
    """Choices or switches that need no rule, with the `scores` behind them if those were found."""
    places = columns_of(output, leaves, [space.size for space in leaves.values()])
    # Only a sigmoid gives a switch one score; any other choice of two has two.
    switches: Rule = "threshold" if scores and scores.op == "Sigmoid" else "argmax"
    width = sum(raw_width(space, switches) for space in leaves.values())
    raw = raw_actions(Output(scores.name if scores else "", width), leaves, switches=switches)
    actions = tuple(
        Action(a.name, a.space, output.name, own, inner=a.reading, sampling=sampling)
        if scores
        else Action(a.name, a.space, output.name, own, sampling=NO_SCORES)
        for a, own in zip(raw.actions, places, strict=True)
    )
    return Decoded(output, actions, (scores,) if scores else ())
