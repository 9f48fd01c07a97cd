"""RLlib's new stack and the libraries that are known by their weights, beyond replaying them."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn

import bridge
from bridge import BridgeError
from tests.support import recipes
from tests.support.corpus import Case
from tests.support.mutants import Mutant
from tests.support.recipes import Wrapper
from tests.support.spaces import box, ordered

TWO, THREE = spaces.Discrete(2), spaces.Discrete(3)


def raw_outputs(case, obs):
    return onnxruntime.InferenceSession(case.model).run(None, {"obs": obs})


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("rllib-sac", {"algorithm": "ppo"}, "algorithm.*'sac', 'cql'"),
        ("rllib-sac", {"action_space": box(6)}, "would take 12 numbers"),
        ("rllib-sac", {"action_space": box(3, high=np.inf)}, "finite bounds"),
        ("rllib-sac", {"action_space": spaces.MultiBinary(3)}, "what RLlib can train"),
        ("rllib-dqn", {"action_space": spaces.Discrete(5)}, "choices of the sizes"),
        ("rllib-dqn", {"action_space": box(1)}, "expected choices"),
        ("schola-v21-rllib-ppo", {"action_space": ordered(a=TWO, b=TWO, c=box(2))}, "its name"),
        ("schola-v13-rllib-ppo", {"action_space": ordered(jump=THREE, steer=box(2))}, "take 3"),
        ("tianshou-sac", {"algorithm": None}, r"algorithm \(--algorithm\).*got none"),
        ("rlgames-box", {"action_space": THREE}, "float Boxes"),
        ("rlgames-box", {"action_space": box(3, high=np.inf)}, "finite bounds"),
        ("sf-gru-mixed", {"action_space": ordered(a=TWO, b=box(2), c=THREE)}, r"sizes \[3, 2\]"),
        ("sf-gru-mixed", {"action_space": ordered(a=box(2), b=THREE, c=TWO)}, "expected choices"),
        ("sf-gru-mixed", {"action_space": THREE}, "one member for each"),
        ("torchrl-gru-onehot", {"action_space": box(3)}, "expected choices"),
        ("torchrl-gru-onehot", {"action_space": TWO}, "would take 2 numbers"),
        ("playground-mlp", {"action_space": box(4)}, "5 numbers"),
    ],
)
def test_arguments_that_contradict_the_file_are_refused(name, options, message):
    with pytest.raises(BridgeError, match=message):
        Case(name).load(**options)


@pytest.mark.parametrize(
    ("name", "output"), [("rlgames-box", "mu"), ("cleanrl-ppo-norm-outside", "action")]
)
def test_a_mean_that_the_wrapper_changed_is_not_finished_twice(name, output, tmp_path):
    mutant = Mutant(name, tmp_path).set_weight("two", 2).follow(output, "Mul", "two")
    with pytest.raises(BridgeError, match=r"applies 'Mul'.*--layout finished"):
        mutant.load()


def test_memory_with_no_way_back_is_refused(tmp_path):
    mutant = Mutant("rllib-lstm-dict", tmp_path)
    with mutant.graph() as graph:
        del graph.output[2]
    with pytest.raises(BridgeError, match=r"memory in 'memory_b'.*returning the new state"):
        mutant.load()


def test_the_graph_pairs_the_state_whatever_the_order_of_the_outputs(tmp_path):
    mutant = Mutant("rllib-lstm-dict", tmp_path)
    with mutant.graph() as graph:
        graph.output.reverse()
    mutant.case.assert_replays(mutant.load())


def test_a_bare_rllib_module_is_read_from_its_head_and_not_its_encoder(tmp_path):
    def network(inputs):
        return Wrapper(None, net=Wrapper(None, mlp=nn.Sequential(nn.Linear(inputs, 4))))

    def forward(self, obs):
        features = self.encoder.net.mlp(obs)
        return features, self.pi.net.mlp(features)

    module = Wrapper(forward, encoder=network(3), pi=network(4))
    path = recipes.export(module, tmp_path / "model.onnx", {"obs": (1, 3)})
    obs = torch.randn(9, 3)
    actions = bridge.load(path, action_space=box(2, low=0, high=8)).step(obs.numpy()).actions
    expected = 4 + 4 * module(obs)[1][:, :2].clip(-1, 1).detach()
    np.testing.assert_allclose(actions["action"], expected, atol=1e-5)


def test_sac_gets_its_tanh_although_a_later_schola_rescales_without_it(tmp_path):
    mutant = Mutant("rllib-sac", tmp_path)
    mutant.set_weight("two", 2).follow("action_dist_inputs", "Mul", "two")
    with mutant.graph() as graph:
        graph.initializer.append(onnx.numpy_helper.from_array(np.arange(3), "means"))
    mutant.follow("action_dist_inputs", "Gather", "means", axis=1).follow(
        "action_dist_inputs", "Min", "two"
    )
    mutant.rename({"action_dist_inputs": "action"}).declare("action", ["n", 3])
    mutant.case.assert_replays(mutant.load())


def test_tianshous_sigma_is_the_spread_itself():
    case = Case("tianshou-sac")
    obs = case.part("obs")["obs"][:1]
    _, sigma = raw_outputs(case, obs)
    policy = case.load(algorithm="ppo", action_space=box(3))
    draws = policy.step(np.repeat(obs, 40_000, 0), seed=0).actions["action"]
    mean = raw_outputs(case, obs)[0]
    expected = np.clip(np.random.default_rng(0).normal(mean, sigma, draws.shape), -1, 1)
    np.testing.assert_allclose(draws.std(0), expected.std(0), atol=0.02)


def test_rl_games_gives_its_value_and_samples_from_its_log_std():
    case = Case("rlgames-box")
    obs = case.part("obs")["obs"][:1]
    mean, log_std, value = raw_outputs(case, obs)
    policy = case.load(action_space=box(3))
    np.testing.assert_allclose(policy.step(obs, extras=["value"]).extras["value"], value, atol=1e-5)
    draws = policy.step(np.repeat(obs, 40_000, 0), seed=0).actions["action"]
    expected = np.clip(np.random.default_rng(0).normal(mean, np.exp(log_std), draws.shape), -1, 1)
    np.testing.assert_allclose(draws.std(0), expected.std(0), atol=0.02)


def test_sample_factory_draws_as_its_own_graph_does():
    case = Case("sf-gru-mixed")
    obs = case.part("obs")["obs"][:1]
    session = onnxruntime.InferenceSession(case.model)
    feeds = {"obs": obs, "rnn_states": np.zeros((1, 6), np.float32)}
    first, means, *_ = map(
        np.concatenate, zip(*(session.run(None, feeds) for _ in range(8000)), strict=True)
    )
    ours = case.load().step(np.repeat(obs, 20_000, 0), seed=0).actions
    shares = [np.bincount(draws.ravel(), minlength=3) / len(draws) for draws in (ours["h0"], first)]
    np.testing.assert_allclose(*shares, atol=0.04)
    np.testing.assert_allclose(ours["h1"].std(0), means.std(0), rtol=0.06)
