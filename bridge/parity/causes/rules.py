"""clip, tanh and rescale: a step on the way from the network to a Box, missing or extra."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from msgspec.structs import replace as changed

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.parity.causes.rule_changes import RuleChange, Rules, edits, fitted_rescales
from bridge.parity.search import Cause, CauseSearch, Finding
from bridge.parity.tolerance import apart, is_continuous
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
class _Source:
    """Numbers that `rules` turn into the policy's action, and where a Spec can read them."""

    numbers: Array
    rules: Rules
    reading: Reading | None = None
    expose: Expose | None = None
    width: int = 0


@dataclass(frozen=True, eq=False)
class _Change:
    action: Action
    source: _Source
    edit: RuleChange
    words: str


def clip_tanh_or_rescale(search: CauseSearch) -> Finding | None:
    """Name a rule only if it accounts for every action that differs."""
    if not (search.differing and all(map(is_continuous, search.differing))):
        return None
    found = [_changes(search, action) for action in search.differing]
    for action, changes in zip(search.differing, found, strict=True):
        changes.update(_borrowed(search, action, found) if not changes else {})
    for cause, advice in _ADVICE.items():
        if all(cause in changes for changes in found):
            chosen = [changes[cause] for changes in found]
            explanation = " ".join(
                f"Action {change.action.name!r}: {change.words}." for change in chosen
            )
            return Finding(
                cause,
                explanation,
                advice,
                search.verified(partial(_spec_with, search.spec, chosen)),
            )
    search.clues += [
        f"Action {change.action.name!r} alone is explained: {change.words}."
        for changes in found
        for change in itertools.islice(changes.values(), 1)
    ]
    return None


def _changes(search: CauseSearch, action: Action) -> dict[Cause, _Change]:
    """For each cause, the simplest change that turns this action into the recorded one."""
    box, recorded = action.space, search.trace.actions[action.name]
    if not (isinstance(box, Box) and search.actual):
        return {}
    actual = search.actual[action.name]
    found: dict[Cause, _Change] = {}
    if (
        action.limits
        and not action.steps
        and (numbers := search.raw.numbers(action.reading)) is not None
    ):
        edit = RuleChange(
            "clip", action.rules, box, "the trace's side does not clip it to its `limits`"
        )
        if _gives(search, numbers, edit, recorded):
            source = _Source(numbers, action.rules, action.reading)
            return {"clip": _Change(action, source, edit, edit.words)}
    for source in (*_readable(search, action, box, actual), *_finished(box, actual)):
        for edit in edits(source.numbers, source.rules, box, recorded, search.atol):
            if edit.cause not in found and _gives(search, source.numbers, edit, recorded):
                words = f"the trace's side {edit.words}"
                found[edit.cause] = _Change(action, source, edit, words)
    # If the policy's extra rule is hidden in its graph, apply that rule to the trace instead.
    for source in _finished(box, recorded) if not found else ():
        for edit in edits(source.numbers, source.rules, box, actual, search.atol):
            clips = edit.limits or "clip" in edit.rules
            if clips and _stops_at_a_bound(recorded, actual, edit.limits or edit.box):
                continue
            if edit.cause not in found and _gives(search, source.numbers, edit, actual):
                words = f"the policy, unlike the trace's side, {edit.words}"
                found[edit.cause] = _Change(action, source, edit, words)
    if "clip" in found and not found["clip"].source.reading:
        found["clip"] = _before_a_scaled_clip(search, found["clip"], box) or found["clip"]
    return found


def _stops_at_a_bound(recorded: Array, actual: Array, box: Box) -> bool:
    """Whether the trace mostly rests on a bound that it also passes, so that it does clip there."""
    for bound, sign in ((box.lows, -1), (box.highs, 1)):
        is_clipped = np.isclose(actual, bound, rtol=0, atol=1e-6)
        beyond = is_clipped & (sign * (recorded - bound) > 1e-6)
        passes, rests = beyond.sum(axis=0), (is_clipped & ~beyond).sum(axis=0)
        if ((passes > 0) & (rests > passes)).any():
            return True
    return False


def _borrowed(
    search: CauseSearch, action: Action, found: list[dict[Cause, _Change]]
) -> dict[Cause, _Change]:
    """Try another action's bounds, for one that varies too little to fit its own."""
    numbers, recorded = search.raw.numbers(action.reading), search.trace.actions[action.name]
    for change in (change for changes in found for change in changes.values()):
        edit, other = change.edit, change.edit.limits or change.edit.box
        bounds = other.low, other.high
        if (
            numbers is not None
            and not action.steps
            and not any(isinstance(bound, tuple) for bound in bounds)
        ):
            box = Box(action.space.array_shape, *bounds)
            if edit.limits and isinstance(action.space, Box):
                edit = edit._replace(box=action.space, limits=box)
            else:
                edit = edit._replace(box=box)
            if _gives(search, numbers, edit, recorded):
                source = _Source(numbers, action.rules, action.reading)
                return {edit.cause: _Change(action, source, edit, change.words)}
    return {}


