"""The two promises, held against the release itself as Git's history has it."""

import json
import shutil
import warnings

import numpy as np
import pytest

import bridge
from bridge.spec import (
    Action,
    Box,
    Feedback,
    History,
    Observation,
    ObservationInput,
    Part,
    Scale,
    sidecar,
)
from bridge.traces import read_trace
from tests.conformance.driver import running_driver
from tests.release.public_surface import surface
from tests.support.corpus import Case
from tests.support.godot import godot_command
from tests.support.graphs import plain_spec, save_echo
from tests.support.servers import serving
from tests.support.tools import require_program

RECURRENT = Case("rslrl-lstm")


def stored_cases(release, holding):
    found = [Case(path.parent.name, release.stored) for path in release.stored.glob(f"*/{holding}")]
    assert found
    return found


def test_its_sidecars_open_whole_and_its_seeds_give_the_same_draws(release):
    sampled = stored_cases(release, "drawn.npz")
    for case in stored_cases(release, "case.json"):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            policy = bridge.load(case.model)
        written = json.loads(sidecar.sidecar_path(case.model).read_text(encoding="utf-8"))
        assert sidecar.to_document(policy.spec) == written, case
        case.assert_replays(policy)
        if case in sampled:
            step = policy.step(case.part("obs"), masks=case.part("mask") or None, seed=2**53 - 5)
            with np.load(case.folder / "drawn.npz") as drawn:
                for name, actions in step.actions.items():
                    np.testing.assert_allclose(actions, drawn[name], atol=1e-6, err_msg=case.name)


@pytest.mark.parametrize("name", ["godot-sb3-two-obs", "sb3-dqn-qnet"])
def test_a_sidecar_that_todays_reader_only_words_otherwise_gets_no_warning(release, name):
    case = Case(name, release.stored)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        today = case.load().spec
    assert today.sampling_obstacle != bridge.load(case.model).spec.sampling_obstacle


@pytest.mark.parametrize("name", ["godot-sb3-two-obs", "sb3-ppo-box"])
def test_its_init_command_can_be_run_again(release, cli, tmp_path, name):
    case = Case(name, release.stored).copy_to(tmp_path)
    assert cli("init", case.model, *case.flags).code == 0


def test_its_baked_models_and_traces_open(release):
    for case in stored_cases(release, "baked.onnx"):
        case.assert_replays(bridge.load(case.folder / "baked.onnx"))
        for name in ("recorded.npz", "recorded.jsonl"):
            trace = read_trace(case.folder / name)
            parts = {"obs": trace.observations, "action": trace.actions, "mask": trace.masks}
            for kind, columns in parts.items():
                assert columns.keys() == case.part(kind).keys()
                for key, rows in case.part(kind).items():
                    np.testing.assert_array_equal(columns[key].astype(rows.dtype), rows)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("old.policy.gd", marks=pytest.mark.godot),
        pytest.param("OldPolicy.cs", marks=pytest.mark.dotnet),
        pytest.param("old.policy.hpp", marks=pytest.mark.cpp),
    ],
)
def test_its_compiled_files_open(release, cli, name):
    tools = {"gd": ("godot", "GODOT"), "cs": ("dotnet", None), "hpp": ("g++", None)}
    program, variable = tools[name.rpartition(".")[2]]
    require_program(program, variable=variable)
    (case,) = stored_cases(release, name)
    result = cli("parity", case.folder / name, case.trace_path)
    assert (result.code, result.out[:3]) == (0, "ok:"), result.err


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It serves a policy of the release's time, and one that needs a later format."""
    model = save_echo(tmp_path_factory.mktemp("later") / "later.onnx", 3)
    joints = Box((3,), labels=("hip", "knee", "ankle"))
    spec = plain_spec(
        (3,),
        3,
        observations=(Observation("x", Box((1,))),),
        inputs=(ObservationInput("x", (Part("x", (History(2),)), Part("last"))),),
        actions=(
            Action("a", joints, "y", (0, 1, 2), steps=(Scale(10),)),
            Action("b", Box((1,)), "y", (1,)),
        ),
        feedback=(Feedback("last", ("b",)),),
        decision_seconds=0.02,
    )
    sidecar.write_sidecar(sidecar.sidecar_path(model), spec)
    with serving(f"later={model}", f"earlier={RECURRENT.model}") as running:
        yield running


def episodes():
    """For each policy: one agent's observations, and the actions that they must give."""
    frames = [{k: v[t].tolist() for k, v in RECURRENT.part("obs").items()} for t in range(3)]
    actions = [{k: v[t] for k, v in RECURRENT.part("action").items()} for t in range(3)]
    by_hand = [{"a": [10, 10, 0], "b": [1]}, {"a": [10, 20, 10], "b": [2]}]
    return {"earlier": (frames, actions), "later": ([{"x": [1]}, {"x": [2]}], by_hand)}.items()


def assert_same_actions(got, expected):
    for step, wanted in zip(got, expected, strict=True):
        for name, values in wanted.items():
            np.testing.assert_allclose(np.ravel(step[name]), values, atol=1e-5)


def test_its_python_client_works_with_todays_server(release, server):
    for name, (frames, expected) in episodes():
        answer = release.run("ask_server.py", server.address, name, json.dumps(frames))
        assert_same_actions(answer["actions"], expected)


@pytest.mark.godot
def test_its_godot_client_works_with_todays_server(release, server, tmp_path):
    game = shutil.copytree(release.tree / "tests/godot/scripts", tmp_path / "game")
    shutil.copytree(release.tree / "engine_adapters/godot/addons", game / "addons")
    (game / "project.godot").write_text("config_version=5\n")
    command = godot_command("--path", game, "--script", "conformance_driver.gd", "--")
    with running_driver(command, tmp_path / "driver.log") as driver:
        for name, (frames, expected) in episodes():
            client = driver.connect(server.address, policy=name)
            steps = [client.step({key: [row] for key, row in frame.items()}) for frame in frames]
            assert_same_actions(steps, expected)
            client.close()


def test_no_public_name_or_flag_is_gone(release):
    released = set(release.run("public_surface.py")["names"])
    known = {"load(threads)", "policy-bridge init --box-rule tanh", "client.gd step"}
    assert known | {"PolicyRunner.cs PolicyRunner", "policy.hpp Policy"} <= released
    assert sorted(released - surface()) == []
