"""Who chooses the actions: a policy, chance, or nobody. A player serves one match."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError, listing
from bridge.noise import next_seed
from bridge.parity.fitting import long_axes
from bridge.playing.game import Actions, GodotImage, Turn
from bridge.policy import Policy
from bridge.spec import Action, Box, Observation, Spec
from bridge.traces import TraceWriter


class Player(Protocol):
    def act(self, turns: Sequence[Turn]) -> list[Actions]:
        """The actions for each turn."""


class PolicyPlayer:
    """Keeps each seat's memory. With a `seed` it samples, and with a `recorder` it is traced."""

    def __init__(
        self, policy: Policy, seed: int | None = None, recorder: TraceWriter | None = None
    ) -> None:
        self._policy = policy
        self._seed = seed
        self._recorder = recorder
        self._memories: dict[int, Array] = {}

    def act(self, turns: Sequence[Turn]) -> list[Actions]:
        spec = self._policy.spec
        obs = {
            entry.name: np.stack([_observation(spec, entry, turn) for turn in turns])
            for entry in spec.observations
        }
        masks = {
            action.name: np.stack([_mask(spec, action, turn) for turn in turns])
            for action in spec.actions
            if any(_for_action(turn.masks, action.name, spec) is not None for turn in turns)
        }
        step = self._policy.step(obs, state=self._state(turns), masks=masks, seed=self._seed)
        if self._seed is not None:
            self._seed = next_seed(self._seed)
        if step.state is not None:
            self._memories.update(zip((turn.seat for turn in turns), step.state, strict=True))
        if self._recorder:
            # The same types as the policy was given; bytes keep an image's trace small.
            given = {e.name: obs[e.name].astype(e.space.array_dtype) for e in spec.observations}
            resets, seats = [turn.is_first for turn in turns], [turn.seat for turn in turns]
            self._recorder.add(given, step.actions, masks, resets, seats)
        return [
            {name: rows[row, ...] for name, rows in step.actions.items()}
            for row in range(len(turns))
        ]

    def _state(self, turns: Sequence[Turn]) -> Array | None:
        size = self._policy.spec.state_size
        if not size:
            return None
        blank = np.zeros(size, np.float32)
        return np.stack([blank if turn.is_first else self._memories[turn.seat] for turn in turns])


class _Baseline:
    """Plays without a policy: `choose` gives an action's numbers, flat."""

    def __init__(self, spec: Spec, choose: Callable[[Action, Turn], Array]) -> None:
        self._actions, self._choose = spec.actions, choose

    def act(self, turns: Sequence[Turn]) -> list[Actions]:
        return [{a.name: _finish(a, self._choose(a, t)) for a in self._actions} for t in turns]


def random_player(spec: Spec, seed: int) -> Player:
    """Any allowed action, all equally likely. An unbounded number is standard normal."""
    random = np.random.default_rng(seed)

    def draw(action: Action, turn: Turn) -> Array:
        space = action.space
        if not isinstance(space, Box):
            return np.array([random.choice(choices) for choices in _allowed(spec, action, turn)])
        if not space.is_bounded:
            return np.clip(random.standard_normal(space.size), space.lows, space.highs)
        if action.dtype.kind == "f":
            return random.uniform(space.lows, space.highs)
        return np.floor(random.uniform(space.lows, space.highs + 1))

    return _Baseline(spec, draw)


def neutral_player(spec: Spec) -> Player:
    """The agent's own neutral action, or else the allowed values nearest zero."""

    def rest(action: Action, turn: Turn) -> Array:
        space, neutral = action.space, _for_action(turn.neutral, action.name, spec)
        if neutral is None or neutral.size != space.size:
            neutral = np.zeros(space.size)
        if isinstance(space, Box):
            return np.asarray(np.clip(neutral, space.lows, space.highs))
        branches = zip(neutral, _allowed(spec, action, turn), strict=True)
        return np.array([choices[np.abs(choices - value).argmin()] for value, choices in branches])

    return _Baseline(spec, rest)


def _for_action(named: Mapping[str, Array], name: str, spec: Spec) -> Array | None:
    """What an agent gave for the action `name`. A policy's only action needs no name."""
    return named.get(name, named.get("") if len(spec.actions) == 1 else None)


def _observation(spec: Spec, entry: Observation, turn: Turn) -> Array:
    given, space = turn.observations or {}, entry.space
    is_lone = len(given) == len(spec.observations) == 1
    value = next(iter(given.values())) if is_lone else given.get(entry.name)
    if value is None:
        raise BridgeError(
            f"expected the observations {listing(e.name for e in spec.observations)} from the "
            f"game, got {listing(given)}. Check that the model was trained on this game."
        )
    if isinstance(value, GodotImage):
        return _pixels(entry, value)
    is_transposed = value.size == space.size and long_axes(value.shape) != long_axes(
        space.array_shape
    )
    if is_transposed and value.ndim > 1 and len(space.array_shape) > 1:
        raise BridgeError(
            f"observation {entry.name!r}: the policy expects the shape {list(space.array_shape)}, "
            f"but the game gives {list(value.shape)}. Check the layout in the sidecar."
        )
    flat, missing = value.ravel(), space.size - value.size
    if entry.variable_length and missing > 0 and not missing % (space.size // space.array_shape[0]):
        flat = np.pad(flat, (0, missing))
    elif (
        space.array_dtype == np.uint8 and 3 in space.array_shape and 3 * flat.size == 4 * space.size
    ):
        flat = flat.reshape(-1, 4)[:, :3]  # Some renderers add alpha to a camera's pixels.
    elif missing:
        raise BridgeError(
            f"observation {entry.name!r}: the policy expects {space.size} numbers, but the game "
            f"gives {flat.size}. Check that the model was trained on this game."
        )
    return flat.reshape(space.array_shape)


def _pixels(entry: Observation, image: GodotImage) -> Array:
    """Convert an `Image` as the add-on does: to bytes, with the policy's channels last."""
    space = entry.space
    if space.array_dtype != np.uint8:
        raise BridgeError(
            f"observation {entry.name!r}: the policy expects {np.dtype(space.array_dtype)}, but "
            "the game gives an Image of bytes. Scale it as it was scaled in training."
        )
    for pixels in image.pixels:
        if pixels.shape == space.array_shape:
            return pixels
    height, width, _ = image.pixels[0].shape
    raise BridgeError(
        f"observation {entry.name!r}: the policy expects the shape {list(space.array_shape)}, but "
        f"the game gives an Image {height} high and {width} wide, with its channels last. "
        "Give its bytes in the size and order that training had."
    )


def _mask(spec: Spec, action: Action, turn: Turn) -> Array:
    mask, size = _for_action(turn.masks, action.name, spec), sum(action.space.branches)
    if mask is not None and mask.size != size:
        raise BridgeError(
            f"mask {action.name!r}: expected {size} booleans from the game, got {mask.size}.",
            "bad_mask",
        )
    return np.ones(size, bool) if mask is None else mask.astype(bool)


def _allowed(spec: Spec, action: Action, turn: Turn) -> list[Array]:
    """The choices that each branch of `action` has in this turn."""
    space = action.space
    branches = np.split(_mask(spec, action, turn), np.cumsum(space.branches)[:-1])
    if not all(branch.any() for branch in branches):
        raise BridgeError(
            f"mask {action.name!r}: expected a choice in every branch, but the game allows none.",
            "bad_mask",
        )
    return [np.flatnonzero(b) + start for b, start in zip(branches, space.starts, strict=True)]


def _finish(action: Action, flat: Array) -> Array:
    return flat.astype(action.dtype).reshape(action.space.array_shape)
