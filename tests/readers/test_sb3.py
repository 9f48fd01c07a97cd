import re
import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC

import bridge
from bridge import BridgeError
from tests.support import recipes
from tests.support.corpus import Case
from tests.support.mutants import Mutant
from tests.support.recipes import actor, two_heads, whole_policy
from tests.support.spaces import box, ordered

VECTOR = box(7, low=-3, high=3)
BOUNDED = box(2, low=[0, -0.3], high=[5, 0.2])
CHOICE, BRANCHES, SWITCHES = (
    spaces.Discrete(6),
    spaces.MultiDiscrete([4, 2, 3]),
    spaces.MultiBinary(5),
)
MIXED = ordered(z=box(2), m=spaces.Discrete(3), k=spaces.MultiDiscrete([2, 3]), a=SWITCHES)
SMALL_CNN = {
    "policy": "CnnPolicy",
    "policy_kwargs": {"features_extractor_kwargs": {"features_dim": 8}},
}


def q_network(learner):
    return learner.policy.q_net


def sac_layers(learner):
    layers = torch.nn.Sequential(learner.actor.latent_pi, learner.actor.mu, torch.nn.Tanh())
    return recipes.Wrapper(lambda self, obs: self.actor(obs), actor=layers)


@pytest.mark.parametrize(
    ("algorithm", "observation_space", "action_space", "recipe", "dynamo", "options"),
    [
        (PPO, VECTOR, BOUNDED, whole_policy, False, {}),
        (PPO, VECTOR, box(1), whole_policy, False, {"shaken": False}),
        (PPO, VECTOR, box(10), whole_policy, True, {"shaken": False}),
        (PPO, VECTOR, BOUNDED, whole_policy, False, {"use_sde": True}),
        (PPO, box(2, 3), CHOICE, whole_policy, True, {}),
        (PPO, MIXED, BRANCHES, whole_policy, False, {}),
        (A2C, BRANCHES, SWITCHES, whole_policy, False, {}),
        (A2C, VECTOR, SWITCHES, whole_policy, True, {}),
        (TRPO, VECTOR, box(1), two_heads, False, {}),
        (PPO, VECTOR, CHOICE, two_heads, False, {}),
        (SAC, VECTOR, BOUNDED, whole_policy, False, {}),
        (SAC, VECTOR, BOUNDED, actor, True, {}),
        (SAC, VECTOR, BOUNDED, actor, False, {"use_sde": True}),
        (TQC, VECTOR, BOUNDED, sac_layers, False, {}),
        (DDPG, VECTOR, BOUNDED, whole_policy, False, {}),
        (DQN, CHOICE, CHOICE, whole_policy, False, {"policy_kwargs": {"net_arch": []}}),
        (DQN, VECTOR, CHOICE, q_network, False, {}),
        (QRDQN, VECTOR, CHOICE, whole_policy, False, {"policy_kwargs": {"n_quantiles": 4}}),
        (PPO, spaces.Box(0, 255, (40, 36, 1), np.uint8), BOUNDED, whole_policy, False, SMALL_CNN),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_a_fresh_export_gives_what_predict_gives(
    algorithm, observation_space, action_space, recipe, dynamo, options, tmp_path
):
    learner = recipes.make(algorithm, observation_space, action_space, **options)
    shapes = recipes.input_shapes(learner)
    policy = bridge.load(
        recipes.export(recipe(learner), tmp_path / "model.onnx", shapes, dynamo=dynamo),
        action_space=action_space,
        observation_space=observation_space,
        algorithm=algorithm.__name__,
    )
    obs = recipes.observations(observation_space)
    expected, _ = learner.predict(obs, deterministic=True)
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(policy.step(obs).actions["action"], expected, atol=2e-5)
    assert bool(policy.spec.mask_sizes) != isinstance(action_space, spaces.Box)


@pytest.mark.parametrize("action_space", [BOUNDED, BRANCHES], ids=["box", "branches"])
def test_value_and_log_prob_come_by_name(action_space, tmp_path):
    learner = recipes.make(PPO, VECTOR, action_space)
    path = recipes.export(whole_policy(learner), tmp_path / "m.onnx", {"input": (1, 7)})
    obs = recipes.observations(VECTOR)
    policy = bridge.load(path, action_space=action_space)
    extras = policy.step(obs, extras=["value", "log_prob"]).extras
    with torch.no_grad():
        _, value, log_prob = learner.policy(torch.from_numpy(obs), deterministic=True)
    np.testing.assert_allclose(extras["value"], value, atol=1e-5)
    np.testing.assert_allclose(extras["log_prob"], log_prob, atol=1e-5)
    assert not policy.step(obs).extras


def test_an_export_that_samples_is_refused(tmp_path):
    module = whole_policy(recipes.make(PPO, VECTOR, BOUNDED), deterministic=False)
    path = recipes.export(module, tmp_path / "model.onnx", {"input": (1, 7)})
    with pytest.raises(BridgeError, match="deterministic=True"):
        bridge.load(path, action_space=BOUNDED)


def test_forgotten_bounds_are_pointed_out(cli, tmp_path):
    case = Case("sb3-ppo-box").copy_to(tmp_path)
    warning = "Training did not clip 'action', for which no finite bounds were given"
    forgotten = cli("init", case.model, "--action-space", '{"type": "box", "shape": [3]}')
    assert warning in forgotten.out
    assert warning not in " ".join(case.load().spec.assumptions)


def test_the_space_that_a_refusal_offers_as_an_example_is_accepted(cli):
    model = Case("sb3-ppo-box").model
    _, box_example = re.findall(r"{.*?}", cli("inspect", model).err)
    result = cli("inspect", model, "--action-space", box_example.replace("[2]", "[3]"))
    assert "clipped to 0 to 5" in result.out


def test_a_dict_cuts_the_one_output_in_its_own_order():
    case = Case("sb3-ppo-dict-multidiscrete-dynamo")
    policy = case.load(action_space=ordered(z=spaces.MultiDiscrete([3, 2]), a=spaces.Discrete(4)))
    actions, expected = policy.step(case.part("obs")).actions, case.part("action")["action"]
    np.testing.assert_array_equal(np.column_stack([actions["z"], actions["a"]]), expected)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sb3-old-sac-no-tanh", {"algorithm": None}, r"algorithm \(--algorithm\)"),
        ("sb3-old-sac-no-tanh", {"algorithm": "td3"}, "algorithm.*'sac', 'tqc'"),
        ("sb3-ppo-box", {"algorithm": "sac"}, "algorithm.*policy head"),
        ("sb3-dqn-qnet", {"algorithm": "ppo"}, "algorithm.*Q head"),
        ("sb3-ppo-box", {"action_space": box(4)}, "would take 4 numbers.* has 3"),
        ("sb3-ppo-box", {"action_space": spaces.Box(0, 3, (3,), int)}, "float Box"),
        ("sb3-sac-actor", {"action_space": box(3, high=np.inf)}, "finite bounds"),
        ("sb3-sac-actor", {"action_space": spaces.Discrete(3)}, "continuous numbers"),
        ("sb3-dqn-qnet", {"action_space": box(5)}, "one Discrete"),
        ("sb3-dqn-qnet", {"action_space": spaces.MultiDiscrete([2, 3])}, "one Discrete"),
        ("sb3-dqn-qnet", {"action_space": spaces.Discrete(5, start=1)}, "counted from 0"),
        ("sb3-a2c-multibinary", {"action_space": box(4)}, "MultiBinary"),
        ("sb3-ppo-discrete-obs", {"action_space": box(1)}, "indices"),
        ("sb3-ppo-discrete-obs", {"action_space": spaces.Discrete(3)}, r"sizes \[4\]"),
        (
            "sb3-ppo-dict-multidiscrete-dynamo",
            {"action_space": spaces.MultiDiscrete([2, 3, 4])},
            r"sizes \[3, 2, 4\]",
        ),
        (
            "sb3-ppo-dict-multidiscrete-dynamo",
            {"observation_space": ordered(sped=box(3))},
            "observation_space.*nothing feeds the input 'speed'",
        ),
        ("sb3-ppo-box", {"observation_space": box(6)}, "observation_space.*fits the input"),
        ("sb3-ppo-box", {"observation_space": spaces.Discrete(4)}, "observation_space"),
        ("sb3-ppo-box", {"observation_space": spaces.Discrete(5, start=2)}, "counted from 0"),
        (
            "sb3-ppo-image-hwc",
            {"observation_space": spaces.Box(0, 255, (40, 36, 3), np.uint8)},
            "observation_space.*fits the input",
        ),
    ],
)
def test_arguments_that_contradict_the_file_are_refused(name, options, message):
    with pytest.raises(BridgeError, match=message):
        Case(name).load(**options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.set_weight("policy.action_net.bias", [0]), "one Stable-Baselines3 head"),
        (lambda m: m.add_output("memory", "GRU", ["input"] * 3), "without memory"),
        (lambda m: m.follow("19", "Softmax"), "got it from Softmax"),
        (lambda m: m.follow("19", "Tanh"), "continuous numbers"),
    ],
)
def test_a_graph_that_no_recipe_gives_is_refused(change, message, tmp_path):
    with pytest.raises(BridgeError, match=message):
        change(Mutant("sb3-dqn-qnet", tmp_path)).load()


