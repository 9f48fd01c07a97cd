"""The graph and the Spec of an RLlib Algorithm or RLModule, of the new API stack."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
import tree
from gymnasium import spaces as gym
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.numpy import SMALL_NUMBER
from ray.rllib.utils.spaces.space_utils import unbatch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bridge.errors import BridgeError, listing
from bridge.exporting.adapters import Adapted, Adapter
from bridge.exporting.options import Options
from bridge.exporting.torch_graphs import Draft, FrozenNormalizer, frozen_copy
from bridge.spec import Box, MultiBinary

_SCORES = "action_dist_inputs"
_FLATTEN, _FILTER = "FlattenObservations", "MeanStdFilter"
# RLlib adds these by itself. They arrange a batch, and change no observation.
_BATCHING = frozenset(
    {
        "AddObservationsFromEpisodesToBatch",
        "AddTimeDimToBatchAndZeroPad",
        "AddStatesFromEpisodesToBatch",
        "BatchIndividualItems",
        "NumpyToTensor",
    }
)
_MODULE_ALONE = (
    "An RLModule does not show its connectors or its config: observations go in as they are, and "
    "a Box follows normalize_actions=True. Give the Algorithm to have both read."
)
_SQUASHED = (
    "A Box is squashed with tanh, as in training. RLlib's explore=False leaves the tanh out, so "
    "its own evaluation differs."
)


class _WithoutNanGuards(TorchFunctionMode):
    """DQN's dueling head skips infinite scores with operations that the tracer cannot write."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in (torch.nan_to_num, Tensor.nan_to_num):
            return args[0]
        func = torch.mean if func in (torch.nanmean, Tensor.nanmean) else func
        return func(*args, **(kwargs or {}))


class _Network(Adapter):
    def __init__(self, space: gym.Space[Any], module: Any, connectors: list[Any]) -> None:
        super().__init__(space)
        self.rl_module, self.fresh_state = module, module.get_initial_state()
        self.flattens = any(type(connector).__name__ == _FLATTEN for connector in connectors)
        filters = (connector for connector in connectors if type(connector).__name__ == _FILTER)
        self.filters = nn.Sequential(*map(_frozen_filter, filters))
        self.state_sizes = [int(np.prod(part.shape)) for part in tree.flatten(self.fresh_state)]

    def forward(self, *arguments: Any) -> Any:
        observed = self.sorted_observations(arguments)
        if self.flattens:
            obs = torch.cat([self._flat(name, value) for name, value in observed.items()], dim=1)
        elif self.observations.is_bare:
            obs = arguments[0]
        else:
            structure = tree.map_structure(lambda _: None, self.space.sample())
            obs = tree.unflatten_as(structure, list(observed.values()))
        obs = self.filters(obs)
        if not self.state_sizes:
            return self._infer({"obs": obs})[0]
        parts = arguments[-1].split(self.state_sizes, 1)
        state = [
            part.reshape(-1, *fresh.shape)
            for part, fresh in zip(parts, tree.flatten(self.fresh_state), strict=True)
        ]
        obs = tree.map_structure(lambda value: value[:, None], obs)  # one step of time
        batch = {"obs": obs, "state_in": tree.unflatten_as(self.fresh_state, state)}
        scores, following = self._infer(batch)
        return scores[:, 0], torch.cat([part.flatten(1) for part in tree.flatten(following)], 1)

    def _infer(self, batch: dict[str, Any]) -> tuple[Tensor, Any]:
        with _WithoutNanGuards():
            outputs = self.rl_module.forward_inference(batch)
        return outputs[_SCORES if _SCORES in outputs else "actions"], outputs.get("state_out")

    def _flat(self, name: str, value: Tensor) -> Tensor:
        space, rows = self.observations.leaves[name], value.reshape(value.shape[0], -1)
        if isinstance(space, Box | MultiBinary):
            return rows.float()
        marks = [rows[:, [i]] == torch.arange(count) for i, count in enumerate(space.branches)]
        return torch.cat(marks, dim=1).float()


def _frozen_filter(connector: Any) -> FrozenNormalizer:
    running = (connector._filters or {}).get(None)
    if running is None or not hasattr(running.running_stats, "mean"):
        raise BridgeError(
            "model: expected its MeanStdFilter to hold statistics of one Box. Train first, "
            "and for a Dict put FlattenObservations before it."
        )
    mean = running.running_stats.mean if running.demean else 0.0
    std = running.running_stats.std + SMALL_NUMBER if running.destd else 1.0
    return FrozenNormalizer(np.asarray(mean), np.asarray(std), running.clip or None)


