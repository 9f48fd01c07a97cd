"""A policy hosted inside C# gives what its trainer gave, for every kind of tensor."""

import sys
from functools import partial

import numpy as np
import pytest

from bridge.spec.sidecar import sidecar_path, write_sidecar
from tests.conformance import served
from tests.conformance.driver import refusal, running_driver
from tests.support import dotnet
from tests.support.corpus import Case

pytestmark = pytest.mark.dotnet

CASES = [
    *served.TRACES.values(),
    Case("mlgo-regalloc-mask"),
    Case("mlagents-v3-entities-reordered"),
]


@pytest.fixture(scope="module")
def host(harness, tmp_path_factory):
    def load(driver, case):
        copy = case.copy_to(tmp_path_factory.mktemp("model"))
        write_sidecar(sidecar_path(copy.model), case.load().spec)
        return driver.connect(str(copy.model), policy=sys.executable)

    log = tmp_path_factory.mktemp("log") / "driver.log"
    with running_driver([dotnet.dotnet(), harness, "drive"], log) as driver:
        yield partial(load, driver)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_one_agent_replays_a_trace(host, case):
    served.assert_replays(host(case).step, case)


@pytest.mark.parametrize("case", [served.MASKED, served.INTEGER, served.IMAGE], ids=str)
def test_a_crowd_that_grows_and_shrinks_gets_what_each_would_get_alone(host, case):
    client = host(case)
    for agents in (3, 13, 1, 7):
        served.assert_step(client.step, case, slice(agents))


def test_a_seed_draws_what_it_draws_in_python(host):
    obs = served.MIXED.part("obs", [0])
    expected = served.MIXED.load().step(obs, seed=2**53 - 1).actions
    served.assert_actions(host(served.MIXED).step(obs, seed=2**53 - 1), expected)


def test_one_agent_with_no_memory_is_refused_like_any_other(host):
    error = refusal(host(served.MIXED).step, {"obs": [[np.nan] * 9]})
    assert (error.code, "'obs'" in error.message) == ("bad_observation", True)
    obs = {**served.INTEGER.part("obs", [0]), "gear": [[4]]}
    assert refusal(host(served.INTEGER).step, obs).code == "bad_observation"


def test_a_refused_step_leaves_memory_as_it_was(host):
    client = host(served.RECURRENT)
    served.assert_replays(client.step, served.RECURRENT, slice(3))
    assert refusal(client.step, {"obs": [[np.nan] * 6]}).code == "bad_observation"
    served.assert_replays(client.step, served.RECURRENT, slice(3, 6))
