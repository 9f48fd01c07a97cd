"""`bridge.connect`, against our own server and against ones that misbehave."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import zmq

import bridge
from tests.support.corpus import Case, cases
from tests.support.peers import PATIENCE, Gate, binary_request, running
from tests.support.servers import wait_until

PLAIN, MEMORY = Case("godot-rllib-two-obs"), Case("godot-rllib-lstm")
ONE = PLAIN.part("obs", 0)
CORPUS = [case for case in cases() if case.name.startswith(("godot-", "mlagents-v3", "sb3-ppo"))]


@pytest.fixture(scope="module")
def server():
    with running({case.name: case.load() for case in CORPUS}) as server:
        yield server


def connect(server, name=None, timeout=PATIENCE):
    return bridge.connect(server.address, policy=name, timeout=timeout)


@pytest.mark.parametrize("case", CORPUS, ids=str)
def test_it_gives_the_trainers_actions_and_the_local_spaces(server, case):
    local = server.schedulers[case.name].served.policy
    with connect(server, case.name) as policy:
        case.assert_replays(policy)
        assert (policy.spec, policy.revision) == (local.spec, local.revision)
        assert policy.action_space == local.action_space
        assert policy.observation_space == local.observation_space


def test_seeds_and_extras_give_what_they_give_in_process(server):
    case = Case("sb3-ppo-box")
    local, obs = case.load(), case.part("obs")["input"]
    with connect(server, case.name) as policy:
        agents = policy.agent(seed=3), local.agent(seed=3)
        for row in obs[:5]:
            np.testing.assert_array_equal(*(agent.act(row)["action"] for agent in agents))
        here, there = (p.step(obs, extras=["value"]).extras for p in (local, policy))
    np.testing.assert_array_equal(here["value"], there["value"])


@pytest.mark.parametrize("name", ["godot-rllib-mixed", "sb3-ppo-discrete-obs", "sb3-ppo-image-hwc"])
def test_act_gives_the_values_and_types_that_it_gives_in_process(server, name):
    with connect(server, name) as remote:
        for t in range(4):
            obs = {key: rows[t, ...] for key, rows in Case(name).part("obs").items()}
            assert repr(remote.act(obs)) == repr(server.schedulers[name].served.policy.act(obs))


def test_results_belong_to_the_caller(server):
    with connect(server, PLAIN.name) as policy:
        first = policy.act(ONE)
        kept = first["move"].copy()
        policy.act(PLAIN.part("obs", 1))
        np.testing.assert_array_equal(first["move"], kept)
        first["move"][:] = 9
        np.testing.assert_array_equal(policy.act(ONE)["move"], kept)
    assert type(first["jump"]) is int


def test_strided_arrays_and_lists_are_sent_right(server):
    obs = PLAIN.part("obs", slice(4))
    odd = {"rays": np.asfortranarray(obs["rays"]), "body": obs["body"].tolist()}
    with connect(server, PLAIN.name) as policy:
        moves = policy.step(odd).actions["move"]
    np.testing.assert_allclose(moves, PLAIN.part("action", slice(4))["move"], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, ">f4"])
def test_arrays_of_another_type_are_converted_after_a_call_that_needed_none(server, dtype):
    local = PLAIN.load()
    whole = {name: np.round(3 * rows) for name, rows in PLAIN.part("obs", slice(2)).items()}
    with connect(server, PLAIN.name) as remote:
        for method, rows in (("act", 0), ("step", slice(2))):
            for kind in (np.float32, dtype):
                obs = {name: value[rows].astype(kind) for name, value in whole.items()}
                answers = [getattr(policy, method)(obs) for policy in (remote, local)]
                got, expected = (getattr(answer, "actions", answer) for answer in answers)
                np.testing.assert_array_equal(got["move"], expected["move"])


def test_threads_share_one_policy(server):
    with connect(server, MEMORY.name) as policy, ThreadPoolExecutor(4) as pool:
        list(pool.map(MEMORY.assert_replays, [policy] * 4))


def test_among_several_policies_one_must_be_named(server):
    with pytest.raises(bridge.BridgeError, match=PLAIN.name) as refusal:
        connect(server)
    assert refusal.value.code == "unknown_policy"


TWO = PLAIN.part("obs", slice(2))


@pytest.mark.parametrize(
    ("method", "obs"),
    [
        ("act", ONE | {"rays": ONE["rays"] * np.nan}),
        ("act", ONE | {"rays": ONE["body"]}),
        ("act", ONE | {"more": ONE["body"]}),
        ("act", ONE["body"]),
        ("act", TWO),
        ("step", TWO | {"rays": TWO["rays"] + np.inf}),
        ("step", TWO | {"rays": TWO["rays"][:1]}),
        ("step", {name: rows[:0] for name, rows in TWO.items()}),
        ("step", ONE),
    ],
)
def test_bad_input_is_refused_in_the_same_words_as_in_process(server, method, obs):
    with connect(server, PLAIN.name) as remote:
        refusals = []
        for policy in (remote, server.schedulers[PLAIN.name].served.policy):
            policy.act(ONE)
            with pytest.raises(bridge.BridgeError) as refusal:
                getattr(policy, method)(obs)
            refusals.append((refusal.value.code, str(refusal.value)))
        assert refusals[0] == refusals[1]
        assert remote.act(ONE)["jump"] == PLAIN.part("action", 0)["jump"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_never_takes_its_parents_replies(server):
    program = (
        "import os, sys, bridge\n"
        "policy = bridge.connect(sys.argv[1], policy=sys.argv[2], timeout=60)\n"
        "wanted = [policy.step([[x] * 6]).state.tolist() for x in (0, 1)]\n"
        "x = int(os.fork() > 0)\n"
        "print(all(policy.step([[x] * 6]).state.tolist() == wanted[x] for _ in range(200)))"
    )
    command = [sys.executable, "-c", program, server.address, MEMORY.name]
    assert subprocess.run(command, capture_output=True, check=True).stdout.count(b"True") == 2


def test_it_imports_no_runtime(server):
    program = (
        "import sys, bridge\n"
        "with bridge.connect(sys.argv[1], policy=sys.argv[2], timeout=60) as policy:\n"
        "    policy.agent().act([0] * 6)\n"
        "print(*{'onnx', 'onnxruntime', 'torch'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, server.address, MEMORY.name]
    assert subprocess.run(command, capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"address": "5577"}, "address"),
        ({"address": "tcp://127.0.0.1:0"}, "address"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": float("nan")}, "timeout"),
        ({"timeout": None}, "timeout"),
        ({"policy": 3}, "policy"),
        ({"token": b"secret"}, "token"),
        ({"client_key": "me.key_secret"}, "server_key"),
    ],
)
def test_bad_arguments_are_named(server, arguments, words):
    with pytest.raises(bridge.BridgeError, match=f"^{words}"):
        bridge.connect(**{"address": server.address, **arguments})


@pytest.mark.parametrize("listens", [True, False])
def test_silent_server_the_deadline_passes_and_the_error_names_the_endpoint(listens):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(bridge.BridgeError, match=f"{address} did not answer") as refusal:
            bridge.connect(address, timeout=0.1)
    assert refusal.value.code == "timeout"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the client always sleeps")
def test_it_seldom_stays_awake_for_a_slow_server(monkeypatch):
    local, calls, awake_in = PLAIN.load(), [], set()
    step = local.step
    local.step = lambda *given, **options: time.sleep(0.002) or step(*given, **options)
    monkeypatch.setattr(os, "sched_yield", lambda: awake_in.add(len(calls)))
    with running(local) as server, connect(server) as policy:
        for _ in range(100):
            calls.append(policy.act(ONE))
    assert len(awake_in) < 25


def test_after_a_timeout_it_works_again_and_drops_the_late_reply():
    local = PLAIN.load()
    gate = Gate(local)

    def patiently(call):
        with contextlib.suppress(bridge.BridgeError):
            return call()

    with (
        running(local) as server,
        wait_until(lambda: patiently(lambda: connect(server, timeout=0.3))) as policy,
    ):
        with gate.shut(), pytest.raises(bridge.BridgeError) as refusal:
            policy.act(ONE)
        assert refusal.value.code == "timeout"
        actions = wait_until(lambda: patiently(lambda: policy.act(PLAIN.part("obs", 1))))
    np.testing.assert_allclose(actions["move"], PLAIN.part("action", 1)["move"], atol=1e-5)


def test_leaving_play_mode_closing_ends_pending_calls_and_leaves_no_thread():
    local = PLAIN.load()
    gate = Gate(local)

    def connections():
        own = psutil.Process().net_connections("tcp")
        return [c for c in own if c.raddr and server.address.endswith(f":{c.raddr.port}")]

    with running(local) as server, gate.shut(), ThreadPoolExecutor(2) as pool:
        before = psutil.Process().num_threads()
        policies = [connect(server, timeout=3600) for _ in range(2)]
        assert psutil.Process().num_threads() <= before
        assert len(connections()) == 2
        calls = [pool.submit(policy.act, ONE) for policy in policies]
        assert gate.reached.wait(PATIENCE)
        for policy in policies:
            policy.close()
            policy.close()
        assert [call.exception(PATIENCE).code for call in calls] == ["closed", "closed"]
        assert not connections()
        with pytest.raises(bridge.BridgeError, match="closed"):
            policies[0].act(ONE)


@contextlib.contextmanager
def impostor(honest_address, answer):
    """Passes `describe` on to a real server, and gives each step the messages of answer(reply)."""
    context = zmq.Context()
    front, back = context.socket(zmq.ROUTER), context.socket(zmq.REQ)
    port = front.bind_to_random_port("tcp://127.0.0.1")
    back.connect(honest_address)

    def relay():
        with contextlib.suppress(zmq.ContextTerminated), front, back:
            front.linger = back.linger = 0
            while True:
                peer, _, request = front.recv_multipart()
                back.send(request)
                honest = back.recv()
                for reply in [honest] if b"describe" in request else answer(honest):
                    front.send_multipart([peer, b"", reply])

    thread = threading.Thread(target=relay)
    thread.start()
    try:
        yield f"tcp://127.0.0.1:{port}"
    finally:
        context.term()
        thread.join()


def forged(honest, agents=1, id_change=0):
    tensors = {"action/move": np.full((agents, 2), 7, np.float32), "action/jump": [0] * agents}
    id = int.from_bytes(honest[8:16], "little") + id_change
    return binary_request(tensors, id=id, seed=0, ok=True, revision="r")


BAD_REPLIES = {
    "no reply of ours": lambda honest: b"HTTP/1.1 400 Bad Request\r\n\r\n",
    "cut short": lambda honest: honest[:-8],
    "another version": lambda honest: b"PBB\2" + honest[4:],
    "a broken header": lambda honest: honest[:24] + b"?" + honest[25:],
    "a renamed action": lambda honest: honest.replace(b"action/jump", b"action/duck"),
    "another type": lambda honest: honest.replace(b'"float32"', b'"int32"  '),
    "too many rows": lambda honest: forged(honest, agents=2),
    "neither answer nor error": lambda honest: honest.replace(b'"ok"', b'"no"'),
}


@pytest.mark.parametrize("spoil", BAD_REPLIES.values(), ids=BAD_REPLIES)
def test_a_malformed_reply_is_refused_and_the_next_call_works(server, spoil):
    spoilers = [spoil]
    with (
        impostor(
            server.address, lambda reply: [spoilers.pop()(reply) if spoilers else reply]
        ) as at,
        bridge.connect(at, policy=PLAIN.name, timeout=PATIENCE) as policy,
    ):
        with pytest.raises(bridge.BridgeError, match=at) as refusal:
            policy.act(ONE)
        assert refusal.value.code == "bad_reply"
        assert policy.act(ONE)["jump"] == PLAIN.part("action", 0)["jump"]


def test_a_reply_to_another_request_is_dropped(server):
    with (
        impostor(server.address, lambda honest: [forged(honest, id_change=-1), honest]) as address,
        bridge.connect(address, policy=PLAIN.name, timeout=PATIENCE) as policy,
    ):
        PLAIN.assert_replays(policy)
