"""The command, and running what it wrote."""

import hashlib
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import bridge
from bridge.compiler import open_compiled, printing, staleness
from bridge.compiler.c import c_name
from bridge.compiler.languages import CPP, GDSCRIPT, C
from bridge.compiler.tensors.operators import OPERATORS
from bridge.spec import Box, Observation
from bridge.spec.sidecar import write_sidecar
from tests.support import made_up
from tests.support.compiled import require_tools
from tests.support.corpus import Case

OBS = {"speed": [4, -1], "gear": 2}


@pytest.fixture
def adder(tmp_path):
    folder = tmp_path / "мои модели v1.2"
    folder.mkdir()
    return made_up.adder(folder / "my adder.v2.onnx")


@pytest.fixture
def no_tools(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for variable in ("GODOT", "DOTNET_ROOT", "CC", "CXX"):
        monkeypatch.delenv(variable, raising=False)


@pytest.mark.godot
def test_the_result_is_checked_and_can_be_opened(adder, cli):
    require_tools(GDSCRIPT)
    result = cli("compile", adder, "--to", "GDScript")
    assert (result.code, result.err) == (0, "")
    assert "Checked with Godot" in result.out
    with open_compiled(adder.with_name("my adder.v2.policy.gd")) as policy:
        agent = policy.agent()
        assert [agent.act(OBS)["move"].tolist() for _ in range(2)] == [[4, -1], [5, 3]]
        assert policy.revision == bridge.load(adder).revision
    with pytest.raises(bridge.BridgeError, match="closed"):
        agent.act(OBS)


@pytest.mark.cpp
def test_a_baked_file_compiles_with_its_masks(adder, cli, tmp_path):
    require_tools(CPP)
    cli("bake", adder, "--masks", "-o", tmp_path / "baked.onnx")
    cli("compile", tmp_path / "baked.onnx", "--to", "cpp", "-o", tmp_path / "a.H", "--no-check")
    with open_compiled(tmp_path / "a.H") as policy:
        assert policy.agent().act(OBS, masks={"pick": [0, 1, 1]})["pick"] == 12


@pytest.mark.cpp
def test_a_description_too_long_for_one_string_is_spelt_as_numbers(cli, tmp_path):
    require_tools(CPP)
    graph = "g (float[n, 5000] x) => (float[n, 1] y) { y = ReduceMean<axes = [1]>(x) }"
    space = Box((5000,), high=tuple(1 + np.arange(5000).item(n) / 7 for n in range(5000)))
    spec = made_up.plain_spec(5000, 1).replace(observations=(Observation("x", space),))
    result = cli("compile", made_up.save(tmp_path / "m.onnx", graph, spec), "--to", "cpp", "--json")
    assert json.loads(result.out)["check"]["steps"] > 100
    numbers = re.search(r"char text\[\] = \{(.*?)\}", (tmp_path / "m.policy.hpp").read_text(), re.S)
    text = bytes(map(int, numbers[1].split(",")))
    assert json.loads(text[:-1])["observations"][0]["space"]["high"] == list(space.high)


@pytest.mark.usefixtures("no_tools")
@pytest.mark.parametrize(
    ("language", "file", "variable"),
    [
        ("gdscript", "my adder.v2.policy.gd", "GODOT"),
        ("csharp", "MyAdderV2Policy.cs", "DOTNET_ROOT"),
        ("c", "my adder.v2_policy.c", "CC"),
        ("cpp", "my adder.v2.policy.hpp", "CXX"),
    ],
)
def test_without_the_tools_it_says_that_it_could_not_check(language, file, variable, adder, cli):
    result = cli("compile", adder, "--to", language)
    assert result.code == 0
    assert "could not check" in result.out
    assert variable in result.err
    report = json.loads(cli("compile", adder, "--to", language, "--json").out)
    assert report["check"] is None
    assert variable in report["not_checked"]
    with pytest.raises(bridge.BridgeError, match=f"cannot be run: .*{variable}"):
        open_compiled(adder.with_name(file))


def test_the_check_can_be_left_out(adder, cli):
    result = cli("compile", adder, "--to", "csharp", "--no-check")
    assert (result.code, result.err) == (0, "")
    assert "did not check" in result.out


@pytest.mark.usefixtures("no_tools")
def test_the_script_records_its_sources_and_is_the_same_each_time(adder, cli):
    script, sidecar = adder.with_suffix(".policy.gd"), adder.with_suffix(".bridge.json")
    cli("compile", adder, "--to", "gdscript")
    first = script.read_text()
    for file in (adder, sidecar):
        assert f'"{file.name}": "{hashlib.sha256(file.read_bytes()).hexdigest()}"' in first
    cli("compile", adder, "--to", "gdscript")
    assert script.read_text() == first
    write_sidecar(sidecar, bridge.load(adder).spec.replace(decision_period=8))
    cli("compile", adder, "--to", "gdscript")
    description = re.search(r"const DESCRIPTION: String = (.*)", script.read_text())[1]
    assert json.loads(json.loads(description))["decision_period"] == 8


@pytest.mark.cpp
@pytest.mark.parametrize(
    ("kernel", "message"), [("subtract", "the source gives"), ("plus", "could not build")]
)
def test_a_result_that_fails_its_check_replaces_nothing(kernel, message, adder, cli, monkeypatch):
    require_tools(C)
    monkeypatch.setitem(OPERATORS, "Add", lambda x, y: x.map(kernel, y))
    output = adder.with_name("policy.c")
    output.write_text("the last good one")
    result = cli("compile", adder, "--to", "c", "-o", output)
    assert result.code == 1
    assert message in result.err
    assert output.read_text() == "the last good one"
    assert [*adder.parent.glob("policy*")] == [output]


def test_a_users_own_file_is_kept_and_one_of_ours_is_replaced(adder, cli):
    source, header = adder.with_name("player.c"), adder.with_name("player.h")
    header.write_text("void jump(void);")
    result = cli("compile", adder, "--to", "c", "--no-check", "-o", source)
    assert (result.code, "player.h.bak" in result.err) == (0, True)
    assert "player_step" in header.read_text()
    assert cli("compile", adder, "--to", "c", "--no-check", "-o", source).err == ""
    assert {f.name: f.read_text() for f in adder.parent.glob("*.bak*")} == {
        "player.h.bak": "void jump(void);"
    }


@pytest.mark.cpp
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot limit the size of files")
@pytest.mark.parametrize("arguments", [["--to", "cpp"], ["--to", "c", "--no-check"]])
def test_a_full_disk_gives_a_message_and_leaves_nothing(arguments, adder, tmp_path, monkeypatch):
    require_tools(CPP)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    before = set(tmp_path.rglob("*"))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))"
    program = f"from bridge.cli import main; {limit}; main()"
    command = [sys.executable, "-B", "-c", program, "compile", adder, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert re.fullmatch(r"error: .*\(File too large\).*\n", done.stderr)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.cpp
@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in compiler is a shell script")
def test_a_compiler_with_no_room_is_not_taken_for_a_wrong_result(adder, cli, tmp_path, monkeypatch):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\necho "No space left on device"\ntest "$1" = --version\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    result = cli("compile", adder, "--to", "c")
    assert (result.code, "TMPDIR" in result.err) == (2, True)


@pytest.mark.parametrize("language", ["gdscript", "c", "cpp"])
def test_a_file_is_stale_once_its_model_or_sidecar_changes(language, adder, cli, tmp_path):
    output, sidecar = tmp_path / "game" / "brain.txt", adder.with_suffix(".bridge.json")
    cli("compile", adder, "--to", language, "--no-check", "-o", output)
    text = sidecar.read_bytes()
    sidecar.write_bytes(text.replace(b"\n", b"\r\n"))
    assert staleness(output) is None
    write_sidecar(sidecar, bridge.load(adder).spec.replace(decision_period=8))
    assert "my adder.v2.bridge.json has changed" in staleness(output)
    sidecar.unlink()
    assert "my adder.v2.bridge.json has been removed" in staleness(output)
    sidecar.write_bytes(text)
    adder.write_bytes(adder.read_bytes() + b" ")
    assert "my adder.v2.onnx has changed" in staleness(output)
    adder.unlink()
    assert staleness(output) is None


@pytest.mark.parametrize(
    ("name", "flag"), [("unitree-deploy", "config"), ("skrl-scaler-outside", "statistics")]
)
def test_a_file_is_stale_once_its_settings_change(name, flag, cli, tmp_path):
    case, output = Case(name).copy_to(tmp_path), tmp_path / "p.gd"
    cli("compile", case.model, "--to", "gdscript", "--no-check", "-o", output, *case.flags)
    settings = case.folder / case.facts["given"][flag]
    assert staleness(output) is None
    # By this the add-on knows that it cannot compile the script again without flags.
    digest = hashlib.sha256(settings.read_bytes()).hexdigest()
    assert f'{settings.name}": "{digest}",\n' in output.read_text(encoding="utf-8")
    settings.write_bytes(settings.read_bytes() + b" ")
    assert f"{settings.name} has changed" in staleness(output)
    settings.unlink()
    assert staleness(output) is None


def test_a_sidecar_that_is_written_later_makes_a_file_stale(cli, tmp_path):
    case = Case("rslrl-mlp").copy_to(tmp_path)
    cli("compile", case.model, "--to", "c", "--no-check", "-o", tmp_path / "p.c", *case.flags)
    cli("init", case.model, *case.flags)
    assert "has been added" in staleness(tmp_path / "p.c")


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("Jumper", "Jumper"),
        ("a.policy", "a_policy"),
        ("3d-ball", "policy_3d_ball"),
        ("pb", "policy_pb"),
        ("PB", "policy_PB"),
        ("робот", "policy"),
    ],
)
def test_c_functions_are_named_after_their_file(stem, name):
    assert c_name(stem) == name


