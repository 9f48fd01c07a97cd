"""`compile --native`: the files, the libraries of every platform, and real Godot's use of them."""

import configparser
import contextlib
import dataclasses
import importlib.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.assets import asset_path
from bridge.compiler.compiled_policy import CompiledPolicy
from bridge.compiler.driver import Driver
from bridge.compiler.gdscript import build_gdscript
from bridge.compiler.languages import GDSCRIPT
from bridge.compiler.native import build_extension, install
from bridge.compiler.native_platforms import host_platform, platforms_named
from bridge.compiler.unit import make_unit
from tests.support.compiled import require_tools
from tests.support.corpus import cases
from tests.support.godot import complaints, run_godot
from tests.support.tools import missing, require_program

MIXED = asset_path("sample_models/mixed.onnx")
NATIVE = ("--to", "gdscript", "--native")
ONNX_CASES = [case for case in cases() if case.model.suffix == ".onnx"]
# A camera of bytes, attention, memory, and several observations, masks and kinds of action.
VARIED = (
    "sb3-ppo-image-hwc",
    "mlagents-v3-entities-reordered",
    "mlagents-v3-lstm",
    "sb3-ppo-dict-multidiscrete-dynamo",
)
GAME = """extends SceneTree
func _init() -> void:
	var policy = load("res://brains/mixed.policy.gd").new()
	var actions = policy.act({"coin": [0.5, 0.2], "velocity": [0.0, 0.0]})
	var misuses := []
	var floats := PackedFloat32Array([1, 2])
	for arguments in [[], [1, -1, floats], [9, -1, floats, floats, floats, floats, floats, 0, 0]]:
		if policy.is_native():
			arguments = [policy.NATIVE_CLASS, "step"] + arguments
			misuses.append(ClassDB.callv("class_call_static", arguments))
	var found := {"native": policy.is_native(), "move": actions.move, "misuses": misuses}
	print("@", JSON.stringify(found))
	quit()
"""


def require_zig():
    if not importlib.util.find_spec("ziglang"):
        missing("the 'native' extra is not installed")


def without_zig(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "ziglang" else find(n))


def libraries_in(extension):
    settings = configparser.ConfigParser()
    settings.read(extension, encoding="utf-8")
    return {tags: extension.parent / json.loads(p) for tags, p in settings["libraries"].items()}


def play(project):
    output = run_godot(project, "--script", "game.gd")
    return json.loads(re.search(r"^@(.*)", output, re.MULTILINE)[1]), complaints(output)


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory):
    """The sample's extension for every platform, on the disk."""
    require_zig()
    script = tmp_path_factory.mktemp("everywhere") / "mixed.policy.gd"
    unit = make_unit(bridge.load(MIXED), script.stem)
    extension = build_extension(unit, script, platforms_named(["all"]))
    for path, data in extension.files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    return extension.path


@pytest.mark.godot
@pytest.mark.parametrize(
    "chosen",
    [
        pytest.param([case for case in ONNX_CASES if case.name in VARIED], id="varied"),
        pytest.param(ONNX_CASES, id="all", marks=pytest.mark.slow),
    ],
)
def test_exports_give_their_trainers_actions_as_extensions_of_one_project(chosen, tmp_path):
    require_tools(GDSCRIPT)
    units = [make_unit(case.load(), case.name) for case in chosen]
    extensions = [build_extension(unit, tmp_path, platforms_named([])) for unit in units]

    def build(folder, sources):
        install(extensions, folder)  # The driver then refuses to run a script's own code.
        return build_gdscript(folder, sources)

    language = dataclasses.replace(GDSCRIPT, build=build)
    with contextlib.closing(Driver(language, [*map(GDSCRIPT.print, units)])) as driver:
        for index, (case, unit) in enumerate(zip(chosen, units, strict=True)):
            case.assert_replays(CompiledPolicy(unit.spec, unit.revision, driver, index))
    assert len(chosen) >= len(VARIED)


