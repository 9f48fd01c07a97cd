"""A Stable-Baselines3 model together with everything that stood between it and the game."""

import copy
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from gymnasium import spaces as gym
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.base_class import BaseAlgorithm

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError, listing
from bridge.exporting import merging, replay
from bridge.exporting.checkpoints import algorithm_name, check_algorithm
from bridge.exporting.games import read_game
from bridge.exporting.options import Options
from bridge.exporting.pipeline import find_pipeline
from bridge.exporting.stages import LONE, Stacking, members, shapes
from bridge.exporting.torch_graphs import frozen_copy
from bridge.parity.fitting import flat, shaped
from bridge.spec import Box, MultiBinary, NamedSpaces, Space
from bridge.spec.gym_spaces import from_gym, to_gym
from bridge.traces import Trace
from bridge.traces.episodes import Runs


class Trainer:
    """The trainer as the game knew it: raw observations go in, and named actions come out.

    Attributes:
        model: Our own copy, on the CPU and in evaluation mode.
        keys: The trainer's key for each of the game's observations.
        merged: The one action space that the trainer saw.
    """

    def __init__(self, model: BaseAlgorithm, options: Options) -> None:
        self.algorithm, given = algorithm_name(model), options.given
        check_algorithm(given.algorithm, self.algorithm)
        self.merged = _merged_space(model)
        self.game = read_game(model)
        named = given.actions or _if_they_merge(self.game.actions, self.merged)
        self.actions = named or NamedSpaces.bare("action", self.merged)
        self.slices = merging.slice_actions(self.merged, self.actions)
        keys, frames = {}, None
        if given.observations:
            keys = match_keys(given.observations.leaves, model)
            frames = {
                keys[name]: to_gym(NamedSpaces.bare(name, space))
                for name, space in given.observations.leaves.items()
            }
        self.pipeline = find_pipeline(model, options.vec_normalize, options.frame_stack, frames)
        frames, is_dict = self.pipeline.spaces, isinstance(model.observation_space, gym.Dict)
        whole = gym.Dict(list(frames.items())) if is_dict else frames[LONE]
        self.observations = given.observations or from_gym(whole, "the model's observations", LONE)
        self.keys = keys or {key: key for key in frames}
        self.model = copy.copy(model)
        self.model.policy = frozen_copy(model.policy)

    @property
    def thresholds(self) -> bool:
        """Whether a switch has one number. MaskablePPO gives it two logits, off and on."""
        if isinstance(self.merged, MultiBinary):
            return not isinstance(self.model, MaskablePPO)
        return isinstance(self.merged, Box)

    def replay(self, trace: Trace) -> dict[str, Array]:
        """Its deterministic actions on the trace's observations, as the game would get them."""
        frames = shapes(self.pipeline.spaces)
        observations = {
            key: _rows(f"obs/{name}", trace, frames[key]) for name, key in self.keys.items()
        }
        masks = self._masks(trace)
        joined = np.hstack(list(masks.values())) if masks and not self.thresholds else None
        episodes = _episodes(trace) if self._remembers else [np.arange(len(trace))]
        merged = replay.predict(self.model, self.pipeline, observations, episodes, joined)
        named = merging.split(merged, self.merged, self.slices)
        for name, mask in masks.items() if self.thresholds else ():
            may_be_off, may_be_on = (mask[:, i::2].reshape(named[name].shape) for i in (0, 1))
            named[name] = np.where(may_be_off & may_be_on, named[name], may_be_on)
        return named

    @property
    def _remembers(self) -> bool:
        stacks = any(isinstance(stage, Stacking) for stage in self.pipeline.stages)
        return stacks or isinstance(self.model, RecurrentPPO)

    def _masks(self, trace: Trace) -> dict[str, Array]:
        """A mask for every action that has choices, in order; or none at all."""
        widths = {s.name: sum(s.space.branches) for s in self.slices if s.space.branches}
        if unknown := trace.masks.keys() - widths.keys():
            raise BridgeError(
                f"the trace's masks: expected some of {listing(widths)}, got {listing(unknown)}."
            )
        return {
            name: _rows(f"mask/{name}", trace, (width,)).astype(bool)
            if name in trace.masks
            else np.ones((len(trace), width), bool)
            for name, width in widths.items()
            if trace.masks
        }


def _merged_space(model: BaseAlgorithm) -> Space:
    """The model's action space. SB3's continuous actions are floats, whatever their Box says."""
    named = from_gym(model.action_space, "the model's action space", "action")
    if not named.is_bare:
        raise BridgeError(
            f"model: expected one action space, as Stable-Baselines3 trains, got the members "
            f"{listing(named.leaves)} of a patched trainer. Load that trainer's own ONNX export."
        )
    space = named.leaves["action"]
    if isinstance(space, Box) and space.array_dtype.kind != "f":
        return Box(space.shape, space.low, space.high)
    return space


def _if_they_merge(actions: NamedSpaces | None, merged: Space) -> NamedSpaces | None:
    """A wrapper of the user's may have changed the game's actions, which then stay unnamed."""
    try:
        for part in merging.slice_actions(merged, actions) if actions else ():
            merging.with_trained_bounds(part, merged)
    except BridgeError:
        return None
    return actions


def match_keys(names: Iterable[str], model: BaseAlgorithm) -> dict[str, str]:
    """The trainer's key for each name. A lone observation may go by any name."""
    given, keys = list(names), list(members(model.observation_space))
    if len(given) == len(keys) == 1:
        return {given[0]: keys[0]}
    if set(given) != set(keys):
        raise BridgeError(
            f"observations: expected the names of training, {listing(keys)}, got {listing(given)}."
        )
    return {name: name for name in given}


def _rows(key: str, trace: Trace, shape: Shape) -> Array:
    if key not in trace.columns:
        raise BridgeError(f"the trace lacks {key!r}: it has {listing(trace.columns)}.")
    return shaped(key, trace.columns[key], shape)


def _episodes(trace: Trace) -> list[Array]:
    """The rows of each episode of each agent. The trainer's memory begins with each."""
    if trace.state is None:
        runs = Runs.of_episodes(trace)
    else:
        remembers = np.asarray(flat(trace.state).any(axis=1))
        fresh = ~remembers if trace.reset is None else trace.reset.astype(bool)
        runs = Runs.of_episodes(replace(trace, reset=fresh))
        first = runs.order[runs.starts]
        if len(midway := first[(remembers & ~fresh)[first]]):
            raise BridgeError(
                f"the trace joins an agent in the middle of an episode, at step {midway.min()}, "
                "so the trainer cannot know what it remembers. Record from the episode's start."
            )
    return np.split(runs.order, runs.starts[1:])
