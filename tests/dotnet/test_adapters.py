"""Each installed adapter in a fresh project, where stand-ins take the engine's place."""

import json
import shutil
import socket

import numpy as np
import pytest

from bridge.compiler.languages import CSHARP
from bridge.compiler.unit import make_unit
from bridge.install.csharp import install_godot_csharp, install_unity
from tests.conformance.served import assert_actions
from tests.support import dotnet
from tests.support.corpus import Case
from tests.support.servers import serving

pytestmark = pytest.mark.dotnet

CASE = Case("mlagents-v3-lstm")  # It has memory and masks.
PATIENT_MILLISECONDS = 30_000


@pytest.fixture(scope="module", params=["godot", "unity"])
def play(request, tmp_path_factory):
    """Replays the trace through the engine's adapter."""
    engine, folder = request.param, tmp_path_factory.mktemp("adapter")
    project = folder / "my game"
    for name in ("Assets", "ProjectSettings"):
        (project / name).mkdir(parents=True)
    (project / "project.godot").touch()
    (project / "Brain.cs").write_text(CSHARP.print(make_unit(CASE.load(), "Brain")), "utf-8")
    for name in ("Replay.cs", f"{engine}.cs"):
        shutil.copy(dotnet.SOURCES / "Games" / name, project)
    {"godot": install_godot_csharp, "unity": install_unity}[engine](project)
    symbols = ["-define:NET8_0_OR_GREATER"] if engine == "godot" else []
    game = dotnet.program(project, *symbols, "-recurse:*.cs")
    (rows := folder / "rows.json").write_text(json.dumps(trace_rows()))
    return lambda source, deadline=PATIENT_MILLISECONDS: dotnet.run(game, rows, source, deadline)


@pytest.fixture(scope="module")
def server():
    with serving(CASE.model) as running:
        yield running


def trace_rows():
    obs, masks = CASE.part("obs"), CASE.part("mask")
    is_float = {name: rows.dtype.kind == "f" for name, rows in CASE.part("action").items()}
    return [
        {
            "reset": bool(reset),
            "obs": {name: rows[t].ravel().tolist() for name, rows in obs.items()},
            "masks": {name: rows[t].tolist() for name, rows in masks.items()},
            "is_float": is_float,
        }
        for t, reset in enumerate(CASE.trace["reset"])
    ]


@pytest.mark.parametrize("source", ["server", "compiled"])
def test_the_same_game_gets_the_trainers_actions_from_either_source(play, server, source):
    done = play(server.address if source == "server" else "compiled")
    steps = [json.loads(line) for line in done.stdout.splitlines()]
    actions = {name: np.array([step[name] for step in steps]) for name in steps[0]}
    assert_actions(actions, CASE.part("action"), CASE.atol)
    assert done.stderr == ""


def test_an_absent_server_gives_one_warning_and_the_game_lives(play):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening.getsockname()[1]}"
        log = play(address, deadline=1).stderr
    assert log.startswith(f"WARNING: policy-bridge: {address}: no connection")
    assert log.count("policy-bridge:") == 1


def test_a_mistyped_address_gives_one_error_and_the_game_lives(play):
    log = play("localhost").stderr
    assert log.startswith("ERROR: policy-bridge: address: expected tcp://HOST:PORT")
    assert log.count("policy-bridge:") == 1
