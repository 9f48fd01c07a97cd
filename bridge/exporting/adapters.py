"""Exporting a trainer's own object through a plain module that stands in for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces as gym
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import BridgeError, first_line, listing
from bridge.exporting.modules import draft_module
from bridge.exporting.options import Options
from bridge.exporting.recording import leaf_values
from bridge.exporting.torch_graphs import Draft
from bridge.readers.arguments import Leaves
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.rllib_spaces import sorted_keys
from bridge.spec import NamedSpaces
from bridge.spec.gym_spaces import from_gym
from bridge.traces import Trace
from bridge.traces.episodes import Runs

# The trainer's own deterministic actions for one episode's observations, in Gymnasium's form.
Player = Callable[[list[Any]], Sequence[Any]]


class Adapter(nn.Module):
    """Takes the observations, and then any memory, as `export` gives them to a plain module."""

    def __init__(self, observation_space: gym.Space[Any]) -> None:
        super().__init__()
        self.space = observation_space
        self.observations = from_gym(observation_space, "the trainer's observation space", "obs")

    def sorted_observations(self, arguments: Sequence[Any]) -> dict[str, Tensor]:
        """By name, in the order in which RLlib and skrl join them."""
        names, first = self.observations.leaves, arguments[0]
        given = first if isinstance(first, dict) else dict(zip(names, arguments, strict=False))
        return {name: given[name] for name in sorted_keys(self.observations)}


@dataclass(frozen=True)
class Adapted:
    """A trainer's object as a module. `layout`, `box_rule` and `state_size` are `export`'s."""

    trainer: str
    module: Adapter
    action_space: gym.Space[Any]
    play: Player
    layout: str
    box_rule: str
    state_size: int | None = None
    assumptions: tuple[str, ...] = ()

    def draft(self, options: Options) -> Draft:
        options.refuse(
            "vec_normalize", "frame_stack", "example", "layout", "state_size", kind=self.trainer
        )
        observations = self.module.observations
        own = from_gym(self.action_space, "the trainer's action space", "action")
        actions = NamedSpaces({name: own.leaves[name] for name in sorted_keys(own)}, own.groups)
        _check_same("observation_space", options.given.observations, observations)
        _check_same("action_space", options.given.actions, actions)
        described = Options(
            LoadArguments(actions, observations),
            options.decision_period,
            layout=self.layout,
            box_rule=self.box_rule,
            state_size=self.state_size,
        )
        draft = draft_module(self.module, described)
        exporter = f"policy-bridge export of {self.trainer}"
        spec = draft.spec.replace(exporter=exporter, assumptions=self.assumptions)
        return replace(draft, spec=spec, trainer_actions=partial(self._own_actions, own.leaves))

    def _own_actions(self, leaves: Leaves, trace: Trace) -> dict[str, Array]:
        actions = {
            n: np.zeros((len(trace), *s.array_shape), s.array_dtype) for n, s in leaves.items()
        }
        episodes = Runs.of_episodes(trace)
        for rows in np.split(episodes.order, episodes.starts[1:]):
            columns = trace.observations.values()
            seen = [_nested(self.module.space, iter(c[row] for c in columns)) for row in rows]
            try:
                answers = self.play(seen)
            except Exception as error:  # the trainer and the user's layers may raise anything
                raise BridgeError(
                    f"model: {self.trainer} itself fails to act ({type(error).__name__}: "
                    f"{first_line(error)}), so the export cannot be checked. Give its network to "
                    "`bridge.export` as a torch module."
                ) from None
            for row, answer in zip(rows, answers, strict=True):
                for name, value in zip(leaves, leaf_values(self.action_space, answer), strict=True):
                    actions[name][row] = np.reshape(value, leaves[name].array_shape)
        return actions


def _nested(space: gym.Space[Any], leaves: Any) -> Any:
    if isinstance(space, gym.Dict):
        return {key: _nested(member, leaves) for key, member in space.spaces.items()}
    if isinstance(space, gym.Tuple):
        return tuple(_nested(member, leaves) for member in space.spaces)
    return next(leaves)


def _check_same(argument: str, given: NamedSpaces | None, own: NamedSpaces) -> None:
    if given and given.leaves != own.leaves:
        expected, found = (listing(f"{n}: {s}" for n, s in x.leaves.items()) for x in (own, given))
        raise BridgeError(
            f"{argument}: expected the trainer's own, {expected}, got {found}. Leave it out."
        )
