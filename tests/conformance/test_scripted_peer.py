"""Every client, against a peer that is slow, odd or broken."""

import socket
import struct
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import zmq

from tests.conformance.driver import HASTY, PATIENT, SERVER_AWAY, UNREADABLE, eventually, refusal
from tests.conformance.peer import (
    COMMAND,
    HANDSHAKE,
    LONG,
    MORE,
    Connection,
    X,
    Y,
    command,
    frame,
    greeting,
    message,
)
from tests.support.servers import wait_until

ACTION = f"action/{Y}"


def echo(client, x=10.0):
    """`x` plus the number of steps that the agent remembers."""
    first, second = client.step({X: [[x, -x]]})[Y][0]
    assert first - x == second + x
    return first


@pytest.fixture
def hasty(connect, peer):
    return eventually(connect, peer.address, timeout=HASTY)


def provoke(client, peer, misbehave):
    """The refusal that follows when the peer's replies go through `misbehave`."""
    reached = threading.Event()

    def respond(connection, reply):
        misbehave(connection, reply)
        reached.set()

    peer.respond = respond
    error = refusal(echo, client, 99.0)
    assert reached.wait(PATIENT)
    peer.respond = Connection.answer
    return error


def test_names_with_quotes_and_other_alphabets_survive(connect, peer):
    client = connect(peer.address)
    assert [entry["name"] for entry in client.description["observations"]] == [X]
    assert not client.description["decision_period"]
    assert [echo(client) for _ in range(3)] == [10, 11, 12]


def test_the_policy_and_the_token_travel_with_every_step(connect, peer):
    client = connect(peer.address, policy="echo", token="secret")
    assert [echo(client), echo(client)] == [10, 11]
    assert {(step["policy"], step["token"]) for step in peer.steps} == {("echo", "secret")}


def test_unknown_fields_are_ignored_and_whole_floats_are_integers(connect, peer):
    tensors = [
        {"name": ACTION, "dtype": "float32", "shape": [1.0, 2.0], "added_later": 1},
        {"name": "state", "dtype": "float32", "shape": [1.0, 1.0]},
    ]
    peer.respond = lambda to, reply: to.answer(reply.having(tensors=tensors, later={"a": [None]}))
    assert echo(connect(peer.address)) == 10


def test_unknown_fields_in_a_description_are_ignored_at_every_level(connect, peer):
    def newer(value):
        if isinstance(value, dict):
            return {**{key: newer(item) for key, item in value.items()}, "added_later": {"a": 1}}
        return [newer(item) for item in value] if isinstance(value, list) else value

    described = newer(peer.description())
    described["spec"]["format_version"] = 99
    peer.description = lambda: described
    assert echo(connect(peer.address)) == 10


@pytest.mark.parametrize("code", ["busy", "too_large", "bad_output", "internal", "added_later"])
def test_a_servers_error_arrives_with_its_code_and_message(connect, peer, code):
    client = connect(peer.address)
    assert echo(client) == 10
    error = provoke(client, peer, lambda to, reply: to.answer(reply.failed(code, 'é "why"')))
    assert error.code == code
    assert 'é "why"' in error.message
    assert echo(client) == 11


def test_stale_state_starts_the_agent_afresh_within_the_same_step(connect, peer):
    client = connect(peer.address)
    assert [echo(client), echo(client)] == [10, 11]
    peer.revision = "second"
    assert [echo(client), echo(client)] == [10, 11]


def test_a_fresh_agent_notices_a_new_policy_from_the_replys_revision(connect, peer):
    client, described = connect(peer.address), []
    description, peer.revision = peer.description, "second"
    peer.description = lambda: described.append(True) or description()
    # No request is refused as stale here, so only the reply shows the change.
    peer.checks_revision = False
    assert [echo(client), echo(client)] == [10, 11]
    assert described


def test_a_silent_server_gives_a_timeout_that_names_it(hasty, peer):
    assert eventually(echo, hasty) == 10
    error = provoke(hasty, peer, lambda to, reply: None)
    assert error.code == "timeout"
    assert str(peer.port) in error.message
    assert eventually(echo, hasty) == 11


