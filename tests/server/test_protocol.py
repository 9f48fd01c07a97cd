"""docs/protocol.md, as a stranger with bare pyzmq meets it."""

import json

import numpy as np
import pytest
import zmq

from tests.support.corpus import Case
from tests.support.peers import (
    binary_request,
    frame,
    json_request,
    parse_reply,
    running,
    step_request,
)

CASES = {
    "plain": Case("godot-rllib-two-obs"),
    "memory": Case("godot-rllib-lstm"),
    "masked": Case("mlagents-v3-branches-masked"),
    "critic": Case("sb3-a2c-multibinary"),
    "greedy": Case("sb3-dqn-qnet"),
    "entities": Case("mlagents-v3-entities-reordered"),
}
OBS = CASES["plain"].part("obs", slice(2))
both_encodings = pytest.mark.parametrize("encoding", ["json", "binary"])


@pytest.fixture(scope="module")
def server():
    with running({name: case.load() for name, case in CASES.items()}) as server:
        yield server


@pytest.fixture
def peer(server, peers):
    return peers(server.address)


def assert_trainers_actions(reply, case, rows):
    assert reply["ok"], reply
    expected = case.part("action", rows)
    assert reply["actions"].keys() == expected.keys()
    for name, wanted in expected.items():
        assert np.shape(reply["actions"][name]) == wanted.shape
        np.testing.assert_allclose(reply["actions"][name], wanted, atol=1e-5)


def assert_still_serving(peer):
    reply = peer.ask(step_request("binary", OBS, policy="plain"))
    assert_trainers_actions(reply, CASES["plain"], slice(2))


def test_a_stranger_needs_only_pyzmq_and_json(server):
    obs = {name: rows.tolist() for name, rows in OBS.items()}
    with zmq.Context.instance().socket(zmq.REQ) as socket:
        socket.rcvtimeo = 60_000
        socket.connect(server.address)
        socket.send_json({"version": 1, "id": 7, "policy": "plain", "obs": obs})
        reply = socket.recv_json()
    assert (reply["version"], reply["id"], reply["state"]) == (1, 7, None)
    assert_trainers_actions(reply, CASES["plain"], slice(2))


@both_encodings
@pytest.mark.parametrize("name", ["plain", "masked", "critic"])
def test_a_crowd_gets_the_trainers_actions(peer, encoding, name):
    case = CASES[name]
    request = step_request(encoding, case.part("obs"), masks=case.part("mask"), policy=name, id=9)
    reply = peer.ask(request)
    assert (reply["encoding"], reply["id"]) == (encoding, 9)
    assert_trainers_actions(reply, case, slice(None))


@both_encodings
def test_state_travels_with_the_requests(peer, encoding):
    case, reply = CASES["memory"], {"state": None, "revision": None}
    for t, reset in enumerate(case.trace["reset"]):
        state = None if reset else reply["state"]
        fields = {"state": state, "revision": reply["revision"], "policy": "memory"}
        reply = peer.ask(step_request(encoding, case.part("obs", [t]), **fields))
        assert_trainers_actions(reply, case, [t])


@pytest.mark.parametrize("make", [json_request, binary_request])
def test_describe(peer, make):
    reply = peer.ask(make(op="describe", policy="memory"))
    policy = reply["policy"]
    assert (policy["name"], policy["state_size"], policy["can_sample"]) == ("memory", 32, True)
    assert [(o["name"], o["shape"]) for o in policy["observations"]] == [("obs", [6])]
    assert [(a["name"], a["mask_size"]) for a in policy["actions"]] == [("steer", 0), ("pedal", 3)]
    assert reply["policies"] == list(CASES)
    assert reply["spec"]["format_version"] == 1
    assert (reply["limits"]["message_bytes"], reply["limits"]["agents"]) == (2**28, 10**6)


def test_binary_replies_keep_the_promised_order_and_types(peer):
    obs = CASES["memory"].part("obs", slice(3))
    reply = peer.ask(step_request("binary", obs, policy="memory"))
    assert [tuple(tensor.values()) for tensor in reply["tensors"]] == [
        ("action/steer", "float32", [3, 1]),
        ("action/pedal", "int64", [3]),
        ("state", "float32", [3, 32]),
    ]


@both_encodings
def test_seeds_and_extras_give_what_they_give_in_process(peer, encoding):
    case = CASES["critic"]
    obs, policy = case.part("obs"), case.load()
    for options in ({"seed": 2**53 - 1}, {"extras": ["log_prob", "value"]}):
        reply = peer.ask(step_request(encoding, obs, policy="critic", **options))
        step = policy.step(obs, **options)
        np.testing.assert_array_equal(reply["actions"]["action"], step.actions["action"])
        assert reply.get("extras", {}).keys() == step.extras.keys()
        for name, values in step.extras.items():
            np.testing.assert_array_equal(np.float32(reply["extras"][name]), values)


