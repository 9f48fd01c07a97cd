"""A sidecar that is stale, set aside or mistyped is never so in silence."""

import json
import shutil
import warnings

import onnx
import pytest

import bridge
from bridge.loading import resolve
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Action, Box, Discrete, Observation, StateInput, sidecar
from tests.support.corpus import Case, cases
from tests.support.graphs import plain_spec, save_echo, save_graph


def exported(cli, path, low, high):
    """As `export` leaves it: the sidecar inside the model, and beside it."""
    spec = plain_spec(
        (1,), 1, actions=(Action("a", Box((1,), low, high), "y", (0,), ("rescale",)),)
    )
    model = onnx.load(save_echo(path, 1))
    onnx.helper.set_model_props(model, {sidecar.METADATA_KEY: sidecar.to_text(spec)})
    onnx.save(model, path)
    assert cli("init", path).code == 0
    return path


def edit(model, change):
    document = json.loads(sidecar.sidecar_path(model).read_text())
    change(document)
    sidecar.sidecar_path(model).write_text(json.dumps(document))


def widen(document):
    document["actions"][0]["space"]["high"] = 8


def quiet_action(model):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return bridge.load(model).act([1])["a"].item()


@pytest.fixture
def first(cli, tmp_path):
    return exported(cli, tmp_path / "first.onnx", -2, 2)


@pytest.fixture
def second(cli, tmp_path):
    return exported(cli, tmp_path / "second.onnx", 0, 5)


def test_a_model_copied_over_another_is_read_by_its_own_sidecar(cli, first, second):
    shutil.copy(second, first)
    with pytest.warns(UserWarning, match=r"first\.bridge\.json differs in 'actions'") as caught:
        assert bridge.load(first).act([1])["a"] == 5
    assert caught[0].filename == __file__
    assert cli("init", first, "--force").code == 0
    assert quiet_action(first) == 5
    assert '"high": 2' in first.with_name("first.bridge.json.bak").read_text()


@pytest.mark.parametrize(
    "command", ["inspect", "bake", "compile --to gdscript --no-check", "decode --logits [1]"]
)
def test_a_command_notices_a_model_that_was_copied_over_another(cli, first, second, command):
    shutil.copy(second, first)
    result = cli(*command.split(), first)
    assert result.code == 0
    assert "warning: " in result.err
    assert "first.bridge.json differs" in result.err


def test_a_stale_sidecar_that_is_named_alone_is_noticed(cli, first, second):
    command = "decode", sidecar.sidecar_path(first), "--logits", "[1]"
    assert cli(*command).err == ""
    shutil.copy(second, first)
    assert "written for another export than first.onnx" in cli(*command).err
    assert cli("init", first, "--force").code == 0
    cured = cli(*command)
    assert (json.loads(cured.out), cured.err) == ({"a": [5]}, "")


def test_an_edit_for_this_model_wins_with_no_word(first):
    edit(first, widen)
    assert quiet_action(first) == 8


@pytest.mark.parametrize("is_marked", [True, False])
def test_an_edit_that_may_be_another_models_wins_with_a_warning(cli, first, second, is_marked):
    edit(first, widen)
    if not is_marked:
        edit(first, lambda document: document.pop("$schema"))
    shutil.copy(second, first)
    with pytest.warns(UserWarning, match="may be another export's"):
        assert bridge.load(first).act([1])["a"] == 8
    assert cli("init", first).code == 0
    assert quiet_action(first) == 8


def test_force_cures_a_sidecar_that_no_longer_fits(cli, first):
    edit(first, lambda document: document["outputs"][0].update(width=3))
    refused = cli("inspect", first)
    assert (refused.code, "init MODEL --force" in refused.err) == (2, True)
    assert cli("init", first, "--force").code == 0
    assert quiet_action(first) == 2


def test_arguments_name_the_sidecar_that_they_set_aside(cli, tmp_path):
    case = Case("godot-rllib-mixed").copy_to(tmp_path)
    cli("init", case.model, *case.flags)
    assert cli("bake", case.model, *case.flags).err == ""
    edit(case.model, lambda document: document["actions"][0]["columns"].reverse())
    assert "model.bridge.json was set aside" in cli("bake", case.model, *case.flags).err
    assert cli("bake", case.model).err == ""


TWO_STATES = """g (float[N,3] x, float[N,3] h, float[N,3] c) => (float[N,3] y, float[N,3] h2) {
    y = Add(x, c) h2 = Add(x, h) }"""
NUMBER = Box((1,), 0, 5)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"actions": (Action("a", Discrete(3), "y", (0, 1, 1), ("argmax",)),)},
            "action 'a' reads column 1 of 'y' twice",
        ),
        (
            {"actions": (Action("a", NUMBER, "y", (2,)), Action("b", NUMBER, "y", (2,)))},
            "actions 'a' and 'b' both read column 2",
        ),
        (
            {"actions": (Action("a", NUMBER, "y", (0,), ("rescale", "tanh")),)},
            "action 'a' has 'rescale' before 'tanh'",
        ),
        (
            {"observations": (Observation("x", Box((3,))), Observation("spare", NUMBER))},
            "observation 'spare' feeds no input",
        ),
    ],
)
def test_a_likely_slip_is_named(tmp_path, changes, words):
    model = save_echo(tmp_path / "m.onnx", 3)
    sidecar.write_sidecar(sidecar.sidecar_path(model), plain_spec((3,), 3, **changes))
    with pytest.warns(UserWarning, match=words):
        bridge.load(model)


def test_two_states_from_one_output_are_named(tmp_path):
    model, spec = save_graph(tmp_path / "m.onnx", TWO_STATES), plain_spec((3,), 3)
    states = (StateInput("h", (3,), "h2"), StateInput("c", (3,), "h2"))
    sidecar.write_sidecar(sidecar.sidecar_path(model), spec.replace(inputs=(*spec.inputs, *states)))
    with pytest.warns(UserWarning, match="states 'h' and 'c' are both fed from the output 'h2'"):
        bridge.load(model)


@pytest.mark.parametrize("case", cases(), ids=str)
def test_what_init_writes_gets_no_warning(cli, tmp_path, case):
    case = case.copy_to(tmp_path)
    assert cli("init", case.model, *case.flags).code == 0
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "the sidecar" in resolve(case.model, LoadArguments()).source


def test_an_exports_sidecar_beside_a_model_from_elsewhere_is_noticed(cli, first):
    save_echo(first, 1)
    with pytest.warns(UserWarning, match="written for an export of ours"):
        bridge.load(first)
    assert cli("init", first).code == 0
    assert quiet_action(first) == 2


def test_a_sidecar_still_serves_a_file_whose_reader_would_ask_for_more(tmp_path):
    case = Case("tianshou-sac").copy_to(tmp_path)
    with pytest.raises(bridge.BridgeError, match="algorithm"):
        case.load(algorithm=None)
    sidecar.write_sidecar(sidecar.sidecar_path(case.model), case.load().spec)
    case.assert_replays(case.load(algorithm=None))