def test_a_late_reply_is_dropped_with_its_state(hasty, peer):
    held = []
    assert provoke(hasty, peer, lambda to, reply: held.append(reply)).code == "timeout"
    peer.respond = lambda to, reply: (to.answer(held[0]), to.answer(reply))
    assert eventually(echo, hasty) == 10
    assert eventually(echo, hasty) == 11


def test_replies_to_other_ids_are_skipped(connect, peer):
    def strays_first(to, reply):
        to.answer(replace(reply, id=reply.id + 1000).failed("internal", "not yours"))
        to.answer(replace(scaled(reply), id=reply.id + 2**32))
        to.answer(reply)

    def scaled(reply):
        return replace(reply, tensors={name: 9 * array for name, array in reply.tensors.items()})

    peer.respond = strays_first
    assert echo(connect(peer.address)) == 10


def test_an_absent_server_gives_an_error_that_names_it(connect):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        port = unlistening.getsockname()[1]
        error = refusal(connect, f"tcp://127.0.0.1:{port}", timeout=HASTY)
    assert error.code in SERVER_AWAY
    assert str(port) in error.message


def test_a_connection_cut_within_a_reply_is_made_again(hasty, peer):
    def cut(to, reply):
        to.write(message(bytes(reply))[:-5])
        to.hang_up()

    assert eventually(echo, hasty) == 10
    assert provoke(hasty, peer, cut).code in SERVER_AWAY
    assert eventually(echo, hasty) == 11


def test_frames_on_both_sides_of_the_long_limit_are_carried(connect, peer):
    peer.size = 1
    client = connect(peer.address)
    peer.respond = lambda to, reply: to.write(frame(b"", MORE | LONG) + frame(bytes(reply), LONG))
    assert client.step({X: [[5.0]]})[Y].tolist() == [[5.0]]
    peer.respond = Connection.answer
    for size in (6, 14, 22, 30, 70, 20_000):
        peer.size = size
        x = np.arange(size, dtype=np.float32)[None]
        np.testing.assert_array_equal(connect(peer.address).step({X: x})[Y], x)


def test_a_reply_may_arrive_a_few_bytes_at_a_time(connect, peer):
    def dribble(to, reply):
        data = frame(b"", MORE) + frame(bytes(reply), LONG)
        for piece in (*(data[i : i + 1] for i in range(14)), data[14:-1], data[-1:]):
            to.write(piece)
            time.sleep(0.002)

    peer.respond = dribble
    assert echo(connect(peer.address)) == 10


def test_a_ping_is_answered_with_its_context(connect, peer):
    def ping_first(to, reply):
        to.write(command(b"PING", b"\0\0context"))
        if to.read_frame() == (COMMAND, b"\x04PONGcontext"):
            to.answer(reply)

    peer.respond = ping_first
    assert echo(connect(peer.address)) == 10


STRANGERS = {
    "http": b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" * 2,
    "mute": b"",
    "wants-a-password": greeting(b"PLAIN"),
    "refuses": greeting() + command(b"ERROR", b"\x03400"),
}


@pytest.mark.parametrize("stranger", STRANGERS)
def test_a_peer_that_is_no_policy_server_gives_an_error_that_names_it(connect, peer, stranger):
    peer.handshake = STRANGERS[stranger]
    error = refusal(connect, peer.address, timeout=HASTY)
    assert error.code in {*UNREADABLE, "unauthorized"}
    assert str(peer.port) in error.message
    peer.handshake = HANDSHAKE
    assert echo(connect(peer.address)) == 10