@pytest.mark.godot
def test_a_project_uses_the_extension_only_while_it_loads_and_fits(cli, tmp_path, monkeypatch):
    require_tools(GDSCRIPT)
    require_program("cc")
    without_zig(monkeypatch)
    (tmp_path / "project.godot").write_text("config_version=5\n")
    (tmp_path / "game.gd").write_text(GAME)
    model = tmp_path / "brains" / "mixed.onnx"
    policy = bridge.load(MIXED)
    policy.save(model)
    script, extension = model.with_suffix(".policy.gd"), model.with_suffix(".policy.gdextension")
    obs = {"coin": [0.5, 0.2], "velocity": [0.0, 0.0]}
    move = pytest.approx(policy.act(obs)["move"], abs=1e-5)

    assert cli("compile", model, "--to", "gdscript", "--no-check").code == 0
    plain = script.read_bytes()
    answer = json.loads(cli("compile", model, *NATIVE, "--json").out)
    (library,) = libraries_in(extension).values()
    assert script.read_bytes() == plain
    assert answer["check"]
    assert (answer["extension"], answer["libraries"]) == (
        str(extension),
        {host_platform().name: str(library)},
    )
    assert play(tmp_path) == ({"native": False, "move": move, "misuses": []}, [])

    (tmp_path / ".godot").mkdir(exist_ok=True)
    (tmp_path / ".godot" / "extension_list.cfg").write_text(f"res://brains/{extension.name}\n")
    misfit = "bad_input the extension does not fit the script. Compile the model again."
    assert play(tmp_path) == ({"native": True, "move": move, "misuses": [misfit] * 3}, [])

    built = library.read_bytes()
    library.write_bytes(b"no library")
    assert play(tmp_path)[0] == {"native": False, "move": move, "misuses": []}
    library.write_bytes(built)

    policy.set_weights(policy.get_weights() * 0.5)
    policy.save(model)
    assert cli("compile", model, "--to", "gdscript", "--no-check").code == 0
    move = pytest.approx(policy.act(obs)["move"], abs=1e-5)
    assert play(tmp_path) == ({"native": False, "move": move, "misuses": []}, [])


def test_a_later_compile_keeps_current_libraries_and_drops_stale_ones(cli, everywhere, tmp_path):
    folder = shutil.copytree(everywhere.parent, tmp_path / "game")
    extension, options = folder / everywhere.name, ("--no-check", "-o", folder / "mixed.policy.gd")
    notes = folder / "mixed.policy.native" / "notes.txt"
    notes.write_text("mine")
    assert cli("compile", MIXED, *NATIVE, "--platform", "android-arm64", *options).code == 0
    assert len(libraries_in(extension)) == 7
    other = asset_path("sample_models/discrete.onnx")
    assert cli("compile", other, *NATIVE, "--platform", "android-arm64", *options).code == 0
    assert set(notes.parent.iterdir()) == {notes, libraries_in(extension)["android.arm64"]}


@pytest.mark.parametrize(
    ("tags", "formats"),
    [
        ("linux.x86_64", ["elf64-x86-64"]),
        ("linux.arm64", ["elf64-littleaarch64"]),
        ("android.x86_64", ["elf64-x86-64"]),
        ("android.arm64", ["elf64-littleaarch64"]),
        ("windows.x86_64", ["coff-x86-64"]),
        ("windows.arm64", ["coff-arm64"]),
        ("macos", ["X86_64", "ARM64"]),
    ],
)
def test_each_library_exports_its_entry_and_needs_no_other(everywhere, tags, formats):
    def dump(*options):
        command = [require_program("llvm-objdump"), *options, libraries_in(everywhere)[tags]]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    if tags != "macos":
        assert re.findall(r"file format (.*)", dump("--section-headers")) == formats
    if tags == "macos":
        headers = dump("-m", "--arch=all", "--private-header")
        assert re.findall(r"MH_MAGIC_64 +(\w+)", headers) == formats
        exported = re.findall(
            r"^0x\w+ +_([a-z]\w+)", dump("-m", "--arch=all", "--exports-trie"), re.M
        )
        needed = re.findall(r"\t(/\S+)", dump("-m", "--arch=all", "--dylibs-used"))
        assert needed == ["/usr/lib/libSystem.B.dylib"] * 2
        assert "LC_CODE_SIGNATURE" in dump("-m", "--arch=arm64", "--private-headers")
    elif tags.startswith("windows"):
        exported = re.findall(r"^ +\d+ +0x\w+ +(\w+)$", dump("--private-headers"), re.M)
        assert "DLL Name" not in dump("--private-headers")
    else:
        exported = re.findall(r"^[0-9a-f]{16} .* (\w+)$", dump("--dynamic-syms"), re.M)
        assert "NEEDED" not in dump("--private-headers")
        assert set(re.findall(r"LOAD .* align (\S+)", dump("--private-headers"))) == {"2**14"}
    assert exported == ["policy_bridge_initialize"] * len(formats)
    assert 'entry_symbol = "policy_bridge_initialize"' in everywhere.read_text()


