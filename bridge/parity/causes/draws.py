"""Whether recorded actions are like random draws, judged against simulated draws."""

from collections.abc import Callable

import numpy as np

from bridge.arrays import Array

DRAWS = 199
_MOST_COLUMNS = 32
_NEIGHBOURS = 4
# The limit lies this many times further from the simulated median than the 95th percentile does.
# That is 4.3 standard deviations for a normal statistic, and allows for a skewed one.
_REACH = 2.6
# A real spread varies a little from step to step, so the errors' size may be off by this share.
_SIZE_SLACK = 0.1
_SMALLEST_SPREAD = 1e-5
_TINY = 1e-9


def fitted_draws(
    noise: Array, finish: Callable[[Array], Array], shortfall: Callable[[Array], Array | float]
) -> Array:
    """`finish(noise * scale)`, at the scale that makes the draws err as much as the trace does.

    `shortfall` gives the ratio of the trace's error to that of some draws.
    """
    scale = np.ones(noise.shape[2])
    for _ in range(10):
        scale = (scale * shortfall(finish(noise[:16] * scale))).clip(0, 1e6)
    return finish(noise * scale)


def is_like_draws(recorded: Array, actual: Array, draws: Array, inputs: Array) -> bool:
    """Whether `recorded`, `[steps, size]`, could be one more of `draws`, `[draws, steps, size]`.

    It must lie as far from the deterministic `actual` as they do. And its errors must be no more
    alike than theirs across actions, or at steps with like `inputs` or like actions. A fault fails
    that test, since its error is a function of the observation.
    """
    samples = np.concatenate([recorded[None], draws])
    columns = np.argsort(-samples.var(axis=0).sum(axis=0))[:_MOST_COLUMNS]
    samples = samples[..., columns].astype(float)
    distances = np.abs(samples - actual[:, columns]) / (samples.std(axis=0) + _SMALLEST_SPREAD)
    sizes = [np.log((distances**power).mean(axis=(1, 2)) + _TINY) for power in (0.5, 2)]
    errors = _standardized(samples).astype(np.float32)
    products = errors.swapaxes(1, 2) @ errors
    across = (np.triu(products, 1) ** 2).sum(axis=(1, 2)) / (products**2 + _TINY).sum(axis=(1, 2))
    kernels = [*similarities(inputs), *similarities(samples.mean(axis=0))]
    return not (
        any(_is_high(sign * size, _SIZE_SLACK) for size in sizes for sign in (1, -1))
        or _is_high(across)
        or any(_is_high(_likeness(errors, kernel)) for kernel in kernels)
    )


def similarities(features: Array) -> list[Array]:
    """Two kernels, `[steps, steps]`: one finds linear trends, and one finds local ones."""
    points = _standardized(features.astype(float))
    products = points @ points.T
    squares = np.diag(products)
    distances = np.maximum(squares[:, None] + squares - 2 * products, 0)
    reach = np.median(np.sort(distances)[:, min(_NEIGHBOURS, len(points) - 1)]) + _TINY
    kernels = (products / (squares.mean() + _TINY) + 0.5) / 1.5, np.exp(-distances / reach)
    return [(kernel - np.diag(np.diag(kernel))).astype(np.float32) for kernel in kernels]


def _likeness(errors: Array, kernel: Array) -> Array:
    """For each `[steps, size]` of `errors`, how alike they are at similar steps. Noise gives 0."""
    products = (np.tensordot(errors, kernel, (1, 0)).swapaxes(1, 2) * errors).sum(axis=(1, 2))
    scaled: Array = products / ((errors**2).mean(axis=(1, 2)) * errors.shape[2] + _TINY)
    return scaled


def _standardized(values: Array) -> Array:
    scores: Array = (values - values.mean(axis=0)) / (values.std(axis=0) + _SMALLEST_SPREAD)
    return scores


def _is_high(statistics: Array, slack: float = 0.0) -> bool:
    """Whether the first lies far above the others."""
    median, high = np.percentile(statistics[1:], (50, 95))
    return bool(statistics[0] - median > _REACH * (high - median) + slack + _TINY)
