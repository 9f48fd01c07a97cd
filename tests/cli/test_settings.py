"""What `init` adds to a sidecar, and spaces as Windows' shells deliver them."""

import json

import numpy as np
import pytest

import bridge
from bridge.spec import (
    Action,
    Box,
    Discrete,
    EpsilonGreedy,
    MultiBinary,
    MultiDiscrete,
    Normal,
    sidecar,
)
from bridge.spec.space_forms import read_spaces
from tests.support.graphs import plain_spec, save_echo

DRAWS = 40_000  # Each tolerance below is at least four standard errors.


def echo(folder, width, *actions):
    model = save_echo(folder / "m.onnx", width)
    sidecar.write_sidecar(sidecar.sidecar_path(model), plain_spec((width,), width, actions=actions))
    return model


def draws(model, row):
    return bridge.load(model).step(np.tile(row, (DRAWS, 1)), seed=5).actions


def test_noise_gives_means_a_spread_within_their_bounds(cli, tmp_path):
    model = echo(tmp_path, 2, Action("a", Box((2,), -1, 1), "y", (0, 1)))
    with pytest.raises(bridge.BridgeError, match="cannot be sampled"):
        draws(model, [0, 1])
    assert cli("init", model, "--noise", 0.2).code == 0
    drawn = draws(model, [0, 1])["a"]
    assert drawn[:, 0].std() == pytest.approx(0.2, abs=0.004)
    assert (drawn[:, 1].max(), np.mean(drawn[:, 1] == 1)) == (1, pytest.approx(0.5, abs=0.01))
    assert bridge.load(model).act([0, 3])["a"].tolist() == [0, 3]
    assert json.loads(sidecar.sidecar_path(model).read_text())["format_version"] == 1
    assert cli("init", model, "--temperature", 0.5).code == 0
    assert draws(model, [0, 1])["a"][:, 0].std() == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize(("temperature", "share"), [(0.5, 0.9), (1, 0.75), (2, 0.634)])
def test_temperature_draws_from_any_scores(cli, tmp_path, temperature, share):
    greedy = Action("a", Discrete(2), "y", (0, 1), ("argmax",), sampling=EpsilonGreedy(0))
    model = echo(tmp_path, 2, greedy)
    assert cli("init", model, "--temperature", temperature).err == ""
    assert draws(model, [0, np.log(3)])["a"].mean() == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("flags", [["--temperature", 0], ["--noise", "nan"], ["--noise", 1]])
def test_variety_that_cannot_work_changes_nothing(cli, tmp_path, flags):
    model = echo(tmp_path, 2, Action("a", Discrete(2), "y", (0, 1), ("argmax",)))
    before = sidecar.sidecar_path(model).read_text()
    assert cli("init", model, *flags).code == 2
    assert sidecar.sidecar_path(model).read_text() == before


def test_a_temperature_on_bare_means_asks_for_noise(cli, tmp_path):
    model = echo(tmp_path, 1, Action("a", Box((1,)), "y", (0,)))
    assert "Means need --noise" in cli("init", model, "--temperature", 2).err


def test_labels_name_entries_and_a_game_gives_its_own_order_once(cli, tmp_path):
    model = save_echo(tmp_path / "m.onnx", 2)
    space = json.dumps({"type": "box", "shape": [2], "labels": ["hip", "left_knee"]})
    assert cli("init", model, "--layout", "finished", "--action-space", space).code == 0
    assert "value of left_knee" in cli("inspect", model).out
    for _ in range(2):
        assert cli("init", model, "--joint-order", "left_knee,hip").code == 0
        assert bridge.load(model).act([1, 2])["action"].tolist() == [2, 1]
    assert "Did you mean 'left_knee'?" in cli("init", model, "--joint-order", "leftknee,hip").err


def test_seconds_and_required_masks_reach_the_description(cli, tmp_path):
    model = echo(tmp_path, 2, Action("a", Discrete(2), "y", (0, 1), ("argmax",)))
    assert cli("init", model, "--decision-seconds", 0.125, "--require-masks").code == 0
    report = json.loads(cli("inspect", model, "--json").out)
    assert (report["decision_seconds"], report["actions"][0]["masks"]) == (0.125, "required")


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("move:box:2,jump:discrete:2", "action", {"move": Box((2,), -1, 1), "jump": Discrete(2)}),
        ("box:3:0:5", "action", {"action": Box((3,), 0, 5)}),
        ("box:3:-inf:inf", "action", {"action": Box((3,))}),
        ("Box:8", "obs", {"obs": Box((8,))}),
        ("box:box:3x4x4:0:255:uint8", "obs", {"box": Box((3, 4, 4), 0, 255, "uint8")}),
        (
            "aim:multi_discrete:3x2, keys:multi_binary:4",
            "action",
            {"aim": MultiDiscrete((3, 2)), "keys": MultiBinary(4)},
        ),
    ],
)
def test_short_forms(text, name, expected):
    assert list(read_spaces(text, "--space", name).leaves.items()) == list(expected.items())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["{type: box, shape: [3]}"], "removed the double quotes"),
        (["'{type:", "box,", "shape:", "[3]}'"], "removed the double quotes"),
        (["'{type:box,shape:[3]}'"], "removed the double quotes"),
        (["move:box:2:1"], "got 'move:box:2:1'"),
        (["move:box:2,jump:discret:2"], "got 'jump:discret:2'"),
        (["a:box:2,a:box:1"], "a name of its own"),
    ],
)
def test_a_space_that_the_shell_or_a_slip_spoilt_is_explained(cli, tmp_path, arguments, words):
    result = cli("init", save_echo(tmp_path / "m.onnx", 3), "--action-space", *arguments)
    assert (result.code, words in result.err, "move:box:2" in result.err) == (2, True, True)


def test_each_given_box_keeps_its_own_order_of_labels(cli, tmp_path):
    def labelled(*labels):
        return json.dumps({"type": "box", "shape": [3], "labels": labels})

    model, trained = save_echo(tmp_path / "m.onnx", 3), labelled("hip", "knee", "ankle")
    spaces = ["--observation-space", trained, "--action-space", trained]
    assert cli("init", model, "--layout", "finished", *spaces).code == 0
    spaces[-1] = labelled("ankle", "knee", "hip")
    for source in (model, sidecar.sidecar_path(model)):
        decoded = cli("decode", source, "--logits", "[1, 2, 3]", *spaces, "--json").out
        assert json.loads(decoded) == {"action": [3, 2, 1]}
    assert cli("init", model, *spaces, "--force").code == 0
    assert bridge.load(model).act([1, 2, 3])["action"].tolist() == [3, 2, 1]


def test_settings_that_init_replaces_are_kept_or_kept_in_step(cli, tmp_path):
    model = echo(tmp_path, 1, Action("a", Box((1,)), "y", (0,), sampling=Normal((-0.75,))))
    cli("init", model, "--decision-period", 8, "--decision-seconds", 0.5)
    assert "kept as" in cli("init", model, "--decision-period", 4, "--noise", 0.1).out
    assert "-0.75" in (tmp_path / "m.bridge.json.bak").read_text()
    assert bridge.load(model).spec.decision_seconds == 0.25


def test_decode_follows_the_temperature_and_works_without_required_masks(cli, tmp_path):
    model = echo(tmp_path, 2, Action("a", Discrete(2), "y", (0, 1), ("argmax",)))
    cli("init", model, "--temperature", 0.5, "--require-masks")
    result = cli("decode", model, "--logits", f"[0, {np.log(3)}]", "--probabilities")
    assert ("10.0% 90.0%" in result.out, "without the masks" in result.err) == (True, True)
