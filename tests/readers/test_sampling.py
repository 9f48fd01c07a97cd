"""Seeded draws against torch's own distributions.

Each check bounds the largest gap between two distribution functions. By the
Dvoretzky-Kiefer-Wolfowitz inequality, 20,000 right draws pass a gap of 0.02 with a probability of
1 - 2e-7; against as many draws from torch, they pass 0.03 with a probability of 1 - 3e-8.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from torch.distributions import Categorical, Normal

import bridge
from bridge import BridgeError
from tests.support import recipes
from tests.support.corpus import Case
from tests.support.spaces import box

DRAWS = 20_000
EXACT_GAP, SAMPLED_GAP = 0.02, 0.03


def crowd(obs, count=DRAWS):
    return {name: np.repeat(rows[:1], count, axis=0) for name, rows in obs.items()}


def assert_same_distribution(ours, theirs):
    ours, theirs = (
        np.sort(np.reshape(draws, (DRAWS, -1)), axis=0) for draws in (ours, np.asarray(theirs))
    )
    for left, right in zip(ours.T, theirs.T, strict=True):
        # Rounding must not split the draws that were clipped to a bound.
        points = np.concatenate([left, right]) + 1e-5
        gap = np.abs(np.searchsorted(left, points) - np.searchsorted(right, points)).max() / DRAWS
        assert gap < SAMPLED_GAP
    assert ours.std(axis=0).max() > 0


def assert_follows(choices, logits):
    expected = Categorical(logits=torch.as_tensor(logits)).probs.numpy()
    observed = np.bincount(choices, minlength=len(expected)) / len(choices)
    assert np.abs(np.cumsum(observed - expected)).max() < EXACT_GAP
    assert expected.max() < 1 - 2 * EXACT_GAP


def raw(case, feeds, outputs):
    """Tensors of the file's own graph, which still samples by itself."""
    model = onnx.load(case.model)
    own = {port.name for port in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in own)
    onnxruntime.set_seed(0)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(outputs, feeds)


