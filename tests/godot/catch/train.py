"""Train the camera policy with PPO, on a numpy twin of catch.gd, and export it beside this file."""

from pathlib import Path

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import bridge

SIDE = 16
RED, GREEN, BLUE = range(3)


class Catch(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.decoy = self.np_random.integers(SIDE, size=2)
        self.height, self.paddle = 0, SIDE // 2
        return self._picture(), {}

    def step(self, action):
        self.paddle = min(max(self.paddle + action - 1, 1), SIDE - 2)
        self.height += 1
        has_landed = self.height == SIDE - 2
        is_caught = has_landed and abs(self.ball - self.paddle) <= 1
        return self._picture(), float(is_caught), has_landed, False, {}

    def _picture(self):
        picture = np.zeros((SIDE, SIDE, 3), np.uint8)
        picture[self.height : self.height + 2, self.decoy, BLUE] = 255
        picture[self.height : self.height + 2, self.ball] = (255, 0, 0)
        picture[-1, self.paddle - 1 : self.paddle + 2, GREEN] = 255
        return picture


class Convolutions(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, features_dim=32)
        self.layers = torch.nn.Sequential(
            torch.nn.Conv2d(3, 4, (4, 1), stride=(4, 1)),
            torch.nn.ReLU(),
            torch.nn.Conv2d(4, 8, (4, 3), padding=(0, 1)),
            torch.nn.ReLU(),
            torch.nn.Flatten(),
            torch.nn.Linear(8 * SIDE, 32),
            torch.nn.ReLU(),
        )

    def forward(self, pictures):
        return self.layers(pictures)


if __name__ == "__main__":
    torch.set_num_threads(1)
    model = PPO(
        "CnnPolicy",
        make_vec_env(Catch, 64, seed=0),
        n_steps=28,
        batch_size=448,
        n_epochs=4,
        learning_rate=3e-3,
        ent_coef=0.02,
        policy_kwargs={"features_extractor_class": Convolutions, "net_arch": []},
        seed=0,
        device="cpu",
        verbose=1,
    )
    model.learn(200_000, log_interval=10)
    bridge.export(model, Path(__file__).with_name("catch.onnx"), decision_period=1)