@pytest.mark.godot
def test_a_broken_script_is_reported_and_does_not_hang(adder, cli):
    require_tools(GDSCRIPT)
    cli("compile", adder, "--to", "gdscript", "--no-check")
    script = adder.with_suffix(".policy.gd")
    script.write_text(script.read_text().replace("func reset()", "func reset("))
    with open_compiled(script) as policy, pytest.raises(bridge.BridgeError, match="SCRIPT ERROR"):
        policy.agent().act(OBS)


def test_a_file_that_we_did_not_write_is_not_run(tmp_path):
    (tmp_path / "player.gd").write_text("extends Node\n")
    with pytest.raises(bridge.BridgeError, match="from `policy-bridge compile`"):
        open_compiled(tmp_path / "player.gd")


def test_tflite_is_refused(cli, tmp_path):
    case = Case("mlgo-inlining")
    result = cli("compile", case.model, "--to", "cpp", "-o", tmp_path / "p.hpp", *case.flags)
    assert result.code == 2
    assert "got TFLite" in result.err
    assert not list(tmp_path.iterdir())


def test_an_operator_that_cannot_be_compiled_is_refused_by_its_node(adder, cli, monkeypatch):
    monkeypatch.delitem(OPERATORS, "ArgMax")
    result = cli("compile", adder, "--to", "c")
    assert result.code == 2
    assert re.search(r"cannot compile the ArgMax node '\w+'", result.err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--to", "gdscrpt"], "Did you mean 'gdscript'?"), (["--to", "cpp", "-o", "p.cs"], "'.hpp'")],
)
def test_a_wrong_language_or_extension_is_refused(arguments, message, adder, cli, monkeypatch):
    monkeypatch.chdir(adder.parent)
    result = cli("compile", adder, *arguments)
    assert result.code == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("jumper.policy", "JumperPolicy"),
        ("Jumper", "Jumper"),
        ("3d-ball", "Policy3dBall"),
        ("робот", "CompiledPolicy"),
        ("step", "StepPolicy"),
        ("System", "SystemPolicy"),
        ("EOF", "EOFPolicy"),
        ("layer0", "Layer0Policy"),
    ],
)
def test_a_class_is_named_after_its_file_unless_that_would_clash(stem, name):
    assert printing.class_name(stem, "policy.cs.in") == name
