"""clip, tanh and rescale: a step on the way from the network to a Box, missing or extra."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace as changed

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.parity.causes.rule_changes import (
    RuleChange,
    Rules,
    before_rescale,
    fitted_rescales,
    rule_changes,
)
from bridge.parity.search import Cause, CauseSearch, Finding
from bridge.parity.tolerance import apart
from bridge.spec import Action, Box, Clip, Expose, Normal, Output, Reading, Scale, Spec, Unavailable
from bridge.spec.labels import labels_of

_ADVICE: dict[Cause, str] = {
    "clip": "Clip once, at the bounds of training. The policy's actions are finished, so the game "
    "needs no clamp of its own; if the bounds are wrong, give the action space of training.",
    "tanh": "Apply tanh as often as training did: once for SAC, TD3 and other squashed policies, "
    "otherwise never. The policy's actions are finished, so the game should add none.",
    "rescale": "Rescale once, from -1..1 to the bounds of training. The policy's actions are "
    "finished; if the bounds are wrong, give the action space of training.",
}
_GRAPH_STEPS: dict[str, Literal["tanh", "clip"]] = {"Tanh": "tanh", "Clip": "clip"}
_FIRST_LOOK = 256


@dataclass(frozen=True, eq=False)
class _RuleInput:
    """Numbers that `rules` turn into the policy's action, and where a Spec can read them."""

    numbers: Array
    rules: Rules
    reading: Reading | None = None
    expose: Expose | None = None
    width: int = 0


class _Repair(NamedTuple):
    """A change of rules that turns the numbers of `source` into the recorded action."""

    source: _RuleInput
    change: RuleChange


_Repairs = dict[Cause, _Repair]


def clip_tanh_or_rescale(search: CauseSearch) -> Iterator[Finding]:
    """Name a rule only if it accounts for every action that differs."""
    if not search.has_only_numbers:
        return
    found = {action.name: _repairs(search, action) for action in search.differing}
    for action in search.differing:
        found[action.name] = found[action.name] or _borrow_bounds(search, action, found.values())
    for cause, advice in _ADVICE.items():
        if all(cause in repairs for repairs in found.values()):
            chosen = {name: repairs[cause] for name, repairs in found.items()}
            explanation = " ".join(f"Action {n!r}: {r.change.words}." for n, r in chosen.items())
            fix = search.verified(partial(_spec_with, search.spec, chosen))
            yield Finding(cause, explanation, advice, fix)
            return
    search.clues += [
        f"Action {name!r} alone is explained: {repair.change.words}."
        for name, repairs in found.items()
        for repair in itertools.islice(repairs.values(), 1)
    ]


def _repairs(search: CauseSearch, action: Action) -> _Repairs:
    """For each cause, the simplest change that turns this action into the recorded one."""
    box = action.space
    assert isinstance(box, Box)
    recorded, actual = search.trace.actions[action.name], search.actual[action.name]
    if action.limits and (own := _own_input(search, action)):
        words = "the trace's side does not clip it to its `limits`"
        if _gives(search, own, unlimited := RuleChange("clip", action.rules, box, words), recorded):
            return {"clip": _Repair(own, unlimited)}
    found: _Repairs = {}

    def keep(source: _RuleInput, change: RuleChange, wanted: Array, subject: str) -> None:
        if change.cause not in found and _gives(search, source, change, wanted):
            worded = change._replace(words=f"{subject} {change.words}")
            found[change.cause] = _Repair(source, worded)

    for source in (*_raw_inputs(search, action, box, actual), *_finished_inputs(box, actual)):
        for change in rule_changes(source.numbers, source.rules, box, recorded, search.atol):
            keep(source, change, recorded, "the trace's side")
    # If the policy's extra rule is hidden in its graph, apply that rule to the trace instead.
    for source in _finished_inputs(box, recorded) if not found else ():
        for change in rule_changes(source.numbers, source.rules, box, actual, search.atol):
            clips = change.limits or "clip" in change.rules
            if not (clips and _stops_at_a_bound(recorded, actual, change.limits or change.box)):
                keep(source, change, actual, "the policy, unlike the trace's side,")
    if (clip := found.get("clip")) and not clip.source.reading:
        found["clip"] = _before_a_scaled_clip(search, action, box, clip.change.words) or clip
    return found


def _stops_at_a_bound(recorded: Array, actual: Array, box: Box) -> bool:
    """Whether the trace mostly stops where the policy clips, so a missing clip is not the fault."""
    for bound, sign in ((box.lows, -1), (box.highs, 1)):
        is_clipped = np.isclose(actual, bound, rtol=0, atol=1e-6)
        beyond = is_clipped & (sign * (recorded - bound) > 1e-6)
        passes, rests = beyond.sum(axis=0), (is_clipped & ~beyond).sum(axis=0)
        if ((passes > 0) & (rests > passes)).any():
            return True
    return False