@pytest.mark.parametrize(
    ("algorithm", "space", "recipe"),
    [
        (PPO, spaces.Discrete(5), recipes.whole_policy),
        (PPO, spaces.MultiDiscrete([3, 2, 4]), recipes.whole_policy),
        (PPO, spaces.MultiDiscrete([3, 4]), recipes.two_heads),
        (PPO, spaces.MultiBinary(4), recipes.whole_policy),
        (PPO, spaces.MultiBinary(3), recipes.two_heads),
        (PPO, box(3, low=[-1, -9, 0], high=[1, 9, 2]), recipes.whole_policy),
        (SAC, box(2, low=[0, -3], high=[5, 1]), recipes.actor),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_sb3_draws_follow_predict(algorithm, space, recipe, tmp_path):
    learner = recipes.make(algorithm, box(4), space)
    path = recipes.export(recipe(learner), tmp_path / "model.onnx", {"input": (1, 4)})
    obs = crowd({"input": recipes.observations(box(4))})
    ours = bridge.load(path, action_space=space).step(obs, seed=1).actions["action"]
    assert_same_distribution(ours, learner.predict(obs["input"], deterministic=False)[0])


def test_rllib_draws_use_each_heads_own_spread_before_the_rescale():
    case = Case("godot-rllib-dict-rescaled")
    obs = crowd({"obs": np.float32([[0, 1, 0, 0.1, -0.2, 0.1, 0.0]])})
    (output,) = raw(case, {"obs": obs["obs"][:1], "state_ins": np.zeros(1, "f")}, ["output"])
    numbers = torch.from_numpy(output[0])
    actions = case.load(observation_space=None).step(obs, seed=2).actions
    torch.manual_seed(0)
    assert_follows(actions["keys"][:, 0], numbers[:3])
    assert_follows(actions["keys"][:, 1], numbers[3:5])
    thrust = Normal(numbers[5:7], numbers[7:9].exp()).sample((DRAWS,))
    assert_same_distribution(actions["thrust"], (5 + 5 * thrust).clip(0, 10))
    yaw = Normal(numbers[9], numbers[10].exp()).sample((DRAWS,))
    assert_same_distribution(actions["yaw"], (-1 + 2 * yaw).clip(-3, 1))


@pytest.mark.parametrize(
    ("name", "suffix", "output"),
    [
        ("mlagents-tf-continuous", ":0", "action:0"),
        ("mlagents-torch2020-continuous", "", "action"),
        ("mlagents-v3-sac-missing-tanh", "", "continuous_actions"),
    ],
)
def test_ml_agents_draws_follow_the_files_own_noise(name, suffix, output):
    case = Case(name)
    obs = crowd(case.part("obs"))
    (theirs,) = raw(case, {key + suffix: rows for key, rows in obs.items()}, [output])
    assert_same_distribution(case.load().step(obs, seed=3).actions["continuous"], theirs)


@pytest.mark.parametrize("name", ["mlagents-v2-hybrid-logprobs", "mlagents-v3-branches-masked"])
def test_ml_agents_branches_follow_their_masked_log_probabilities(name):
    case = Case(name)
    obs = {key: 0.1 * rows for key, rows in crowd(case.part("obs")).items()}
    mask = np.tile([1, 0, 1, 1, 1, 0, 1, 1, 1], (DRAWS, 1)).astype(bool)
    logs = [node.output[0] for node in onnx.load(case.model).graph.node if node.op_type == "Log"]
    branches = raw(case, {**obs, "action_masks": np.float32(mask)}, logs[-3:])
    actions = case.load().step(obs, masks={"discrete": mask}, seed=4).actions["discrete"]
    for choices, log_probs in zip(actions.T, branches, strict=True):
        assert_follows(choices, log_probs[0])


@pytest.mark.parametrize("name", ["protomotions-actor-dropped-input", "protomotions-actor-dynamo"])
def test_protomotions_draws_spread_by_logstd_about_the_mean(name):
    case = Case(name)
    (logstd,) = (w for w in onnx.load(case.model).graph.initializer if w.name == "module.logstd")
    mean = torch.tensor(case.part("action")["action"][0])
    torch.manual_seed(0)
    theirs = Normal(mean, torch.tensor(onnx.numpy_helper.to_array(logstd)).exp()).sample((DRAWS,))
    ours = case.load().step(crowd(case.part("obs")), seed=5).actions["action"]
    assert_same_distribution(ours, theirs)


def test_mlgo_draws_follow_the_logged_logits():
    case, name = Case("mlgo-extra-outputs"), "CategoricalProjectionNetwork_logits"
    policy = case.load()
    logits = policy.step(case.part("obs"), extras=[name]).extras[name]
    row = int(np.ptp(logits, axis=1).argmin())
    step = policy.step(crowd(case.part("obs", [row])), seed=6)
    assert_follows(step.actions["unroll_decision"], logits[row])


@pytest.mark.parametrize(
    "name",
    [
        "godot-sb3-single-obs",
        "sb3-ppo-dict-multidiscrete-dynamo",
        "sb3-a2c-multibinary",
        "schola-v21-ppo-named-discrete",
        "schola-v21-ppo-multibinary",
        "mlagents-torch2020-discrete",
        "mlagents-v3-branches-masked",
    ],
)
def test_no_masked_choice_appears_in_100_000_draws(name):
    case, count = Case(name), 100_000
    policy, obs = case.load(), crowd(case.part("obs"), count)
    best = policy.act(case.part("obs", 0))
    masks = {}
    for action in policy.spec.actions:
        pairs = zip(action.space.branches, np.ravel(best[action.name]), strict=True)
        masks[action.name] = np.tile(np.hstack([np.arange(n) != k for n, k in pairs]), (count, 1))
    for key, drawn in policy.step(obs, masks=masks, seed=7).actions.items():
        assert not (drawn == best[key]).any()


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("godot-sb3-mixed-binary", "not its spread"),
        ("godot-sb3-sac-mixed", "not its spread"),
        ("godot-cleanrl-all-binary", "not its spread"),
        ("godot-cleanrl-pqn", "Q-values"),
        ("sb3-dqn-qnet", "Q-values"),
        ("sb3-dqn-image-chw-dynamo", "Q-values"),
        ("sb3-td3-dynamo", "not its spread"),
        ("sb3-ppo-box-dynamo", "not its spread"),
        ("sb3-ppo-gsde-squash", "gSDE"),
        ("schola-v13-ppo-hybrid", "not its spread"),
        ("schola-v21-sac-named", "not its spread"),
        ("rslrl-mlp", "not its spread"),
        ("protomotions-critic", "no spread"),
        ("protomotions-unified-tracker", "from the mean"),
        ("mlgo-inlining", "not its probabilities"),
    ],
)
def test_a_seed_is_refused_where_the_file_lacks_the_distribution(name, reason):
    case = Case(name)
    with pytest.raises(BridgeError, match=reason):
        case.load().step(case.part("obs"), seed=0)
