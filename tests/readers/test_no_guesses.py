"""Files that look like something else, and the cure that each refusal names."""

import re
import warnings

import numpy as np
import onnx
import pytest
import torch
from gymnasium import spaces
from torch import nn

import bridge
from bridge import BridgeError
from bridge.models.sessions import gist
from tests.support import recipes
from tests.support.corpus import Case
from tests.support.graphs import save_echo, save_graph
from tests.support.mutants import Mutant
from tests.support.recipes import Wrapper
from tests.support.spaces import box

OBS = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))


def export(folder, forward, outputs=("actions",), shapes=None, **modules):
    module = Wrapper(forward, **modules)
    shapes = shapes or {"obs": (1, 4)}
    return recipes.export(module, folder / "model.onnx", shapes, output_names=list(outputs)), module


def describe(cli, model, layout, space, *flags):
    result = cli("init", model, "--force", "--layout", layout, "--action-space", space, *flags)
    assert result.code == 0, result.err
    return bridge.load(model), result.err


def test_a_foreign_actor_mu_gets_no_tanh_and_the_named_cure_gives_the_trainers_action(
    cli, tmp_path
):
    mutant = Mutant("rlgames-box", tmp_path)
    mutant.rename(lambda name: re.sub(r".*a2c_network\.", "actor.", name)).rename({"mu": "out"})
    with pytest.raises(
        BridgeError, match=r"actor\.actor_mlp.* means-logits and the rule is rescale"
    ):
        mutant.load()
    flags = ["--output", "out", "--box-rule", "rescale"]
    mutant.case.assert_replays(
        describe(cli, mutant.case.model, "means-logits", mutant.case.flags[1], *flags)[0]
    )


@pytest.mark.parametrize("head", [nn.Linear(4, 2), nn.Sequential(nn.Linear(4, 2))])
def test_a_lone_actor_mu_is_sac_only_on_the_users_word(head, tmp_path):
    actor = Wrapper(lambda self, obs: self.mu(obs), mu=head)
    path, module = export(tmp_path, lambda self, obs: self.actor(obs), actor=actor)
    with pytest.raises(BridgeError, match=r"algorithm \(--algorithm\).*--layout"):
        bridge.load(path, action_space=box(2))
    actions = bridge.load(path, action_space=box(2), algorithm="sac").step(OBS.numpy()).actions
    np.testing.assert_allclose(actions["action"], module(OBS).tanh().detach(), atol=1e-5)


def test_logits_under_isaac_labs_names_are_not_taken_for_means_in_silence(cli, tmp_path):
    actor = nn.Sequential(nn.Linear(4, 3))
    path, module = export(tmp_path, lambda self, obs: self.actor(obs), actor=actor)
    with pytest.warns(UserWarning, match="only its names suggest.*logits"):
        bridge.load(path)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        bridge.load(path, action_space=box(3))
    with pytest.raises(BridgeError, match=r"trains no choices.*means-logits"):
        bridge.load(path, action_space=spaces.Discrete(3))
    policy, _ = describe(cli, path, "means-logits", "discrete:3")
    np.testing.assert_array_equal(policy.step(OBS.numpy()).actions["action"], module(OBS).argmax(1))


def test_probabilities_under_isaac_labs_names_are_refused(tmp_path):
    with pytest.raises(BridgeError, match="trains no choices"):
        Mutant("rslrl-mlp", tmp_path).follow("actions", "Softmax").load()


@pytest.mark.parametrize("name", ["actor", "policy"], ids=["known", "unknown"])
def test_frozen_memory_is_refused_and_exporting_the_state_cures_it(name, cli, tmp_path):
    modules = {"rnn": nn.GRU(4, 5), name: nn.Sequential(nn.Linear(5, 2))}

    def step(self, obs, state):
        features, state = self.rnn(obs[None], state)
        return getattr(self, name)(features[0]), state

    path, _ = export(
        tmp_path, lambda self, obs: step(self, obs, torch.zeros(1, 1, 5))[0], **modules
    )
    with pytest.raises(BridgeError, match=r"GRU .* froze its memory.*policy-bridge export"):
        bridge.load(path)
    assert "froze" in cli("init", path, "--layout", "finished", "--action-space", "box:2").err
    shapes = {"obs": (1, 4), "h_in": (1, 1, 5)}
    path, _ = export(tmp_path, step, ["actions", "h_out"], shapes, **modules)
    assert describe(cli, path, "finished", "box:2", "--state", "h_in=h_out")[0].spec.state_size == 5


