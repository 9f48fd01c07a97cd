import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO

import bridge
from bridge import BridgeError
from tests.support import recipes
from tests.support.corpus import Case
from tests.support.spaces import box, ordered

IMAGE = spaces.Box(0, 255, (36, 38, 3), np.uint8)


def test_outputs_pair_by_name_in_any_order():
    for name in ("schola-v13-ppo-hybrid", "schola-v21-sac-named", "schola-v21-ppo-named-discrete"):
        case = Case(name)
        members = list(case.options["action_space"].spaces.items())[::-1]
        policy = case.load(action_space=spaces.Dict(members))
        case.assert_replays(policy)
        assert list(policy.action_space) == [key for key, _ in members]


def test_one_merged_output_is_cut_in_the_given_order():
    case = Case("schola-v20-td3")
    policy = case.load(action_space=ordered(z=box(1, low=0, high=5), a=box(1, low=-8, high=-2)))
    actions = policy.step(case.part("obs")).actions
    joined = np.hstack([actions["z"], actions["a"]])
    np.testing.assert_allclose(joined, case.part("action")["action"], atol=1e-5)
    assert "order given, z, a" in policy.spec.assumptions[0]


def test_release_1_0_clips_only_a_space_that_was_no_dict():
    case = Case("schola-v10-ppo-flat")
    tight = box(7, low=-0.01, high=0.01)
    bare = case.load(action_space=tight).step(case.part("obs")).actions["action"]
    in_a_dict = case.load(action_space=ordered(a=tight)).step(case.part("obs")).actions["a"]
    assert np.abs(in_a_dict).max() > 0.1
    np.testing.assert_array_equal(bare, np.clip(in_a_dict, tight.low, tight.high))


def test_release_1_0_without_a_space_takes_the_joined_input():
    case = Case("schola-v10-ppo-flat")
    rays, team, flags = (case.part("obs")[key] for key in case.options["observation_space"])
    joined = np.hstack([rays, np.eye(3)[team], flags])
    actions = case.load(observation_space=None).step({"input": joined}).actions
    np.testing.assert_array_equal(actions["00001_Weapon"], case.part("action")["00001_Weapon"])


def test_the_placeholder_is_neither_state_nor_an_observation():
    policy = Case("schola-v13-sac-one-action").load()
    assert (policy.spec.state_size, list(policy.observation_space)) == (0, ["position", "velocity"])


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_images_are_divided_by_255_exactly_once(algorithm, tmp_path):
    options = {"features_extractor_kwargs": {"features_dim": 8}}
    action_space = box(3, low=-9, high=9) if algorithm is PPO else spaces.Discrete(4)
    learner = recipes.make(
        algorithm, IMAGE, action_space, policy="CnnPolicy", policy_kwargs=options
    )

    def forward(self, obs, state):
        if algorithm is DQN:
            return self.policy.q_net(obs), state
        latent = self.policy.mlp_extractor.forward_actor(self.policy.features_extractor(obs))
        return self.policy.action_net(latent), state

    path = recipes.export(
        recipes.Wrapper(forward, policy=learner.policy),
        tmp_path / "model.onnx",
        {"obs": (1, 3, 36, 38), "state_in": (1, 1, 1)},
        output_names=["action", "state_out"],
    )
    policy = bridge.load(path, action_space=action_space, observation_space=IMAGE)
    obs = recipes.observations(IMAGE, 8)
    expected, _ = learner.predict(obs, deterministic=True)
    np.testing.assert_allclose(policy.step(obs).actions["action"], expected, atol=1e-4)
    assert any(type(step).__name__ == "Scale" for step in policy.spec.inputs[0].parts[0].steps) == (
        algorithm is PPO
    )


def test_release_2_1_switches_beside_each_other_each_use_their_own_logits(tmp_path):
    learner = recipes.make(PPO, box(4), spaces.MultiBinary(5))

    def forward(self, obs):
        logits = self.policy.action_net(self.policy.mlp_extractor.forward_actor(obs))
        return torch.round(logits[:, :2]).bool(), torch.round(logits[:, 2:]).bool()

    module = recipes.Wrapper(forward, policy=learner.policy)
    path = recipes.export(module, tmp_path / "m.onnx", {"obs": (1, 4)}, output_names=["b", "a"])
    policy = bridge.load(
        path, action_space=ordered(a=spaces.MultiBinary(3), b=spaces.MultiBinary(2))
    )
    obs = recipes.observations(box(4))
    actions = policy.step(obs).actions
    expected, _ = learner.predict(obs, deterministic=True)
    np.testing.assert_array_equal(np.hstack([actions["b"], actions["a"]]), expected)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("schola-v13-sac-misnamed", {"action_space": box(3)}, "one member for each"),
        ("schola-v13-sac-misnamed", {"action_space": ordered(a=box(2), b=box(1))}, "would take 2"),
        ("schola-v13-sac-misnamed", {"algorithm": "ppo"}, "algorithm.*actor head"),
        ("schola-v20-td3", {"action_space": ordered(a=box(2), b=box(1))}, "would take 3"),
        ("schola-v21-ppo-multibinary", {"action_space": box(4)}, "MultiBinary"),
        ("schola-v21-sac-named", {"action_space": box(1)}, "'throttle', 'steer'"),
        ("schola-v21-ppo-named-discrete", {"action_space": spaces.Discrete(3)}, "'weapon', 'aim'"),
        ("schola-v10-ppo-flat", {"observation_space": ordered(a=box(8))}, "expected 9 numbers"),
    ],
)
def test_arguments_that_contradict_the_file_are_refused(name, options, message):
    with pytest.raises(BridgeError, match=message):
        Case(name).load(**options)