REFUSALS = {
    "PLAIN": greeting(b"PLAIN"),
    "400 go away": greeting() + command(b"ERROR", b"\x0b400 go away"),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_peer_that_turns_the_client_down_is_quoted(connect, peer, reason):
    peer.handshake = REFUSALS[reason]
    error = refusal(eventually, connect, peer.address, timeout=HASTY)
    assert reason in error.message


def test_a_client_that_was_turned_down_on_reconnecting_tries_again(connect, peer):
    client = eventually(connect, peer.address, timeout=HASTY)
    peer.handshake, peer.respond = REFUSALS["PLAIN"], lambda to, reply: to.hang_up()
    wait_until(lambda: "PLAIN" in refusal(echo, client).message)
    peer.handshake, peer.respond = HANDSHAKE, Connection.answer
    assert eventually(echo, client, despite={*UNREADABLE, "unauthorized"}) == 10


def test_a_real_curve_server_is_named_as_the_reason(connect):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.linger = 0
        router.curve_publickey, router.curve_secretkey = zmq.curve_keypair()
        router.curve_server = True
        port = router.bind_to_random_port("tcp://127.0.0.1")
        error = refusal(eventually, connect, f"tcp://127.0.0.1:{port}", timeout=HASTY)
    assert error.code in {"bad_reply", "unauthorized"}
    assert "CURVE" in error.message
    assert str(port) in error.message


def with_tensor(name, array):
    return lambda reply: replace(reply, tensors={**reply.tensors, name: array})


def without_tensor(name):
    return lambda reply: replace(
        reply, tensors={other: array for other, array in reply.tensors.items() if other != name}
    )


def with_entry(**changes):
    def change(reply):
        entry = {"name": ACTION, "dtype": "float32", "shape": [1, 2], **changes}
        return reply.having(tensors=[entry, {"name": "state", "dtype": "float32", "shape": [1, 1]}])

    return change


MALFORMED = {
    "header-is-no-json": lambda reply: reply.around(b"{not json"),
    "header-is-a-list": lambda reply: reply.around(b"[1, 2]"),
    "header-is-empty": lambda reply: reply.around(b"{}"),
    "header-nests-deeply": lambda reply: reply.around(b'{"a":' + b"[" * 100_000),
    "header-runs-past-the-end": lambda reply: b"PBB\x01\xf8\xff\xff\xff" + bytes(reply)[8:],
    "failure-with-no-error": lambda reply: reply.around(b'{"ok": false, "error": 3}'),
    "tensors-is-no-list": lambda reply: reply.having(tensors="all"),
    "data-cut-short": lambda reply: bytes(reply)[:-8],
    "action-missing": without_tensor(ACTION),
    "state-missing": without_tensor("state"),
    "too-many-agents": with_tensor(ACTION, np.zeros((2, 2), np.float32)),
    "action-too-wide": with_tensor(ACTION, np.zeros((1, 4), np.float32)),
    "state-too-wide": with_tensor("state", np.zeros((1, 2), np.float32)),
    "action-of-integers": with_tensor(ACTION, np.ones((1, 2), np.int32)),
    "action-is-nan": with_tensor(ACTION, np.array([[0, np.nan]], np.float32)),
    "state-is-nan": with_tensor("state", np.array([[np.nan]], np.float32)),
    "unknown-dtype": with_entry(dtype="complex64"),
    "negative-extent": with_entry(shape=[-1, -2]),
    "huge-extent": with_entry(shape=[2**40, 2**40]),
    "shape-of-words": with_entry(shape=["one", "two"]),
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_reply_is_refused_and_leaves_memory_as_it_was(connect, peer, fault):
    client = connect(peer.address)
    assert echo(client) == 10
    error = provoke(client, peer, lambda to, reply: to.answer(MALFORMED[fault](reply)))
    assert error.code == "bad_reply"
    assert eventually(echo, client) == 11


UNFRAMED = {
    "no-id": message(b"PBB\x01"),
    "noise": message(bytes(range(200))),
    "a-terabyte": frame(b"", MORE) + struct.pack(">BQ", LONG, 2**40),
    "negative-size": frame(b"", MORE) + struct.pack(">BQ", LONG, 2**64 - 1),
}


@pytest.mark.parametrize("fault", UNFRAMED)
def test_an_unreadable_or_oversized_reply_is_survived(hasty, peer, fault):
    assert eventually(echo, hasty) == 10
    error = provoke(hasty, peer, lambda to, reply: to.write(UNFRAMED[fault]))
    assert error.code in UNREADABLE
    assert str(peer.port) in error.message
    assert eventually(echo, hasty) == 11