def test_whole_floats_nulls_unknown_fields_and_case_are_forgiven(peer):
    fields = {"version": 1.0, "id": 3.0, "op": "STEP", "seed": None, "token": None, "colour": [1]}
    request = json_request(policy="plain", obs=OBS, masks={"jump": None}, **fields)
    reply = peer.ask(b"\xef\xbb\xbf" + request)
    assert repr(reply["id"]) == "3"
    assert_trainers_actions(reply, CASES["plain"], slice(2))


def test_a_tensor_may_have_any_type_that_holds_its_values(peer):
    case = CASES["masked"]
    obs = {name: rows.astype(np.float64) for name, rows in case.part("obs").items()}
    mask = case.part("mask")["discrete"]
    for given in (mask.astype(np.float32), (mask * np.uint8(254)).astype(np.uint8).view(bool)):
        reply = peer.ask(step_request("binary", obs, masks={"discrete": given}, policy="masked"))
        assert_trainers_actions(reply, case, slice(None))


def test_json_entity_lists_are_padded(peer):
    def ask(entities):
        obs = {"obs_0": [entities], "obs_1": [[0.5, 0, 1]]}
        return peer.ask(json_request(policy="entities", obs=obs))["actions"]

    assert ask([]) == ask([[0] * 4] * 5)
    assert ask([[1, 2, 3, 4]]) == ask([[1, 2, 3, 4]] + [[0] * 4] * 4) != ask([])


MEMORY_OBS = {"obs": np.zeros((1, 6), np.float32)}
REFUSED_STEPS = [
    ("unknown_policy", "'plain', 'memory'", {"policy": None}),
    ("unknown_policy", "Did you mean 'plain'", {"policy": "Plain"}),
    ("bad_request", "policy", {"policy": 3}),
    ("bad_request", "op", {"op": "load"}),
    ("bad_observation", "'rays' is missing", {"obs": {"body": OBS["body"]}}),
    ("bad_observation", "'ray'", {"obs": {"body": OBS["body"], "ray": OBS["rays"]}}),
    ("bad_observation", "'rays'", {"obs": OBS | {"rays": OBS["body"]}}),
    ("bad_observation", "'rays'", {"obs": OBS | {"rays": OBS["rays"][:1]}}),
    ("bad_observation", "'rays'", {"obs": OBS | {"rays": OBS["rays"] * np.nan}}),
    ("bad_observation", "'rays'", {"obs": OBS | {"rays": OBS["rays"] + np.inf}}),
    ("bad_observation", "'body'", {"obs": {name: rows[0] for name, rows in OBS.items()}}),
    ("bad_observation", "'body'", {"obs": {name: rows[:0] for name, rows in OBS.items()}}),
    ("bad_mask", "allows nothing", {"masks": {"jump": np.zeros((2, 2), bool)}}),
    ("bad_mask", "'move'", {"masks": {"move": np.ones((2, 2), bool)}}),
    ("bad_state", "no memory", {"state": np.ones((2, 4))}),
    ("bad_state", "32", {"policy": "memory", "obs": MEMORY_OBS, "state": np.ones((1, 4))}),
    (
        "stale_state",
        "'old'",
        {"policy": "memory", "obs": MEMORY_OBS, "state": np.ones((1, 4)), "revision": "old"},
    ),
    ("bad_seed", "seed", {"seed": -2}),
    ("bad_seed", "seed", {"seed": 2**53}),
    ("cannot_sample", "seed", {"policy": "greedy", "obs": {"input": np.ones((1, 4))}, "seed": 1}),
    ("unknown_extra", "'value'", {"extras": ["value"]}),
]


@both_encodings
@pytest.mark.parametrize(("code", "words", "fields"), REFUSED_STEPS)
def test_a_bad_step_is_named_and_the_next_works(peer, encoding, code, words, fields):
    reply = peer.ask(step_request(encoding, **{"policy": "plain", "obs": OBS, "id": 5, **fields}))
    assert (reply["ok"], reply["id"], reply["encoding"]) == (False, 5, encoding)
    assert reply["error"]["code"] == code
    assert words in reply["error"]["message"]
    assert_still_serving(peer)


def tensor(**changes):
    return {"tensors": [{"name": "obs/body", "dtype": "float32", "shape": [1, 2], **changes}]}