def _borrow_bounds(search: CauseSearch, action: Action, others: Iterable[_Repairs]) -> _Repairs:
    """Try another action's bounds, for one that varies too little to fit its own."""
    own, recorded = _own_input(search, action), search.trace.actions[action.name]
    for _, change in (repair for repairs in others for repair in repairs.values()):
        other = change.limits or change.box
        if own and not any(isinstance(bound, tuple) for bound in (other.low, other.high)):
            box = Box(action.space.array_shape, other.low, other.high)
            if change.limits and isinstance(action.space, Box):
                change = change._replace(box=action.space, limits=box)
            else:
                change = change._replace(box=box)
            if _gives(search, own, change, recorded):
                return {change.cause: _Repair(own, change)}
    return {}


def _gives(search: CauseSearch, source: _RuleInput, change: RuleChange, wanted: Array) -> bool:
    return not any(
        apart(wanted[rows], change.finish(source.numbers[rows]), search.atol).any()
        for rows in (slice(_FIRST_LOOK), slice(None))
    )


def _own_input(search: CauseSearch, action: Action) -> _RuleInput | None:
    numbers = search.raw.before_rules(action)
    return None if numbers is None else _RuleInput(numbers, action.rules, action.reading)


def _raw_inputs(search: CauseSearch, action: Action, box: Box, actual: Array) -> list[_RuleInput]:
    """The action's own numbers, and those before a Tanh or a Clip inside the graph."""
    if not (own := _own_input(search, action)):
        return []
    sources = [own]
    for op, rule in _GRAPH_STEPS.items():
        chains: list[Rules] = [(rule, *action.rules)]
        if box.is_bounded:
            chains.append((rule, "rescale"))
        source = _input_of_node(search, action, op)
        for position, chain in enumerate(chains):
            if source and _gives(search, source, RuleChange(rule, chain, box, ""), actual):
                # Where the graph itself rescales, other bounds are best written in its place.
                sources.insert(0 if position else len(sources), replace(source, rules=chain))
                break
    return sources


def _input_of_node(search: CauseSearch, action: Action, op: str) -> _RuleInput | None:
    found, output = search.raw.before(op, action.output), search.raw.output(action.output)
    if found is None or output is None or found[1].shape != output.shape:
        return None
    expose, values = found
    reading = Reading(expose.name, action.columns)
    return _RuleInput(values[:, action.columns], (), reading, expose, values.shape[1])


def _finished_inputs(box: Box, values: Array) -> Iterator[_RuleInput]:
    """Finished actions, as they are and with a rescale undone. No output holds these."""
    yield _RuleInput(values, ())
    if box.is_bounded and (box.highs > box.lows).all() and (box.low, box.high) != (-1, 1):
        yield _RuleInput(before_rescale(values, box), ("rescale",))


def _before_a_scaled_clip(
    search: CauseSearch, action: Action, box: Box, words: str
) -> _Repair | None:
    """A graph may clip to +-3 and divide by 3. To drop that clip, read its input and rescale."""
    recorded = search.trace.actions[action.name]
    if source := _input_of_node(search, action, "Clip"):
        for bounds in fitted_rescales(source.numbers, recorded, box, search.atol):
            change = RuleChange("clip", ("rescale",), bounds, words)
            if _gives(search, source, change, recorded):
                return _Repair(source, change)
    return None


def _with_last_steps(action: Action, change: RuleChange) -> Action:
    """Rules come before an action's steps, so a further rescale or clip must be a step too."""
    box, steps = change.box, list(action.steps)
    for rule in change.rules:
        if rule == "rescale":
            half_widths, middles = (box.highs - box.lows) / 2, (box.highs + box.lows) / 2
            steps.append(Scale(tuple(half_widths.tolist()), tuple(middles.tolist())))
        elif rule == "clip":
            steps.append(Clip(box.low, box.high))
    return changed(action, steps=tuple(steps))


def _spec_with(spec: Spec, repairs: dict[str, _Repair]) -> Spec:
    actions = {action.name: action for action in spec.actions}
    outputs, edits = {output.name: output for output in spec.outputs}, dict.fromkeys(spec.edits)
    for name, (source, change) in repairs.items():
        action = actions[name]
        if action.steps:
            actions[name] = _with_last_steps(action, change)
            continue
        if source.reading is None:
            raise BridgeError("no sidecar can reach these numbers")
        if source.expose:
            edits[source.expose] = None
            outputs[source.expose.name] = Output(source.expose.name, source.width)
        # Noise is added to the numbers that are read, so it is right only if they are the means.
        reads_means = bool(source.expose) == bool(action.inner)
        is_lost = isinstance(action.sampling, Normal) and not reads_means
        actions[name] = changed(
            action,
            space=changed(change.box, labels=labels_of(action.space)),
            output=source.reading.output,
            rules=change.rules,
            limits=change.limits,
            inner=None,
            sampling=Unavailable("parity --fix changed its rules") if is_lost else action.sampling,
        )
    return spec.replace(
        actions=tuple(actions.values()), outputs=tuple(outputs.values()), edits=tuple(edits)
    )
