"""The console example, built as a fresh project from what `install dotnet` provides."""

import shutil
import subprocess
import sys

import pytest

from bridge.assets import asset_path
from bridge.install.csharp import install_dotnet
from bridge.samples import SAMPLES
from tests.support import dotnet
from tests.support.builds import built_once
from tests.support.servers import serving

pytestmark = pytest.mark.dotnet

MODEL = SAMPLES["discrete"].model
BALANCED = "The pole stayed up for 500 of 500 steps.\n"


def build_game(folder):
    project = folder / "my game é"
    dotnet.python_runtime()
    dotnet.run("new", "console", "--no-restore", "--no-update-check", "-n", "Game", "-o", project)
    for source in asset_path("csharp_stub/Example").glob("*.cs"):
        shutil.copy(source, project)
    install_dotnet(project, pythonnet=True)
    dotnet.build(project / "Game.csproj", folder / "build")


@pytest.fixture(scope="module")
def game(tmp_path_factory):
    folder = built_once(tmp_path_factory.getbasetemp(), "fresh-dotnet", build_game)
    return dotnet.assembly(folder / "build", "Game")


def test_it_plays_through_the_socket(game):
    with serving(MODEL) as server:
        assert dotnet.run(game, server.address).stdout == BALANCED


def test_it_plays_with_python_inside_given_only_the_interpreter(game, tmp_path):
    (tmp_path / "bridge.py").write_text("raise SystemExit('a module of the game')")
    done = dotnet.run(game, MODEL, sys.executable, cwd=tmp_path)
    assert (done.stdout, done.stderr) == (BALANCED, "")


def test_python_starts_dotnet_and_hands_it_a_policy(game):
    script = (
        "import bridge, sys; bridge.load_dotnet(sys.argv[1]); from CartPole import Program; "
        "print(Program.Play(bridge.to_dotnet(bridge.load(sys.argv[2]))))"
    )
    done = subprocess.run([sys.executable, "-c", script, game, MODEL], capture_output=True)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, b"500", b"")


def test_a_missing_libpython_is_named(game, tmp_path):
    library = str(tmp_path / "libpython.so")
    done = dotnet.run(game, MODEL, sys.executable, env={"PYTHONNET_PYDLL": library}, code=2)
    assert done.stderr.strip().endswith(f"Tried: {library}")


def test_a_libpython_that_cannot_be_loaded_is_named(game):
    done = dotnet.run(game, MODEL, sys.executable, env={"PYTHONNET_PYDLL": str(MODEL)}, code=2)
    assert done.stderr.startswith(f"error: Python cannot be started from {MODEL}")


def test_an_exported_game_that_lacks_pythonnet_names_the_file(game, tmp_path):
    lacking = shutil.ignore_patterns("Python.Runtime.dll")
    exported = shutil.copytree(game.parent, tmp_path / "exported", ignore=lacking)
    done = dotnet.run(exported / game.name, MODEL, sys.executable, code=2)
    assert done.stderr.startswith("error: this build lacks Python.Runtime.dll")
