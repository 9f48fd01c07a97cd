"""Convolution, pooling and padding, on tensors of shape `[1, channels, *sizes]`.

A layer reads its patches where they lie, and leaves its result with the channels last in memory.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bridge.arrays import Array
from bridge.compiler.tensors.assembler import Computed


@dataclass(frozen=True)
class _Geometry:
    """A layer's attributes, with one entry for each axis of the image."""

    strides: Array
    dilations: Array
    spans: Array
    before: Array
    after: Array

    @classmethod
    def read(cls, sizes: Array, kernel: Sequence[int], settings: dict[str, Any]) -> "_Geometry":
        ones = np.ones(len(sizes), int)
        strides, dilations = (np.array(settings.get(k, ones)) for k in ("strides", "dilations"))
        spans = (np.array(kernel) - 1) * dilations + 1
        before, after = np.reshape(settings.get("pads", [0] * 2 * len(sizes)), (2, -1))
        if _keeps_size(settings):
            total = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0)
            before, after = _halves(total, settings)
        return cls(strides, dilations, spans, before, after)

    def patches(self, image: Array) -> Array:
        """`[1, channels, *positions, *kernel]`, from a padded image."""
        windows = sliding_window_view(image, self.spans.tolist(), tuple(range(2, image.ndim)))
        return _every(windows, [*self.strides, *self.dilations])


def pad(
    x: Computed, pads: Array, value: Array | float = 0.0, mode: bytes = b"constant"
) -> Computed:
    before, after = np.reshape(pads, (2, -1))
    ends = np.array(x.shape) + np.minimum(after, 0)
    x = x.at(x.places[tuple(map(slice, np.maximum(-before, 0), ends))])
    before, after = np.maximum(before, 0), np.maximum(after, 0)
    if not (before.any() or after.any()):
        return x
    if mode != b"constant":
        widths = np.stack([before, after], axis=1)
        return x.at(np.pad(x.places, widths, "edge" if mode == b"edge" else "reflect"))
    result = x.assembler.reserve(tuple(before + x.shape + after), like=x)
    x.assembler.copy(value, result)
    x.assembler.copy(x, result.at(result.places[tuple(map(slice, before, before + x.shape))]))
    return result


def convolve(x: Computed, weights: Array, bias: Array | None = None, **settings: Any) -> Computed:
    groups, (outputs, inputs, *kernel) = settings.get("group", 1), weights.shape
    geometry = _Geometry.read(np.array(x.shape[2:]), kernel, settings)
    patches = geometry.patches(_pad_image(x, geometry.before, geometry.after, 0.0).places)
    positions = patches.shape[2 : len(x.shape)]
    bias = np.zeros(outputs, np.float32) if bias is None else bias
    if groups > 1 and inputs == 1:
        # A matrix for each channel would be one column wide, so go tap by tap instead.
        taps = patches.reshape(groups, 1, *positions, -1)
        factors = weights.reshape(groups, -1, *[1] * len(positions), taps.shape[-1])
        terms = (x.at(taps[..., tap]) * factors[..., tap] for tap in range(taps.shape[-1]))
        total = functools.reduce(Computed.__add__, terms) + bias.reshape(factors.shape[:-1])
        return total.reshape((1, outputs, *positions))
    results = []
    for share, filters, biases in zip(
        np.split(patches, groups, 1), np.split(weights, groups), np.split(bias, groups), strict=True
    ):
        rows = np.moveaxis(share, 1, len(x.shape) - 1).reshape(1, *positions, -1)
        result = x.assembler.dense(x.at(rows), filters.reshape(len(filters), -1).T, biases)
        results.append(result.at(np.moveaxis(result.places, -1, 1)))
    return x.assembler.concat(results, 1)


