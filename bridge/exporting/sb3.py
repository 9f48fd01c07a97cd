"""The graph and the Spec of a Stable-Baselines3 model."""

from collections.abc import Iterator
from itertools import accumulate

import torch
from gymnasium import spaces as gym
from sb3_contrib import MaskablePPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import nn

from bridge.errors import listing
from bridge.exporting.checkpoints import load_checkpoint
from bridge.exporting.folding import Preprocessor
from bridge.exporting.heads import Head, head_for
from bridge.exporting.merging import ActionSlice, with_trained_bounds
from bridge.exporting.options import Options
from bridge.exporting.stages import LONE, members
from bridge.exporting.torch_graphs import (
    EXAMPLE_BATCH,
    Draft,
    Graph,
    Tensors,
    input_name,
    to_onnx,
    used_inputs,
)
from bridge.exporting.trainer import Trainer
from bridge.files import StrPath, as_path
from bridge.spec import Action, Observation, ObservationInput, Output, Part, Rule, Spec, StateInput

_UNNAMED = (
    "The actions are unnamed: `action` is the one space that the trainer saw. If the game merged "
    "several actions into it, as Godot RL and Schola do, export again with its action space "
    "(--action-space) to get them as the game received them."
)


class _Network(Graph):
    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self.keys = trainer.keys
        self.preprocessors = {
            name: Preprocessor(trainer.keys[name], space, trainer.pipeline.stages)
            for name, space in trainer.observations.leaves.items()
        }
        self.registered = nn.ModuleList(self.preprocessors.values())  # so that tracing finds them
        self.head = head_for(trainer.model)
        self.trained = trainer.model.observation_space
        self.scales_images = trainer.model.policy.normalize_images

    @property
    def states(self) -> list[StateInput]:
        frames = (state for each in self.preprocessors.values() for state in each.states)
        return [*frames, *self.head.states]

    def compute(self, inputs: Tensors) -> Tensors:
        frames: Tensors = {}
        observed = {}
        for name, preprocessor in self.preprocessors.items():
            key, value = self.keys[name], preprocessor(inputs[input_name(name)], inputs, frames)
            space = members(self.trained)[key]
            # Choices are one-hot already.
            is_box = isinstance(space, gym.Box)
            observed[key] = preprocess_obs(value, space, self.scales_images) if is_box else value
        is_dict = isinstance(self.trained, gym.Dict)
        outputs: Tensors = self.head(observed if is_dict else observed[LONE], inputs)
        return outputs | frames


def draft_checkpoint(path: StrPath, options: Options) -> Draft:
    return draft_sb3(load_checkpoint(as_path(path, "checkpoint")), options)


def draft_sb3(model: BaseAlgorithm, options: Options) -> Draft:
    options.refuse("example", "layout", "box_rule", "state_size", kind="a Stable-Baselines3 model")
    trainer = Trainer(model, options)
    network = _Network(trainer)
    head, by_name = network.head, network.preprocessors
    actions = tuple(_action(part, trainer, head) for part in trainer.slices)
    example = {input_name(n): torch.zeros(EXAMPLE_BATCH, *p.shape) for n, p in by_name.items()}
    graph = to_onnx(network, example, network.states)
    ports = (ObservationInput(input_name(n), (Part(n, p.steps),)) for n, p in by_name.items())
    spec = Spec(
        exporter=f"policy-bridge export of Stable-Baselines3 {trainer.algorithm}",
        observations=tuple(
            Observation(name, space, by_name[name].statistics)
            for name, space in trainer.observations.leaves.items()
        ),
        inputs=used_inputs(graph, [*ports, *network.states]),
        outputs=(Output(head.scores, sum(len(action.columns) for action in actions)),),
        actions=actions,
        extras=head.extras,
        observation_groups=trainer.observations.groups,
        action_groups=trainer.actions.groups,
        decision_period=options.decision_period or trainer.game.decision_period,
        assumptions=tuple(_assumptions(trainer, options)),
    )
    takes_masks, warnings = isinstance(model, MaskablePPO), tuple(_contradictions(trainer, options))
    return Draft(graph, spec, trainer.replay, takes_masks, warnings=warnings)


def _assumptions(trainer: Trainer, options: Options) -> Iterator[str]:
    if not options.given.actions and trainer.actions is not trainer.game.actions:
        yield _UNNAMED
    if trainer.game.period_assumption and not options.decision_period:
        yield trainer.game.period_assumption
    yield from trainer.pipeline.assumptions


def _contradictions(trainer: Trainer, options: Options) -> Iterator[str]:
    """Where an argument overrides what the model's own game says."""
    given, game = list(trainer.actions.leaves), trainer.game
    if game.actions and given != (own := list(game.actions.leaves)) and set(given) == set(own):
        yield (
            f"action_space lists {listing(given)}, but training merged {listing(own)}, so the game "
            "will get wrong actions. Leave action_space out."
        )
    if game.decision_period and options.decision_period not in (None, game.decision_period):
        yield (
            f"decision_period is {options.decision_period}, but training's action_repeat was "
            f"{game.decision_period}. Leave it out."
        )


def _action(part: ActionSlice, trainer: Trainer, head: Head) -> Action:
    rules: tuple[Rule, ...]
    if not part.space.branches:
        columns, rules = part.entries, head.box_rules
    elif trainer.thresholds:
        # Clipping and squashing keep a number's sign, so the raw mean decides as well.
        columns, rules = part.entries, ("threshold",)
    else:
        starts = [0, *accumulate(trainer.merged.branches)]
        blocks = (range(starts[entry], starts[entry + 1]) for entry in part.entries)
        columns, rules = tuple(column for block in blocks for column in block), ("argmax",)
    space = with_trained_bounds(part, trainer.merged)
    return Action(part.name, space, head.scores, columns, rules, sampling=head.sampling(columns))
