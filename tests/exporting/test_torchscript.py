"""TorchScript, and memory that a module keeps in its buffers."""

import copy
import re

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import bridge
from tests.support import recipes

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


class Remembering(nn.Module):
    """One agent's LSTM, which it updates in place, as the exports of robot trainers do."""

    def __init__(self):
        super().__init__()
        self.rnn, self.actor = nn.LSTM(5, 6, 2), nn.Sequential(nn.Linear(6, 3), nn.ELU())
        self.register_buffer("hidden", torch.zeros(2, 1, 6))
        self.register_buffer("cell", torch.zeros(2, 1, 6))
        self.register_buffer("mean", torch.randn(1, 5))

    def forward(self, x):
        y, (h, c) = self.rnn((x - self.mean).unsqueeze(0), (self.hidden, self.cell))
        self.hidden[:] = h
        self.cell.copy_(c)
        return self.actor(y.squeeze(0))


class Smoothing(nn.Module):
    """It assigns its buffer anew, in a submodule of the one that is exported."""

    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(5, 3)
        self.register_buffer("last", torch.zeros(1, 3))

    def forward(self, x):
        self.last = self.cell(x.view(x.size(0), -1), self.last)
        return self.last


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(5, 3)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return nn.functional.linear(x, self.weight) * self.calls


def assert_plays_alike(module, policy):
    """Two agents in a crowd, against a copy of the module for each."""
    copies, state = [copy.deepcopy(module) for _ in range(2)], None
    for rows in torch.randn(6, 2, 5):
        with torch.no_grad():
            expected = torch.cat([own(row[None]) for own, row in zip(copies, rows, strict=True)])
        step = policy.step({"obs": rows.numpy()}, state=state)
        (actions,) = step.actions.values()
        np.testing.assert_allclose(actions, expected, atol=1e-5)
        state = step.state


@pytest.mark.parametrize("form", [torch.jit.script, nn.Sequential])
@pytest.mark.parametrize(
    ("make", "size"), [(Remembering, 24), (lambda: nn.Sequential(Smoothing()), 3)]
)
def test_memory_in_buffers_becomes_state(exported, make, size, form):
    module = form(make())
    policy = exported(module, example=torch.zeros(1, 5))
    assert policy.spec.state_size == size
    assert_plays_alike(module, policy)


def test_a_traced_module_gets_a_free_batch(exported, tmp_path):
    module = torch.jit.trace(nn.Sequential(nn.Linear(5, 3), nn.Tanh()), torch.zeros(1, 5))
    assert_plays_alike(module, exported(module, example=torch.zeros(1, 5)))
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert session.run(None, {"obs": np.zeros((7, 5), np.float32)})[0].shape == (7, 3)


def test_the_command_takes_a_file(cli, tmp_path):
    module, source, path = Remembering(), tmp_path / "policy.pt", tmp_path / "policy.onnx"
    torch.jit.script(module).save(source)
    assert "--observation-space" in cli("export", source, "-o", path).err
    result = cli("export", source, "-o", path, "--observation-space", "box:5")
    assert (result.code, result.err) == (0, "")
    assert "The buffers 'hidden', 'cell' are memory" in result.out
    assert_plays_alike(module, bridge.load(path))


def test_memory_that_cannot_be_carried_is_refused_and_never_frozen(exported):
    with pytest.raises(bridge.BridgeError, match="Memory must be in buffers shaped"):
        exported(torch.jit.script(Counting()), example=torch.zeros(1, 5))


def test_the_export_that_a_frozen_file_is_sent_to_keeps_the_memory(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = Remembering()
    torch.jit.script(module).save("policy.pt")
    frozen = recipes.export(Remembering(), "frozen.onnx", {"obs": (1, 5)}, output_names=["actions"])
    (command,) = re.findall(r"`policy-bridge (.+?)`", cli("inspect", frozen).err)
    assert cli(*command.replace("SPACE", "box:5").split()).code == 0
    agent = bridge.load("MODEL.onnx").agent()
    with torch.no_grad():
        for obs in torch.randn(3, 1, 5):
            np.testing.assert_allclose(
                agent.act(obs[0].numpy())["actions"], module(obs)[0], atol=1e-5
            )
