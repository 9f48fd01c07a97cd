import gc
import os
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from bridge import BridgeError
from bridge.cli import main
from tests.support.tools import missing

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# Each core has a worker of its own, so a library's pool of threads would only take turns with it.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    """Torch and the tests' own tables last the whole run, so the collector need not visit them."""
    gc.freeze()


def _needing_extras():
    """An extra that is not installed counts as any other missing tool."""
    try:
        return (yield)
    except BridgeError as error:
        if error.code == "missing_extra":
            missing(str(error))
        raise
    except ModuleNotFoundError as error:
        if error.name in ("torch", "stable_baselines3"):
            missing(str(error))
        raise


pytest_runtest_setup = pytest_runtest_call = pytest.hookimpl(wrapper=True)(_needing_extras)


@pytest.fixture
def cli(capsys):
    """Run the command in this process: cli("inspect", path) has .code, .out and .err."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        # A test that hides an extra on purpose gets another reason.
        if "cannot be imported (No module named" in err:
            missing(err.strip())
        return SimpleNamespace(code=exit_info.value.code or 0, out=out, err=err)

    return run
