"""What `export` learns from the game that a model trained on."""

import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

import bridge
from bridge.traces import read_trace
from tests.support.godot import godot_command
from tests.support.training import VECTOR, require_trainer, toys, train

AXES = spaces.Dict([("turn", spaces.Box(-1, 1, (1,))), ("move", spaces.Box(-1, 1, (2,)))])


@pytest.fixture(scope="module")
def schola_model():
    model = train(PPO, toys(VECTOR, spaces.Box(-1, 1, (3,))))
    setattr(model, "__unmerged_action_space", AXES)  # as Schola 2.1 does before it saves
    return model


def test_scholas_names_come_from_its_checkpoint(schola_model, saved, exported):
    policy, obs = exported(saved(schola_model)[0]), VECTOR.sample()
    merged, actions = schola_model.predict(obs, deterministic=True)[0], policy.act({"obs": obs})
    assert list(actions) == ["turn", "move"]
    np.testing.assert_allclose(np.hstack(list(actions.values())), merged, atol=1e-5)
    assert "unnamed" not in " ".join(policy.spec.assumptions)


def test_an_order_that_contradicts_training_is_warned_of(schola_model, exported):
    with pytest.warns(UserWarning, match="training merged 'turn', 'move'"):
        exported(schola_model, action_space=spaces.Dict(sorted(AXES.spaces.items())))


def test_a_stored_space_that_cannot_be_read_leaves_the_actions_unnamed(
    schola_model, exported, monkeypatch
):
    monkeypatch.setattr(schola_model, "__unmerged_action_space", {"turn": "a fork's own space"})
    spec = exported(schola_model).spec
    assert [action.name for action in spec.actions] == ["action"]
    assert "unnamed" in " ".join(spec.assumptions)


@pytest.mark.slow
@pytest.mark.godot
@pytest.mark.parametrize("repeat", [4, None])
def test_godot_rl_training_needs_no_arguments(exported, tmp_path, repeat):
    wrappers = require_trainer("godot_rl.wrappers.stable_baselines_wrapper")
    shutil.copy(Path(__file__).with_name("trainee.gd"), tmp_path)
    (tmp_path / "project.godot").write_text("config_version=5\n")
    command = godot_command("--path", tmp_path, "--script", "trainee.gd")
    launcher = tmp_path / "game.x86_64"
    launcher.write_text(f'#!/bin/sh\nexec {" ".join(command)} -- "$@"\n')
    launcher.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = wrappers.StableBaselinesGodotEnv(str(launcher), port=port, action_repeat=repeat)
    try:
        model = PPO("MultiInputPolicy", VecMonitor(env), n_steps=64, n_epochs=1)
        model.learn(64, callback=bridge.trace_callback(tmp_path / "trace.npz"))
        policy = exported(model)
        # The game echoes what it last received, which shows where the trainer sent each number.
        sent = np.float32([[0.25, 0.5, 0.75, 1]])
        echo = env.step(sent)[0]["obs"][0]
    finally:
        env.close()
        env.envs[0].proc.wait(10)
    received = {"turn": echo[:1], "move": echo[1:3]}
    for action in policy.spec.actions:
        if action.name in received:
            np.testing.assert_allclose(sent[0, list(action.columns)], received[action.name])
    assert {action.name for action in policy.spec.actions} == {"turn", "move", "jump"}
    assert policy.spec.decision_period == repeat
    assert ("Sync node" in " ".join(policy.spec.assumptions)) == (repeat is None)
    bridge.assert_parity(policy, tmp_path / "trace.npz")
    trace = read_trace(tmp_path / "trace.npz")
    np.testing.assert_allclose(trace.observations["obs"][1:, 1:3], trace.applied["move"][:-1])
