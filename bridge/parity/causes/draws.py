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
_TINY = 1e-9


def fitted_draws(recorded: Array, noise: Array, finish: Callable[[Array], Array]) -> Array:
    """`finish(noise)`, with each column of noise scaled until the errors are as large as recorded.

    `noise` is `[draws, steps, size]`, and `finish` adds it to the policy's numbers.
    """
    exact, scale = finish(0 * noise[:1]), np.ones(noise.shape[2])
    wanted = np.abs(recorded - exact).mean(axis=(0, 1))
    for _ in range(10):
        scale *= wanted / (np.abs(finish(noise[:16] * scale) - exact).mean(axis=(0, 1)) + _TINY)
        scale = scale.clip(0, 1e6)
    return finish(noise * scale)


def is_like_draws(recorded: Array, draws: Array, inputs: Array) -> bool:
    """Whether `recorded`, `[steps, size]`, could be one more of `draws`, `[draws, steps, size]`.

    Its errors must be as large as theirs, and no more alike at steps with like `inputs` or like
    actions. A fault fails the second test, since its error is a function of the observation.
    """
    samples = np.concatenate([recorded[None], draws])
    samples = samples[..., np.argsort(-samples.var(axis=0).sum(axis=0))[:_MOST_COLUMNS]]
    errors = standardized(samples).astype(np.float32)
    sizes = [np.log((np.abs(errors) ** power).mean(axis=(1, 2)) + _TINY) for power in (1, 2)]
    kernels = [*similarities(inputs), *similarities(samples.mean(axis=0))]
    return not (
        any(_is_high(sign * size, _SIZE_SLACK) for size in sizes for sign in (1, -1))
        or any(_is_high(likeness(errors, kernel)) for kernel in kernels)
    )


def similarities(features: Array) -> list[Array]:
    """Two kernels, `[steps, steps]`: one finds linear trends, and one finds local ones."""
    points = standardized(features.astype(float))
    products = points @ points.T
    squares = np.diag(products)
    distances = np.maximum(squares[:, None] + squares - 2 * products, 0)
    reach = np.median(np.sort(distances)[:, min(_NEIGHBOURS, len(points) - 1)]) + _TINY
    kernels = (products / (squares.mean() + _TINY) + 0.5) / 1.5, np.exp(-distances / reach)
    return [(kernel - np.diag(np.diag(kernel))).astype(np.float32) for kernel in kernels]


def likeness(errors: Array, kernel: Array) -> Array:
    """For each `[steps, size]` of `errors`, how alike they are at similar steps. Noise gives 0."""
    products = (np.tensordot(errors, kernel, (1, 0)).swapaxes(1, 2) * errors).sum(axis=(1, 2))
    scaled: Array = products / ((errors**2).mean(axis=(1, 2)) * errors.shape[2] + _TINY)
    return scaled


def standardized(values: Array) -> Array:
    scores: Array = (values - values.mean(axis=0)) / (values.std(axis=0) + _TINY)
    return scores


def _is_high(statistics: Array, slack: float = 0.0) -> bool:
    """Whether the first lies far above the others."""
    median, high = np.percentile(statistics[1:], (50, 95))
    return bool(statistics[0] - median > _REACH * (high - median) + slack + _TINY)
