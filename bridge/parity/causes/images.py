"""image_scale and image_layout: the same picture, as other numbers or in another order."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from bridge.arrays import Array, Shape
from bridge.errors import listing
from bridge.parity.guessing import GuessRunner, is_image
from bridge.parity.rewiring import fix_without, rewired_trace, try_rewiring
from bridge.parity.search import CauseSearch, Finding
from bridge.spec import Part, Reorder, Scale

_SCALINGS = {
    "multiplied by 255": Scale(255.0),
    "divided by 255": Scale(1 / 255),
    "taken from bytes to -1..1": Scale(2 / 255, -1.0),
    "taken from -1..1 to bytes": Scale(127.5, 127.5),
}
_SCALE_ADVICE = (
    "Scale pixels exactly once. Send them as the training environment gave them, bytes from 0 to "
    "255 or fractions up to 1; `policy-bridge inspect` shows which."
)
_LAYOUT_ADVICE = (
    "Send pixels in the order in which the training environment gave them: the same axes, the top "
    "row first, and red before blue. `parity --report` shows what the network sees."
)


def scale_or_layout(search: CauseSearch) -> Iterator[Finding]:
    if not search.actions_fit:
        return
    spaces, recorded = search.spaces, search.trace.observations
    sized = [name for name, space in spaces.items() if recorded[name][0].size == space.size]
    images = [name for name in sized if is_image(spaces[name])]
    pixels = [name for name in sized if name in images or spaces[name].array_dtype == np.uint8]
    if all(_recorded_shape(search, name) == spaces[name].array_shape for name in images):
        for names in _together_then_alone(pixels):
            yield from _scale(search, names)
    by_shape: dict[Shape, list[str]] = {}
    for name in images:
        by_shape.setdefault(spaces[name].array_shape, []).append(name)
    for scaling in (None, *list(_SCALINGS)[:2]):
        for shape, alike in by_shape.items():
            for names in _together_then_alone(alike):
                yield from _layout(search, names, shape, scaling)


def _recorded_shape(search: CauseSearch, name: str) -> Shape:
    """The declared shape, unless the trace gives the image axes of its own."""
    declared = search.spaces[name].array_shape
    recorded = search.trace.observations[name].shape[1:]
    return recorded if len(recorded) == len(declared) else declared


def _together_then_alone(names: list[str]) -> list[list[str]]:
    return [names] * (len(names) > 1) + [[name] for name in names]


def _scale(search: CauseSearch, names: Sequence[str]) -> Iterator[Finding]:
    if fix := fix_without(search, Scale, names):
        explanation = f"The trace is reproduced without the sidecar's scaling of {listing(names)}."
        yield Finding("image_scale", explanation, _SCALE_ADVICE, fix)
    for words, scale in _SCALINGS.items():
        explanation = f"The trace is reproduced if the pixels of {listing(names)} are {words}."
        rewiring = {name: (Part(name, (scale,)),) for name in names}
        yield from try_rewiring(search, rewiring, "image_scale", explanation, _SCALE_ADVICE)


def _layout(
    search: CauseSearch, names: Sequence[str], shape: Shape, scaling: str | None
) -> Iterator[Finding]:
    first = (_SCALINGS[scaling],) if scaling else ()
    trace = rewired_trace(search, {n: (Part(n, first),) for n in names})
    size = int(np.prod(shape))
    guesses = (
        (words, np.concatenate([order + size * index for index in range(len(names))]))
        for words, order in _layouts(shape, _recorded_shape(search, names[0]))
    )
    for words, order in GuessRunner(search, names, trace).reorderings_that_fit(guesses):
        steps = (*first, Reorder(tuple(order[:size].tolist())))
        changes = " and ".join([*words, *filter(None, [scaling])])
        explanation = f"The trace is reproduced if {listing(names)} is {changes}."
        rewiring = {name: (Part(name, steps),) for name in names}
        if changes:
            yield from try_rewiring(search, rewiring, "image_layout", explanation, _LAYOUT_ADVICE)


def _layouts(shape: Shape, recorded: Shape) -> Iterator[tuple[list[str], Array]]:
    """Each way to misplace an image's numbers, the likeliest first, with words for it."""
    seen: set[int] = set()
    transpositions, flips = list(_transpositions(shape, recorded)), list(_flips(shape))
    pairs = sorted(itertools.product(transpositions, flips), key=lambda p: len(p[0][0] + p[1][0]))
    for (turned, places), (flipped, flip) in pairs:
        order = places.ravel()[flip]
        if (fingerprint := hash(order.tobytes())) not in seen:
            seen.add(fingerprint)
            yield turned + flipped, order


def _transpositions(shape: Shape, recorded: Shape) -> Iterator[tuple[list[str], Array]]:
    places = np.arange(np.prod(shape))
    if recorded == shape:
        yield [], places
    orders = list(itertools.permutations(range(len(shape))))[1:]
    # Moving the channels is the usual fault, so it comes before swapping width and height.
    orders.sort(key=lambda axes: axes not in ((2, 0, 1), (1, 2, 0)))
    sources = [(shape, axes) for axes in orders]
    sources += [(tuple(shape[i] for i in np.argsort(axes)), axes) for axes in orders]
    sources.sort(key=lambda source: orders.index(source[1]))
    sources += itertools.product(itertools.permutations(shape), orders)
    if recorded != shape:
        fitting = [axes for axes in orders if tuple(recorded[i] for i in axes) == shape]
        sources[:0] = [(recorded, axes) for axes in fitting]
        sources.insert(len(fitting), (shape, tuple(range(len(shape)))))
    for source, axes in sources:
        moved = places.reshape(source).transpose(axes)
        is_turned = list(axes) != sorted(axes)
        verb, start = ("transposed", source) if is_turned else ("reshaped", recorded)
        yield [f"{verb} from {list(start)} to {list(moved.shape)}"], moved


def _flips(shape: Shape) -> Iterator[tuple[list[str], Array]]:
    places = np.arange(np.prod(shape)).reshape(shape)
    channel_axis = None if len(shape) == 2 else 0 if shape[0] < shape[2] else 2
    height, width = (axis for axis in range(len(shape)) if axis != channel_axis)
    moves = {
        "turned upside down": (height, np.arange(shape[height])[::-1]),
        "mirrored left to right": (width, np.arange(shape[width])[::-1]),
    }
    if channel_axis is not None:
        channels = np.arange(shape[channel_axis])
        moves["given its channels in reverse (BGR)"] = (channel_axis, channels[::-1])
        if len(channels) == 4:
            moves["given red and blue swapped (BGRA)"] = (channel_axis, channels[[2, 1, 0, 3]])
    for count in range(4):
        for chosen in itertools.combinations(moves, count):
            order = places
            for axis, indices in (moves[words] for words in chosen):
                order = order.take(indices, axis)
            yield list(chosen), order.ravel()
