import numpy as np
import pytest

from bridge.compiler.languages import C
from bridge.compiler.unit import make_unit
from bridge.errors import BridgeError
from bridge.verifying import verify
from tests.support.compiled import LANGUAGES, running
from tests.support.corpus import cases

ONNX_CASES = [case for case in cases() if case.model.suffix == ".onnx"]


def replay(case, policy):
    if policy.spec.state_size:
        case.assert_replays(policy)
        return
    actions = policy.step(case.part("obs"), masks=case.part("mask") or None).actions
    for name, expected in case.part("action").items():
        assert actions[name].shape == expected.shape
        np.testing.assert_allclose(actions[name], expected, atol=case.atol, rtol=1e-5)


@pytest.fixture(scope="module")
def sources():
    return {case.name: case.load() for case in ONNX_CASES}


@pytest.fixture(scope="module")
def units(sources):
    return {name: make_unit(source, name) for name, source in sources.items()}


# The C++ header holds the C's own text.
@pytest.mark.parametrize(
    "language",
    [
        pytest.param(C, id="c", marks=[*each.marks, pytest.mark.slow]) if each.id == "c" else each
        for each in LANGUAGES
    ],
)
def test_every_export_gives_its_trainers_actions_and_pythons_draws(language, sources, units):
    failures = {}
    with running(language, units) as (compiled, _):
        for case in ONNX_CASES:
            source, policy = sources[case.name], compiled[case.name]
            try:
                replay(case, policy)
                if source.spec.sampling_obstacle is None:
                    verify(source, policy.run, source.spec.mask_sizes, sampled=True, agents=2)
            except (AssertionError, BridgeError) as error:
                failures[case.name] = str(error)
    assert len(compiled) > 55
    assert not failures
