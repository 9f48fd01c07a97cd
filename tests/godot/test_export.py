"""Games exported by the real editor, and played from their packs with no Python."""

import json
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest

from bridge.install.godot import install_godot
from tests.support.corpus import Case
from tests.support.godot import SCRIPTS, complaints, copy_demo, run_godot
from tests.support.tools import missing

pytestmark = pytest.mark.godot

PRESET = """[preset.0]
name="Game"
platform="{platform}"
runnable=false
export_filter="{files}"
export_files=PackedStringArray("res://demo/main.tscn", "res://demo/lander.gd",
    "res://boss.tscn", "res://level.gd", "res://served.tscn", "res://sampled.tscn")
include_filter=""
exclude_filter=""
[preset.0.options]
policy_bridge/native_libraries={native}
"""
SYNC = '\n[node name="Sync" type="Node" parent="."]\nscript = ExtResource("sync")\n'
SYNC_SCRIPT = '[ext_resource type="Script" path="res://sync.gd" id="sync"]\n[ext_resource'


def export(game, folder, *, files="all_resources", platform="Linux", native=False):
    """Pack the game into a new folder, and return what the editor said."""
    preset = PRESET.format(files=files, platform=platform, native=str(native).lower())
    (game / "export_presets.cfg").write_text(preset)
    folder.mkdir()
    return run_godot(game, "--export-pack", "Game", folder / "game.pck")


def play_pack(folder, *arguments, ticks=1200):
    limits = ("--fixed-fps", 60, "--quit-after", ticks)
    return run_godot(folder, "--main-pack", "game.pck", *limits, *arguments, PATH="")


def libraries_in(folder):
    return sorted(each.suffix for each in folder.glob("*policybridge*"))


def test_the_packed_demo_samples_beside_sync_and_a_games_own_classes(tmp_path):
    game = copy_demo(tmp_path)
    names = ["Agent", "Command", "Fallback", "KeyOrder", "Policy", "Result", "Runtime", "State"]
    for name in names:
        (game / f"{name}.gd").write_text(f"class_name {name}\nextends Node\n")
    shutil.copy(SCRIPTS / "sync.gd", game)
    scene = (game / "demo/main.tscn").read_text().replace("[ext_resource", SYNC_SCRIPT, 1)
    scene = scene.replace("model_path =", "sampling_seed = 1\nmodel_path =")
    # It is set to train, and would fail on the landers if it began to.
    sync = SYNC + 'action_repeat = 6\nonnx_model_path = "C:\\\\old.onnx"\n\n[connection'
    (game / "demo/main.tscn").write_text(scene.replace("[connection", sync, 1))
    assert "Policy Bridge:" not in export(game, tmp_path / "clean")
    shutil.rmtree(game)
    playing = play_pack(tmp_path / "clean")
    assert complaints(playing) == []
    landed, flown = map(int, re.findall(r"Landed (\d+) of (\d+)", playing)[-1])
    assert landed >= 0.8 * flown >= 16


def test_with_no_python_export_packs_what_there_is_and_names_all_that_would_fail(cli, tmp_path):
    game = copy_demo(tmp_path)
    with (game / "demo/lander.onnx").open("ab") as model:
        model.write(b"retrained")
    greedy = Case("godot-cleanrl-pqn").copy_to(game)
    greedy_path = greedy.model.relative_to(game).as_posix()
    assert cli("compile", greedy.model, "--to", "gdscript", "--no-check", *greedy.flags).code == 0
    with greedy.model.open("ab") as model:
        model.write(b"retrained")
    scene = (game / "demo/main.tscn").read_text()
    variants = {
        "boss": 'model_path = "res://boss.onnx"\ntrace_folder = "res://traces"',
        "served": 'model_path = "/home/me/lander.onnx"\nruntime = 1',
        "sampled": f'model_path = "res://{greedy_path}"\nsampling_seed = 0',
    }
    for name, settings in variants.items():
        (game / f"{name}.tscn").write_text(re.sub("model_path = .*", settings, scene))
    (game / "level.gd").write_text(
        'extends Node\nconst MODELS := ["res://easy.onnx", "res://from code.onnx"]\n'
    )
    said = export(game, tmp_path / "clean", files="resources")
    for warning in (
        "res://demo/lander.policy.gd is older than res://demo/lander.onnx",
        "Compiling it now failed: No Python is known",
        "Compiling it now failed: It was compiled with flags (--action-space)",
        "res://boss.policy.gd is missing",
        "res://from code.policy.gd is missing",
        "res://boss.tscn has a Trace Folder in res://",
        "/home/me/lander.onnx lies outside the project",
        "res://served.tscn has Runtime set to Server, which needs Python",
        f"res://sampled.tscn has a Sampling Seed, but res://{greedy_path} cannot sample",
    ):
        assert warning in said
    assert said.count("Sampling Seed") == 1
    shutil.rmtree(game)
    assert re.search("Landed [1-9]", play_pack(tmp_path / "clean"))
    (error,) = complaints(play_pack(tmp_path / "clean", "res://boss.tscn", ticks=20))
    assert "res://boss.policy.gd is missing" in error