@pytest.mark.parametrize("batch", ["n", 1])
def test_a_layout_reads_a_file_with_a_time_axis(batch, cli, tmp_path):
    graph = f"g (float[{batch}, 1, 2] x) => (float[{batch}, 1, 2] y) {{ y = Neg(x) }}"
    model = save_graph(tmp_path / "model.onnx", graph)
    policy, _ = describe(cli, model, "finished", "box:2", "--observation-space", "box:2")
    np.testing.assert_array_equal(
        policy.step([[1, 2], [3, 4]]).actions["action"], [[-1, -2], [-3, -4]]
    )


def test_a_cell_that_runs_over_stacked_frames_is_not_frozen(tmp_path):
    path, module = export(
        tmp_path,
        lambda self, obs: self.mlp(self.rnn(obs.reshape(-1, 2, 2))[0][:, -1]),
        rnn=nn.LSTM(2, 5, batch_first=True),
        mlp=nn.Sequential(nn.Linear(5, 2)),
    )
    actions = bridge.load(path).step(OBS.numpy()).actions["actions"]
    np.testing.assert_allclose(actions, module(OBS).detach(), atol=1e-5)


def test_a_bounded_box_without_a_rule_is_warned_of_with_the_trainers_rules(cli, tmp_path):
    model = save_echo(tmp_path / "model.onnx", 2)
    assert "--box-rule" in cli("inspect", model).err
    policy, said = describe(cli, model, "means-logits", "box:2")
    assert re.search(r"warning:.*--box-rule.*rescale +RLlib.*none +skrl", said, re.DOTALL)
    np.testing.assert_array_equal(policy.act([3, 0.5])["action"], [1, 0.5])
    assert not describe(cli, model, "means-logits", "box:2", "--box-rule", "clip")[1]
    assert not describe(cli, model, "means-logits", '{"type": "box", "shape": [2]}')[1]


@pytest.mark.parametrize(
    "finish",
    [
        lambda scores: nn.functional.one_hot(scores.argmax(1), 3).float(),
        lambda scores: (scores == scores.max(1, keepdim=True)[0]).long(),
        lambda scores: scores.softmax(1),
    ],
    ids=["one_hot", "equal", "softmax"],
)
def test_masks_and_seeds_reach_the_logits_behind_an_output(finish, cli, tmp_path):
    layer = nn.Linear(4, 3)
    path, _ = export(tmp_path, lambda self, obs: finish(self.layer(obs)), layer=layer)
    policy, _ = describe(cli, path, "means-logits", "discrete:3")
    logits = layer(OBS).detach()
    all_but_the_best = (logits != logits.max(1, keepdim=True)[0]).numpy()
    masked = policy.step(OBS.numpy(), masks={"action": all_but_the_best}).actions["action"]
    np.testing.assert_array_equal(masked, logits.argsort(1)[:, 1])
    draws = policy.step(OBS[:1].repeat(20_000, 1).numpy(), seed=0).actions["action"]
    np.testing.assert_allclose(np.bincount(draws) / len(draws), logits[0].softmax(0), atol=0.02)


def test_marks_with_no_scores_behind_them_refuse_masks_and_seeds(cli, tmp_path):
    graph = "g (float[n, 3] x) => (int64[n, 3] y) { y = Cast<to = 7>(x) }"
    policy, _ = describe(cli, save_graph(tmp_path / "m.onnx", graph), "means-logits", "discrete:3")
    assert policy.act([0, 0, 1])["action"] == 2
    assert not policy.spec.mask_sizes
    with pytest.raises(BridgeError, match="cannot be sampled"):
        policy.step([[0, 0, 1]], seed=0)


