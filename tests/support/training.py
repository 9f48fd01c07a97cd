"""Toy games, and real Stable-Baselines3 models trained on them for a few steps."""

import copy
import importlib

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.support.tools import missing

torch.set_num_threads(1)

VECTOR = spaces.Box(-3.0, 3.0, (5,))
UNEVEN_BOX = spaces.Box(np.float32([0.0, -8.0, -0.05]), np.float32([5.0, 2.0, 0.05]))

_ON_POLICY = {"n_steps": 16, "batch_size": 32, "n_epochs": 2}
_OFF_POLICY = {"learning_starts": 16, "batch_size": 16, "buffer_size": 64}
_SETTINGS = {
    PPO: _ON_POLICY,
    RecurrentPPO: _ON_POLICY,
    MaskablePPO: _ON_POLICY,
    A2C: {"learning_rate": 1e-4},
    TRPO: {"n_steps": 16, "batch_size": 32, "n_critic_updates": 1, "target_kl": 1e-5},
    **dict.fromkeys([SAC, TQC, TD3, DDPG, DQN, QRDQN], _OFF_POLICY),
}


class Toy(gymnasium.Env):
    """Random observations in episodes of 5 to 11 steps. `shown` is what the game gave last."""

    def __init__(self, observation_space=VECTOR, action_space=UNEVEN_BOX):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = action_space
        # VecNormalize overwrites the space of an image.
        self._source = copy.deepcopy(observation_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._source.seed(int(self.np_random.integers(2**31)))
        self._left = self.np_random.integers(5, 12)
        return self._show(), {}

    def step(self, action):
        self.received = action
        self._left -= 1
        return self._show(), self.np_random.normal(), self._left == 0, False, {}

    def _show(self):
        self.shown = self._source.sample()
        return self.shown


class MaskedToy(Toy):
    """Forbids one choice of each branch at every step."""

    def action_masks(self):
        return self._mask

    def _show(self):
        space = self.action_space
        if isinstance(space, spaces.MultiBinary):
            blocks = [np.arange(2) != self.np_random.integers(6) for _ in range(space.n)]
        else:
            counts = [space.n] if isinstance(space, spaces.Discrete) else space.nvec
            blocks = [np.arange(count) != self.np_random.integers(count) for count in counts]
        self._mask = np.concatenate(blocks)
        return super()._show()


class SmallCnn(BaseFeaturesExtractor):
    """NatureCNN needs images of 36 pixels and more, which are slow."""

    def __init__(self, space):
        channels, height, width = space.shape
        super().__init__(space, 2 * (height - 2) * (width - 2))
        self.convolution = torch.nn.Conv2d(channels, 2, 3)

    def forward(self, images):
        return self.convolution(images).flatten(1)


def require_trainer(module):
    """A module of a trainer that only the slow tests need."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        return missing(f"{error.name} is not installed")


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def toys(observation_space=VECTOR, action_space=UNEVEN_BOX, game=Toy):
    """Two games in a VecEnv."""
    return DummyVecEnv([lambda: game(observation_space, action_space)] * 2)


def train(algorithm, env, *, policy=None, callback=None, policy_kwargs=None, **settings):
    """A small model after a few real updates."""
    kind = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Mlp"
    network = {"net_arch": [16], **(policy_kwargs or {})}
    if algorithm is RecurrentPPO:
        kind, network = f"{kind}Lstm", {"lstm_hidden_size": 8, **network}
    if algorithm in (PPO, A2C, TRPO, RecurrentPPO, MaskablePPO):
        network.setdefault("ortho_init", False)  # which would start every action near 0
    settings = {**_SETTINGS[algorithm], **settings}
    model = algorithm(policy or f"{kind}Policy", env, seed=1, policy_kwargs=network, **settings)
    # Fresh biases can outweigh a small network's inputs, and it would then always choose alike.
    for name, parameter in model.policy.named_parameters():
        if "bias" in name:
            parameter.data *= 0.1
    return model.learn(32, callback=callback)


def play(model, steps=30):
    """Let the trainer play through its own wrappers, and yield each step of its two games.

    A step is the games' own observations, which games are fresh, their masks, and the actions.
    """
    env = model.get_env()
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    games = [game.unwrapped for game in env.unwrapped.envs]
    seen, fresh, state = env.reset(), np.ones(len(games), bool), None
    for _ in range(steps):
        shown = [game.shown for game in games]
        if isinstance(shown[0], dict):
            observations = {key: np.array([obs[key] for obs in shown]) for key in shown[0]}
        else:
            observations = {"obs": np.array(shown)}
        masks = {}
        if isinstance(model, MaskablePPO):
            masks = {"action_masks": np.array([game.action_masks() for game in games])}
        actions, state = model.predict(seen, state, fresh, deterministic=True, **masks)
        yield observations, fresh, masks.get("action_masks"), actions
        seen, _, fresh, _ = env.step(actions)


def assert_plays_alike(model, *policies):
    """Each policy matches `predict` to 1e-5 over whole episodes, with actions that vary."""
    states, expected, resets = [None] * len(policies), [], 0
    for observations, fresh, masks, actions in play(model):
        named_masks = None if masks is None else {"action": masks}
        for index, (policy, state) in enumerate(zip(policies, states, strict=True)):
            if state is not None:
                state[fresh] = 0
            step = policy.step(observations, state=state, masks=named_masks)
            np.testing.assert_allclose(step.actions["action"], actions, rtol=0, atol=1e-5)
            assert step.actions["action"].shape == actions.shape
            states[index] = step.state
        resets += fresh.sum()
        expected.extend(actions)
    assert resets >= 5
    assert len(np.unique(expected, axis=0)) > 1
