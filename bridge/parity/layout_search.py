"""Working out how to read an unknown model from the actions that its trainer recorded."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError, warn_user
from bridge.loading import Resolved, described_by
from bridge.local_policy import LocalPolicy
from bridge.models import OnnxModel, Port, open_model
from bridge.parity.causes import action_order, both_orders, observation_order
from bridge.parity.comparison import compare
from bridge.parity.evidence import OWN_ACTIONS
from bridge.parity.fitting import fit
from bridge.parity.fixing import OVERRIDES
from bridge.parity.replay import perturbed, replay, tiled
from bridge.parity.search import CauseSearch, unless_refused, without_warnings
from bridge.parity.tolerance import DEFAULT_ATOL, misses
from bridge.parity.verdict import judge
from bridge.readers.arguments import ACTION_SPACE
from bridge.readers.layout import BOX_RULES, Layout, read_layout
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.statistics import with_statistics
from bridge.readers.structure import widths
from bridge.spec import Box, NamedSpaces
from bridge.traces import OWN_SOURCE, Trace, read_trace

# No kind here tells std from log_std: a deterministic trace cannot, so the graph decides that.
_KINDS = ("means-logits", "finished", "means-spreads-logits")
_ORDER_TESTS = (
    action_order.keys_or_columns,
    observation_order.between_observations,
    both_orders.keys,
)
_SEARCHED_STEPS = 512
_MOST_LAYOUTS = 400
# Two readings are compared on the trace's observations plus noise of this many deviations.
_SCATTERS = (0.5, 1, 3, 10, 100)


@dataclass(frozen=True)
class KnownLayout:
    """The parts of a `Layout` that the user gave. The rest is searched for."""

    kind: str | None = None
    box_rule: str | None = None
    outputs: Sequence[str] = ()
    state: Sequence[tuple[str, str]] = ()


class _Interpretation(NamedTuple):
    """One reading of the model. `reordering` says how it departs from the spaces' own order."""

    layout: Layout
    policy: LocalPolicy
    reordering: str = ""

    def __str__(self) -> str:
        layout = self.layout
        flags = [f"--layout {layout.kind}"]
        flags += [f"--box-rule {layout.box_rule}"] if layout.box_rule else []
        flags += [f"--output {name}" for name in layout.outputs]
        flags += [f"--state {before}={after}" for before, after in layout.state]
        return " ".join(flags) + (", in another order" if self.reordering else "")


def resolve_by_trace(
    path: Path, given: LoadArguments, trace_path: Path, known: KnownLayout | None = None
) -> Resolved:
    """The one reading of the model that gives the trace's actions at every step.

    Raises:
        BridgeError: None does, or two do that would act differently elsewhere.
    """
    model, trace = open_model(path), read_trace(trace_path)
    if not isinstance(model, OnnxModel):
        raise BridgeError(f"{path}: --trace describes ONNX files, and this one is TFLite.")
    if given.actions is None:
        raise BridgeError(f"--trace needs {ACTION_SPACE}, since a trace does not show the bounds.")
    if trace.source == OWN_SOURCE:
        warn_user(OWN_ACTIONS)
    given = _named_as_in(trace, model, given)
    with without_warnings():
        tried = _readings(model, given, trace, known or KnownLayout())
        fitting = _fitting(tried, trace)
        if not fitting:
            raise _none_fits(tried, trace, trace_path)
        # Some exporters pass a placeholder through, which needs no memory to be carried.
        best, *others = sorted(fitting, key=lambda reading: len(reading.layout.state))
        if rivals := [other for other in others if not _act_alike(best, other, trace)]:
            raise BridgeError(
                f"{trace_path}: expected one reading of {path} to give its actions, got several "
                f"that act differently on other observations:\n"
                + "".join(f"  {reading}\n" for reading in (best, *rivals[:5]))
                + "Add the flags of the right one, or record a longer trace, with actions at their "
                "bounds."
            )
    if not any(np.ptp(column.astype(float), axis=0).any() for column in trace.actions.values()):
        raise BridgeError(
            f"{trace_path}: expected actions that vary, got the same at every step, which proves "
            "no reading. Record a longer trace."
        )
    note = f"All {len(trace):,} steps of {trace_path.name} are reproduced by {best}."
    if best.reordering:
        note += f" {best.reordering} {OVERRIDES}"
    spec = best.policy.spec
    noted = spec.replace(assumptions=(note, *spec.assumptions))
    return Resolved(model, noted, f"--trace {trace_path}")


def _named_as_in(trace: Trace, model: OnnxModel, given: LoadArguments) -> LoadArguments:
    """Name a bare space as the trace does. Observations that match no input become Boxes."""

    def renamed(spaces: NamedSpaces | None, names: list[str]) -> NamedSpaces | None:
        if spaces and spaces.is_bare and len(names) == 1:
            return NamedSpaces.bare(names[0], *spaces.leaves.values())
        return spaces

    observations = renamed(given.observations, list(trace.observations))
    if not (observations or trace.observations.keys() <= {port.name for port in model.inputs}):
        observations = NamedSpaces({k: Box(v.shape[1:]) for k, v in trace.observations.items()})
    actions = renamed(given.actions, list(trace.actions))
    return replace(given, observations=observations, actions=actions)


