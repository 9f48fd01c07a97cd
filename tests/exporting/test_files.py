"""What an export writes, what it leaves alone, and the command."""

import json
import pickle
import random
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import bridge
from tests.support.training import VECTOR, assert_plays_alike, toys, train

GODOT_SPACE = json.dumps(
    {
        "move": {"size": 2, "action_type": "continuous"},
        "jump": {"size": 2, "action_type": "discrete"},
    }
)


@pytest.fixture(scope="module")
def model():
    return train(PPO, toys(VECTOR, spaces.Box(-1.0, 1.0, (3,))))


def test_the_file_stands_alone_with_a_free_batch_and_no_paths(model, tmp_path):
    path = tmp_path / "новая папка" / "run 1.2.ONNX"
    spec = bridge.export(model, path, decision_period=8)
    assert sorted(file.name for file in path.parent.iterdir()) == [path.name, "run 1.2.bridge.json"]
    assert bridge.load(path).spec == spec
    path.with_name("run 1.2.bridge.json").unlink()
    assert bridge.load(path).spec == spec
    assert spec.decision_period == 8
    content = path.read_bytes()
    onnx.checker.check_model(content, full_check=True)
    assert not any(word in content for word in (b".py", b"site-packages", bytes(Path.cwd())))
    session = onnxruntime.InferenceSession(content)
    for agents in (1, 7):
        (means,) = session.run(["mean"], {"obs": np.zeros((agents, 5), np.float32)})
        assert means.shape == (agents, 3)


def test_the_same_model_gives_the_same_bytes(model, tmp_path):
    for name in "ab":
        bridge.export(model, tmp_path / f"{name}.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_the_caller_is_left_as_it_was(saved, tmp_path, capfd, recwarn):
    env = VecFrameStack(VecNormalize(toys()), 2)
    model = train(PPO, env, use_sde=True)
    checkpoint, statistics = saved(model)

    def snapshot():
        return pickle.dumps(
            (
                [parameter.detach().numpy() for parameter in model.policy.parameters()],
                [layer.training for layer in model.policy.modules()],
                (env.venv.training, env.venv.obs_rms, env.stacked_obs.stacked_obs),
                (torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()),
            )
        )

    before = snapshot()
    recwarn.clear()
    bridge.export(model, tmp_path / "live.onnx")
    bridge.export(checkpoint, tmp_path / "saved.onnx", statistics, frame_stack=2)
    assert snapshot() == before
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list


class Contrary(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return -super()._predict(observation, deterministic)


def test_an_export_that_differs_from_its_trainer_replaces_nothing(model, tmp_path):
    bridge.export(model, tmp_path / "policy.onnx")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(bridge.BridgeError, match=r"differs from the trainer.* action 'action'"):
        bridge.export(train(PPO, toys(), policy=Contrary), tmp_path / "policy.onnx")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_diverged_weights_are_refused(exported):
    model = train(PPO, toys())
    model.policy.action_net.weight.data[0, 0] = torch.nan
    with pytest.raises(bridge.BridgeError, match="earlier checkpoint"):
        exported(model)


def test_a_checkpoint_loads_without_its_replay_buffer(saved, exported):
    env = BitFlippingEnv(3, continuous=True)
    model = SAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=10)
    model.buffer_size = 10**13
    observation, _ = env.reset(seed=0)
    expected, _ = model.predict(observation, deterministic=True)
    action = exported(saved(model)[0]).act(observation)["action"]
    np.testing.assert_allclose(action, expected, atol=1e-5)


def test_other_objects_are_refused(model, exported):
    for wrong, message in ((model.policy, "whole"), (None, "got None")):
        with pytest.raises(bridge.BridgeError, match=message):
            exported(wrong)


def test_the_command_names_the_actions_from_godots_own_form(model, saved, cli, tmp_path):
    checkpoint, path = saved(model)[0], tmp_path / "policy.onnx"
    flags = ("--action-space", GODOT_SPACE, "--decision-period", 8, "--algorithm", "ppo")
    result = cli("export", checkpoint.with_suffix(""), "-o", path, *flags, "--json")
    report = json.loads(result.out)
    assert (result.code, report["ok"], report["actions"]) == (0, True, ["move", "jump"])
    assert report["max_error"] < 1e-5
    assert Path(report["sidecar"]).is_file()
    assert bridge.load(path).spec.decision_period == 8


def test_the_command_folds_what_it_is_given(saved, cli, tmp_path):
    model = train(PPO, VecNormalize(VecFrameStack(toys(), 4)))
    (checkpoint, statistics), path = saved(model), tmp_path / "policy.onnx"
    result = cli(
        "export", checkpoint, "-o", path, "--vec-normalize", statistics, "--frame-stack", 4
    )
    assert (result.code, result.err) == (0, "")
    assert "all 128 steps match" in result.out
    assert "actions are unnamed" in result.out
    assert_plays_alike(model, bridge.load(path))


def test_the_help_says_that_a_checkpoint_must_be_trusted(cli):
    text = " ".join(cli("export", "--help").out.split())
    assert "checkpoint is a pickle" in text
    assert "must be trusted" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.zip -o out.onnx", "absent.zip: no such file"),
        ("half.zip -o out.onnx", "cut short"),
        ("number.pkl -o out.onnx", "expected the .zip"),
        ("weightless.zip -o out.onnx", "cannot load it"),
        ("folder.onnx -o out.onnx", "got a folder"),
        ("model.zip -o model.zip", "ends in .onnx"),
        ("model.zip -o folder.onnx", "got a folder"),
        ("model.zip -o half.zip/out.onnx", "cannot be written"),
        ("model.zip -o out.onnx --algorithm sac", "expected PPO"),
        ("model.zip -o out.onnx --algorithm ppo3", "Did you mean 'PPO'"),
        ("model.zip -o out.onnx --decision-period 0", "decision_period"),
        ("model.zip -o out.onnx --vec-normalize number.pkl", "got one of the type int"),
        ("model.zip -o out.onnx --vec-normalize model.zip", "another kind of file"),
        ("model.zip -o out.onnx --vec-normalize number.pkl --no-vec-normalize", "got both"),
    ],
)
def test_bad_input_changes_no_file(arguments, message, model, saved, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint, _ = saved(model)
    Path("half.zip").write_bytes(checkpoint.read_bytes()[:5000])
    Path("number.pkl").write_bytes(pickle.dumps(3))
    Path("folder.onnx").mkdir()
    with zipfile.ZipFile(checkpoint) as whole, zipfile.ZipFile("weightless.zip", "w") as part:
        part.writestr("data", whole.read("data"))
    before = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    result = cli("export", *arguments.split())
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()} == before


