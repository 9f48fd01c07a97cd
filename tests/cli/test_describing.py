"""`inspect` and `init`."""

import contextlib
import json

import numpy as np
import onnx
import onnxruntime
import pytest

import bridge
from tests.support.corpus import Case
from tests.support.graphs import save_echo, save_graph
from tests.support.peers import Peer, json_request, running

MIXED = Case("godot-rllib-mixed")
SPACE = json.dumps(
    {
        "gas": {"type": "box", "shape": [1], "low": 0, "high": 4},
        "gear": {"type": "discrete", "n": 3},
        "keys": {"type": "multi_binary", "n": 2},
    }
)


def plain(actions):
    return {name: np.asarray(value).tolist() for name, value in actions.items()}


def test_inspect_explains_every_number(cli):
    report = json.loads(cli("inspect", MIXED.model, *MIXED.flags, "--json").out)
    assert report["exporter"] == "Godot RL Agents (RLlib)"
    assert [(n["column"], n["action"], n["role"]) for n in report["numbers"][:5]] == [
        (0, "turn", "mean of entry 0"),
        (1, "turn", "mean of entry 1"),
        (2, "turn", "log std of entry 0"),
        (3, "turn", "log std of entry 1"),
        (4, "gear", "score for choice 0"),
    ]
    text = cli("inspect", MIXED.model, *MIXED.flags).out
    assert all(f"output[{column}]" in text for column in range(15))


@pytest.mark.parametrize("command", ["inspect", "init"])
def test_the_key_order_in_use_and_the_other_are_both_given(cli, tmp_path, command):
    text = " ".join(cli(command, MIXED.copy_to(tmp_path).model, *MIXED.flags).out.split())
    assert "turn, gear, aim, fire" in text
    assert "aim, fire, gear, turn" in text


def test_inspect_names_the_source(cli, tmp_path):
    case = MIXED.copy_to(tmp_path)
    cli("init", case.model, *case.flags)
    assert "Spec from: the sidecar" in cli("inspect", case.model).out
    assert "Spec from: the reader" in cli("inspect", case.model, *case.flags).out


NORMALISED_INSIDE = {"rslrl-mlp": True, "mlagents-v3-continuous-norm": True, "sb3-ppo-box": False}


@pytest.mark.parametrize(("name", "is_inside"), NORMALISED_INSIDE.items())
def test_inspect_asks_for_raw_values_where_the_normaliser_is_inside(cli, name, is_inside):
    assert (
        "Send raw values" in cli("inspect", Case(name).model, *Case(name).flags).out
    ) == is_inside


@pytest.mark.parametrize(("name", "is_inside"), NORMALISED_INSIDE.items())
def test_describe_asks_for_raw_values_where_the_normaliser_is_inside(name, is_inside):
    with running(Case(name).load()) as server, contextlib.closing(Peer(server.address)) as peer:
        (observation,) = peer.ask(json_request(op="describe"))["policy"]["observations"]
    assert observation.get("send_raw", False) == is_inside


def test_bake_prints_the_opset_of_its_file(cli, tmp_path):
    printed = cli("bake", MIXED.model, *MIXED.flags, "-o", tmp_path / "baked.onnx").out
    (opset,) = onnx.load(tmp_path / "baked.onnx").opset_import
    assert f"in opset {opset.version}" in printed


def test_a_name_cannot_drive_the_terminal(cli):
    space = json.dumps({"\x1b[2J[red]": {"size": 4, "action_type": "discrete"}})
    text = cli("inspect", Case("godot-cleanrl-pqn").model, "--action-space", space).out
    assert "\\x1b[2J[red]" in text
    assert "\x1b" not in text


def test_init_keeps_hand_edits_unless_forced(cli, tmp_path):
    case = MIXED.copy_to(tmp_path)
    path = case.folder / "model.bridge.json"
    assert cli("init", case.model, *case.flags, "--decision-period", 8).code == 0
    assert "Kept" in cli("init", case.model, *case.flags).out
    path.write_text(edited := path.read_text().replace('"gear"', '"shift"'))
    refused = cli("init", case.model, *case.flags)
    assert (refused.code, "--force" in refused.err, path.read_text()) == (2, True, edited)
    assert cli("init", case.model, *case.flags, "--force").code == 0
    case.assert_replays(policy := bridge.load(case.model))
    assert policy.spec.decision_period == 8