def test_an_old_sac_actor_is_not_taken_for_an_isaac_lab_one(tmp_path):
    mutant = Mutant("sb3-old-sac-no-tanh", tmp_path).rename(
        {"onnx::Gemm_0": "obs", "11": "actions"}
    )
    mutant.case.assert_replays(mutant.load())


@pytest.mark.parametrize(
    ("recipe", "dynamo"), [("two heads", False), ("two heads", True), ("whole, undivided", False)]
)
def test_pixels_are_divided_only_where_the_recipe_left_that_out(recipe, dynamo, tmp_path):
    image, is_whole = spaces.Box(0, 255, (36, 38, 2), np.uint8), recipe != "two heads"
    options = {**SMALL_CNN["policy_kwargs"], "normalize_images": not is_whole}
    wide = box(2, low=-1e4, high=1e4)
    learner = recipes.make(PPO, image, wide, policy="CnnPolicy", policy_kwargs=options)
    heads = two_heads(learner)
    module = recipes.Wrapper(
        lambda self, obs: self.heads(self.cnn(obs)),
        cnn=learner.policy.features_extractor,
        heads=heads,
    )
    module = whole_policy(learner) if is_whole else module
    path = recipes.export(module, tmp_path / "m.onnx", {"input": (1, 2, 36, 38)}, dynamo=dynamo)
    obs = recipes.observations(image, 4)
    policy = bridge.load(path, action_space=wide, observation_space=image)
    expected, _ = learner.predict(obs, deterministic=True)
    np.testing.assert_allclose(policy.step(obs).actions["action"], expected, atol=1e-3)


