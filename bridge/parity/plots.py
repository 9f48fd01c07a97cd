"""The report's pictures, as data URIs. No user's text is drawn in them."""

import base64
import io
from types import ModuleType
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.extras import import_extra

EXPECTED_COLOUR, ACTUAL_COLOUR, DIFFERENCE_COLOUR = "#0b62a4", "#e08a00", "#c62828"
_MOST_POINTS = 2000


def matplotlib(module: str = "figure") -> ModuleType:
    return import_extra(f"matplotlib.{module}", extra="report", purpose="Writing a report")


def new_figure(width: float, height: float) -> Any:
    """A matplotlib Figure, with its size in inches."""
    return matplotlib().Figure(figsize=(width, height))


def data_uri(figure: Any) -> str:
    """The figure as a PNG, with its axes in the report's style."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return _uri(buffer)


def action_plot(expected: Array, actual: Array, wrong: Array, window: slice, *, whole: bool) -> str:
    """One number of an action: over the steps of `window`, and recorded against computed."""
    figure = new_figure(10, 1.9)
    figure.subplots_adjust(left=0.06, right=0.99, bottom=0.23, top=0.96, wspace=0.14)
    timeline, scatter = figure.subplots(1, 2, width_ratios=(4.4, 1))
    steps, style = np.arange(len(expected))[window], "steps-mid" if whole else "default"
    timeline.plot(steps, expected[window], color=EXPECTED_COLOUR, linewidth=2.4, drawstyle=style)
    timeline.plot(steps, actual[window], color=ACTUAL_COLOUR, linewidth=1.2, drawstyle=style)
    marked = steps[wrong[window]]
    along_the_foot = timeline.get_xaxis_transform()
    timeline.vlines(marked, 0, 0.05, color=DIFFERENCE_COLOUR, transform=along_the_foot)
    timeline.margins(x=0.01, y=0.12)
    timeline.set_xlabel("step")
    for rows, colour in ((~wrong, EXPECTED_COLOUR), (wrong, DIFFERENCE_COLOUR)):
        shown = np.flatnonzero(rows)[:: 1 + int(rows.sum()) // _MOST_POINTS]
        scatter.scatter(expected[shown], actual[shown], s=9, color=colour, alpha=0.6, linewidths=0)
    scatter.axline((expected[0], expected[0]), slope=1, color="#bbbbbb", linewidth=0.8, zorder=0)
    scatter.set(xlabel="expected", ylabel="actual")
    for axes in (timeline, scatter):
        axes.locator_params(axis="y", integer=whole, nbins=5)
    timeline.locator_params(axis="x", integer=True)
    return data_uri(figure)


def picture(image: Array) -> str:
    """An image as it is if it has one or three channels, else its channels side by side."""
    channels_first = image.ndim == 3 and len(image) < image.shape[2]
    pixels = np.atleast_3d(np.moveaxis(image, 0, 2) if channels_first else image).astype(float)
    low, high = min(0.0, pixels.min()), pixels.max()
    # Bytes and fractions keep their own scale, so that a black picture shows as one.
    top = 1.0 if high <= 1 else max(255.0, high) if low == 0 and high > 16 else high
    pixels = (pixels - low) / (top - low)
    if pixels.shape[2] != 3:
        pixels = np.hstack(list(np.moveaxis(pixels, 2, 0)[:8]))[..., None].repeat(3, axis=2)
    buffer = io.BytesIO()
    matplotlib("image").imsave(buffer, pixels, format="png")
    return _uri(buffer)


def _uri(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