def _readings(
    model: OnnxModel, given: LoadArguments, trace: Trace, known: KnownLayout
) -> list[_Interpretation]:
    """Each layout that the model and the trace have the shapes for."""

    def resolved(layout: Layout, arguments: LoadArguments) -> Resolved:
        spec = read_layout(model, replace(arguments, statistics=None), layout)
        if arguments.statistics:
            spec = with_statistics(spec, arguments.statistics, model)
        return Resolved(model, spec, "a layout")

    readings, refusals = {}, []
    layouts = list(itertools.islice(_layouts(model, given, trace, known), _MOST_LAYOUTS + 1))
    if len(layouts) > _MOST_LAYOUTS:
        raise BridgeError(
            f"{model.path}: expected at most {_MOST_LAYOUTS} ways to read it, got more. Narrow "
            "them with --output, --state or --layout."
        )
    # With no layout of the right width, the reader's refusal says what the widths are.
    for layout in layouts or [Layout(known.kind or _KINDS[0], "none", known.outputs, known.state)]:
        try:
            spec = described_by(partial(resolved, layout), given).spec
            if (key := (spec.actions, spec.inputs)) not in readings:
                policy = LocalPolicy(model, spec)
                fit(trace.take(slice(1)), policy.checker, spec)
                readings[key] = _Interpretation(layout, policy)
        except BridgeError as error:
            refusals.append(error)
    if not readings:
        raise refusals[0]
    return list(readings.values())


def _layouts(
    model: OnnxModel, given: LoadArguments, trace: Trace, known: KnownLayout
) -> Iterator[Layout]:
    assert given.actions
    spaces, names = given.actions.leaves.values(), [port.name for port in model.outputs]
    sizes = dict(zip(names, widths(model, names), strict=True))
    has_box = any(isinstance(space, Box) for space in spaces)
    rules = [known.box_rule] if known.box_rule or not has_box else list(BOX_RULES)
    for state in [known.state] if known.state else _state_pairings(model, trace, sizes):
        free = [name for name in names if name not in dict(state).values()]
        for kind in [known.kind] if known.kind else _KINDS:
            needed = sum(map(Layout(kind).width, spaces))
            # Any output of the right width would pass for the spreads, so look in one output only.
            most = 2 * len(spaces) if known.kind else 1 if "spreads" in kind else len(spaces)
            subsets = (s for n in range(most) for s in itertools.combinations(free, n + 1))
            fitting = (
                subset for subset in subsets if sum(map(sizes.__getitem__, subset)) == needed
            )
            choices = (order for subset in fitting for order in itertools.permutations(subset))
            for outputs in [known.outputs] if known.outputs else choices:
                yield from (Layout(kind, rule, outputs, state) for rule in rules)


def _state_pairings(
    model: OnnxModel, trace: Trace, sizes: dict[str, int]
) -> Iterator[tuple[tuple[str, str], ...]]:
    """Each way to carry outputs into inputs of their size."""

    def sources(port: Port) -> list[str | None]:
        return [*(o.name for o in model.outputs if _size(port) in (sizes[o.name], _size(o))), None]

    others = [port for port in model.inputs if port.name not in trace.observations]
    for outputs in itertools.product(*map(sources, others)):
        pairs = tuple((port.name, name) for port, name in zip(others, outputs, strict=True) if name)
        if len({name for _, name in pairs}) == len(pairs) < len(model.inputs):
            yield pairs


def _size(port: Port) -> int:
    """How many numbers it has for one agent, wherever its batch axis lies."""
    return math.prod(length or 1 for length in port.shape)


def _fitting(readings: Sequence[_Interpretation], trace: Trace) -> list[_Interpretation]:
    """Those that give every recorded action: as they are, or failing that in another order."""
    start, searches = trace.take(slice(_SEARCHED_STEPS)), []
    for reading in readings:
        with unless_refused():
            comparison = compare(reading.policy, start)
            searches.append(
                (reading, CauseSearch(reading.policy, start, DEFAULT_ATOL, comparison, {}))
            )
    if found := [reading for reading, search in searches if search.reproduces(trace)]:
        return found
    for test in _ORDER_TESTS:
        for reading, search in searches:
            if (finding := next(test(search), None)) and finding.fix:
                policy = LocalPolicy(reading.policy.model, finding.fix)
                if search.reproduces(trace, policy):
                    found.append(_Interpretation(reading.layout, policy, finding.explanation))
        if found:
            break
    return found


def _act_alike(one: _Interpretation, other: _Interpretation, trace: Trace) -> bool:
    """Whether two readings agree far beyond the trace, as a clip and a rescale to ±1 do."""
    random, spec = np.random.default_rng(0), one.policy.spec
    steps = replace(trace.take(slice(_SEARCHED_STEPS // 4)), reset=None, state=None)
    copies = tiled(fit(steps, one.policy.checker, spec), len(_SCATTERS))

    def scattered(column: Array) -> Array:
        noise = (random.normal(size=column.shape).T * np.repeat(_SCATTERS, len(steps))).T
        return np.asarray(column + noise * (column.std(axis=0) + 0.1))

    copies = perturbed(copies, scattered)
    try:
        ours, theirs = replay(one.policy, copies), replay(other.policy, copies)
    except BridgeError:
        return False
    return not any(
        misses(a, ours[a.name], theirs[a.name], DEFAULT_ATOL).any() for a in spec.actions
    )


def _none_fits(tried: Sequence[_Interpretation], trace: Trace, trace_path: Path) -> BridgeError:
    start = trace.take(slice(_SEARCHED_STEPS))

    def distance(reading: _Interpretation) -> float:
        try:
            return sum(
                float(result.errors.mean()) for result in compare(reading.policy, start).actions
            )
        except BridgeError:
            return math.inf

    closest = min(tried, key=distance)
    verdict = judge(closest.policy, trace)
    return BridgeError(
        "\n".join(
            [
                f"{trace_path}: expected a reading of the model to give its actions, and none of "
                f"{len(tried)} does. The closest is {closest}: {verdict.summary}.",
                *verdict.reasons,
                "Record the trainer's deterministic actions beside raw observations, and give any "
                "normaliser that stayed outside the graph with --statistics.",
            ]
        )
    )