def test_the_windows_library_gives_the_trainers_actions_under_wine(everywhere, tmp_path):
    wine, compiler = require_program("wine"), require_program("x86_64-w64-mingw32-gcc-posix")
    host = Path(__file__).with_name("test_native_host.c")
    subprocess.run([compiler, "-w", host, "-o", tmp_path / "host.exe"], check=True)
    shutil.copy(libraries_in(everywhere)["windows.x86_64"], tmp_path / "policy.dll")
    trace = np.load(asset_path("sample_models/mixed.trace.npz"))
    for name in ("coin", "velocity"):
        trace[f"obs/{name}"].astype("<f4").tofile(tmp_path / name)
    agents = len(trace["obs/coin"])
    # The observations, the mask of `grab` and the state; `move`, `grab` and the next state.
    arrays = ["coin", "velocity", "-", "-", "-", "=", "-"]
    # Setting up a prefix is slow, so it is kept where .ci/install-wine keeps it.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "policy-bridge/wine")
    cache.mkdir(parents=True, exist_ok=True)
    defaults = {"WINEPREFIX": str(cache / "prefix"), "WINEDLLOVERRIDES": "mscoree,mshtml="}
    variables = {**defaults, **os.environ, "WINEDEBUG": "-all"}
    done = subprocess.run(
        [wine, "host.exe", "policy.dll", str(agents), *arrays],
        cwd=tmp_path,
        env=variables,
        capture_output=True,
        text=True,
        timeout=300,
        check=True,
    )
    refusal, *_, move, grab, _ = done.stdout.splitlines()
    assert refusal == ""
    np.testing.assert_allclose(
        np.array(move.split(), float), trace["action/move"].ravel(), atol=1e-5
    )
    assert list(map(int, grab.split())) == trace["action/grab"].ravel().tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--to", "cpp", "--native"), "go with --to gdscript, got cpp"),
        ((*NATIVE, "--platform", "linux,windos"), "got 'windos'. Did you mean 'windows'?"),
        ((*NATIVE, "-o", "policy.gdextension"), "-o names the script"),
        ((*NATIVE, "--platform", "android"), 'pip install ".[native]"'),
    ],
)
def test_refusals_write_nothing(cli, tmp_path, monkeypatch, arguments, message):
    without_zig(monkeypatch)
    monkeypatch.chdir(tmp_path)
    done = cli("compile", MIXED, "-o", "policy", *arguments)
    assert (done.code, list(tmp_path.iterdir())) == (2, [])
    assert message in done.err


@pytest.mark.parametrize("platform", platforms_named(["windows-x86_64", "macos", "linux-arm64"]))
def test_the_loops_alone_build_on_any_desktop_and_replace_older_ones(
    cli, tmp_path, monkeypatch, platform
):
    require_zig()
    monkeypatch.setattr("bridge.compiler.native_platforms.host_platform", lambda: platform)
    older = tmp_path / "loops.native" / f"libpolicybridge_{'0' * 16}.{platform.tags}.so"
    older.parent.mkdir()
    older.touch()
    answer = json.loads(cli("godot-loops", tmp_path).out)
    (library,) = older.parent.iterdir()
    assert libraries_in(Path(answer["extension"])) == {platform.tags: library}
    assert b"policy_bridge_initialize" in library.read_bytes()
    assert b"PolicyBridgeLoops1" in library.read_bytes()


def test_kept_loops_are_left_untouched_unless_they_are_damaged(cli, tmp_path, monkeypatch):
    require_program("cc")
    without_zig(monkeypatch)
    extension = Path(json.loads(cli("godot-loops", tmp_path).out)["extension"])
    for path in (extension, *libraries_in(extension).values()):
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        assert cli("godot-loops", tmp_path).code == 0
        assert path.read_bytes() == whole
    # So a project that has become read-only keeps them.
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert json.loads(cli("godot-loops", tmp_path).out) == {"extension": str(extension)}
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == written


def test_a_folder_that_cannot_be_made_for_the_loops_is_named_before_any_build(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("CC", "no-compiler")
    (tmp_path / ".godot").touch()
    done = cli("godot-loops", tmp_path / ".godot" / "policy_bridge")
    assert done.code == 2
    assert ".godot" in done.err
    assert "Make room or access" in done.err
