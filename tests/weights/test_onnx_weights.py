import numpy as np
import onnx
import pytest
import torch
from stable_baselines3 import PPO
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import bridge
from bridge import BridgeError
from bridge.models import open_model
from bridge.weights import read_weights
from tests.support import recipes
from tests.support.corpus import Case
from tests.support.mutants import Mutant
from tests.support.spaces import box

SPACE = box(3, low=-9, high=9)


def exported(learner, folder):
    path = recipes.export(recipes.whole_policy(learner), folder / "m.onnx", {"input": (1, 4)})
    return bridge.load(path, action_space=SPACE)


def test_the_vector_of_a_plain_export_is_torchs_own(tmp_path):
    learner = recipes.make(PPO, box(4), SPACE)
    policy, parameters = exported(learner, tmp_path), list(learner.policy.parameters())
    np.testing.assert_array_equal(policy.get_weights(), parameters_to_vector(parameters).detach())

    other = torch.randn(policy.get_weights().size) * 0.3
    vector_to_parameters(other, parameters)
    policy.set_weights(other.numpy())
    obs = recipes.observations(box(4))
    expected, _ = learner.predict(obs, deterministic=True)
    np.testing.assert_allclose(policy.step(obs).actions["action"], expected, atol=1e-5)


def test_equal_weights_that_torch_stored_once_can_be_set_apart(tmp_path):
    learner = recipes.make(PPO, box(4), SPACE, shaken=False)
    policy = exported(learner, tmp_path)
    count = sum(parameter.numel() for parameter in learner.policy.parameters())
    assert sum(np.prod(weight.dims) for weight in policy.model.initializers.values()) < count
    distinct = np.arange(count, dtype=np.float32) / count
    policy.set_weights(distinct)
    np.testing.assert_array_equal(policy.get_weights(), distinct)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        # Two hidden layers, a mean and a log_sigma; no normaliser, version number or clip bound.
        ("mlagents-v3-continuous-norm", 9 * 16 + 17 * 16 + 17 * 3 + 3),
        ("mlagents-tf-continuous", 9 * 16 + 17 * 16 + 17 * 2),
        # Dense layers whose kernels lost their names.
        ("schola-v10-ppo-flat", 10 * 24 + 25 * 16 + 17 * 7),
        # Layer normalisation written as plain arithmetic.
        ("godot-cleanrl-pqn", 7 * 120 + 2 * 120 + 121 * 84 + 2 * 84 + 85 * 4),
        ("rslrl-lstm", 64 * (7 + 16 + 2) + 17 * 16 + 17 * 3),
    ],
)
def test_constants_that_are_no_parameters_are_left_out(name, count):
    assert Case(name).load().get_weights().size == count


def test_a_constant_that_shares_a_parameters_storage_keeps_its_value(tmp_path):
    mutant = Mutant("mlagents-v3-entities-reordered", tmp_path)
    bias = "action_model._continuous_distribution.mu.bias"
    with mutant.set_weight(bias, [0]).graph() as graph:
        (note,) = (node for node in graph.node if node.output[0] == "memory_size")
        note.input[0] = bias
    policy = mutant.load()
    policy.set_weights(policy.get_weights() + 1)
    policy.save(tmp_path / "new.onnx")
    saved = open_model(tmp_path / "new.onnx")
    assert (saved.constant("memory_size"), saved.constant(bias)) == ([0], [1])


def test_weights_of_another_precision_are_refused(tmp_path):
    mutant = Mutant("rslrl-mlp", tmp_path)
    with mutant.graph() as graph:
        (bias,) = (weight for weight in graph.initializer if weight.name == "mlp.2.bias")
        bias.CopyFrom(onnx.numpy_helper.from_array(np.zeros(3), bias.name))
    with pytest.raises(BridgeError, match=r"'mlp\.2\.bias' of the type double"):
        read_weights(open_model(mutant.case.model))