@pytest.mark.parametrize(
    ("layout", "spread"),
    [
        ("means-spreads-logits", lambda x: x),
        ("means-spreads-logits", lambda x: x.exp()),
        ("means-spreads-logits", lambda x: x.exp().log()),
        ("means-stds-logits", lambda x: 2.718**x),
    ],
    ids=["log_std", "std", "log_of_std", "said"],
)
def test_a_standard_deviation_is_not_taken_for_its_logarithm(layout, spread, cli, tmp_path):
    module = Wrapper(lambda _, obs: torch.hstack([obs[:, :2], spread(obs[:, 2:])]))
    # With a fixed batch, the If node that hstack becomes would make each draw a run of its own.
    path = recipes.export(module, tmp_path / "m.onnx", {"obs": (1, 4)}, dynamic_axes={"obs": [0]})
    policy, _ = describe(cli, path, layout, "box:2", "--box-rule", "none")
    draws = policy.step(np.tile([0, 0, -1, 0.5], (20_000, 1)), seed=0).actions["action"]
    np.testing.assert_allclose(draws.std(0), np.exp([-1, 0.5]), rtol=0.03)


@pytest.mark.parametrize(
    ("name", "exporter"),
    [
        ("rslrl-mlp", "rsl_rl"),
        ("godot-sb3-single-obs", "Godot RL Agents"),
        ("schola-v20-td3", "Schola"),
        ("sf-gru-mixed", "Sample Factory"),
    ],
)
def test_known_ports_with_other_weights_blame_the_weights(name, exporter, tmp_path):
    mutant = Mutant(name, tmp_path)
    numbers = {}
    mutant.rename(
        lambda n: numbers.setdefault(n, f"w{len(numbers)}") if n.endswith(("weight", "bias")) else n
    )
    with pytest.raises(BridgeError, match=f"It has .*{exporter}.*, but .*weights") as refusal:
        mutant.load()
    assert refusal.value.code == "unknown_exporter"
    assert "No exporter that we know writes" not in str(refusal.value)


@pytest.mark.parametrize(
    "origin",
    [
        "/src/model.cc:181 onnxruntime::Model::Model(onnx::ModelProto&&, const PathString&)",
        "/src/model.cc:181 onnxruntime::common::Status onnxruntime::Model::Load(int) const",
        r"D:\src\model.cc:181 onnxruntime::Model::Model",
    ],
)
def test_onnxruntimes_errors_lose_their_cpp_origin(origin):
    error = RuntimeError(f"[ONNXRuntimeError] : 1 : FAIL : {origin} Unsupported IR version: 99")
    assert gist(error) == "Unsupported IR version: 99"


def test_too_new_a_file_format_is_named_and_its_cure_works(tmp_path):
    copy = Case("rslrl-mlp").copy_to(tmp_path)
    model = onnx.load(copy.model)
    model.ir_version = 99
    onnx.save(model, copy.model)
    with pytest.raises(BridgeError, match="The cause is the IR version") as refusal:
        copy.load()
    assert "lower opset" not in str(refusal.value)
    model.ir_version = int(re.search(r"`ir_version` to (\d+)", str(refusal.value))[1])
    onnx.save(model, copy.model)
    copy.assert_replays(copy.load())


@pytest.mark.parametrize("rows", [32, 1])
def test_a_batch_tiled_to_the_examples_is_named_and_one_agent_cures_it(rows, tmp_path):
    path = recipes.export(
        Wrapper(
            lambda self, obs: torch.hstack([self.mlp(obs), self.mlp[0].bias.repeat(rows, 1)]),
            mlp=nn.Sequential(nn.Linear(4, 2)),
        ),
        tmp_path / "model.onnx",
        {"obs": (rows, 4)},
        output_names=["actions"],
        dynamic_axes={"obs": {0: "batch"}},
    )
    if rows == 1:
        assert bridge.load(path).step(OBS.numpy()).actions["actions"].shape == (64, 4)
    else:
        with pytest.raises(BridgeError, match=r"fixed at 32.*example of one agent"):
            bridge.load(path)


def test_a_nn_file_is_explained_without_assuming_an_onnx_file_beside_it(tmp_path):
    (tmp_path / "agent.nn").write_bytes(b"\x10\x00")
    with pytest.raises(BridgeError, match=r"is not read.*Barracuda.*train again"):
        bridge.load(tmp_path / "agent.nn")