def test_without_torch_the_names_import_and_the_command_names_the_extra(tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from bridge import RecordTrace, export, trace_callback\n"
        "from bridge.cli import main; main(['export', 'model.zip', '-o', 'model.onnx'])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 2
    assert 'pip install ".[export]"' in result.stderr


def test_no_file_of_the_users_is_lost(model, tmp_path, recwarn):
    path, sidecar = tmp_path / "policy.onnx", tmp_path / "policy.bridge.json"
    path.write_bytes(b"another tool's model")
    bridge.export(model, path)
    assert "kept as policy.onnx.bak" in str(recwarn.pop(UserWarning).message)
    assert (tmp_path / "policy.onnx.bak").read_bytes() == b"another tool's model"
    bridge.export(model, path, decision_period=2)  # an earlier export is only replaced
    assert len(list(tmp_path.iterdir())) == 3
    sidecar.write_text(edited := sidecar.read_text().replace('period": 2', 'period": 5'))
    bridge.export(model, path)
    assert "settings that no export wrote" in str(recwarn.pop(UserWarning).message)
    assert (tmp_path / "policy.bridge.json.bak").read_text() == edited


def test_the_export_of_another_game_is_kept(model, tmp_path):
    path = tmp_path / "policy.onnx"
    box = {"observation_space": spaces.Box(-1, 1, (17,)), "action_space": spaces.Box(-1, 1, (1,))}
    bridge.export(torch.nn.Linear(17, 1), path, **box, layout="finished")
    earlier = path.read_bytes()
    with pytest.warns(UserWarning, match="other numbers of observations.* kept as policy.onnx.bak"):
        bridge.export(model, path)
    assert (tmp_path / "policy.onnx.bak").read_bytes() == earlier


def test_a_note_that_the_user_added_to_the_sidecar_is_kept(model, tmp_path):
    path, sidecar = tmp_path / "policy.onnx", tmp_path / "policy.bridge.json"
    bridge.export(model, path)
    path.unlink()
    bridge.export(model, path)
    assert len(list(tmp_path.iterdir())) == 2
    sidecar.write_text(edited := sidecar.read_text().replace("actions are unnamed", "axe is last"))
    with pytest.warns(UserWarning, match="kept as policy.bridge.json.bak"):
        bridge.export(model, path)
    assert (tmp_path / "policy.bridge.json.bak").read_text() == edited


def test_statistics_of_an_early_release(saved, exported, monkeypatch):
    model = train(PPO, VecNormalize(toys(spaces.Dict({"a": VECTOR, "b": VECTOR}))))
    checkpoint, statistics = saved(model)
    old = pickle.loads(statistics.read_bytes())
    # Those had no `norm_obs_keys`, and spaces of `gym`, which are no Gymnasium spaces.
    del vars(old)["norm_obs_keys"], vars(old)["venv"]
    box = SimpleNamespace(low=VECTOR.low, high=VECTOR.high)
    old.observation_space = SimpleNamespace(spaces={"a": box, "b": box})
    monkeypatch.setattr(VecNormalize, "__getstate__", lambda self: vars(self))
    statistics.write_bytes(pickle.dumps(old))
    assert_plays_alike(model, exported(checkpoint, vec_normalize=statistics))


def test_a_model_copied_over_an_older_export_does_not_take_its_sidecar(tmp_path):
    second = train(PPO, toys(VECTOR, spaces.Box(0, 5, (1,))))
    bridge.export(train(PPO, toys(VECTOR, spaces.Box(-2, 2, (1,)))), tmp_path / "game.onnx")
    bridge.export(second, tmp_path / "later.onnx")
    (tmp_path / "later.onnx").replace(tmp_path / "game.onnx")
    with pytest.warns(UserWarning, match="game.bridge.json"):
        policy = bridge.load(tmp_path / "game.onnx")
    assert policy.spec.actions[0].space.high == 5
    assert_plays_alike(second, policy)