BROKEN_MESSAGES = {
    "empty": ("bad_request", 0, b""),
    "pickle": ("bad_request", 0, b"\x80\x04cos\nsystem\n."),
    "cut short": ("bad_request", 0, b'{"version": 1, "id": 4'),
    "a list": ("bad_request", 0, b"[1]"),
    "no version": ("unsupported_version", 4, b'{"id": 4}'),
    "version 2": ("unsupported_version", 1, json_request(version=2)),
    "version true": ("unsupported_version", 1, json_request(version=True)),
    "id too large": ("bad_request", 0, json_request(id=2**53)),
    "id with a fraction": ("bad_request", 0, json_request(id=1.5)),
    "id of endless digits": ("bad_request", 0, b'{"id": ' + b"9" * 5000 + b"}"),
    "text": ("bad_observation", 1, json_request(policy="plain", obs={"body": [["1", 2, 3]]})),
    "null": ("bad_observation", 1, json_request(policy="greedy", obs={"input": [[None] * 4]})),
    "ragged": ("bad_observation", 1, json_request(policy="greedy", obs={"input": [[1], [1, 2]]})),
    "bare obs": ("bad_request", 1, json_request(policy="greedy", obs=[[1, 2, 3, 4]])),
    "half a surrogate": ("unknown_policy", 1, json_request(policy="\ud800")),
    "Godot's infinity": (
        "bad_observation",
        0,
        b'{"version": 1, "policy": "greedy", "obs": {"input": [[1e99999, 0, 0, 0]]}}',
    ),
    "only magic": ("bad_request", 0, b"PBB"),
    "binary version 2": ("unsupported_version", 1, frame({}, version=2)),
    "binary id too large": ("bad_request", 0, frame({}, id=2**63)),
    "header past the end": ("bad_request", 1, frame({"op": "describe"})[:-8]),
    "header not JSON": ("bad_request", 1, frame(b"\xff\xfe")),
    "tensor cut short": ("bad_request", 1, frame(tensor(), bytes(4))),
    "bytes left over": ("bad_request", 1, frame(tensor(), bytes(16))),
    "object tensor": ("bad_request", 1, frame(tensor(dtype="object"), bytes(16))),
    "negative size": ("bad_request", 1, frame(tensor(shape=[-1, 2]), bytes(8))),
    "misspelt group": ("bad_request", 1, frame(tensor(name="masks/jump"), bytes(8))),
    "tensor twice": ("bad_request", 1, frame({"tensors": tensor()["tensors"] * 2}, bytes(16))),
}


@pytest.mark.parametrize(("code", "id", "message"), BROKEN_MESSAGES.values(), ids=BROKEN_MESSAGES)
def test_a_broken_message_is_refused_and_the_next_works(peer, code, id, message):
    reply = peer.ask(message)
    assert (reply["error"]["code"], reply["id"]) == (code, id)
    assert reply["encoding"] == ("binary" if message.startswith(b"PBB") else "json")
    assert "Traceback" not in json.dumps(reply["error"])
    assert_still_serving(peer)


def test_a_request_without_state_is_never_stale(peer):
    assert peer.ask(json_request(policy="memory", obs=MEMORY_OBS, revision="old"))["ok"]


def test_each_of_many_open_requests_gets_its_own_reply(peer):
    case = CASES["plain"]
    obs, expected = case.part("obs"), case.part("action")["move"]
    for id in range(500):
        row = {name: rows[[id % 20]] for name, rows in obs.items()}
        peer.send(step_request(("json", "binary")[id % 2], row, policy="plain", id=id))
    replies = {reply["id"]: reply for reply in (peer.receive() for _ in range(500))}
    for id in range(500):
        np.testing.assert_allclose(replies[id]["actions"]["move"], expected[[id % 20]], atol=1e-5)


@pytest.mark.parametrize("envelope", [[], [b"proxy", b"hop", b""]])
def test_other_envelopes_come_back_as_they_came(peer, envelope):
    peer.socket.send_multipart([*envelope, json_request(op="stats")])
    *returned, reply = peer.socket.recv_multipart()
    assert (returned, parse_reply(reply)["ok"]) == (envelope, True)


def test_a_correlating_req_socket_works(server, peers):
    assert_still_serving(peers(server.address, zmq.REQ, req_correlate=1, req_relaxed=1))


def test_a_request_in_two_frames_is_refused(peer):
    reply = peer.ask(json_request(op="stats", id=8), b"more")
    assert (reply["error"]["code"], reply["id"]) == ("bad_request", 8)
    assert_still_serving(peer)


def test_stats_count_answers_and_errors(peers):
    with running(CASES["plain"].load()) as server:
        peer = peers(server.address)
        answer = peer.ask(json_request(obs=OBS))
        for message in (json_request(obs={}), json_request(obs={}), b"?"):
            peer.ask(message)
        stats = peer.stats()
    (policy,) = stats["policies"]
    assert [policy[key] for key in ("requests", "agents", "runs", "errors")] == [1, 2, 1, 2]
    assert policy["last_actions"] == {name: rows[0] for name, rows in answer["actions"].items()}
    assert 0 < policy["microseconds"]["median"] <= policy["microseconds"]["p99"]
    assert stats["errors"] == {"bad_observation": 2, "bad_request": 1}
    recent = [(error["policy"], error["code"], error["count"]) for error in stats["recent_errors"]]
    assert recent == [(None, "bad_request", 1), ("only", "bad_observation", 2)]


def test_a_fault_of_ours_is_an_error_reply(peers):
    policy = CASES["plain"].load()
    with running({"plain": policy}) as server:
        peer = peers(server.address)
        policy.step = lambda obs, **options: 1 / 0
        assert peer.ask(json_request(obs=OBS))["error"]["code"] == "internal"
        del policy.step
        assert_still_serving(peer)
