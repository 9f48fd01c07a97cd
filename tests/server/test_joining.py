"""Requests that share a run are decoded and answered as one table, which must never show."""

import contextlib
import time

import numpy as np
import pytest

from bridge.server.access import Access
from bridge.server.batches import answer, join
from bridge.server.router import Router
from bridge.wire.addresses import parse_address
from bridge.wire.requests import RequestReader
from tests.support.corpus import Case
from tests.support.peers import parse_reply, running, step_request
from tests.support.servers import wait_until

PLAIN = Case("godot-rllib-two-obs")
CASES = [
    PLAIN,
    Case("mlagents-v3-lstm"),
    Case("mlagents-v3-branches-masked"),
    Case("sb3-ppo-dict-multidiscrete-dynamo"),
    Case("sb3-ppo-image-hwc"),
    Case("mlgo-inlining"),
]


@pytest.mark.parametrize("crowds", [[1], [2], [1, 1, 1], [2, 2, 1, 3, 3]], ids=str)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_gets_what_it_would_get_in_process(case, crowds):
    policy, random, reader = case.load(), np.random.default_rng(0), RequestReader()
    size, requests, steps = policy.spec.state_size, [], []
    for number, agents in enumerate(crowds):
        rows = slice(3 * number, 3 * number + agents)
        state = random.normal(size=(agents, size)).astype(np.float32) if size else None
        call = {"obs": case.part("obs", rows), "masks": case.part("mask", rows), "state": state}
        requests.append(reader.read(step_request("binary", **call, id=2**53 - 1 - number)))
        steps.append(policy.step(**call))
    (run,) = join(requests)
    (outcome,) = answer(policy, run.requests, None)
    replies = map(parse_reply, outcome.replies)
    for number, (reply, step) in enumerate(zip(replies, steps, strict=True)):
        assert reply["id"] == 2**53 - 1 - number
        for name, rows in step.actions.items():
            np.testing.assert_allclose(reply["actions"][name], rows, atol=1e-5, strict=True)
        if size:
            np.testing.assert_allclose(reply["state"], step.state, atol=1e-5)


@pytest.mark.parametrize(
    ("agents", "seed", "runs"), [(1, None, [3]), (1, 7, [1, 1, 1]), (2000, None, [4000, 2000])]
)
def test_equal_requests_share_a_run_unless_seeded_or_too_many(agents, seed, runs):
    reader, obs = RequestReader(), {"x": np.zeros((agents, 2), np.float32)}
    fields = {} if seed is None else {"seed": seed}
    requests = [reader.read(step_request("binary", obs, **fields)) for _ in range(3)]
    assert [run.agents for run in join(requests)] == runs


def test_a_crowd_too_large_to_copy_is_answered_again_and_again(peers):
    rows = np.arange(3000) % 20
    with running(PLAIN.load()) as server:
        peer = peers(server.address)
        for shift in range(4):
            reply = peer.ask(step_request("binary", PLAIN.part("obs", rows + shift), id=shift))
            assert reply["id"] == shift
            expected = PLAIN.part("action", rows + shift)["move"]
            np.testing.assert_allclose(reply["actions"]["move"], expected, atol=1e-5)


def answered_together(policy, messages, record=None):
    reader = RequestReader()
    requests = [reader.read(message, (b"%d" % peer,)) for peer, message in enumerate(messages)]
    outcomes = [each for run in join(requests) for each in answer(policy, run.requests, record)]
    replies = [parse_reply(reply) for outcome in outcomes for reply in outcome.replies]
    return sorted(replies, key=lambda reply: reply["id"])


def test_a_stale_state_is_refused_though_it_follows_a_fresh_one():
    policy = CASES[1].load()
    call = {"obs": CASES[1].part("obs", [0]), "state": np.ones((1, policy.spec.state_size))}
    messages = [
        step_request("binary", **call, id=id, revision=revision)
        for id, revision in enumerate([policy.revision, "old"])
    ]
    fresh, stale = answered_together(policy, messages)
    assert (fresh["ok"], stale["error"]["code"]) == (True, "stale_state")


def test_each_request_gets_the_extras_that_it_asked_for():
    case = Case("sb3-ppo-box")
    messages = [
        step_request("binary", case.part("obs", [0]), id=id, extras=extras)
        for id, extras in enumerate([[], ["value"], []])
    ]
    replies = answered_together(case.load(), messages)
    assert [list(reply.get("extras", [])) for reply in replies] == [[], ["value"], []]


def test_a_recorder_is_given_each_requests_own_rows():
    answered = []
    shares = [slice(0, 1), slice(1, 4), slice(4, 6)]
    messages = [step_request("binary", PLAIN.part("obs", rows)) for rows in shares]
    answered_together(PLAIN.load(), messages, answered.append)
    assert [(part.peer, part.rows) for part in answered] == [
        (b"%d" % peer, rows) for peer, rows in enumerate(shares)
    ]


def test_messages_that_wait_on_the_socket_are_taken_together_even_from_one_client(peers):
    with contextlib.closing(Router(parse_address("127.0.0.1:0"), Access())) as router:
        peer = peers(router.address)

        def most_in_one_turn():
            for _ in range(20):
                peer.send(b"request")
            sizes = []
            while sum(sizes) < 20:
                sizes.append(len(router.receive(3)))
                time.sleep(0.005)  # as a run would
            return max(sizes)

        for _ in range(3):
            assert wait_until(lambda: most_in_one_turn() == 3, "a full turn", 10)
