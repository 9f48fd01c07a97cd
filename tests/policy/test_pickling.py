"""Policies cross to other processes."""

import copy
import multiprocessing
import pickle

import numpy as np
import pytest

import bridge
from bridge.server.access import Access
from tests.support.checkpoints import save_checkpoint
from tests.support.corpus import Case
from tests.support.peers import PATIENCE, running

MEMORY = Case("godot-rllib-lstm")


@pytest.mark.parametrize("name", ["godot-rllib-lstm", "sb3-ppo-image-hwc", "mlgo-inlining"])
def test_a_copy_gives_the_trainers_actions(name):
    policy = Case(name).load(threads=2)
    again = pickle.loads(pickle.dumps(policy))
    Case(name).assert_replays(again)
    assert (again.spec, again.revision) == (policy.spec, policy.revision)
    assert again.runner.hardware.threads == 2


def test_the_pickle_holds_the_present_weights_and_needs_no_file(tmp_path):
    policy, obs = save_checkpoint(MEMORY, tmp_path / "m.onnx", 0), MEMORY.part("obs")
    policy.set_weights(0.5 * policy.get_weights())
    (tmp_path / "m.onnx").unlink()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        step = pool.apply_async(policy.step, [obs]).get(PATIENCE)
    np.testing.assert_array_equal(step.state, policy.step(obs).state)


def test_an_agent_takes_its_memory_along():
    agent = MEMORY.load().agent()
    agent.act(MEMORY.part("obs", 0))
    actions = copy.deepcopy(agent).act(MEMORY.part("obs", 1))
    np.testing.assert_allclose(actions["steer"], MEMORY.part("action", 1)["steer"], atol=1e-5)


def test_a_remote_policy_connects_again_with_its_name_and_token():
    policies = {"other": Case("godot-rllib-two-obs").load(), "memory": MEMORY.load()}
    with running(policies, access=Access("secret")) as server:
        with bridge.connect(server.address, policy="memory", token="secret", timeout=60) as policy:
            data = pickle.dumps(policy)
        with pickle.loads(data) as again:
            MEMORY.assert_replays(again)
