"""A compiled policy in place of a server: the same driver, with only the address changed."""

import numpy as np
import pytest

from tests.conformance.driver import running_driver
from tests.conformance.served import assert_actions, assert_replays, assert_step, episode_starts
from tests.support.cpp import COMPILED

pytestmark = [pytest.mark.cpp, pytest.mark.parametrize("case", COMPILED, ids=str)]


@pytest.fixture(scope="module")
def driver(programs, tmp_path_factory):
    with running_driver([programs / "driver"], tmp_path_factory.mktemp("log") / "log") as running:
        yield running


def test_one_agent_replays_the_trainers_trace(driver, case):
    assert_replays(driver.connect("compiled", policy=case.name).step, case)


def test_each_agent_of_a_crowd_has_its_own_memory_and_masks(driver, case):
    client, starts = driver.connect("compiled", policy=case.name), episode_starts(case)
    offsets = np.flatnonzero(starts) if starts.any() else np.array([0, 20, 40])
    for t in range(10):
        rows = (offsets + t) % len(starts)
        assert_step(client.step, case, rows, reset=np.flatnonzero(starts[rows]))


def test_a_seed_draws_what_it_draws_in_python(driver, case):
    obs, masks = case.part("obs", slice(9)), case.part("mask", slice(9))
    drawn = driver.connect("compiled", policy=case.name).step(obs, masks=masks, seed=2**53 - 1)
    assert_actions(drawn, case.load().step(obs, masks=masks or None, seed=2**53 - 1).actions)
