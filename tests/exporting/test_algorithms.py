"""Every algorithm, really trained, against its own `predict` and its own distributions."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3

import bridge
from tests.support.training import (
    UNEVEN_BOX,
    VECTOR,
    MaskedToy,
    Toy,
    assert_plays_alike,
    toys,
    train,
)

CHOICE, CHOICES = spaces.Discrete(4), spaces.MultiDiscrete([3, 2, 4])
SWITCHES = spaces.MultiBinary(3)
SQUASHED_SDE = {"use_sde": True, "policy_kwargs": {"squash_output": True}}
SHARED_LSTM = {"shared_lstm": True, "enable_critic_lstm": False}
DRAWS = 20_000
OBSERVATION = np.float32([[1.0, -2.0, 0.5, 2.5, -1.0]])


def trained(algorithm, space, **settings):
    game = MaskedToy if algorithm is MaskablePPO else Toy
    return train(algorithm, toys(VECTOR, space, game), **settings)


def label(value):
    return getattr(value, "__name__", None) or type(value).__name__


@pytest.mark.parametrize(
    ("algorithm", "space", "settings"),
    [
        (PPO, UNEVEN_BOX, {}),
        (PPO, spaces.Box(-0.3, 0.4, (2, 3)), {}),
        (PPO, CHOICE, {}),
        (PPO, CHOICES, {}),
        (PPO, SWITCHES, {}),
        (PPO, UNEVEN_BOX, {"use_sde": True}),
        (PPO, UNEVEN_BOX, SQUASHED_SDE),
        (A2C, UNEVEN_BOX, {}),
        (A2C, CHOICE, {}),
        (TRPO, CHOICES, {}),
        (SAC, UNEVEN_BOX, {}),
        (SAC, UNEVEN_BOX, {"use_sde": True}),
        (TQC, UNEVEN_BOX, {}),
        (TD3, UNEVEN_BOX, {}),
        (DDPG, UNEVEN_BOX, {}),
        (DQN, CHOICE, {}),
        (QRDQN, CHOICE, {"policy_kwargs": {"n_quantiles": 7}}),
        (RecurrentPPO, UNEVEN_BOX, {"policy_kwargs": {"n_lstm_layers": 2}}),
        (RecurrentPPO, CHOICES, {"policy_kwargs": SHARED_LSTM}),
        (MaskablePPO, CHOICE, {}),
        (MaskablePPO, CHOICES, {}),
        (MaskablePPO, SWITCHES, {}),
    ],
    ids=label,
)
def test_a_checkpoint_plays_as_its_trainer_does(algorithm, space, settings, saved, exported):
    model = trained(algorithm, space, **settings)
    policy = exported(saved(model)[0])
    assert_plays_alike(model, policy)
    assert policy.spec.exporter.replace("-", "").endswith(f" {algorithm.__name__}")
    assert (policy.observation_space, policy.action_space) == (VECTOR, space)
    if settings.get("use_sde") or algorithm in (TD3, DDPG):
        reason = "gSDE" if settings.get("use_sde") else "no distribution"
        with pytest.raises(bridge.BridgeError, match=reason):  # there is no fresh draw to seed
            policy.step(OBSERVATION, seed=1)


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [(PPO, UNEVEN_BOX), (SAC, UNEVEN_BOX), (TQC, UNEVEN_BOX), (RecurrentPPO, UNEVEN_BOX)],
    ids=label,
)
def test_continuous_draws_follow_the_trainers_distribution(algorithm, space, exported):
    model = trained(algorithm, space)
    if hasattr(model.policy, "log_std"):
        model.policy.log_std.data += torch.tensor([0.5, -1.0, -3.0])
    crowd = OBSERVATION.repeat(DRAWS, 0)
    ours = exported(model).step(crowd, seed=3).actions["action"]
    theirs, _ = model.predict(crowd, deterministic=False)
    for our_draws, their_draws in zip(ours.T, theirs.T, strict=True):
        marks = np.quantile(their_draws, np.linspace(0.05, 0.95, 10))[:, None] + 1e-6
        shares = [(draws <= marks).mean(axis=1) for draws in (our_draws, their_draws)]
        # The two-sample Kolmogorov-Smirnov bound for a false alarm in a million.
        np.testing.assert_allclose(*shares, atol=0.027)


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [(A2C, CHOICES), (PPO, SWITCHES), (MaskablePPO, CHOICES), (MaskablePPO, SWITCHES)],
    ids=label,
)
def test_discrete_draws_follow_the_trainers_distribution(algorithm, space, exported):
    model = trained(algorithm, space)
    model.policy.action_net.weight.data *= 3
    crowd, masks, their_masks = OBSERVATION.repeat(DRAWS, 0), None, {}
    if algorithm is MaskablePPO:
        mask = np.tile(np.arange(model.policy.action_net.out_features) != 1, (DRAWS, 1))
        masks, their_masks = {"action": mask}, {"action_masks": mask}
    ours = exported(model).step(crowd, masks=masks, seed=3).actions["action"]
    theirs, _ = model.predict(crowd, deterministic=False, **their_masks)
    for choice in range(4):
        np.testing.assert_allclose((ours == choice).mean(0), (theirs == choice).mean(0), atol=0.025)


@pytest.mark.parametrize("algorithm", [DQN, QRDQN])
def test_a_q_network_explores_at_its_last_rate(algorithm, exported):
    model = trained(algorithm, CHOICE, exploration_final_eps=0.4)
    (best,), _ = model.predict(OBSERVATION, deterministic=True)
    draws = exported(model).step(OBSERVATION.repeat(DRAWS, 0), seed=3).actions["action"]
    expected = 0.4 / 4 + 0.6 * (np.arange(4) == best)
    np.testing.assert_allclose(np.bincount(draws) / DRAWS, expected, atol=0.02)


@pytest.mark.parametrize("shared", [True, False])
def test_the_critics_value_is_an_extra(shared, exported):
    model = trained(PPO, CHOICE, policy_kwargs={"share_features_extractor": shared})
    expected = model.policy.predict_values(torch.tensor(OBSERVATION)).detach()
    value = exported(model).step(OBSERVATION, extras=["value"]).extras["value"]
    np.testing.assert_allclose(value, expected, atol=1e-5)


@pytest.mark.parametrize("network", [SHARED_LSTM, {"enable_critic_lstm": False}])
def test_a_recurrent_policy_has_a_value_unless_it_needs_a_second_lstm(network, exported):
    model = trained(RecurrentPPO, CHOICE, policy_kwargs=network)
    fresh = (torch.zeros(1, 1, 8),) * 2
    expected = model.policy.predict_values(torch.tensor(OBSERVATION), fresh, torch.ones(1))
    value = exported(model).step(OBSERVATION, extras=["value"]).extras["value"]
    np.testing.assert_allclose(value, expected.detach(), atol=1e-5)


def test_a_critics_own_lstm_stays_out_of_the_state(exported):
    spec = exported(trained(RecurrentPPO, CHOICE)).spec
    assert (spec.state_size, spec.extras) == (2 * 8, ())


def test_a_quantile_networks_q_values_are_an_extra(exported):
    model = trained(QRDQN, CHOICE)
    expected = model.policy.quantile_net(torch.tensor(OBSERVATION)).mean(1).detach()
    q_values = exported(model).step(OBSERVATION, extras=["q_values"]).extras["q_values"]
    np.testing.assert_allclose(q_values, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "policy", "space"),
    [
        (ARS, "LinearPolicy", UNEVEN_BOX),
        (ARS, "MlpPolicy", UNEVEN_BOX),
        (ARS, "MlpPolicy", spaces.Discrete(3)),
        (CrossQ, "MlpPolicy", UNEVEN_BOX),
    ],
)
def test_ars_and_crossq_checkpoints(saved, exported, algorithm, policy, space):
    settings = {"n_delta": 2, "zero_policy": False} if algorithm is ARS else {"learning_starts": 28}
    model = algorithm(
        policy,
        toys(VECTOR, space),
        policy_kwargs=None if policy == "LinearPolicy" else {"net_arch": [8]},
        seed=1,
        **settings,
    )
    assert_plays_alike(model, exported(saved(model.learn(32))[0]))
