"""Today's C++ and C# runners, with the classes that the first release compiled."""

import shutil

import numpy as np
import pytest

from tests.release.conftest import release  # noqa: F401
from tests.support import cpp, dotnet
from tests.support.corpus import Case

CASE = Case("mlagents-v3-lstm")


@pytest.fixture
def stored(release):  # noqa: F811
    return next(release.stored.rglob("OldPolicy.cs")).parent


def assert_remembers_as_python_does(printed):
    policy, state = CASE.load(), None
    obs = {
        name: np.stack([np.full_like(rows[0], value) for value in (0.5, -1)])
        for name, rows in CASE.part("obs").items()
    }
    for _ in range(3):
        step = policy.step(obs, state=state)
        state = step.state
    expected = np.hstack([values.reshape(2, -1) for values in step.actions.values()])
    np.testing.assert_allclose(np.array(printed.split(), float), expected.ravel(), atol=1e-5)


@pytest.mark.cpp
@pytest.mark.filterwarnings("ignore:.*mask")
def test_cpp(stored, tmp_path, tmp_path_factory):
    prefix = cpp.built(tmp_path_factory.getbasetemp()).parent / "prefix"
    options = ["-std=c++17", "-fno-rtti", *cpp.FLAGS, f"-I{stored}"]
    sources = [cpp.TESTS / "cpp" / "released.cpp", *prefix.rglob("libpolicy_bridge.a")]
    cpp.run("g++", *options, f"-I{prefix / 'include'}", *sources, "-o", tmp_path / "game")
    assert_remembers_as_python_does(cpp.run(tmp_path / "game"))


@pytest.mark.dotnet
@pytest.mark.filterwarnings("ignore:.*mask")
def test_csharp(stored, tmp_path, tmp_path_factory):
    harness = dotnet.harness(tmp_path_factory.getbasetemp())
    library = shutil.copy(harness.parent / "PolicyBridge.dll", tmp_path)
    sources = [stored / "OldPolicy.cs", dotnet.SOURCES / "Mono" / "Released.cs"]
    game = dotnet.mono_program(tmp_path, f"-r:{library}", *sources)
    assert_remembers_as_python_does(cpp.run(*game))