def _gives(search: CauseSearch, numbers: Array, edit: RuleChange, wanted: Array) -> bool:
    return not any(
        apart(wanted[rows], edit.finish(numbers[rows]), search.atol).any()
        for rows in (slice(_FIRST_LOOK), slice(None))
    )


def _readable(search: CauseSearch, action: Action, box: Box, actual: Array) -> list[_Source]:
    """The action's own numbers, and those before a Tanh or a Clip inside the graph."""
    if action.steps:
        return []
    numbers = search.raw.numbers(action.reading)
    sources = [] if numbers is None else [_Source(numbers, action.rules, action.reading)]
    for op, rule in _GRAPH_STEPS.items():
        chains: list[Rules] = [(rule, *action.rules)]
        if box.is_bounded:
            chains.append((rule, "rescale"))
        source = _inside(search, action, op)
        for position, chain in enumerate(chains):
            if source and _gives(search, source.numbers, RuleChange(rule, chain, box, ""), actual):
                # Where the graph itself rescales, other bounds are best written in its place.
                sources.insert(0 if position else len(sources), replace(source, rules=chain))
                break
    return sources


def _inside(search: CauseSearch, action: Action, op: str) -> _Source | None:
    found, output = search.raw.before(op, action.output), search.raw.output(action.output)
    if found is None or output is None or found[1].shape != output.shape:
        return None
    expose, values = found
    reading = Reading(expose.name, action.columns)
    return _Source(values[:, action.columns], (), reading, expose, values.shape[1])


def _finished(box: Box, values: Array) -> Iterator[_Source]:
    """Finished actions as they are, and as they were before a rescale. No Spec can read these."""
    yield _Source(values, ())
    if box.is_bounded and (box.highs > box.lows).all() and (box.low, box.high) != (-1, 1):
        yield _Source((values - box.lows) / (box.highs - box.lows) * 2 - 1, ("rescale",))


def _before_a_scaled_clip(search: CauseSearch, change: _Change, box: Box) -> _Change | None:
    """A graph may clip and then scale, as to +-3 and by a third. Read before both, and scale."""
    recorded = search.trace.actions[change.action.name]
    if source := _inside(search, change.action, "Clip"):
        for bounds in fitted_rescales(source.numbers, recorded, box, search.atol):
            edit = RuleChange("clip", ("rescale",), bounds, "")
            if _gives(search, source.numbers, edit, recorded):
                return _Change(change.action, source, edit, change.words)
    return None


def _with_last_steps(action: Action, edit: RuleChange) -> Action:
    """Rules come before an action's steps, so a further rescale or clip must be a step too."""
    box, steps = edit.box, list(action.steps)
    for rule in edit.rules:
        if rule == "rescale":
            half_widths, middles = (box.highs - box.lows) / 2, (box.highs + box.lows) / 2
            steps.append(Scale(tuple(half_widths.tolist()), tuple(middles.tolist())))
        elif rule == "clip":
            steps.append(Clip(box.low, box.high))
    return changed(action, steps=tuple(steps))


def _spec_with(spec: Spec, changes: list[_Change]) -> Spec:
    actions = {action.name: action for action in spec.actions}
    outputs, exposed = {output.name: output for output in spec.outputs}, list(spec.edits)
    for change in changes:
        source, action = change.source, change.action
        if action.steps:
            actions[action.name] = _with_last_steps(action, change.edit)
            continue
        if source.reading is None:
            raise BridgeError("no sidecar can reach these numbers")
        if source.expose and source.expose not in exposed:
            exposed.append(source.expose)
        if source.expose:
            outputs[source.expose.name] = Output(source.expose.name, source.width)
        # Noise is added to the numbers that are read, so it is right only if they are the means.
        reads_means = bool(source.expose) == bool(action.inner)
        is_lost = isinstance(action.sampling, Normal) and not reads_means
        actions[action.name] = changed(
            action,
            space=changed(change.edit.box, labels=labels_of(action.space)),
            output=source.reading.output,
            rules=change.edit.rules,
            limits=change.edit.limits,
            inner=None,
            sampling=Unavailable("parity --fix changed its rules") if is_lost else action.sampling,
        )
    return spec.replace(
        actions=tuple(actions.values()), outputs=tuple(outputs.values()), edits=tuple(exposed)
    )