def test_a_forced_init_may_change_the_number_of_actions(cli, tmp_path):
    model = save_echo(tmp_path / "m.onnx", 2)
    for space in ({"both": 2}, {"left": 1, "right": 1}):
        boxes = {name: {"type": "box", "shape": [size]} for name, size in space.items()}
        flags = ("--action-space", json.dumps(boxes), "--layout", "means-logits", "--force")
        assert cli("init", model, *flags).code == 0
    assert list(bridge.load(model).act([0, 0])) == ["left", "right"]
    assert '"both"' in (tmp_path / "m.bridge.json.bak").read_text()


@pytest.mark.parametrize("note", ["assumptions", "statistics"])
def test_the_notes_that_init_replaces_are_kept_in_a_backup(cli, tmp_path, note):
    model, path = save_echo(tmp_path / "m.onnx", 6), tmp_path / "m.bridge.json"
    command = ("init", model, "--action-space", SPACE, "--layout", "means-logits")
    assert cli(*command).code == 0
    document = json.loads(path.read_text())
    if note == "statistics":
        document["observations"][0][note] = {"mean": [1] * 6, "std": [2] * 6}
    else:
        document[note] = ["Mine."]
    path.write_text(edited := json.dumps(document))
    assert cli(*command).code == 0
    assert (tmp_path / "m.bridge.json.bak").read_text() == edited


def test_a_refusal_writes_nothing_and_shows_no_traceback(cli, tmp_path):
    case = MIXED.copy_to(tmp_path)
    before = sorted(case.folder.iterdir())
    result = cli("init", case.model)
    assert (result.code, result.out, sorted(case.folder.iterdir())) == (2, "", before)
    assert result.err.startswith("error: ")
    assert "--action-space" in result.err


@pytest.mark.parametrize(
    ("flags", "outputs", "gas"),
    [
        (["means-logits"], [9, 0, 0, 1, -1, 1], 4),
        (["Means-Logits", "--box-rule", "tanh"], [0, 0, 0, 1, -1, 1], 2),
        (["means-spreads-logits", "--box-rule", "rescale"], [0.5, 7, 0, 0, 1, -1, 1], 3),
    ],
)
def test_layouts(cli, tmp_path, flags, outputs, gas):
    model = save_echo(tmp_path / "m.onnx", len(outputs))
    assert cli("init", model, "--action-space", SPACE, "--layout", *flags).code == 0
    assert plain(bridge.load(model).act(outputs)) == {"gas": [gas], "gear": 2, "keys": [0, 1]}


def test_finished_actions_pair_with_outputs_by_name(cli, tmp_path):
    text = """g (float[1,3] x) => (int64[1] gear, float[1,1] value, float[1,3] move) {
        gear = ArgMax<axis=1, keepdims=0>(x) value = ReduceMax(x) move = Neg(x) }"""
    model = save_graph(tmp_path / "m.onnx", text)
    space = {
        "move": {"size": 3, "action_type": "continuous"},
        "gear": {"size": 3, "action_type": "discrete"},
    }
    assert cli("init", model, "--action-space", json.dumps(space), "--layout", "finished").code == 0
    assert plain(bridge.load(model).act([1, 5, 2])) == {"move": [-1, -5, -2], "gear": 1}


def test_scores_called_finished_are_refused(cli, tmp_path):
    result = cli(
        "init", save_echo(tmp_path / "m.onnx", 4), "--action-space", SPACE, "--layout", "finished"
    )
    assert (result.code, "expected finished choices" in result.err) == (2, True)


