"""The network's outputs before the rules turn them into actions: means, logits and scores."""

from collections.abc import Sequence

import numpy as np

from bridge.arrays import Array, NamedArrays
from bridge.errors import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.lowering.evaluation import run_rules
from bridge.parity.replay import replay
from bridge.policy import Policy
from bridge.spec import Action, Expose, Extra, Reading, Rule, Space
from bridge.traces import Trace

# The operators with which a graph may finish a choice, and the rule that each stands for.
_DECIDING: dict[str, Rule] = {"ArgMax": "argmax", "Sigmoid": "threshold", "Greater": "threshold"}


class RawOutputs:
    """A policy's raw numbers over one fitted trace. A server or a compiled file shows none."""

    def __init__(self, policy: Policy, trace: Trace) -> None:
        self._policy, self._trace = policy, trace
        self._variants: dict[tuple[object, ...], LocalPolicy] = {}
        self._outputs: NamedArrays | None = None
        self._exposed: dict[Expose, Array | None] = {}

    def on(self, trace: Trace) -> "RawOutputs":
        """The same for another trace, without building the graphs again."""
        other = RawOutputs(self._policy, trace)
        other._variants = self._variants
        return other

    def output(self, name: str) -> Array | None:
        """One of the outputs that actions are read from, as `[steps, width]`."""
        if self._outputs is None:
            readings = (r for a in self._policy.spec.actions for r in (a.reading, a.earliest))
            self._outputs = self._read(sorted({reading.output for reading in readings}))
        return self._outputs.get(name)

    def numbers(self, reading: Reading) -> Array | None:
        """The columns of `reading`, before its rules."""
        output = self.output(reading.output)
        return None if output is None else output[:, reading.columns]

    def before_rules(self, action: Action) -> Array | None:
        """The numbers that the action's rules alone finish; None if it has steps as well."""
        return None if action.steps else self.numbers(action.reading)

    def before(self, op: str, output: str) -> tuple[Expose, Array] | None:
        """An edit that exposes the input of the last `op` nodes before `output`, and its values."""
        edit = Expose(f"{output}/before_{op.lower()}", op, "input", output)
        if edit not in self._exposed:
            self._exposed[edit] = self._read([edit.name], edit).get(edit.name)
        values = self._exposed[edit]
        return None if values is None else (edit, values)

    def scores(self, action: Action, actual: Array) -> list[Array] | None:
        """For each branch, the score of each choice: `[steps, n]`, with -inf where masked."""
        reading, mask = action.earliest, self._trace.masks.get(action.name)
        if reading.has_scores:
            numbers = self.numbers(reading)
            return None if numbers is None else _branch_scores(numbers, action.space, mask)
        for op, rule in _DECIDING.items():
            if (numbers := self._inner_numbers(action, op, rule)) is None:
                continue
            # The nodes were found by type alone, so check that they make the policy's choices.
            if np.array_equal(run_rules(numbers, (rule,), action.space, mask), actual):
                return _branch_scores(numbers, action.space, mask)
        return None

    def _inner_numbers(self, action: Action, op: str, rule: Rule) -> Array | None:
        if not (found := self.before(op, action.output)):
            return None
        actions = [a for a in self._policy.spec.actions if a.output == action.output]
        widths = {
            column: n if rule == "argmax" else 1
            for other in actions
            for column, n in zip(other.columns, other.space.branches, strict=False)
        }
        owners = np.repeat(sorted(widths), [widths[column] for column in sorted(widths)])
        is_switch = set(action.space.branches) == {2}
        if len(owners) != found[1].shape[1] or (rule == "threshold" and not is_switch):
            return None
        return np.hstack([found[1][:, owners == column] for column in action.columns])

    def _read(self, outputs: Sequence[str], *edits: Expose) -> NamedArrays:
        policy = self._policy
        if not isinstance(policy, LocalPolicy):
            return {}
        extras = tuple(Extra(str(index), name) for index, name in enumerate(outputs))
        try:
            if (key := (*outputs, *edits)) not in self._variants:
                spec = policy.spec.replace(extras=extras, edits=(*policy.spec.edits, *edits))
                self._variants[key] = LocalPolicy(policy.model, spec)
            values = replay(self._variants[key], self._trace, extras=[e.name for e in extras])
        except BridgeError:
            return {}
        return {extra.output: values[extra.name] for extra in extras}


def _branch_scores(numbers: Array, space: Space, mask: Array | None) -> list[Array]:
    """Scores split by branch. A switch that is one number scores 0 for off and itself for on."""
    if numbers.shape[1] != sum(space.branches):
        numbers = np.stack([np.zeros_like(numbers), numbers], axis=2).reshape(len(numbers), -1)
    if mask is not None:
        numbers = np.where(mask, numbers, -np.inf)
    return np.split(numbers, np.cumsum(space.branches)[:-1], axis=1)


def gaps_to_best(scores: list[Array], choices: Array, space: Space) -> Array:
    """How far each of `choices`, `[steps, branches]`, scores below the best of its branch."""
    gaps = []
    for branch, chosen in zip(scores, (choices - space.starts).T, strict=True):
        is_chosen = chosen[:, None] == np.arange(branch.shape[1])
        gaps.append(branch.max(axis=1) - np.where(is_chosen, branch, -np.inf).max(axis=1))
    return np.column_stack(gaps)