@pytest.fixture
def catch(tmp_path):
    """The camera game, whose policy has never been compiled."""
    game = shutil.copytree(Path(__file__).with_name("catch"), tmp_path / "game")
    install_godot(game)
    return game


def caught(folder, *arguments):
    """How many balls of 100 the packed game catches, and whether its policy is native."""
    playing = play_pack(folder, "--", *arguments, ticks=2000)
    assert complaints(playing) == []
    count, native = re.search(r"Caught (\d+) of 100, native: (\w+)", playing).groups()
    return int(count), native == "true"


@pytest.mark.slow
def test_a_camera_policy_is_compiled_on_export_and_plays_with_and_without_a_library(
    catch, tmp_path
):
    script, native = tmp_path / "script", tmp_path / "native"
    assert "Policy Bridge:" not in export(catch, script)
    assert "Policy Bridge:" not in export(catch, native, native=True)
    shutil.rmtree(catch)
    assert (libraries_in(script), libraries_in(native)) == ([], [".so"])
    count, is_native = caught(script)
    assert (count >= 90, is_native) == (True, False)
    assert caught(native) == (count, True)
    assert caught(native, "random")[0] < 40


@pytest.mark.slow
def test_export_does_not_compile_a_script_again_without_its_flags(catch, cli, tmp_path):
    def compiled(model, *flags):
        result = cli("compile", model, "--to", "gdscript", "--no-check", *flags)
        assert result.code == 0, result
        return model.with_suffix(".policy.gd")

    # Each of these models also loads with no flags, as another policy.
    configured = Case("mjlab-metadata").copy_to(catch)
    retrained = Case("mjlab-metadata").copy_to(catch / "retrained")
    released = Case("mjlab-metadata").copy_to(catch / "released")
    scaled = Case("playground-mlp").copy_to(catch)
    statistics = scaled.model.with_suffix(".stats.json")
    (size,) = scaled.load().spec.observations[0].space.shape
    statistics.write_text(json.dumps({"mean": [1] * size, "var": [4] * size}))
    scripts = [
        compiled(configured.model, *configured.flags),
        compiled(retrained.model, *retrained.flags),
        compiled(scaled.model, "--statistics", statistics),
    ]
    unrecorded = compiled(released.model, *released.flags)
    unrecorded.write_text(re.sub("const FLAGS.*", "", unrecorded.read_text()))
    for case in (retrained, released):
        model = onnx.load(case.model)
        model.doc_string = "retrained"
        onnx.save(model, case.model)
    statistics.write_text(json.dumps({"mean": [2] * size, "var": [4] * size}))
    before = [script.read_bytes() for script in scripts]
    said = export(catch, tmp_path / "pack", native=True)
    assert [script.read_bytes() for script in scripts] == before
    assert said.count("will run without its native library") == 3
    assert re.search(r"is older than .*stats\.json", said)
    assert said.count("It was compiled with flags (--observation-space, --config)") == 3
    assert re.search(r"released/\S+ has other observations or actions", said)
    assert libraries_in(tmp_path / "pack") == [".so"] * 2, "the other two policies are still built"


@pytest.mark.slow
def test_each_export_has_the_library_of_its_own_platform_and_of_todays_model(catch, tmp_path):
    if not find_spec("ziglang"):
        missing("the extra `native` is not installed")
    export(catch, tmp_path / "first", native=True)
    sidecar = catch / "catch.bridge.json"
    sidecar.write_text(sidecar.read_text().replace("[0, 1, 2]", "[2, 1, 0]"))
    suffixes = {"Windows Desktop": [".dll"], "macOS": [".dylib"], "Web": [], "Linux": [".so"]}
    for platform, expected in suffixes.items():
        said = export(catch, tmp_path / platform, platform=platform)
        assert "Policy Bridge:" not in said
        assert libraries_in(tmp_path / platform) == expected
    shutil.rmtree(catch)
    count, is_native = caught(tmp_path / "Linux")
    assert (count < 40, is_native) == (True, True), "with left and right swapped, it misses"
    assert caught(tmp_path / "Web") == (count, False)
