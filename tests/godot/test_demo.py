"""The demo game, as it runs from a checkout."""

import hashlib
import json
import re
import subprocess
import sys

import psutil
import pytest

from bridge.assets import asset_path
from tests.godot.game import is_alive
from tests.support.godot import (
    SCRIPTS,
    complaints,
    copy_demo,
    environment,
    godot_command,
    run_godot,
)
from tests.support.servers import wait_until

pytestmark = pytest.mark.godot


@pytest.fixture
def demo(tmp_path):
    return copy_demo(tmp_path)


def test_the_policy_lands_where_random_and_constant_pilots_crash(demo):
    script = SCRIPTS / "demo_episodes.gd"
    output = run_godot(
        demo, "--fixed-fps", 60, "--script", script, POLICY_BRIDGE_PYTHON=sys.executable
    )
    landings = json.loads(re.search(r"^landings (.*)", output, re.MULTILINE)[1])
    print(landings)
    assert landings.pop("policy") >= 40
    assert len(landings) == 7
    assert max(landings.values()) <= 10
    assert complaints(output) == []


@pytest.mark.slow
def test_play_counts_the_demos_landings(cli, demo):
    done = cli("play", demo, "--ticks", 1200, "--json")
    assert done.code == 0, done
    report = json.loads(done.out)
    # In 20 seconds. Even a free fall from the lowest start takes nearly two.
    assert 1 <= report["score"] <= 10
    assert report["neutral"] == 0


def servers_of(game):
    """A game has other children too, which may end at any moment."""
    processes = psutil.process_iter(["ppid", "cmdline"])
    children = [each for each in processes if each.info["ppid"] == game.pid]
    return [each for each in children if "serve" in (each.info["cmdline"] or [])]


def test_the_server_ends_when_its_game_is_killed(demo):
    variables = environment(demo, POLICY_BRIDGE_PYTHON=sys.executable)
    with subprocess.Popen(godot_command(), cwd=demo, env=variables) as game:
        try:
            (server,) = wait_until(lambda: servers_of(game), "the server")
            wait_until(lambda: any(each.raddr for each in server.net_connections()), "a client")
        finally:
            game.kill()
    assert wait_until(lambda: not is_alive(server), "the server to end")


@pytest.mark.parametrize("python", ["", "moved/python"])
def test_without_a_python_one_error_names_the_remedy(demo, python):
    recorded = str(demo / python) if python else ""
    output = run_godot(demo, "--quit-after", 20, POLICY_BRIDGE_PYTHON=recorded)
    (error,) = complaints(output)
    assert recorded in error
    assert "Run `policy-bridge install godot`" in error


@pytest.mark.parametrize("name", ["lander.onnx", "lander.bridge.json"])
def test_the_compiled_lander_was_made_from_the_files_beside_it(name):
    folder = asset_path("engine_adapters/godot/demo")
    digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    assert digest in (folder / "lander.policy.gd").read_text()
