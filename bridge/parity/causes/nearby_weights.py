"""Whether errors look more like other weights or like noise.

Other weights give errors that are correlated across steps and actions, and noise does not. The
correlations come from running the policy with its weights changed at random.
"""

from typing import NamedTuple

import numpy as np
import onnx

from bridge.arrays import Array, NamedArrays
from bridge.local_policy import LocalPolicy
from bridge.lowering import Builder, Feeds, UnforeseenGraphError, lower
from bridge.models.sessions import open_session, run_session
from bridge.parity.causes.draws import similarities
from bridge.parity.fitting import flat
from bridge.parity.replay import continuous_columns
from bridge.parity.tolerance import is_continuous
from bridge.policy import Policy
from bridge.spec import Box
from bridge.traces import Trace

_MOST_ERRORS = 256
_FEWEST_ERRORS = 12
_NETWORKS = (64, 1024)
_WEIGHTS_IN_ALL = 2e8
_CHANGE = 0.1
_POOL = 2**17
_LAYERS = frozenset({"Gemm", "MatMul", "Conv"})
# The share of each error that other weights may leave unexplained.
_UNEXPLAINED = (0.01, 0.05, 0.2)


class WeightsFit(NamedTuple):
    """How well other weights explain the errors.

    Attributes:
        log_odds: The errors' log-likelihood under other weights, less that under normal noise.
        change: By what share the weights would have to differ; None if we cannot change them.
    """

    log_odds: float
    change: float | None


def fit_weights(
    policy: Policy, steps: Trace, actual: NamedArrays, inputs: Array
) -> WeightsFit | None:
    """Each of `steps` carries its own state. None if too few actions lie inside their bounds."""
    recorded, ours = (continuous_columns(policy.spec, a) for a in (steps.actions, actual))
    is_free = is_off_bounds(policy, recorded) & is_off_bounds(policy, ours) & (recorded != ours)
    rows = np.flatnonzero(is_free.any(axis=1))[:: 1 + is_free.sum() // _MOST_ERRORS]
    places, columns = (axis[: 2 * _MOST_ERRORS] for axis in np.nonzero(is_free[rows]))
    if len(places) < _FEWEST_ERRORS:
        return None
    errors = (recorded - ours)[rows[places], columns]
    results = with_other_weights(policy, steps.take(rows))
    if results is None:
        kernel = sum(similarities(inputs[rows])) / 2 + np.eye(len(rows))
        values, vectors = np.linalg.eigh(kernel[places][:, places] * (columns[:, None] == columns))
        covariance = vectors * values.clip(0) @ vectors.T
    else:
        moves = continuous_columns(policy.spec, results).reshape(-1, *ours[rows].shape) - ours[rows]
        moves = moves[:, places, columns]
        covariance = moves.T @ moves / len(moves)
    variances = np.diag(covariance) + 1e-3 * np.diag(covariance).mean() + 1e-30

    def by_column(values: Array) -> Array:
        means: Array = np.bincount(columns, values) / np.bincount(columns).clip(1)
        return np.take(means, columns)

    # Noise may have one spread for each action, or shrink as a tanh saturates.
    noises = by_column(errors**2), variances * by_column(errors**2 / variances)
    as_noise = max(_likelihood(errors, np.diag(noise))[0] for noise in noises)
    as_weights, scale = max(
        _likelihood(errors, (1 - share) * covariance + share * np.diag(variances))
        for share in _UNEXPLAINED
    )
    return WeightsFit(as_weights - as_noise, None if results is None else _CHANGE * scale)


def is_off_bounds(policy: Policy, values: Array) -> Array:
    boxes = [a.limits or a.space for a in policy.spec.actions if is_continuous(a)]
    lows, highs = np.hstack([(box.lows, box.highs) for box in boxes if isinstance(box, Box)])
    return np.asarray((values > lows + 1e-4) & (values < highs - 1e-4))


def _likelihood(errors: Array, covariance: Array) -> tuple[float, float]:
    """The log-likelihood under the best multiple of `covariance`, and that multiple's root."""
    factor = errors @ np.linalg.solve(covariance, errors) / len(errors)
    log_likelihood = -(len(errors) * np.log(factor) + np.linalg.slogdet(covariance)[1]) / 2
    return float(log_likelihood), float(np.sqrt(factor))


def with_other_weights(policy: Policy, steps: Trace) -> NamedArrays | None:
    """The actions of many networks near the policy's, each as `[networks * steps, size]`."""
    if not isinstance(policy, LocalPolicy):
        return None
    kept = ("obs/", "mask/", "state")
    builder, feeds = Builder(), {k: v for k, v in steps.columns.items() if k.startswith(kept)}
    ports = {key: builder.input(key, rows.dtype, rows.shape[1:]) for key, rows in feeds.items()}
    observations = {name: ports[f"obs/{name}"] for name in steps.observations}
    masks = {name: ports[f"mask/{name}"] for name in steps.masks}
    if policy.spec.state_size and "state" not in ports:
        return None
    try:
        results = lower(
            policy.runner.network, builder, Feeds(observations, masks, ports.get("state"))
        )
    except UnforeseenGraphError:
        return None
    for name, value in results.actions.items():
        builder.output(f"action/{name}", value)
    model = builder.finish()
    in_layers = {
        name for node in model.graph.node if node.op_type in _LAYERS for name in node.input
    }
    weights = {}
    # A constant that is also declared as an input can be replaced in each run.
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in in_layers):
        weights[tensor.name] = onnx.numpy_helper.to_array(tensor)
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
    if not weights:
        return None
    session, random = open_session(model, optimize=False), np.random.default_rng(0)

    # Drawing every factor anew would take longer than the runs, so each takes a window of a pool.
    size = max(w.size for w in weights.values())
    pool = 1 + _CHANGE * random.standard_normal(size + _POOL, np.float32)

    def run() -> list[Array]:
        starts = random.integers(_POOL, size=len(weights))
        changed = {
            name: (w * pool[start : start + w.size].reshape(w.shape)).astype(w.dtype)
            for (name, w), start in zip(weights.items(), starts, strict=True)
        }
        return run_session(session, None, feeds | changed)

    count = np.clip(_WEIGHTS_IN_ALL // (1 + sum(w.size for w in weights.values())), *_NETWORKS)
    runs = zip(*(run() for _ in range(int(count))), strict=True)
    return {k: flat(np.concatenate(v)) for k, v in zip(results.actions, runs, strict=True)}
