"""A guess at how the recorded observations must change before the policy takes them.

It is tested as a changed trace, and written for `--fix` as a changed Spec.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError
from bridge.lowering.evaluation import run_steps
from bridge.parity.fitting import flat
from bridge.parity.search import Cause, CauseSearch, Finding
from bridge.spec import (
    Box,
    EncodingStep,
    Observation,
    ObservationInput,
    Part,
    Reorder,
    Reshape,
    Space,
    Spec,
    Transpose,
)
from bridge.spec.labels import labels_of
from bridge.traces import Trace

# By the name of a policy's observation: the recorded ones, with steps, that are joined to make it.
Rewiring = Mapping[str, tuple[Part, ...]]


def try_rewiring(
    search: CauseSearch, rewiring: Rewiring, cause: Cause, explanation: str, advice: str
) -> Iterator[Finding]:
    """The finding, if the policy reproduces the trace when its observations are so made."""
    holds = search.reproduces(rewired_trace(search, rewiring))
    # An integer space refuses a trace of fractions, but a Spec's steps may still produce them.
    is_refused = any(search.spaces[name].array_dtype.kind != "f" for name in rewiring)
    if holds or is_refused:
        fix = search.verified(lambda: rewired_spec(search, rewiring))
        if holds or fix:
            yield Finding(cause, explanation, advice, fix)


def fix_without(search: CauseSearch, kind: type, names: Collection[str]) -> Spec | None:
    """The Spec without these observations' steps of this kind, if that reproduces the trace."""

    def without(part: Part) -> list[Part]:
        steps = (s for s in part.steps if not (isinstance(s, kind) and part.observation in names))
        return [Part(part.observation, tuple(steps))]

    return search.verified(lambda: _with_parts(search.spec, without))


def rewired_trace(search: CauseSearch, rewiring: Rewiring) -> Trace:
    trace, spaces = search.trace, search.spaces
    observations = dict(trace.observations)
    for name, parts in rewiring.items():
        joined = np.hstack(
            [flat(run_steps(trace.observations[p.observation], p.steps)) for p in parts]
        )
        if spaces[name].array_dtype.kind != "f" and np.allclose(joined, joined.round(), atol=1e-3):
            joined = joined.round()
        observations[name] = joined
    return replace(trace, observations=observations)


def rewired_spec(search: CauseSearch, rewiring: Rewiring, spec: Spec | None = None) -> Spec:
    """The policy's Spec, or `spec`, with the rewiring among its steps."""
    spec = spec or search.spec
    declared = {entry.name: entry for entry in spec.observations}
    recorded = dict(declared)
    for name, parts in rewiring.items():
        for source, steps in ((part.observation, part.steps) for part in parts):
            column = search.trace.observations[source]
            if len(parts) == 1 and not steps:
                recorded[source] = changed(declared[name], name=source)
            else:
                space = _space_of(column, declared[source].space)
                if len(parts) == 1 and (labels := _labels(declared[name].space, steps)):
                    space = changed(space, labels=labels)
                recorded[source] = Observation(source, space)

    def rewired(part: Part) -> Iterable[Part]:
        feeds = rewiring.get(part.observation)
        if feeds is None:
            return [part]
        if len(feeds) == 1:
            shape = declared[part.observation].space.array_shape
            return [_chained(feeds[0], recorded[feeds[0].observation].space, shape, part.steps)]
        if not all(isinstance(step, Reshape) for step in part.steps):
            raise BridgeError("steps cannot follow a join")
        return feeds

    return _with_parts(spec, rewired, observations=tuple(recorded.values()))


def with_inputs(
    spec: Spec, change: Callable[[ObservationInput], ObservationInput], **fields: object
) -> Spec:
    """`spec` with `change` made to each input that takes observations."""
    inputs = (change(port) if isinstance(port, ObservationInput) else port for port in spec.inputs)
    return spec.replace(inputs=tuple(inputs), **fields)


def _with_parts(spec: Spec, change: Callable[[Part], Iterable[Part]], **fields: object) -> Spec:
    """`spec` with each part of each input replaced by what `change` makes of it."""

    def with_new_parts(port: ObservationInput) -> ObservationInput:
        return changed(port, parts=tuple(new for part in port.parts for new in change(part)))

    return with_inputs(spec, with_new_parts, **fields)


def _chained(feed: Part, source: Space, shape: Shape, steps: Sequence[EncodingStep]) -> Part:
    """`feed`, which gives `shape`, and then `steps`. Reshapes and reorders are merged."""
    if not feed.steps:
        return Part(feed.observation, tuple(steps))
    moves = Reshape | Transpose | Reorder
    chain = [*feed.steps, Reshape(shape), *steps]
    if all(isinstance(step, moves) for step in steps):
        places = np.arange(source.size).reshape(1, *source.array_shape)
        moved = run_steps(places, [step for step in chain if isinstance(step, moves)])
        others = [step for step in feed.steps if not isinstance(step, moves)]
        # A feed's scaling comes before its moves, or is the same for every number.
        chain = [*others, *_moves_for(moved, places)]
    elif not any(isinstance(step, Transpose) for step in steps):
        chain = [*feed.steps, *steps]
    return Part(feed.observation, tuple(chain))


def _moves_for(moved: Array, places: Array) -> list[EncodingStep]:
    """The shortest way to write the steps that turn one row of `places` into `moved`."""
    steps: list[EncodingStep] = [Reorder(tuple(moved.ravel().tolist()))]
    for axes in itertools.permutations(range(places.ndim - 1)) if places.ndim <= 5 else ():
        if np.array_equal(places[0].transpose(axes).ravel(), moved.ravel()):
            steps = [] if list(axes) == sorted(axes) else [Transpose(axes)]
            break
    is_shaped = run_steps(places, steps).shape == moved.shape
    return steps if is_shaped else [*steps, Reshape(moved.shape[1:])]


def _labels(declared: Space, steps: Sequence[EncodingStep]) -> tuple[str, ...]:
    """The labels of the recorded numbers, which `steps` put in the declared order."""
    labels = labels_of(declared)
    for step in reversed(steps):
        if labels and isinstance(step, Reorder):
            labels = tuple(labels[place] for place in np.argsort(step.indices))
    return labels


def _space_of(column: Array, declared: Space) -> Space:
    """`declared`, changed as little as will make it describe what was recorded."""
    if not isinstance(declared, Box):
        return declared
    is_flat = column.ndim <= 2 and column[0].size == declared.size
    shape = declared.shape if is_flat else column.shape[1:]
    least, most = column.min(), column.max()
    is_whole = bool((column % 1 == 0).all())
    if len(shape) == 3 and least >= 0 and most <= 255:
        if is_whole and most > 1:
            return Box(shape, 0, 255, "uint8")
        if most <= 1:
            return Box(shape, 0.0, 1.0)
    if is_whole and declared.array_dtype.kind != "f" and declared.highs.min() >= most:
        return Box(shape, dtype=declared.dtype) if least >= declared.lows.max() else Box(shape)
    return Box(shape)
