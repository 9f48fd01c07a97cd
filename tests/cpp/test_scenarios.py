"""The C++ core's own promises. The claims that need no peer are in scenarios.cpp."""

import json
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.samples import SAMPLES
from tests.conformance.peer import ScriptedPeer, pending_address
from tests.support.cpp import run
from tests.support.servers import serving, wait_until
from tests.support.vectors import DECODED

pytestmark = pytest.mark.cpp

SOURCE = Path(__file__).with_name("scenarios.cpp").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def server():
    with serving(SAMPLES["mixed"].model, SAMPLES["recurrent"].model) as running:
        yield running


@pytest.mark.parametrize("name", re.findall(r"^SCENARIO\((?!with_)(\w+)\)", SOURCE, re.MULTILINE))
def test_scenario(programs, name):
    assert run(programs / "scenarios", name) == ""


def test_served_steps_allocate_nothing_with_memory_and_masks(programs, server):
    assert run(programs / "scenarios", "with_served_steps", server.address) == ""


def test_a_seed_moves_on_as_a_python_agents_does_but_not_after_a_refusal(programs, server):
    address = server.address.replace("tcp://127.0.0.1", "localhost")
    drawn = np.array(run(programs / "scenarios", "with_seed", address).split(), float)
    agent = bridge.load(SAMPLES["mixed"].model).agent(seed=2**53 - 1)
    expected = [agent.act({"coin": [0.1, 0], "velocity": [0, 0]})["move"] for _ in range(4)]
    assert len(set(drawn)) > 2
    np.testing.assert_allclose(drawn, np.ravel(expected), atol=1e-6)


def test_a_reply_past_the_games_own_limit_is_refused(programs, server):
    assert run(programs / "scenarios", "with_small_reply_limit", server.address) == ""


def test_closing_ends_a_step_that_would_wait_for_a_day(programs):
    with ScriptedPeer() as peer:
        peer.respond = lambda connection, reply: None
        command = [programs / "scenarios", "with_request_pending", peer.address]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
            try:
                wait_until(lambda: peer.steps, "the request")
                process.communicate(b"\n", timeout=30)
            finally:
                process.kill()
    assert process.returncode == 0


def test_connecting_may_take_many_deadlines(programs):
    class Slow(ScriptedPeer):
        def description(self):
            time.sleep(0.1)
            return super().description()

    with Slow() as peer:
        assert run(programs / "scenarios", "with_slow_description", peer.address) == ""


def test_a_pending_connection_costs_one_deadline_and_not_one_for_each_tick(programs):
    with pending_address() as address:
        assert run(programs / "scenarios", "with_connection_pending", address) == ""


def test_a_request_past_the_servers_limits_is_never_sent(programs):
    class Small(ScriptedPeer):
        def description(self):
            return {**super().description(), "limits": {"agents": 2}}

    with Small() as peer:
        run(programs / "scenarios", "with_two_agents_at_most", peer.address)
        assert [step["tensors"][0]["shape"] for step in peer.steps] == [[1, 2]]


def action(space, **fields):
    return {"name": "a", "space": space, **fields}


BAD_ACTIONS = {
    "a name of its own": [action({"type": "discrete", "n": n}) for n in (2, 3)],
    "some float between": [action({"type": "box", "shape": [1], "low": 1e300})],
    "mask_size": [action({"type": "discrete", "n": 3}, mask_size=2)],
    "a shape of 1 to": [action({"type": "box", "shape": [2**20, 2**20]})],
    "a list of actions": [],
}


@pytest.mark.parametrize("fault", BAD_ACTIONS)
def test_a_description_that_contradicts_itself_is_refused(programs, fault):
    class Confused(ScriptedPeer):
        def description(self):
            return {"policy": {**super().description()["policy"], "actions": BAD_ACTIONS[fault]}}

    with Confused() as peer:
        assert fault in run(programs / "scenarios", "with_bad_description", peer.address)


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["plain", "marked"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_sidecar_reads_the_same_however_it_was_saved(programs, encoding, mark):
    sidecar = next(v.sidecar for v in DECODED if v.name == "outputs-are-found-by-name")
    text = json.dumps(sidecar, ensure_ascii=False, indent=1, sort_keys=True)
    contents = (mark + text.replace("z/ü", "z/ü🎮").replace("\n", "\r\n")).encode(encoding)
    command = [programs / "scenarios", "with_sidecar"]
    done = subprocess.run(command, input=contents, capture_output=True, check=True)
    assert done.stdout.decode().split() == ["z/ü🎮", "a"]


def test_the_example_collects_coins_from_a_server_with_a_token(programs, monkeypatch):
    monkeypatch.setenv("POLICY_BRIDGE_TOKEN", "secret")
    with serving(SAMPLES["mixed"].model, "--token", "secret") as server:
        printed = run(programs / "example" / "coin_run", server.address)
    # Pucks that do not steer take fewer than 10; each coin is about 6 ticks from the last.
    assert int(printed.split()[0]) > 60
