"""The installed Unreal plugins' own logic, where stand-ins take the engine's and Schola's place."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import bridge
from bridge.compiler.languages import CPP
from bridge.compiler.unit import make_unit
from bridge.install.unreal import install_unreal
from bridge.samples import SAMPLES
from bridge.spec.sidecar import sidecar_path
from tests.support.builds import built_once
from tests.support.cpp import FLAGS, TESTS, run

pytestmark = pytest.mark.cpp

STAND_INS = TESTS / "cpp" / "unreal"
# As in Unreal, every file starts with a precompiled header of the engine's.
PRECOMPILED = "engine/HAL/Platform.h"
MODEL = "My Models/mixed.onnx"
OBSERVATIONS = {"coin": [[0.1, 0]] * 2, "velocity": [[0, 0]] * 2}


def gcc(folder, *arguments):
    ours = {path.parent for path in folder.glob("Plugins/*/Source/*/P*/*")}
    # Our own headers come earlier on the path, so only the engine's and Schola's are replaced.
    includes = [*sorted(ours), STAND_INS, folder / "engine"]
    run(
        *("g++", "-std=c++20", "-fno-exceptions", "-pthread"),
        *(*FLAGS, "-fno-sanitize=vptr"),  # The library has no RTTI.
        *("-Wall", "-Wshadow", "-Wundef", "-Werror", "-DPOLICYBRIDGE_API=", "-DWITH_EDITOR=1"),
        *("-DPOLICYBRIDGESCHOLA_API=", *(f"-I{path}" for path in includes), *arguments),
    )


def make_project(folder):
    """A game's folder, with both plugins installed and the main one built."""
    (folder / "Game.uproject").write_text("{}")
    plugins = install_unreal(folder, companion=True).destination
    (folder / MODEL).parent.mkdir()
    for file in (SAMPLES["mixed"].model, sidecar_path(SAMPLES["mixed"].model)):
        shutil.copy(file, (folder / MODEL).parent)
    sources = [*plugins.glob("*/Source/*/P*/*.h"), *plugins.glob("*/Source/*/P*/*.cpp")]
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    for name in {"HAL/Platform.h", *re.findall(r'#include "(.*\.h)"', text)}:
        (folder / "engine" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "engine" / name).write_text('#include "engine.h"\n')
    unit = make_unit(bridge.load(folder / MODEL), "CoinPolicy")
    (folder / "CoinPolicy.cpp").write_text(CPP.print(unit), encoding="utf-8")
    gcc(folder, "-x", "c++-header", folder / PRECOMPILED)
    gcc(
        folder,
        "-include",
        folder / PRECOMPILED,
        "-c",
        STAND_INS / "plugin.cpp",
        "-o",
        folder / "plugin.o",
    )


@pytest.fixture(scope="module")
def project(programs, tmp_path_factory):
    return built_once(tmp_path_factory.getbasetemp(), "unreal", make_project)


@pytest.fixture(scope="module")
def build(project, programs, tmp_path_factory):
    """Builds a program with the plugin."""
    library = next((programs.parent / "prefix").rglob("libpolicy_bridge.a"))
    # The plugin defines read_json first, and that one must win over the library's.
    order = [project / "plugin.o", library, "-Wl,--allow-multiple-definition"]

    def build(name, *arguments):
        def link(folder):
            gcc(project, "-include", project / PRECOMPILED, *arguments, *order, "-o", folder / name)

        return built_once(tmp_path_factory.getbasetemp(), f"unreal-{name}", link) / name

    return build


@pytest.fixture(scope="module")
def play(project, build):
    """Runs a game whose only mention of the compiled policy is that its file is built."""
    game = build("game", STAND_INS / "game.cpp", project / "CoinPolicy.cpp")

    def play(*arguments):
        command = [game, *map(str, arguments)]
        done = subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return play


# Two actors observe 1 and 10 for three frames, and the policy adds up what each has seen.
SCENES = {
    "plain": "1 10 2 20 3 30",
    "reset": "1 10 20 1 30",
    "destroyed": "1 10 20 30",
    "stillborn": "10 20 30",
}


@pytest.mark.parametrize("scene", SCENES)
def test_each_actor_gets_its_own_actions(play, scene):
    assert play(scene).split() == SCENES[scene].split()


def test_another_frame_rate_draws_one_warning_and_a_hitch_draws_none(play):
    (warning,) = re.findall("Warning: (.*)", play("double_rate"))
    assert "every 20 ms of game time, but decides every 10 ms" in warning
    assert "Warning" not in play("hitch_at_the_right_rate")


@pytest.mark.parametrize(
    ("scene", "seed", "servers"),
    [("served", 7, 1), ("killed", -1, 2), ("compiled", -1, 0), ("compiled", 7, 0)],
)
def test_a_model_path_is_all_that_a_component_needs(play, scene, seed, servers):
    printed = play(scene, MODEL, seed)
    moves = np.array(re.findall(r"^move (\S+) (\S+)", printed, re.MULTILINE), float)
    step = bridge.load(SAMPLES["mixed"].model).step(OBSERVATIONS, seed=None if seed < 0 else seed)
    assert len(moves) == 4
    np.testing.assert_allclose(moves[:2], step.actions["move"], atol=1e-5)
    assert f"servers {servers}" in printed


@pytest.mark.parametrize(
    ("scene", "cause"), [("served", "absent.onnx: no such file"), ("compiled", "--to cpp")]
)
def test_a_model_that_cannot_play_is_logged_once_with_the_cause(play, scene, cause):
    (warning,) = re.findall("Warning: (Model Path.*)", play(scene, "absent.onnx", -1))
    assert cause in warning


# The same two agents take a step, something happens to the first, and they take another.
BY_POSITION = {"plain": "1 10 2 20", "reset": "1 10 1 20"}
BY_STATE = {**BY_POSITION, "removed": "1 10 20", "copied": "1 10 11 20", "failed": "1 10 2 20"}


@pytest.mark.parametrize("states", [0, 1, pytest.param(2, marks=pytest.mark.slow)])
def test_each_agent_of_a_schola_stepper_keeps_its_own_memory(build, states):
    definition = f"-DPOLICY_BRIDGE_SCHOLA_STATES={states}"
    stepper = build(f"stepper{states}", definition, STAND_INS / "stepper.cpp")
    for scene, expected in (BY_STATE if states else BY_POSITION).items():
        printed = re.sub("Warning: action 'absent'.*", "", run(stepper, scene))
        assert printed.split() == expected.split(), scene
