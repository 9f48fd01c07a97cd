"""Checking that a trace has the names, shapes and types that a policy takes and gives."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bridge.arrays import Array, Shape
from bridge.checking import Checker
from bridge.errors import BridgeError, brief, listing, suggestion
from bridge.spec import Spec
from bridge.traces import Trace

MISMATCH = "trace_mismatch"
_LARGEST = np.finfo(np.float32).max
_CHECK_FILES = "Check that the trace was recorded for this policy."
_IF_JOINED = "If training joined them, give --observation-space."


def fit(trace: Trace, checker: Checker, spec: Spec) -> Trace:
    """`trace` as the policy takes it, with each action as float64 `[steps, size]`."""
    trace = fit_inputs(check_names(trace, spec), checker, spec)
    for action in spec.actions:
        shaped(f"action/{action.name}", trace.actions[action.name], action.space.array_shape)
    return trace


def check_names(trace: Trace, spec: Spec) -> Trace:
    """Refuse what no cause could explain. Names come back in the Spec's order."""
    observations, actions = spec.observation_spaces.leaves, spec.action_spaces.leaves
    recorded_size = sum(column[0].size for column in trace.observations.values())
    sizes = [space.size for space in observations.values()]
    could_be_joined = len(trace.observations) > 1 and sizes == [recorded_size]
    advice = f"{_IF_JOINED} {_CHECK_FILES}" if could_be_joined else _CHECK_FILES
    _same_names("observation", trace.observations, observations, advice)
    _same_names("action", trace.actions, actions, _CHECK_FILES)
    for key, column in trace.columns.items():
        if column.dtype.kind == "f" and not (is_usable := np.abs(column) <= _LARGEST).all():
            place = tuple(np.argwhere(~is_usable)[0])
            raise _mismatch(
                f"{brief(key)}: expected finite numbers that fit a float32, got {column[place]} "
                f"at step {place[0]}. Correct it where it is computed, and record again."
            )
    return replace(
        trace,
        observations={name: trace.observations[name] for name in observations},
        actions={name: flat(trace.actions[name]).astype(float, copy=False) for name in actions},
    )


def fit_inputs(trace: Trace, checker: Checker, spec: Spec) -> Trace:
    """`trace` with its observations, masks and state in the policy's shapes and types."""
    arrays = {}
    for entry in spec.observations:
        column, shape = trace.observations[entry.name], entry.space.array_shape
        if entry.variable_length and column[0].size % shape[1] == 0:
            arrays[entry.name] = column.reshape(len(column), -1, shape[1])
        else:
            arrays[entry.name] = shaped(f"obs/{entry.name}", column, shape)
    state = trace.state if trace.state is not None and trace.state.size else None
    masks = {name: flat(mask) for name, mask in trace.masks.items()}
    try:
        batch = checker.batch(arrays, None if state is None else flat(state), masks or None)
    except BridgeError as error:
        raise _mismatch(str(error).replace(" for agent ", " at step ")) from None
    observations = dict(zip(arrays, batch.observations, strict=True))
    return replace(trace, observations=observations, masks=batch.masks or {}, state=batch.state)


def flat(column: Array) -> Array:
    """One flat row a step."""
    return column.reshape(len(column), math.prod(column.shape[1:]))


def long_axes(shape: Shape) -> list[int]:
    """Axes of size one have no bearing on the order of the numbers."""
    return [size for size in shape if size != 1]


def shaped(key: str, column: Array, shape: Shape) -> Array:
    """`column` in `shape`, from that shape or from flat rows."""
    found, wanted = long_axes(column.shape[1:]), long_axes(shape)
    if math.prod(found) != math.prod(wanted) or (len(found) > 1 and found != wanted):
        raise _mismatch(
            f"{brief(key)}: expected the shape {list(shape)} at each step, or the same numbers "
            f"flat, got {list(column.shape[1:])}. {_CHECK_FILES}"
        )
    return column.reshape(len(column), *shape)


def _same_names(kind: str, found: Collection[str], wanted: Collection[str], advice: str) -> None:
    missing = [name for name in wanted if name not in found]
    unknown = [name for name in found if name not in wanted]
    if missing or unknown:
        hint = suggestion(unknown[0], missing) if unknown else ""
        raise _mismatch(
            f"expected the {kind}s {listing(wanted)}, got {listing(found)}.{hint} {advice}"
        )


def _mismatch(problem: str) -> BridgeError:
    return BridgeError(f"the trace does not fit the policy: {problem}", MISMATCH)
