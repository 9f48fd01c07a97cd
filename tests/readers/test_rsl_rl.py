import numpy as np
import pytest
import torch

import bridge
from bridge import BridgeError
from tests.support import recipes
from tests.support.corpus import Case
from tests.support.mutants import Mutant
from tests.support.spaces import box, ordered


@pytest.mark.parametrize("cell", [torch.nn.GRU, torch.nn.LSTM])
def test_a_crowd_carries_the_state_of_a_two_layer_isaac_lab_actor(cell, tmp_path):
    torch.manual_seed(0)
    rnn = cell(5, 6, num_layers=2)
    actor = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ELU(), torch.nn.Linear(8, 4))
    states = "hc" if cell is torch.nn.LSTM else "h"

    def forward(self, obs, *state):
        features, state = self.rnn(obs.unsqueeze(0), state if len(state) > 1 else state[0])
        return self.actor(features.squeeze(0)), *(state if len(states) > 1 else [state])

    path = recipes.export(
        recipes.Wrapper(forward, rnn=rnn, actor=actor),
        tmp_path / "policy.onnx",
        {"obs": (1, 5), **{f"{name}_in": (2, 1, 6) for name in states}},
        output_names=["actions", *(f"{name}_out" for name in states)],
    )
    policy, state = bridge.load(path), None
    sequence = torch.randn(4, 3, 5)
    for obs, expected in zip(sequence, actor(rnn(sequence)[0]).detach(), strict=True):
        step = policy.step(obs.numpy(), state=state)
        np.testing.assert_allclose(step.actions["actions"], expected, atol=1e-5)
        state = step.state


def test_a_cnn_actor_takes_each_image_group_by_name(tmp_path):
    torch.manual_seed(0)
    module = recipes.Wrapper(
        lambda self, obs, image: self.mlp(torch.hstack([obs, self.cnns[0](image).flatten(1)])),
        cnns=torch.nn.ModuleList([torch.nn.Conv2d(1, 2, 3)]),
        mlp=torch.nn.Sequential(torch.nn.Linear(11, 2)),
    )
    shapes = {"obs": (1, 3), "depth": (1, 1, 4, 4)}
    path = recipes.export(module, tmp_path / "policy.onnx", shapes, output_names=["actions"])
    obs, depth = torch.randn(5, 3), torch.randn(5, 1, 4, 4)
    actions = bridge.load(path).step({"depth": depth.numpy(), "obs": obs.numpy()}).actions
    np.testing.assert_allclose(actions["actions"], module(obs, depth).detach(), atol=1e-5)


def test_a_given_box_clips_and_keeps_the_name():
    case = Case("rslrl-mlp")
    actions = case.load(action_space=box(3, low=-0.1, high=0.1)).step(case.part("obs")).actions
    expected = np.clip(case.part("action")["actions"], -0.1, 0.1)
    np.testing.assert_allclose(actions["actions"], expected, atol=1e-5)


def test_observation_groups_are_joined_in_the_given_order():
    case = Case("rslrl-mlp")
    obs = case.part("obs")["obs"]
    policy = case.load(observation_space=ordered(z=box(2), a=box(4)))
    actions = policy.step({"z": obs[:, :2], "a": obs[:, 2:]}).actions
    np.testing.assert_allclose(actions["actions"], case.part("action")["actions"], atol=1e-5)


def test_a_space_of_another_width_is_refused():
    with pytest.raises(BridgeError, match=r"action_space .* 3 numbers"):
        Case("rslrl-mlp").load(action_space=box(4))


def test_the_first_layer_need_not_be_number_zero(tmp_path):
    mutant = Mutant("rslrl-mlp", tmp_path).rename(lambda name: name.replace("mlp.0.", "mlp.1."))
    mutant.case.assert_replays(mutant.load())


def test_the_names_of_the_ports_alone_prove_nothing(tmp_path):
    mutant = Mutant("rslrl-mlp", tmp_path).rename(lambda name: name.replace("mlp.", "layers."))
    with pytest.raises(BridgeError, match="--layout"):
        mutant.load()
