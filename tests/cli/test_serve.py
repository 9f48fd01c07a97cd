import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import bridge
from bridge.server.launch import name_models
from tests.support.corpus import Case
from tests.support.peers import PATIENCE, running
from tests.support.servers import serving

CASE = Case("mlagents-v3-lstm")
ANY_PORT = ("--bind", "tcp://127.0.0.1:0")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or sockets")


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_announces_itself_serves_and_stops_cleanly(number):
    arguments = CASE.model, f"другой={CASE.model}", "--json", "--threads", 2, "--provider", "cpu"
    with serving(*arguments, env={**os.environ, "POLICY_BRIDGE_TOKEN": "secret"}) as server:
        with pytest.raises(bridge.BridgeError, match="token"):
            bridge.connect(server.address, policy="model", timeout=PATIENCE, token="guess")
        with bridge.connect(server.address, policy="другой", timeout=PATIENCE, token="secret") as p:
            CASE.assert_replays(p)
            server.process.send_signal(number)
            assert server.process.wait(PATIENCE) == 0
        assert json.loads(server.log) == {
            "address": server.address,
            "policies": ["model", "другой"],
        }


def test_it_ends_with_the_process_that_it_was_told_of():
    with (
        subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as game,
        serving(CASE.model, "--exit-with", game.pid) as server,
    ):
        game.kill()
        assert server.process.wait(PATIENCE) == 0
        assert f"Listening on {server.address}" in server.log


def test_port_taken_a_second_server_exits_with_a_plain_message(cli, tmp_path):
    with running(CASE.load()) as first:
        ready = tmp_path / "ready.json"
        result = cli("serve", CASE.model, "--bind", first.address, "--ready-file", ready)
        assert (result.code, result.out) == (2, "")
        assert f"{first.address} is already in use" in result.err
        assert json.loads(ready.read_text())["error"] in result.err
        with bridge.connect(first.address, timeout=PATIENCE) as policy:
            CASE.assert_replays(policy)


@posix_only
def test_a_unix_socket_takes_over_neither_a_live_server_nor_a_file(cli):
    with tempfile.TemporaryDirectory() as folder:  # short, as such paths must be
        notes, address = Path(folder, "notes"), f"ipc://{folder}/s"
        notes.write_text("mine")
        assert "no socket" in cli("serve", CASE.model, "--bind", f"ipc://{notes}").err
        assert notes.read_text() == "mine"
        with socket.socket(socket.AF_UNIX) as abandoned:
            abandoned.bind(f"{folder}/s")
        with running(CASE.load(), address), bridge.connect(address, timeout=PATIENCE) as policy:
            assert "already in use" in cli("serve", CASE.model, "--bind", address).err
            CASE.assert_replays(policy)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.onnx"], "absent.onnx"),
        ([CASE.model, CASE.model], "NAME=MODEL"),
        (["=model.onnx"], "NAME=PATH"),
        (["name="], "NAME=PATH"),
        ([Case("godot-rllib-lstm").model], "action"),
        ([CASE.model, "--provider", "Abacus"], "CPUExecutionProvider"),
        ([CASE.model, "--threads", "0"], "threads"),
        ([CASE.model, "--exit-with", "0"], "--exit-with"),
    ],
)
def test_bad_input_is_named(cli, arguments, words):
    result = cli("serve", *arguments, *ANY_PORT)
    assert (result.code, result.out) == (2, "")
    assert words in result.err


def test_a_ready_file_replaces_an_earlier_one_and_keeps_any_other(cli, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for _ in range(2):
        assert cli("serve", "absent.onnx", *ANY_PORT, "--ready-file", tmp_path / "notes").code == 2
    assert [path.read_text() for path in tmp_path.glob("*.bak*")] == ["mine"]


def test_names_come_from_stems_unless_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lr=0.1.onnx").touch()
    Path("run.v2").mkdir()
    arguments = ["lr=0.1.onnx", "runs/seed=3/a b.onnx", "boss=x=1.onnx", "run.v2"]
    assert name_models(arguments) == {
        "lr=0.1": Path("lr=0.1.onnx"),
        "a b": Path("runs/seed=3/a b.onnx"),
        "boss": Path("x=1.onnx"),
        "run.v2": Path("run.v2"),
    }
