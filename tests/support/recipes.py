"""Fresh Stable-Baselines3 policies, exported as its guide and its wrappers export them."""

import warnings

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm


class _Spaces(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


def make(algorithm, observation_space, action_space, *, shaken=True, policy_kwargs=None, **options):
    """An untrained learner. `shaken` moves its weights far enough for actions to vary."""
    kind = "MultiInputPolicy" if isinstance(observation_space, spaces.Dict) else "MlpPolicy"
    if issubclass(algorithm, OffPolicyAlgorithm):
        options["buffer_size"] = 1
    learner = algorithm(
        options.pop("policy", kind),
        _Spaces(observation_space, action_space),
        policy_kwargs={"net_arch": [12, 10], **(policy_kwargs or {})},
        seed=0,
        device="cpu",
        **options,
    )
    learner.policy.set_training_mode(False)
    if shaken:
        with torch.no_grad():
            for name, parameter in learner.policy.named_parameters():
                if "cnn" not in name:
                    parameter.add_(0.3 * torch.randn_like(parameter))
    return learner


class Wrapper(torch.nn.Module):
    """`forward(modules, *inputs)`, with the modules under the attribute names that users choose."""

    def __init__(self, forward, **modules):
        super().__init__()
        self._forward = forward
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *inputs):
        return self._forward(self, *inputs)


def whole_policy(learner, *, deterministic=True):
    keys = getattr(learner.observation_space, "spaces", None)

    def forward(self, *inputs):
        obs = dict(zip(keys, inputs, strict=True)) if keys else inputs[0]
        return self.policy(obs, deterministic=deterministic)

    return Wrapper(forward, policy=learner.policy)


def actor(learner):
    return Wrapper(lambda self, obs: self.actor(obs, deterministic=True), actor=learner.actor)


def two_heads(learner):
    def forward(self, obs):
        latent_pi, latent_vf = self.extractor(obs)
        return self.action_net(latent_pi), self.value_net(latent_vf)

    policy = learner.policy
    return Wrapper(
        forward,
        extractor=policy.mlp_extractor,
        action_net=policy.action_net,
        value_net=policy.value_net,
    )


def export(module, path, shapes, *, dynamo=False, **options):
    """Write `module` for float inputs of `shapes`, a mapping from their names."""
    inputs = tuple(torch.zeros(shape) for shape in shapes.values())
    validated = torch.distributions.Distribution._validate_args
    # The argument checks of torch's distributions stop the dynamo exporter.
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module.eval(),
                inputs,
                str(path),
                input_names=list(shapes),
                opset_version=18 if dynamo else 17,
                dynamo=dynamo,
                verbose=False,
                **options,
            )
    finally:
        torch.distributions.Distribution.set_default_validate_args(validated)
    return path


def input_shapes(learner):
    space = learner.observation_space
    members = space.spaces if isinstance(space, spaces.Dict) else {"input": space}
    return {name: (1, *member.shape) for name, member in members.items()}


def observations(space, count=32):
    space.seed(0)
    rows = [space.sample() for _ in range(count)]
    if isinstance(space, spaces.Dict):
        return {name: np.array([row[name] for row in rows]) for name in space}
    return np.array(rows)
