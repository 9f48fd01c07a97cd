"""Compiled policies in the node."""

import numpy as np
import pytest

from tests.conformance.served import IMAGE, MASKED, MIXED
from tests.godot.cases import FLOAT_IMAGE, RECURRENT_MASKED
from tests.godot.game import COMPILED, assert_trainers_action, situation

pytestmark = pytest.mark.godot

# All that a script of release 0.1 offers. Its action is x plus the steps that it remembers.
RELEASED_SCRIPT = """extends RefCounted
const DESCRIPTION: String = '''{"name": "old", "state_size": 1,
"observations": [{"name": "x", "space": {"type": "box", "shape": [1]}}],
"actions": [{"name": "y", "space": {"type": "box", "shape": [1]}}]}'''
var state := PackedFloat32Array([0])
var error := ""
func act(obs: Dictionary, _masks: Dictionary = {}) -> Dictionary:
\tstate = PackedFloat32Array([state[0] + 1])
\treturn {"y": [obs.x[0] + state[0] - 1]}
func reset() -> void:
\tstate = PackedFloat32Array([0])
"""


def test_a_compiled_policy_takes_the_servers_place_with_memory_and_masks(game, compiled):
    case = RECURRENT_MASKED
    game.start(model_path=str(compiled(case)), runtime=COMPILED, decision_period=0)
    game.add("a")
    game.add("b")
    for t in range(32):
        tick = game.tick(4, a=situation(case, t), b=situation(case, max(t - 3, 0)))
        assert_trainers_action(tick.action("a"), case, t)
        assert_trainers_action(tick.action("b"), case, max(t - 3, 0))
    assert game.complaints == []


def test_one_agents_nan_does_not_stop_a_compiled_policy_for_the_others(game, compiled):
    game.start(model_path=str(compiled(MIXED)), runtime=COMPILED)
    game.add("a", obs={"obs": [float("nan")] * 9})
    game.add("b", obs=MIXED.part("obs", 1))
    tick = game.tick()
    assert [(e["agents"], e["code"]) for e in tick.fallbacks] == [(["a"], "bad_observation")]
    assert_trainers_action(tick.action("b"), MIXED, 1)


def test_only_a_real_change_makes_a_compiled_policy_stale(game, compiled):
    model = compiled(MIXED)
    sidecar = model.with_suffix(".bridge.json")
    for old, new, warnings in ((b"\n", b"\r\n", 0), (b'period": 4', b'period": 5', 1)):
        sidecar.write_bytes(sidecar.read_bytes().replace(old, new))
        game.start(model_path=str(model.with_suffix(".policy.gd")), decision_period=0)
        game.add("a")
        game.assert_replays(MIXED, slice(2))
        game.stop()
        assert game.log.count("model.policy.gd is older than") == warnings


def test_a_compiled_policy_is_stale_once_its_sidecar_is_removed(game, compiled):
    model = compiled(MIXED)
    model.with_suffix(".bridge.json").unlink()
    game.start(model_path=str(model), runtime=COMPILED, decision_period=0)
    game.add("a")
    game.assert_replays(MIXED, slice(1))
    (warning,) = game.complaints
    assert "model.bridge.json, which is gone" in warning


def test_a_missing_compiled_policy_is_named(game, models):
    game.start(model_path=str(models[IMAGE]), runtime=COMPILED)
    game.add("a")
    assert game.tick(3).codes == ["missing_file"] * 3
    (error,) = game.complaints
    assert "model.policy.gd is missing. Run `policy-bridge compile" in error


def test_a_compiled_policy_draws_what_python_draws_for_the_same_seed(game, compiled):
    game.start(model_path=str(compiled(MIXED)), runtime=COMPILED, sampling_seed=7)
    game.add("a", obs=MIXED.part("obs", 0))
    agent = MIXED.load().agent(seed=7)
    for _ in range(3):
        expected = agent.act(MIXED.part("obs", 0))
        np.testing.assert_allclose(game.tick().action()["aim"], expected["aim"], atol=1e-5)


def test_a_pipelined_compiled_policy_answers_a_tick_later_whatever_the_deadline(game, compiled):
    case = RECURRENT_MASKED
    game.start(model_path=str(compiled(case)), runtime=COMPILED, pipelined=True, deadline_msec=0)
    game.add("a")
    assert game.tick(a=situation(case, 0)).actions["a"] == []
    for t in range(1, 8):
        # An action must obey the masks of the tick in which it lands, so they stay the same.
        tick = game.tick(a=situation(case, t) | {"masks": case.part("mask", 0)})
        assert (len(tick.actions["a"]), tick.fallbacks) == (1, [])
        if t == 1:
            assert_trainers_action(tick.action(), case, 0)


def test_a_script_of_the_first_release_plays_but_cannot_sample(game, project):
    (project / "old.policy.gd").write_text(RELEASED_SCRIPT)
    game.start(model_path="res://old.policy.gd")
    game.add("a", obs={"x": [10]})
    game.add("b", obs={"x": [20]})
    assert game.tick(2).actions == {
        "a": [{"y": [10]}, {"y": [11]}],
        "b": [{"y": [20]}, {"y": [21]}],
    }
    (event,) = game.tick(Bridge={"sampling_seed": 1}).fallbacks
    assert "too old to sample. Compile it again" in event["message"]


@pytest.mark.parametrize("pipelined", [False, True])
def test_only_a_pipelined_policy_leaves_the_games_thread(game, project, pipelined):
    is_elsewhere = "float(OS.get_thread_caller_id() != OS.get_main_thread_id())"
    script = RELEASED_SCRIPT.replace("obs.x[0] + state[0] - 1", is_elsewhere)
    (project / "thread.policy.gd").write_text(script)
    game.start(model_path="res://thread.policy.gd", pipelined=pipelined)
    game.add("a", obs={"x": [0]})
    assert game.tick(2).actions["a"][0] == {"y": [pipelined]}


def test_a_compiled_policy_warns_once_of_missing_masks(game, compiled):
    game.start(model_path=str(compiled(MASKED)), runtime=COMPILED, decision_period=4)
    game.add("a", **situation(MASKED, 0))
    game.tick(8)
    assert game.complaints == []
    assert game.tick(12, a={"masks": {}}).fallbacks == []
    (warning,) = game.complaints
    assert "was trained with masks, but got none" in warning


def test_a_compiled_policy_warns_once_of_pixels_that_are_not_scaled(game, compiled):
    obs = FLOAT_IMAGE.part("obs", 0)
    game.start(model_path=str(compiled(FLOAT_IMAGE)), runtime=COMPILED, decision_period=4)
    game.add("a", **situation(FLOAT_IMAGE, 0))
    game.tick(4)
    before = game.complaints
    game.tick(16, a={"obs": {k: v * 255 if v.ndim == 3 else v for k, v in obs.items()}})
    (warning,) = game.complaints[len(before) :]
    assert "takes pixels from 0 to 1" in warning
    assert not any("pixels" in each for each in before)
