"""Faults of a whole image: a frozen frame, the range of its values, and its layout."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np

from bridge.arrays import Array, Shape
from bridge.drift.faults import Cause
from bridge.drift.findings import DriftFinding
from bridge.drift.numbering import SpaceEntry
from bridge.drift.wording import unit_of
from bridge.parity.fitting import long_axes
from bridge.spec import Box

_MOST_FRAMES = 200
_LEAST_FRAMES = 20
_FAR_FACTOR = 20.0  # a dark scene alone is not this much darker


def judge_image(name: str, space: Box, frames: Array, healthy: Array | None) -> DriftFinding | None:
    """`frames` and `healthy` have one image a step, flat or in the shape that was recorded."""
    given, shape = frames.shape[1:], space.shape
    if len(long_axes(given)) == len(wanted := long_axes(shape)) and long_axes(given) != wanted:
        text = f"The game gives {name} as {list(given)}, where the policy takes {list(shape)}."
        return _fault("order", name, f"{text} Transpose it.")
    if _is_frozen(frames) and (healthy is None or not _is_frozen(healthy)):
        return _fault("stuck", name, f"The image {name} never changes. Check that it is drawn.")
    found = sample(frames, shape)
    usual = None if healthy is None else sample(healthy, shape)
    if finding := _judge_range(name, space, found, usual):
        return finding
    if usual is not None and (layout := _layout(found, usual)):
        return _fault("order", name, f"The game gives {name} {layout}.")
    return None


def sample(frames: Array, shape: Shape) -> Array:
    return frames[:: 1 + len(frames) // _MOST_FRAMES].reshape(-1, *shape).astype(np.float32)


def _fault(cause: Cause, name: str, text: str, **details: Any) -> DriftFinding:
    """Its `fields` list only the image's first number, since there may be a million."""
    return DriftFinding(cause, [SpaceEntry(name, 0)], text, {"image": name, **details})


def _is_frozen(frames: Array) -> bool:
    return len(frames) >= _LEAST_FRAMES and all(np.array_equal(f, frames[0]) for f in frames)


def _judge_range(name: str, space: Box, found: Array, usual: Array | None) -> DriftFinding | None:
    low, high = (
        (space.lows.min(), space.highs.max()) if usual is None else (usual.min(), usual.max())
    )
    size, usual_size = float(np.abs(found).max()), float(max(-low, high))
    if not (size and 0 < usual_size < np.inf):
        return None
    text = (
        f"The game gives {name} from {found.min():.3g} to {found.max():.3g}, where "
        f"{'its space' if usual is None else 'the reference'} has {low:.3g} to {high:.3g}"
    )
    factor = size / usual_size
    # A space may be far wider than its values, as for a grid of tile numbers.
    may_be_too_dark = usual is not None or (size <= 1 and usual_size == 255)
    if factor >= _FAR_FACTOR or (may_be_too_dark and factor <= 1 / _FAR_FACTOR):
        # Neither need show its brightest value, so 255 is taken where the two ranges allow it.
        if min(size, usual_size) <= 1 and max(size, usual_size) <= 255:
            factor = 255 if factor > 1 else 1 / 255
        unit = unit_of(factor)
        text += f": {unit}." if unit else "."
        return _fault("scale", name, text, factor=float(f"{factor:.3g}"), unit=unit)
    if low >= 0 and found.min() < -0.2 * high:
        return _fault("offset", name, f"{text}. Leave its values uncentred.")
    return None


def _layout(found: Array, usual: Array) -> str | None:
    """The rearrangement that makes the game's frames look like the reference's, if one does."""
    views = dict(_rearrangements(found))
    picture, contrast = usual.mean(axis=0), usual.mean(axis=0).std() + usual.std() / 4 + 1e-9

    def unlike_in_mean(frames: Array) -> float:
        return float((frames.mean(axis=0) - picture).std() / contrast)

    def unlike_in_roughness(frames: Array) -> float:
        return float(np.abs(np.log(_roughness(frames) / _roughness(usual))).max())

    # Another level has another mean picture, but neighbouring pixels are alike in any.
    for unlike, least in ((unlike_in_mean, 0.25), (unlike_in_roughness, 0.7)):
        distances = {words: unlike(frames) for words, frames in views.items()}
        best, as_it_is = min(distances, key=distances.__getitem__), unlike(found)
        if as_it_is > least and distances[best] < min(0.4 * as_it_is, 0.5):
            return best
    return None


def _roughness(frames: Array) -> Array:
    """How much neighbours differ along each axis, beside the spread of all values."""
    steps = [np.abs(np.diff(frames, axis=a)).mean() for a in 1 + _sides(frames.shape[1:])]
    roughness: Array = np.array(steps) / (frames.std() + 1e-9) + 1e-3
    return roughness


def _sides(shape: Shape) -> Array:
    """The axes of height and width. Of three, the shortest holds the channels."""
    return np.delete(range(3), np.argmin(shape)) if len(shape) == 3 else np.arange(2)


def _rearrangements(frames: Array) -> Iterator[tuple[str, Array]]:
    shape, axes = frames.shape[1:], range(frames.ndim - 1)
    height, width = _sides(shape).tolist()
    names = [{height: "height", width: "width"}.get(axis, "channels") for axis in axes]
    for order in list(permutations(axes))[1:]:
        stored = frames.reshape(-1, *(shape[axis] for axis in order))
        words = f"in the order {', '.join(names[a] for a in order)}, not {', '.join(names)}"
        yield words, stored.transpose(0, *(1 + np.argsort(order)))
    yield "upside down", np.flip(frames, 1 + height)
    if "channels" in names:
        yield (
            "with its channels reversed, as BGR for RGB",
            np.flip(frames, 1 + names.index("channels")),
        )
