"""A client works with whatever a later server adds to `describe`."""

import contextlib
import json
import threading

import numpy as np
import pytest
import zmq
from gymnasium import spaces

import bridge
from bridge.spec import sidecar
from tests.support.corpus import Case, cases
from tests.support.peers import PATIENCE, Peer, frame, json_request, parse_reply, running

CASES = [
    Case(name)
    for name in (
        "godot-rllib-lstm",
        "mlagents-v3-branches-masked",
        "mlagents-v3-entities-reordered",
        "sb3-ppo-dict-multidiscrete-dynamo",
    )
]


@contextlib.contextmanager
def later_server(policy, change):
    """A real server behind a relay, which gives `change` each describe reply to edit."""
    with running(policy) as server, zmq.Context() as context:
        front, back = context.socket(zmq.ROUTER), context.socket(zmq.REQ)
        port = front.bind_to_random_port("tcp://127.0.0.1")
        back.connect(server.address)

        def relay():
            with contextlib.suppress(zmq.ContextTerminated), front, back:
                front.linger = back.linger = 0
                while True:
                    peer, _, request = front.recv_multipart()
                    back.send(request)
                    reply = back.recv()
                    if b"describe" in request:
                        change(fields := parse_reply(reply))
                        reply = frame(fields, id=fields["id"], seed=0)
                    front.send_multipart([peer, b"", reply])

        thread = threading.Thread(target=relay)
        thread.start()
        try:
            with bridge.connect(f"tcp://127.0.0.1:{port}", timeout=PATIENCE) as remote:
                yield remote
        finally:
            context.term()
            thread.join()


def add_fields(value):
    for member in value.values() if isinstance(value, dict) else value:
        if isinstance(member, dict | list):
            add_fields(member)
    if isinstance(value, dict):
        value["novelty"] = [{"a": 1}]


def assert_same_interface(remote, local):
    assert remote.observation_space == local.observation_space
    assert remote.action_space == local.action_space
    for field in ("state_size", "mask_sizes", "decision_period"):
        assert getattr(remote.spec, field) == getattr(local.spec, field)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_unknown_fields_are_ignored_at_every_depth(case):
    with later_server(case.load(), add_fields) as remote:
        case.assert_replays(remote)
        assert remote.spec == case.load().spec


CHANGES = {
    "a later format": lambda reply: reply["spec"].update(format_version=99),
    "an unknown step": lambda reply: reply["spec"]["inputs"].append({"type": "novelty"}),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_names_and_spaces_suffice_when_the_sidecar_cannot_be_read(case, change):
    with later_server(case.load(), lambda reply: (change(reply), add_fields(reply))) as remote:
        case.assert_replays(remote)
        assert_same_interface(remote, case.load())
        with pytest.raises(bridge.BridgeError, match="the server's graph"):
            bridge.decode(remote.spec, np.zeros((1, remote.spec.outputs[0].width)))


def test_seeds_extras_and_nesting_work_from_names_and_spaces():
    case = Case("sb3-ppo-box")
    local, obs = case.load(), case.part("obs", slice(2))
    with later_server(local, CHANGES["a later format"]) as remote:
        assert isinstance(remote.action_space, spaces.Box)
        for options in ({"seed": 3}, {"extras": ["value"]}):
            assert repr(remote.step(obs, **options)) == repr(local.step(obs, **options))


@pytest.mark.parametrize("policy", [None, {}, {"observations": 3}, "jumper"])
def test_a_reply_that_describes_nothing_is_refused(policy):
    with (
        pytest.raises(bridge.BridgeError, match="describes no policy") as refusal,
        later_server(CASES[0].load(), lambda reply: reply.update(policy=policy, spec=None)),
    ):
        pass
    assert refusal.value.code == "bad_reply"


def test_a_policy_in_a_later_format_is_outlined_in_format_1(monkeypatch):
    write = sidecar.to_document
    monkeypatch.setattr(sidecar, "to_document", lambda spec: write(spec) | {"format_version": 99})
    policies = {case.name: case.load() for case in cases() if case.model.suffix == ".onnx"}
    with running(policies) as server, contextlib.closing(Peer(server.address)) as peer:
        for name, local in policies.items():
            reply = peer.ask(json_request(op="describe", policy=name))
            assert (reply["spec"]["format_version"], reply["sidecar"]["format_version"]) == (1, 99)
            outline = sidecar.from_text(json.dumps(reply["spec"]), name)
            for field in ("observation_spaces", "action_spaces", "state_size", "mask_sizes"):
                assert getattr(outline, field) == getattr(local.spec, field)
            assert bool(outline.sampling_obstacle) == bool(local.spec.sampling_obstacle)
