import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

import bridge
from bridge import BridgeError
from bridge.spec import Action, Box, MultiDiscrete, sidecar
from tests.support.corpus import Case
from tests.support.graphs import plain_spec, save_echo, save_graph

MIXED, SPLIT = Case("godot-sb3-mixed-binary"), Case("rslrl-mlp")


def refusal(path, **options):
    with pytest.raises(BridgeError) as caught:
        bridge.load(path, **options)
    return str(caught.value)


def embed(path, spec):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {sidecar.METADATA_KEY: sidecar.to_text(spec)})
    onnx.save(model, path)


def named(name):
    return plain_spec((2,), 2, actions=(Action(name, Box((2,)), "y", (0, 1)),))


def test_the_sidecar_comes_before_the_metadata(tmp_path):
    path = save_echo(tmp_path / "m.onnx", 2)
    assert "--layout" in refusal(path)
    embed(path, named("embedded"))
    assert list(bridge.load(path).act([1, 2])) == ["embedded"]
    sidecar.write_sidecar(tmp_path / "m.bridge.json", named("beside"))
    with pytest.warns(UserWarning, match="differs in 'actions'"):
        assert list(bridge.load(path).act([1, 2])) == ["beside"]


def test_arguments_run_the_reader_afresh(tmp_path):
    case = MIXED.copy_to(tmp_path)
    (case.folder / "model.bridge.json").write_text("not even JSON")
    assert "model.bridge.json: expected JSON" in refusal(case.model)
    case.assert_replays(case.load())


@pytest.fixture
def unknown_file(tmp_path):
    actions = (
        Action("force", Box((3,), (0, -1, -1), 1), "y", (2, 1, 0), ("clip",)),
        Action("keys", MultiDiscrete((3, 2)), "y", (3, 4, 5, 6, 7), ("argmax",)),
    )
    sidecar.write_sidecar(tmp_path / "m.bridge.json", plain_spec((8,), 8, actions=actions))
    return save_echo(tmp_path / "m.onnx", 8)


PIECES = [
    ("gas", spaces.Box(0, 1, (1,))),
    ("steer", spaces.Box(-1, 1, (2,))),
    ("gear", spaces.Discrete(3)),
    ("horn", spaces.Discrete(2)),
]


def test_arguments_rename_and_split_the_actions_of_a_file_that_no_reader_knows(unknown_file):
    policy = bridge.load(unknown_file, action_space=spaces.Dict(PIECES))
    actions = policy.act([0.5, -3, -2, 0, 0, 1, 1, 0], masks={"horn": [False, True]})
    assert {k: np.asarray(v).tolist() for k, v in actions.items()} == {
        "gas": [0], "steer": [-1, 0.5], "gear": 2, "horn": 1,
    }  # fmt: skip


def test_the_pieces_of_a_split_action_keep_their_limits(tmp_path):
    path = save_echo(tmp_path / "m.onnx", 2)
    whole = Action("both", Box((2,), 0, 10), "y", (0, 1), ("rescale",), limits=Box((2,), 0, (6, 8)))
    embed(path, plain_spec((2,), 2, actions=(whole,)))
    pieces = spaces.Dict([(name, spaces.Box(0, 10, (1,))) for name in "ab"])
    actions = bridge.load(path, action_space=pieces).act([1, 1])
    assert {name: values.tolist() for name, values in actions.items()} == {"a": [6], "b": [8]}


@pytest.mark.parametrize(
    "options",
    [
        {"action_space": spaces.Dict(PIECES[:3])},
        {"action_space": spaces.Dict(PIECES[::-1])},
        {"action_space": spaces.Dict([("gas", spaces.Box(0, 5, (1,))), *PIECES[1:]])},
        {"observation_space": spaces.Box(0, 1, (9,))},
        {"algorithm": "sac"},
    ],
)
def test_they_may_do_no_more_than_that(unknown_file, options):
    message = refusal(unknown_file, **options)
    assert message.startswith(*options)
    assert "only rename or split" in message


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        (
            "(float[N,3] x) => (float[N,3] y) { y = Abs(x) }",
            "'x' float32[?, 3], but each agent's share is [2]",
        ),
        ("(float[N,2] x) => (float[N,4] y) { y = Concat<axis=1>(x, x) }", "the graph gives 4"),
        ("(float[N,2] x) => (float[N,2] z) { z = Abs(x) }", "outputs are 'z', but 'y' is read"),
        ("(float[N,2] x, float[N,2] h) => (float[N,2] y) { y = Add(x, h) }", "inputs are 'x', 'h'"),
    ],
)
def test_new_weights_beside_an_old_sidecar_are_reported(tmp_path, graph, words):
    sidecar.write_sidecar(tmp_path / "m.bridge.json", named("a"))
    message = refusal(save_graph(tmp_path / "m.onnx", f"g {graph}"))
    assert f"m.onnx does not fit the sidecar {tmp_path / 'm.bridge.json'}" in message
    assert words in message