def convolve_transposed(
    x: Computed, weights: Array, bias: Array | None = None, **settings: Any
) -> Computed:
    """A plain convolution with the kernel flipped, over the image spread out with zeros."""
    groups, sizes, kernel = settings.get("group", 1), np.array(x.shape[2:]), weights.shape[2:]
    geometry = _Geometry.read(sizes, kernel, settings)
    strides, reach = geometry.strides, geometry.spans - 1
    extra = np.array(settings.get("output_padding", 0))
    before, after = geometry.before, geometry.after
    if "output_shape" in settings or _keeps_size(settings):
        wanted = np.array(settings.get("output_shape", sizes * strides))[-len(sizes) :]
        excess = (sizes - 1) * strides + 1 + reach + extra - wanted
        before, after = _halves(np.maximum(excess, 0), settings)
        extra = extra + np.maximum(-excess, 0) * ("output_shape" in settings)
    spread = x.assembler.reserve((*x.shape[:2], *((sizes - 1) * strides + 1)), like=x)
    x.assembler.copy(0.0, spread)
    x.assembler.copy(x, spread.at(_every(spread.places, [*strides])))
    filters = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    filters = np.flip(filters.reshape(-1, *filters.shape[2:]), tuple(range(2, weights.ndim)))
    image = _pad_image(spread, reach - before, reach - after + extra, 0.0)
    return convolve(image, filters, bias, group=groups, dilations=geometry.dilations)


def max_pool(x: Computed, **settings: Any) -> Computed:
    geometry, overhang = _pooling(x, settings)
    image = _pad_image(x, geometry.before, geometry.after + overhang, -math.inf)
    patches = x.at(geometry.patches(image.places))
    rank = len(x.shape)
    return x.assembler.reduce("max", patches, range(2 - rank, 0)).reshape(patches.shape[:rank])


def average_pool(x: Computed, **settings: Any) -> Computed:
    geometry, overhang = _pooling(x, settings)
    image = _pad_image(x, geometry.before, geometry.after + overhang, 0.0)
    patches = x.at(geometry.patches(image.places))
    rank = len(x.shape)
    sums = x.assembler.reduce("sum", patches, range(2 - rank, 0)).reshape(patches.shape[:rank])
    widths = [(0, 0), (0, 0), *zip(geometry.before, geometry.after, strict=True)]
    counted = np.ones((1, 1, *x.shape[2:]))
    counted = np.pad(counted, widths, constant_values=settings.get("count_include_pad", 0))
    counted = np.pad(counted, [(0, more) for more in (0, 0, *overhang)])
    return sums / np.asarray(geometry.patches(counted).sum(axis=tuple(range(2 - rank, 0))))


def _pooling(x: Computed, settings: dict[str, Any]) -> tuple[_Geometry, Array]:
    """The geometry, and how far `ceil_mode` lets the last window hang over the padding."""
    sizes = np.array(x.shape[2:])
    geometry = _Geometry.read(sizes, settings["kernel_shape"], settings)
    room = geometry.before + sizes + geometry.after - geometry.spans
    overhang = -room % geometry.strides * settings.get("ceil_mode", 0)
    starts_in_image = room + overhang < geometry.before + sizes
    return geometry, overhang * starts_in_image


def _pad_image(x: Computed, before: Array, after: Array, value: float) -> Computed:
    return pad(x, np.array([0, 0, *before, 0, 0, *after]), value)


def _every(array: Array, steps: Sequence[int]) -> Array:
    """A view with these steps along the last axes."""
    whole = [1] * (array.ndim - len(steps))
    return array[tuple(slice(None, None, step) for step in (*whole, *steps))]


def _keeps_size(settings: dict[str, Any]) -> bool:
    return settings.get("auto_pad") in (b"SAME_UPPER", b"SAME_LOWER")


def _halves(total: Array, settings: dict[str, Any]) -> tuple[Array, Array]:
    less, more = total // 2, total - total // 2
    return (less, more) if settings.get("auto_pad") == b"SAME_UPPER" else (more, less)
