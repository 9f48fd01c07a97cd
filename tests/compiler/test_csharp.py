"""Compiled C# on each of its paths: plain loops and every width of vector, on .NET and Mono."""

import contextlib
import dataclasses
import functools
import json
import os
from unittest import mock

import numpy as np
import pytest

from bridge.compiler.compiled_policy import CompiledPolicy
from bridge.compiler.csharp import build_csharp, write_csharp_driver
from bridge.compiler.driver import Driver
from bridge.compiler.languages import CSHARP
from bridge.compiler.unit import make_unit
from tests.support import dotnet
from tests.support.builds import built_once
from tests.support.corpus import Case, cases

# Some trainers recorded no masks.
pytestmark = [pytest.mark.dotnet, pytest.mark.filterwarnings("ignore:masks")]

# Between them: convolution, attention, memory, masks, and each kind of noise.
VARIED = [
    Case("mlagents-v3-visual-vector"),
    Case("sb3-ppo-image-hwc"),
    Case("mlagents-v3-entities-reordered"),
    Case("mlagents-v3-lstm"),
    Case("godot-rllib-mixed"),
    Case("sb3-a2c-multibinary"),
]
ONNX = [case for case in cases() if case.model.suffix == ".onnx"]
# With no switch, .NET takes the widest vectors that the processor has.
DOTNET_SWITCHES = {
    "widest": [],
    "256-bit": ["DOTNET_EnableAVX512F=0"],
    "128-bit": ["DOTNET_EnableAVX2=0"],
    "none": ["DOTNET_EnableHWIntrinsic=0"],
}
# Unity's Mono may compute floats as doubles, and on ARM it has no vectors.
MONO_OPTIONS = {"mono": "float32", "mono-doubles": "-float32", "mono-plain": "-simd,-float32"}


@functools.cache
def unit_of(case):
    return make_unit(case.load(), case.name)


def build_for_mono(folder, sources):
    write_csharp_driver(folder, sources)
    return dotnet.mono_program(folder, "-nullable:enable", "-checked", "*.cs")


@contextlib.contextmanager
def running_with(build, chosen):
    units = [unit_of(case) for case in chosen]
    language = dataclasses.replace(CSHARP, build=build)
    with contextlib.closing(Driver(language, [*map(CSHARP.print, units)])) as driver:
        yield {
            case.name: CompiledPolicy(unit.spec, unit.revision, driver, index)
            for index, (case, unit) in enumerate(zip(chosen, units, strict=True))
        }


def varied_command(tmp_path_factory, build):
    """The command that `build` gives for the varied cases."""

    def fill(folder):
        with mock.patch.dict(os.environ, dotnet.SHORT_RUN):
            command = build(folder, [CSHARP.print(unit_of(case)) for case in VARIED])
        (folder / "command.json").write_text(json.dumps(command))

    dotnet.dotnet()
    folder = built_once(tmp_path_factory.getbasetemp(), build.__name__, fill)
    return json.loads((folder / "command.json").read_text())


@pytest.fixture(scope="module", params=[*DOTNET_SWITCHES, *MONO_OPTIONS])
def compiled(request, tmp_path_factory):
    if request.param in DOTNET_SWITCHES:
        command = ["env", *DOTNET_SWITCHES[request.param]]
        command += varied_command(tmp_path_factory, build_csharp)
    else:
        mono, program = varied_command(tmp_path_factory, build_for_mono)
        command = [mono, f"--optimize={MONO_OPTIONS[request.param]}", program]
    with running_with(lambda folder, sources: command, VARIED) as policies:
        yield policies


def assert_gives_the_trainers_actions(case, policy):
    if policy.spec.state_size:
        case.assert_replays(policy)
        return
    actions = policy.step(case.part("obs"), masks=case.part("mask") or None).actions
    for name, expected in case.part("action").items():
        np.testing.assert_allclose(
            actions[name], expected, atol=case.atol, rtol=1e-5, err_msg=case.name
        )


@pytest.mark.parametrize("case", VARIED, ids=str)
def test_it_gives_the_trainers_actions(compiled, case):
    assert_gives_the_trainers_actions(case, compiled[case.name])


@pytest.mark.parametrize("case", VARIED, ids=str)
def test_a_crowd_of_any_size_draws_what_python_draws(compiled, case):
    original, steps = case.load(), len(next(iter(case.part("obs").values())))
    # The sizes leave each remainder of a tile, and the last needs a second block.
    for agents in (1, 2, 7, 9, unit_of(case).program.block + 4):
        rows = np.arange(agents) % steps
        obs, masks = case.part("obs", rows), case.part("mask", rows) or None
        options = {"masks": masks, "seed": 2**53 - agents}
        got, expected = compiled[case.name].step(obs, **options), original.step(obs, **options)
        for name, values in expected.actions.items():
            np.testing.assert_allclose(got.actions[name], values, atol=1e-4, rtol=1e-5)
        if original.spec.state_size:
            np.testing.assert_allclose(got.state, expected.state, atol=1e-4)


@pytest.mark.slow
def test_every_export_gives_its_trainers_actions_under_mono():
    with running_with(build_for_mono, ONNX) as policies:
        for case in ONNX:
            assert_gives_the_trainers_actions(case, policies[case.name])
    assert len(policies) > 50