def two_heads_on_image(prepare, example, path):
    """A CNN's two heads, behind a wrapper that takes `example` and applies `prepare` to it."""
    image, wide = spaces.Box(0, 255, (36, 38, 2), np.uint8), box(2, low=-1e4, high=1e4)
    learner = recipes.make(PPO, image, wide, **SMALL_CNN)
    module = recipes.Wrapper(
        lambda self, obs: self.heads(self.cnn(prepare(obs))),
        cnn=learner.policy.features_extractor,
        heads=two_heads(learner),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), (example,), str(path), dynamo=False)
    return learner, {"action_space": wide, "observation_space": image}


def test_pixels_are_divided_for_a_wrapper_that_moves_the_channels_itself(tmp_path):
    example, path = torch.zeros(1, 36, 38, 2), tmp_path / "m.onnx"
    learner, given = two_heads_on_image(lambda obs: obs.permute(0, 3, 1, 2), example, path)
    obs = recipes.observations(given["observation_space"], 4)
    expected, _ = learner.predict(obs, deterministic=True)
    actions = bridge.load(path, **given).step(obs).actions["action"]
    np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_divided_pixels_are_not_rounded_away_in_an_input_of_bytes(tmp_path):
    example, path = torch.zeros(1, 2, 36, 38, dtype=torch.uint8), tmp_path / "m.onnx"
    _, given = two_heads_on_image(torch.Tensor.float, example, path)
    with pytest.raises(BridgeError, match=r"uint8.*expected floats.*float32 example"):
        bridge.load(path, **given)


@pytest.mark.parametrize("size", [1, 6, 7])
def test_an_export_with_no_batch_axis_takes_a_crowd(size, tmp_path):
    learner = recipes.make(PPO, box(size), CHOICE)
    path = recipes.export(two_heads(learner), tmp_path / "model.onnx", {"input": (size,)})
    obs = recipes.observations(box(size))
    expected, _ = learner.predict(obs, deterministic=True)
    actions = bridge.load(path, action_space=CHOICE).step(obs).actions
    np.testing.assert_array_equal(actions["action"], expected)
