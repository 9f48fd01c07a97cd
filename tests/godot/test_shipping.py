"""Compiled policies in the node, and in a game exported by the real editor."""

import re
import shutil

import pytest

from tests.conformance.served import IMAGE, MIXED
from tests.godot.cases import RECURRENT_MASKED
from tests.godot.game import COMPILED, assert_trainers_action, situation
from tests.support.godot import complaints, copy_demo, run_godot

pytestmark = pytest.mark.godot

PRESET = """[preset.0]
name="Game"
platform="Linux"
runnable=false
export_filter="{}"
export_files=PackedStringArray("res://demo/main.tscn", "res://demo/lander.gd",
    "res://boss.tscn", "res://level.gd")
include_filter=""
exclude_filter=""
[preset.0.options]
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


def test_a_missing_compiled_policy_is_named(game, models):
    game.start(model_path=str(models[IMAGE]), runtime=COMPILED)
    game.add("a")
    assert game.tick(3).codes == ["missing_file"] * 3
    (error,) = game.complaints
    assert "model.policy.gd is missing. Run `policy-bridge compile" in error


def export(game, export_filter):
    """Pack the game into a clean folder, remove its source, and return what the editor said."""
    (game / "export_presets.cfg").write_text(PRESET.format(export_filter))
    (game.parent / "clean").mkdir()
    said = run_godot(game, "--export-pack", "Game", game.parent / "clean/game.pck")
    shutil.rmtree(game)
    return said


def play_pack(folder, *arguments):
    """Twenty seconds of the packed game, with no Python on the PATH."""
    limits = ("--fixed-fps", 60, "--quit-after", 1200)
    return run_godot(folder / "clean", "--main-pack", "game.pck", *limits, *arguments, PATH="")


def test_the_packed_demo_plays_with_no_python_beside_a_games_own_classes(tmp_path):
    game = copy_demo(tmp_path)
    names = ["Agent", "Command", "Fallback", "KeyOrder", "Policy", "Result", "Runtime", "State"]
    for name in names:
        (game / f"{name}.gd").write_text(f"class_name {name}\nextends Node\n")
    assert "Policy Bridge:" not in export(game, "all_resources")
    playing = play_pack(tmp_path)
    assert complaints(playing) == []
    landed, flown = map(int, re.findall(r"Landed (\d+) of (\d+)", playing)[-1])
    assert landed >= 0.8 * flown >= 16


def test_exporting_chosen_files_packs_policies_and_names_the_old_and_the_missing(tmp_path):
    game = copy_demo(tmp_path)
    with (game / "demo/lander.onnx").open("ab") as model:
        model.write(b"retrained")
    scene = (game / "demo/main.tscn").read_text()
    (game / "boss.tscn").write_text(scene.replace("demo/lander.onnx", "boss.onnx"))
    (game / "level.gd").write_text('extends Node\nconst MODEL := "res://from code.onnx"\n')
    exporting = export(game, "resources")
    assert "res://demo/lander.policy.gd is older than res://demo/lander.onnx" in exporting
    assert "res://boss.policy.gd is missing" in exporting
    assert "res://from code.policy.gd is missing" in exporting
    assert "Landed" in play_pack(tmp_path)
    (error,) = complaints(play_pack(tmp_path, "res://boss.tscn"))
    assert "res://boss.policy.gd is missing" in error