def test_a_missing_or_wrong_space_is_named():
    assert "action_space" in refusal(MIXED.model)
    assert "has 5" in refusal(MIXED.model, action_space=spaces.Box(-1, 1, (4,)))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("absent.onnx", None, "no such file"),
        ("empty.onnx", b"", "got 0 bytes"),
        ("page.onnx", b"<!DOCTYPE html>", "expected an ONNX or TFLite model"),
        ("cut.onnx", MIXED.model.read_bytes()[:900], "cut short"),
        (
            "lfs.onnx",
            b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\n",
            "git lfs pull",
        ),
        ("weights.pt", b"\x80\x02}q\x00.", "policy-bridge export"),
        ("agent.nn", b"\x10\x00", "Unity's own format"),
        ("m.bridge.json", b"{}", "Name the .onnx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_everyday_mistakes_have_their_own_messages(tmp_path, name, content, words):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    message = refusal(tmp_path / name)
    assert name in message
    assert words in message


@pytest.mark.parametrize(
    "damage",
    [
        lambda graph: graph.node[-1].ClearField("input"),
        lambda graph: graph.node[0].ClearField("output"),
        lambda graph: graph.initializer[0].dims.append(2),
    ],
)
def test_a_damaged_graph_is_refused(tmp_path, damage):
    model = onnx.load(MIXED.model)
    damage(model.graph)
    onnx.save(model, tmp_path / "m.onnx")
    assert "m.onnx: expected a whole graph" in refusal(tmp_path / "m.onnx", **MIXED.options)


def test_a_checkpoint_is_never_opened(tmp_path):
    with zipfile.ZipFile(tmp_path / "ppo.zip", "w") as archive:
        archive.writestr("data", "{}")
    assert "got a trainer's checkpoint" in refusal(tmp_path / "ppo.zip")


@pytest.mark.parametrize(("opset", "ir_version"), [(99, 8), (17, 99)])
def test_a_too_new_file_gets_both_versions_and_a_remedy(tmp_path, opset, ir_version):
    model = onnx.load(MIXED.model)
    model.opset_import[0].version, model.ir_version = opset, ir_version
    onnx.save(model, tmp_path / "m.onnx")
    message = refusal(tmp_path / "m.onnx", **MIXED.options)
    assert f"opset {opset} and IR version {ir_version}" in message
    assert f"newer than onnxruntime {onnxruntime.__version__}" in message
    assert "pip install --upgrade onnxruntime" in message


def test_split_weights_load_from_anywhere_and_are_named_when_missing(tmp_path, monkeypatch):
    folder = shutil.copytree(SPLIT.folder, tmp_path / "мои models v1.2")
    monkeypatch.chdir(tmp_path)
    SPLIT.assert_replays(bridge.load(f"{folder.name}/policy.onnx"))
    (folder / "policy.onnx.data").write_bytes(b"short")
    assert "policy.onnx.data: expected at least" in refusal(folder / "policy.onnx")
    (folder / "policy.onnx.data").unlink()
    assert "in policy.onnx.data, which is missing" in refusal(folder / "policy.onnx")


@pytest.mark.parametrize("name", ["mlgo-inlining", "protomotions-critic", "rslrl-mlp"])
def test_a_model_knows_every_file_that_a_watcher_must_follow(name):
    case = Case(name)
    answers = {case.folder / "case.json", case.trace_path}
    assert set(case.load().model.files) == set(case.folder.iterdir()) - answers


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    assert 'pip install ".[tflite]"' in refusal(Case("mlgo-inlining").model)


def test_an_absent_provider_is_refused_with_those_present():
    assert "'CPUExecutionProvider'" in refusal(SPLIT.model, provider="Abacus")
    assert refusal(SPLIT.model, threads=0).startswith("threads")
    SPLIT.assert_replays(bridge.load(SPLIT.model, provider="cpu", threads=2))


def test_no_thread_spins_and_telemetry_is_off():
    options = SPLIT.load(threads=2).runner.plain.session.get_session_options()
    for pool in ("intra", "inter"):
        assert options.get_session_config_entry(f"session.{pool}_op.allow_spinning") == "0"
    code = "import bridge, os, sys\n"
    code += "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).split() == [
        b"1",
        b"False",
    ]


def test_the_revision_follows_the_model_and_the_spec_but_not_the_path(tmp_path):
    case = MIXED.copy_to(tmp_path)
    assert case.load().revision == MIXED.load().revision
    document = sidecar.to_document(case.load().spec)
    (case.folder / "model.bridge.json").write_text(json.dumps(document))
    assert bridge.load(case.model).revision == MIXED.load().revision
    (case.folder / "model.bridge.json").write_text(json.dumps({**document, "decision_period": 3}))
    assert bridge.load(case.model).revision != MIXED.load().revision


@pytest.mark.parametrize("command", ["inspect", "init", "serve"])
def test_a_path_that_the_system_refuses_is_named(cli, command):
    result = cli(command, "m" * 300 + ".onnx")
    assert result.code == 2
    assert "mmm.onnx: " in result.err


def test_an_empty_path_is_not_the_model_in_the_working_folder(monkeypatch):
    monkeypatch.chdir(Case("rslrl-mlp").folder)
    with pytest.raises(bridge.BridgeError, match="path: expected a file's path, got ''"):
        bridge.load("")


@pytest.mark.parametrize("text", ["Discrete(3)", "absent.json", ""])
def test_a_space_that_is_neither_json_nor_a_file_is_refused_under_its_flag(cli, text):
    result = cli("inspect", Case("sb3-dqn-qnet").model, "--action-space", text)
    assert result.code == 2
    assert f"--action-space: expected JSON or a file that holds it, got {text!r}" in result.err