def test_a_layout_of_the_wrong_width_lists_the_widths(cli, tmp_path):
    result = cli(
        "init",
        save_echo(tmp_path / "m.onnx", 7),
        "--action-space",
        SPACE,
        "--layout",
        "means-logits",
    )
    assert result.code == 2
    assert "takes 6 numbers, and 'y' has 7" in result.err
    assert "means-spreads-logits 7" in result.err


def test_two_outputs_that_fit_need_a_choice_and_memory_can_be_declared(cli, tmp_path):
    text = """g (float[N,1] x, float[N,1] h, float[N] unused)
        => (float[N,1] y, float[N,1] v, float[N,1] h2) {
        h2 = Add(x, h) y = Neg(h2) v = Abs(x) }"""
    model = save_graph(tmp_path / "m.onnx", text)
    arguments = ["init", model, "--layout", "means-logits", "--state", "h=h2"]
    arguments += ["--action-space", '{"type": "box", "shape": [1]}']
    assert "--output" in cli(*arguments).err
    assert cli(*arguments, "--output", "y").code == 0
    agent = bridge.load(model).agent()
    assert [agent.act([2])["action"].item() for _ in range(3)] == [-2, -4, -6]


def init_finished(cli, model, width, *flags):
    space = json.dumps({"type": "box", "shape": [width]})
    return cli("init", model, "--layout", "finished", "--action-space", space, *flags)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[3] x) => (float[2] y) { y = MatMul(x, w) }",
        "g (float[1,3] x) => (float[2] y) { rows = MatMul(x, w) y = Squeeze(rows) }",
    ],
    ids=["unbatched", "squeezed"],
)
def test_a_layout_needs_no_batch_axis(cli, tmp_path, text):
    model = save_graph(tmp_path / "m.onnx", text, w=[[1.0, 0], [0, 1], [1, 1]])
    assert init_finished(cli, model, 2).code == 0
    actions = bridge.load(model).step([[1, 2, 3], [4, 5, 6]]).actions
    assert actions["action"].tolist() == [[4, 5], [10, 11]]


def save_gru(path, batch):
    """Two layers of two cells, whose state torch holds as [layers, batch, size]."""
    text = f"""g (float[{batch},2] x, float[2,{batch},2] h)
        => (float[{batch},2] y, float[2,{batch},2] h2) {{
        first, second = Split<axis=0>(h) sequence = Unsqueeze(x, zero)
        all_a, a = GRU<hidden_size=2>(sequence, w, r, "", "", first)
        all_b, b = GRU<hidden_size=2>(a, r, w, "", "", second)
        h2 = Concat<axis=0>(a, b) y = Squeeze(b, zero) }}"""
    w, r = np.random.default_rng(0).normal(size=(2, 1, 6, 2))
    return save_graph(path, text, w=w, r=r, zero=[0])


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_a_layout_keeps_each_agents_memory_at_any_fixed_batch(cli, tmp_path, batch):
    model = save_gru(tmp_path / "m.onnx", batch)
    assert init_finished(cli, model, 2, "--state", "h=h2").code == 0
    session, agent = onnxruntime.InferenceSession(model), bridge.load(model).agent()
    h = np.zeros((2, batch, 2), np.float32)
    for x in np.random.default_rng(1).normal(size=(4, batch, 2)).astype(np.float32):
        y, h = session.run(None, {"x": x, "h": h})
        np.testing.assert_allclose(agent.act(x[0])["action"], y[0], atol=1e-6)


def test_a_layout_asks_for_memory_that_was_not_declared(cli, tmp_path):
    result = init_finished(cli, save_gru(tmp_path / "m.onnx", 1), 2, "--output", "y")
    assert (result.code, "Add --state h=OUTPUT" in result.err) == (2, True)


@pytest.mark.parametrize("training", [False, True])
def test_dropout_that_was_left_on_is_refused(cli, tmp_path, training):
    text = "g (float[N,2] x) => (float[N,2] y) { y = Dropout(x, ratio, training) }"
    model = save_graph(tmp_path / "m.onnx", text, ratio=0.5, training=training)
    result = init_finished(cli, model, 2)
    assert (result.code, "Dropout in training mode" in result.err) == (2 * training, training)
