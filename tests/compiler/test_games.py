"""The generated code as a game uses it: by name, and built with every warning as an error."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.compiler import toolchains
from bridge.compiler.c_compilers import build_program
from bridge.compiler.languages import CPP, CSHARP, GDSCRIPT
from bridge.compiler.unit import make_unit
from tests.compiler import zoos
from tests.support import made_up
from tests.support.compiled import require_tools
from tests.support.tools import missing, require_program

GAMES = Path(__file__).with_name("games")
NAMED_STEPS = [
    "4 -1 10 1 0",
    "5 3 12 1 0",
    "observation 'gear': expected whole numbers from 1 to 3, got another.",
    "4 -1 10 1 0",
    "1 0 0 1",
]
GODOT_WARNINGS = """
    untyped_declaration inferred_declaration unsafe_property_access unsafe_method_access unsafe_cast
    unsafe_call_argument unsafe_void_return return_value_discarded unused_variable unused_parameter
    unused_private_class_variable unused_local_constant shadowed_variable
    shadowed_variable_base_class
    shadowed_global_identifier integer_division narrowing_conversion incompatible_ternary
    unassigned_variable confusable_local_declaration confusable_local_usage inference_on_variant
""".split()  # noqa: SIM905
CPP_OPTIONS = """
    -Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion -Wshadow -Wdouble-promotion -Wundef
    -Wold-style-cast -Werror -fno-exceptions -fno-rtti
""".split()  # noqa: SIM905


def write_policies(language, folder):
    require_tools(language)
    for name in ("adder", "awkward", "every_space", "zoo"):
        policy = bridge.load(getattr(made_up, name)(folder / f"{name}.onnx"))
        source = language.print(make_unit(policy, name))
        assert source.isascii()
        (folder / f"{name}{language.suffixes[0]}").write_text(source)


def write_game(language, folder):
    write_policies(language, folder)
    shutil.copy(
        GAMES / {GDSCRIPT: "driver.gd", CSHARP: "driver.cs", CPP: "driver.cpp"}[language], folder
    )


def output_of(command, **variables):
    done = subprocess.run(
        command,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout.splitlines()


def zoo_total(folder):
    x = np.array([[0.5, -1, 2, 3, -4, 0]], np.float32)
    return pytest.approx(made_up.run_original(folder / "zoo.onnx", x=x)[0].sum(), abs=1e-3)


@pytest.mark.godot
def test_gdscript(tmp_path):
    write_game(GDSCRIPT, tmp_path)
    command = toolchains.godot_program(tmp_path)
    with (tmp_path / "project.godot").open("a") as project:
        project.writelines(f"gdscript/warnings/{name}=2\n" for name in GODOT_WARNINGS)
    *adder, spaces, ragged = [line[1:] for line in output_of(command) if line.startswith("@")]
    assert adder == [
        '{"move":[4.0,-1.0],"pick":10,"lights":[1,0]}',
        '{"move":[5.0,3.0],"pick":12,"lights":[1,0]}',
        '{"move":[4.0,-1.0],"pick":10,"lights":[0,1]}',
        "{}observation 'speed': expected 2 numbers, got 1.",
        "{}observation 'speed': expected a flat array of numbers, got \"1\" at 1.",
        "{}observation 'speed': expected a flat array of numbers, got [4.0] at 0.",
        "{}observation 'speed': expected a flat array of numbers, got null at 1.",
        "{}observation 'speed': expected a flat array of numbers, got String.",
        '{}obs: expected the names ["speed", "gear"], got ["sped", "gear"].',
        '{}masks: expected names among ["pick", "lights"], got ["move"].',
        "{}mask 'pick': expected 3 numbers, got 2.",
        "{}mask 'pick': expected only true and false, got another number.",
        "[8.0]",
        '{"move":[4.0,-1.0],"pick":10,"lights":[1,0]}',
    ]
    assert json.loads(spaces) == {
        "bytes": [0, 1, 2, 255],
        "counts": [0, 0],
        "cells": [0, 0, 2],
        "flags": [1, 0, 1, 1],
        "others": [1, 2, 0, 0, 0, 0],
    }
    assert ragged == "{}observation 'others': expected 6 numbers, got 3."


@pytest.mark.dotnet
def test_csharp_with_and_without_vector_hardware(tmp_path):
    write_game(CSHARP, tmp_path)
    command = toolchains.dotnet_program(tmp_path)
    for vectors in "10":
        *lines, total = output_of(command, DOTNET_EnableHWIntrinsic=vectors)
        assert lines == [
            *NAMED_STEPS,
            "observations: expected 3 entries, got 2. See Description for their order.",
            "allocated 0",
        ]
        assert float(total) == zoo_total(tmp_path)


@pytest.mark.dotnet
def test_csharp_stays_within_what_unity_compiles(tmp_path):
    write_policies(CSHARP, tmp_path)
    dotnet = toolchains.find_dotnet()
    packs = dotnet.runtime.parents[2] / "packs"
    standard = next(packs.glob("NETStandard.Library.Ref/2.1*/ref/*/netstandard.dll"), None)
    if standard is None:
        missing(f"{packs} lacks .NET Standard 2.1")
    options = ["-langversion:9", "-warn:9999", "-warnaserror", "-target:library", f"-r:{standard}"]
    outputs = [f"-out:{tmp_path / 'library.dll'}", f"-doc:{tmp_path / 'library.xml'}"]
    output_of([dotnet.host, dotnet.compiler, *options, *outputs, *tmp_path.glob("*.cs")])
    assert "&lt;/summary&gt; &amp;" in (tmp_path / "library.xml").read_text()


def check_cpp(folder, *options):
    write_game(CPP, folder)
    source = bridge.load(zoos.gambler(folder / "gambler.onnx"))
    (folder / "gambler.hpp").write_text(CPP.print(make_unit(source, "gambler")))
    gambler = source.agent(seed=2**53 - 1)
    *lines, total = output_of(build_program("cpp", folder, [*CPP_OPTIONS, *options]))
    assert lines == [
        *NAMED_STEPS,
        "state: expected 1 numbers, got null.",
        "observation 'speed': expected finite numbers, got NaN or an infinity.",
        "bad_observation",
        "4 -1 5 3, remembering 4 8",
        "cannot_sample",
        *(f"{gambler.act([0] * 6)['move'][1]:.4f}" for _ in range(3)),
        "allocated 0",
    ]
    assert float(total) == zoo_total(folder)


@pytest.mark.cpp
def test_cpp_still_refuses_nan_under_fast_math(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", require_program("clang++"))
    check_cpp(tmp_path, "-O1", "-ffast-math")


@pytest.mark.cpp
def test_cpp_with_gcc(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", require_program("g++"))
    check_cpp(tmp_path)
