import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support import dotnet

pytestmark = pytest.mark.dotnet


@pytest.fixture(scope="module")
def seen(harness):
    # Without -I, the folder Harness beside the script would hide the namespace of that name.
    command = [sys.executable, "-I", dotnet.SOURCES / "python_hosts_dotnet.py", harness]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return json.loads(done.stdout)


def test_csharp_carries_the_memory_that_python_would(seen):
    in_csharp, in_python = seen["memory"]
    assert np.any(in_python)
    np.testing.assert_allclose(in_csharp, in_python, atol=1e-6)


def test_agents_start_afresh_when_python_replaces_the_weights(seen):
    np.testing.assert_allclose(*seen["new weights"], atol=1e-6)


def test_any_python_error_arrives_as_our_exception_with_its_message(seen):
    assert seen["bug"] == "PolicyException internal: KeyError: 'é'"
    assert seen["long"].startswith("PolicyException busy: 方方方")
    assert seen["long"].endswith("...")


def test_disposal_in_csharp_lets_go_of_the_policy_and_leaves_it_open(seen):
    assert seen["disposed"].startswith("PolicyException closed")
    assert seen["still open"]
    assert seen["freed"]


def test_mistakes_in_loading_say_what_to_do(seen):
    assert "Call bridge.load_dotnet" in seen["too early"]
    assert "expected a .NET assembly" in seen["no assembly"]
