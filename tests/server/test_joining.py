"""Requests that share a run are decoded and answered as one table, which must never show."""

import numpy as np
import pytest

from bridge.server.batches import answer, join
from bridge.wire.requests import RequestReader
from tests.support.corpus import Case
from tests.support.peers import parse_reply, running, step_request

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


def test_a_crowd_too_large_to_copy_is_answered_again_and_again(peers):
    rows = np.arange(3000) % 20
    with running(PLAIN.load()) as server:
        peer = peers(server.address)
        for shift in range(4):
            reply = peer.ask(step_request("binary", PLAIN.part("obs", rows + shift), id=shift))
            assert reply["id"] == shift
            expected = PLAIN.part("action", rows + shift)["move"]
            np.testing.assert_allclose(reply["actions"]["move"], expected, atol=1e-5)