def draft_algorithm(algorithm: Any, options: Options) -> Draft:
    options.refuse("box_rule", kind="an RLlib Algorithm")
    config, runner = algorithm.config, getattr(algorithm, "env_runner", None)
    if not config.enable_rl_module_and_learner or config.is_multi_agent or runner is None:
        raise BridgeError(
            "model: expected an Algorithm of one agent on RLlib's new API stack, with a local env "
            "runner. For several agents, give `algorithm.get_module(NAME)`. On the old stack, load "
            "the file that `export_policy_model(onnx=...)` writes."
        )
    to_module = runner._env_to_module
    spaces = (to_module.input_observation_space, runner.module.action_space)
    name = f"RLlib {type(algorithm).__name__}"
    return _draft(name, runner.module, config, spaces, to_module.connectors, options)


def draft_rl_module(module: Any, options: Options) -> Draft:
    if options.box_rule not in (None, "rescale", "clip", "none"):
        raise BridgeError(
            "box_rule: expected 'rescale' (normalize_actions), 'clip' (clip_actions) or 'none' for "
            f"an RLModule, got {options.box_rule!r}. SAC's tanh is found without it."
        )
    rule = options.box_rule or "rescale"
    config = AlgorithmConfig().environment(
        normalize_actions=rule == "rescale", clip_actions=rule == "clip"
    )
    spaces = (module.observation_space, module.action_space)
    return _draft("an RLlib RLModule", module, config, spaces, None, options)


def _draft(
    name: str, module: Any, config: Any, spaces: Any, connectors: list[Any] | None, options: Options
) -> Draft:
    module, (observation_space, action_space) = frozen_copy(module), spaces
    own = [connector for connector in connectors or () if type(connector).__name__ not in _BATCHING]
    if unknown := [c for c in own if type(c).__name__ not in (_FLATTEN, _FILTER)]:
        raise BridgeError(
            "model: expected no connectors but FlattenObservations and MeanStdFilter, got "
            f"{listing(type(connector).__name__ for connector in unknown)}. Give "
            "`algorithm.get_module()`, and let the game do what they did."
        )
    network = _Network(observation_space, module, own)
    squashes = "Squashed" in module.get_inference_action_dist_cls().__name__
    rule = "rescale" if config.normalize_actions else "clip" if config.clip_actions else "none"
    return Adapted(
        name,
        network,
        action_space,
        partial(_play, module, _pipelines(config, spaces, own), spaces, squashes),
        "finished" if hasattr(module, "af") else "means-spreads-logits",  # DQN gives its choice
        "tanh" if squashes else rule,
        sum(network.state_sizes) or None,
        (_MODULE_ALONE,) * (connectors is None) + (_SQUASHED,) * squashes,
    ).draft(options)


def _pipelines(config: Any, spaces: Any, connectors: list[Any]) -> tuple[Any, Any]:
    """RLlib's own ways from the environment to the module and back, with the statistics frozen."""
    frozen = copy.deepcopy(connectors)
    for connector in frozen:
        connector._update_stats = False
    config = config.copy(copy_frozen=False).env_runners(env_to_module_connector=lambda *_, **__: [])
    given = {"env": None, "spaces": {INPUT_ENV_SINGLE_SPACES: spaces}}
    to_module = config.build_env_to_module_connector(**given)
    to_module.connectors[:0] = frozen
    return to_module, config.build_module_to_env_connector(**given)


def _play(
    module: Any, pipelines: Any, spaces: Any, squashes: bool, observations: list[Any]
) -> list[Any]:
    """As RLlib's env runner steps, with explore=False."""
    (to_module, to_env), answers = pipelines, []
    episode = SingleAgentEpisode(observation_space=spaces[0], action_space=spaces[1])
    episode.add_env_reset(observations[0])
    for following in [*observations[1:], observations[-1]]:
        step = {"episodes": [episode], "rl_module": module, "explore": False, "shared_data": {}}
        with torch.no_grad():
            outputs = module.forward_inference(to_module(**step))
        if squashes:
            outputs[_SCORES] = outputs[_SCORES].tanh()
        outputs = to_env(batch=outputs, **step)
        actions = outputs.pop("actions")
        answers.append(unbatch(outputs.pop("actions_for_env", actions))[0])
        extras = {key: values[0] for key, values in outputs.items()}
        episode.add_env_step(following, unbatch(actions)[0], 0.0, extra_model_outputs=extras)
    return answers
