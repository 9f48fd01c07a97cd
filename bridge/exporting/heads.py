"""Each family's network, up to its raw means, logits or Q-values; the Spec does the rest.

A policy's own `forward` builds a distribution and decides, so its layers are called instead.
"""

from typing import Any

import torch
from gymnasium import spaces as gym
from sb3_contrib import ARS, QRDQN, TQC, CrossQ, RecurrentPPO
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor, nn

from bridge.arrays import to_plain
from bridge.exporting.torch_graphs import Tensors
from bridge.spec import (
    Categorical,
    Columns,
    EpsilonGreedy,
    Extra,
    Normal,
    Rule,
    Sampling,
    StateInput,
    Unavailable,
)

Observed = Tensor | Tensors

_SQUASH: tuple[Rule, ...] = ("tanh", "rescale")
_SDE = Unavailable("gSDE keeps its noise for many steps, so fresh noise would be another policy")
_TD3_NOISE = Unavailable("TD3 and DDPG have no distribution; they add noise only while training")
_ARS_NOISE = Unavailable("ARS has no distribution; it explores by changing its weights")


class Head(nn.Module):
    """Takes preprocessed observations and the graph's inputs, and gives the graph's outputs.

    Attributes:
        scores: The output that actions are read from.
        box_rules: What finishes a Box.
    """

    scores = "mean"
    box_rules = _SQUASH
    states: tuple[StateInput, ...] = ()
    extras: tuple[Extra, ...] = ()

    def sampling(self, columns: tuple[int, ...]) -> Sampling:
        """How the trainer drew the action that these columns of the scores hold."""
        raise NotImplementedError


def head_for(model: BaseAlgorithm) -> Head:
    policy: Any = model.policy
    if isinstance(model, RecurrentPPO):
        return _RecurrentActorCritic(policy)
    if isinstance(model, SAC | TQC | CrossQ):
        return _SquashedActor(policy.actor)
    if isinstance(model, ARS):
        rules: tuple[Rule, ...] = ("rescale",) if policy.squash_output else ("clip",)
        return _Layers(policy, policy.action_net, _scores_of(policy), _ARS_NOISE, rules)
    if isinstance(model, TD3):
        before_tanh = policy.actor.mu[:-1]
        return _Layers(policy.actor, before_tanh, "mean", _TD3_NOISE, _SQUASH)
    if isinstance(model, DQN | QRDQN):
        network = policy.q_net if isinstance(model, DQN) else policy.quantile_net
        layers = network.q_net if isinstance(model, DQN) else _mean_of_quantiles(network)
        return _Layers(network, layers, "q_values", EpsilonGreedy(float(model.exploration_rate)))
    return _ActorCritic(policy)


def _scores_of(policy: Any) -> str:
    return "mean" if isinstance(policy.action_space, gym.Box) else "logits"


class _ActorCritic(Head):
    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy
        self.scores = _scores_of(policy)
        self.box_rules = _SQUASH if policy.squash_output else ("clip",)
        self.extras = (Extra("value", "value"),)

    def forward(self, observed: Observed, inputs: Tensors) -> Tensors:
        features = self.policy.pi_features_extractor(observed)
        outputs = {self.scores: self._act(features)}
        return outputs | {"value": self._value(self._critic_features(observed, features))}

    def sampling(self, columns: tuple[int, ...]) -> Sampling:
        if self.scores == "logits":
            return Categorical()
        if self.policy.use_sde:
            return _SDE
        return Normal(tuple(to_plain(self.policy.log_std.detach().numpy()[list(columns)])))

    def _act(self, latent: Tensor) -> Any:
        return self.policy.action_net(self.policy.mlp_extractor.forward_actor(latent))

    def _critic_features(self, observed: Observed, actor_features: Tensor) -> Any:
        if self.policy.share_features_extractor:
            return actor_features
        return self.policy.vf_features_extractor(observed)

    def _value(self, latent: Tensor) -> Any:
        return self.policy.value_net(self.policy.mlp_extractor.forward_critic(latent))


class _RecurrentActorCritic(_ActorCritic):
    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        shape = (policy.lstm_actor.num_layers, policy.lstm_actor.hidden_size)
        self.states = tuple(
            StateInput(f"{part}_in", shape, f"{part}_out", batch_axis=1) for part in "hc"
        )
        if policy.lstm_critic is not None:
            self.extras = ()  # a second LSTM would double the state that every step carries

    def forward(self, observed: Observed, inputs: Tensors) -> Tensors:
        features = self.policy.pi_features_extractor(observed)
        sequence, (h, c) = self.policy.lstm_actor(features[None], (inputs["h_in"], inputs["c_in"]))
        latent = sequence.squeeze(0)
        outputs = {self.scores: self._act(latent), "h_out": h, "c_out": c}
        if self.extras:
            if not self.policy.shared_lstm:
                latent = self.policy.critic(self._critic_features(observed, features))
            outputs["value"] = self._value(latent)
        return outputs


class _SquashedActor(Head):
    def __init__(self, actor: Any) -> None:
        super().__init__()
        self.actor = actor

    def forward(self, observed: Observed, inputs: Tensors) -> Tensors:
        latent = self.actor.latent_pi(self.actor.features_extractor(observed))
        outputs = {"mean": self.actor.mu(latent)}
        if not self.actor.use_sde:
            outputs["log_std"] = self.actor.log_std(latent).clamp(LOG_STD_MIN, LOG_STD_MAX)
        return outputs

    def sampling(self, columns: tuple[int, ...]) -> Sampling:
        return _SDE if self.actor.use_sde else Normal(Columns("log_std", columns))


class _Layers(Head):
    """The features of `network` and then `layers`, for a policy that has no distribution."""

    def __init__(
        self, network: Any, layers: Any, scores: str, noise: Sampling, rules: tuple[Rule, ...] = ()
    ) -> None:
        super().__init__()
        self.features_extractor, self.layers = network.features_extractor, layers
        self.scores, self.noise, self.box_rules = scores, noise, rules
        self.extras = (Extra(scores, scores),) if scores == "q_values" else ()

    def forward(self, observed: Observed, inputs: Tensors) -> Tensors:
        return {self.scores: self.layers(self.features_extractor(observed))}

    def sampling(self, columns: tuple[int, ...]) -> Sampling:
        return self.noise


def _mean_of_quantiles(network: Any) -> nn.Sequential:
    """QR-DQN's layers with the last one averaged over its quantiles, which makes it far smaller."""
    (*hidden, last), count = network.quantile_net, network.n_quantiles
    mean = nn.Linear(last.in_features, last.out_features // count)
    with torch.no_grad():
        for target, source in ((mean.weight, last.weight), (mean.bias, last.bias)):
            target.copy_(source.double().reshape(count, *target.shape).mean(0))
    return nn.Sequential(*hidden, mean)
