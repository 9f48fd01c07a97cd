"""Runs the checks that are written in C#. Each class gets a process, and each method is a test."""

import functools
import json
import re
import site
import sys
import venv
from pathlib import Path

import pytest

from bridge.samples import SAMPLES
from tests.conformance.peer import pending_address
from tests.support import dotnet
from tests.support.servers import serving

pytestmark = pytest.mark.dotnet


def names_in(checks):
    source = (dotnet.SOURCES / "Harness" / f"{checks}.cs").read_text(encoding="utf-8")
    return re.findall(r"^ +public void (\w+)\(\)", source, re.MULTILINE)


@pytest.fixture(scope="module")
def outcomes(harness):
    @functools.cache
    def outcomes(checks, *arguments, **env):
        done = dotnet.run(harness, checks, *arguments, env=env)
        # A thread that fails while the process exits may leave its exit code as it was.
        assert "Unhandled exception" not in done.stderr
        found = json.loads(done.stdout)
        assert sorted(found) == sorted(names_in(checks))
        return found

    return outcomes


def assert_passed(outcome):
    assert outcome == "passed", outcome


@pytest.fixture(scope="module")
def socket_outcomes(outcomes):
    with (
        serving(SAMPLES["recurrent"].model, SAMPLES["mixed"].model, "--token", "secret") as server,
        pending_address() as pending,
    ):
        return outcomes("SocketChecks", server.address, pending, POLICY_BRIDGE_TOKEN="secret")


@pytest.fixture(scope="module")
def host_outcomes(outcomes, tmp_path_factory):
    """Python is given as a virtual environment, whose path has a space and other letters."""
    root = tmp_path_factory.mktemp("environments")
    first, second, bare = root / "my env é方", root / "second", root / "bare"
    for folder in (first, second, bare):
        venv.create(folder, symlinks=sys.platform != "win32")
    borrowed = "".join(
        f"import site; site.addsitedir({folder!a})\n" for folder in site.getsitepackages()
    )
    for folder in (first, second):
        Path(site.getsitepackages([str(folder)])[-1], "borrowed.pth").write_text(borrowed)
    # A PYTHONPATH that leads to the package would give it to the bare environment too.
    samples = SAMPLES["recurrent"].model.parent
    return outcomes("HostChecks", samples, first, second, bare, PYTHONPATH="")


@pytest.mark.parametrize("check", names_in("BatchChecks"))
def test_batch(check, outcomes):
    assert_passed(outcomes("BatchChecks")[check])


@pytest.mark.parametrize("check", names_in("RunnerChecks"))
def test_runner(check, outcomes):
    assert_passed(outcomes("RunnerChecks")[check])


@pytest.mark.parametrize("check", names_in("SocketChecks"))
def test_socket(check, socket_outcomes):
    assert_passed(socket_outcomes[check])


@pytest.mark.parametrize("check", names_in("HostChecks"))
def test_host(check, host_outcomes):
    assert_passed(host_outcomes[check])


def test_the_schola_companions_build_rules(outcomes, tmp_path):
    assert_passed(*outcomes("ScholaRulesChecks", tmp_path).values())
