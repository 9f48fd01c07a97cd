"""The table of rules. Each class is one: its checks, its nodes and its words for `inspect`.

A rule is applied to several actions at once, concatenated, since every node adds to the latency.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError, listing
from bridge.noise import Distribution
from bridge.spec.nodes import Nodes, V
from bridge.spec.spaces import Box, Space

Rule = Literal["tanh", "rescale", "clip", "argmax", "threshold", "one_hot"]

_LOWEST = np.array(np.finfo(np.float32).min, np.float32)


class BoxRule(ABC):
    """A rule for a float Box. `words` may name one entry's `{bounds}`."""

    words: str
    since = 1
    needs_bounds = False

    @abstractmethod
    def lower(self, nodes: Nodes[V], numbers: V, lows: Array, highs: Array) -> V: ...


class _TanhRule(BoxRule):
    words = "tanh"

    def lower(self, nodes: Nodes[V], numbers: V, lows: Array, highs: Array) -> V:
        return nodes.elementwise("Tanh", numbers)


class _RescaleRule(BoxRule):
    words = "rescaled to {bounds}"
    needs_bounds = True

    def lower(self, nodes: Nodes[V], numbers: V, lows: Array, highs: Array) -> V:
        return nodes.add(nodes.multiply(numbers, (highs - lows) / 2), (highs + lows) / 2)


class _ClipRule(BoxRule):
    words = "clipped to {bounds}"

    def lower(self, nodes: Nodes[V], numbers: V, lows: Array, highs: Array) -> V:
        return nodes.clip(numbers, lows, highs)


class ChoiceRule(ABC):
    """A rule for a discrete space, which takes at most one.

    Attributes:
        noise: The noise that, added to logits, makes the rule sample from them (as in Gumbel-max).
        reads_scores: Whether its numbers rank the choices, as masks and noise need.
        since: The sidecar format that brought it.
    """

    noise: Distribution
    reads_scores = True
    since = 1

    @abstractmethod
    def width(self, space: Space) -> int:
        """How many columns it reads. Refuses a space that it cannot decide."""

    @abstractmethod
    def mask(self, nodes: Nodes[V], scores: V, allowed: V) -> V:
        """Scores by which no masked choice can win."""

    @abstractmethod
    def lower(self, nodes: Nodes[V], scores: V, branches: Sequence[int]) -> V:
        """Each branch's choice, counted from 0."""

    @abstractmethod
    def words(self, choices: range) -> list[tuple[str, str]]:
        """The role and the rule of each column of one branch."""


class _ArgmaxRule(ChoiceRule):
    """The best choice of each branch; the first wins a tie."""

    noise = "gumbel"

    def width(self, space: Space) -> int:
        return sum(space.branches)

    def mask(self, nodes: Nodes[V], scores: V, allowed: V) -> V:
        # An allowed choice must win even if its own score is minus infinity.
        above_masked = nodes.elementwise("Max", scores, np.asarray(_LOWEST / 2, np.float32))
        return nodes.elementwise("Where", allowed, above_masked, _LOWEST)

    def lower(self, nodes: Nodes[V], scores: V, branches: Sequence[int]) -> V:
        # One ArgMax serves all branches. Short ones are padded with their first score, and the
        # padding never wins, since a tie goes to the first.
        starts, places = np.cumsum([0, *branches[:-1]])[:, None], np.arange(max(branches))
        table = nodes.take(scores, starts + places * (places < np.array(branches)[:, None]))
        return nodes.along("ArgMax", table, 1).reshape((len(branches),))

    def words(self, choices: range) -> list[tuple[str, str]]:
        return [(f"score for choice {choice}", "the highest wins") for choice in choices]


class _OneHotRule(_ArgmaxRule):
    """The graph outputs a one-hot vector. It ranks no other choice, so it cannot be masked."""

    reads_scores = False
    since = 2

    def words(self, choices: range) -> list[tuple[str, str]]:
        return [(f"mark for choice {choice}", "the marked one is taken") for choice in choices]


class _ThresholdRule(ChoiceRule):
    """The second of two choices, if its one score is above 0."""

    noise = "logistic"

    def width(self, space: Space) -> int:
        if set(space.branches) != {2}:
            raise BridgeError(f"threshold decides between two choices, got {space}.")
        return space.size

    def mask(self, nodes: Nodes[V], scores: V, allowed: V) -> V:
        may_be_off, may_be_on = (nodes.take(allowed, range(s, allowed.size, 2)) for s in (0, 1))
        scores = nodes.elementwise("Where", may_be_off, scores, -_LOWEST)
        return nodes.elementwise("Where", may_be_on, scores, _LOWEST)

    def lower(self, nodes: Nodes[V], scores: V, branches: Sequence[int]) -> V:
        return nodes.elementwise("Greater", scores, np.zeros((), np.float32), dtype=bool)

    def words(self, choices: range) -> list[tuple[str, str]]:
        return [("score", f"{choices[1]} if above 0, else {choices[0]}")]


BOX_RULES: dict[Rule, BoxRule] = {
    "tanh": _TanhRule(),
    "rescale": _RescaleRule(),
    "clip": _ClipRule(),
}
CHOICE_RULES: dict[Rule, ChoiceRule] = {
    "argmax": _ArgmaxRule(),
    "threshold": _ThresholdRule(),
    "one_hot": _OneHotRule(),
}


def width_read(rules: Sequence[Rule], space: Space) -> int:
    """How many columns `rules` make an action of `space` from. Refuses rules that cannot."""
    if not isinstance(space, Box):
        if len(rules) > 1 or not CHOICE_RULES.keys() >= set(rules):
            raise BridgeError(
                f"{space} takes the rule {listing(CHOICE_RULES)} or none, got {listing(rules)}."
            )
        return CHOICE_RULES[rules[0]].width(space) if rules else space.size
    allowed = sorted(BOX_RULES) if space.array_dtype.kind == "f" else []
    for rule in rules:
        if rule not in allowed:
            raise BridgeError(f"{space} takes the rules {listing(allowed)}, got {listing(rules)}.")
        if BOX_RULES[rule].needs_bounds and not space.is_bounded:
            raise BridgeError(f"{rule} needs finite bounds, got {space}. Give them.")
    return space.size


def lower_rules(nodes: Nodes[V], numbers: V, rules: Sequence[Rule], spaces: Sequence[Space]) -> V:
    """The actions of `spaces`, flat and side by side, from their `numbers`."""
    boxes = [space for space in spaces if isinstance(space, Box)]
    for rule in rules:
        if boxes:
            lows = np.concatenate([box.lows for box in boxes])
            highs = np.concatenate([box.highs for box in boxes])
            numbers = BOX_RULES[rule].lower(nodes, numbers, lows, highs)
        else:
            branches = [n for space in spaces for n in space.branches]
            numbers = CHOICE_RULES[rule].lower(nodes, numbers, branches)
            if any(starts := [start for space in spaces for start in space.starts]):
                numbers = nodes.add(nodes.cast(numbers, np.int64), starts)
    return numbers
