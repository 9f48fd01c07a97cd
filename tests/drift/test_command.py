"""`policy-bridge drift` and `bridge.assert_no_drift`."""

import json
from dataclasses import replace

import numpy as np
import pytest

import bridge
from bridge.traces import write_trace
from tests.drift.drones import changed, fly


@pytest.fixture
def files(tmp_path, healthy):
    def write(game, reference=healthy):
        write_trace(tmp_path / "game.jsonl", game)
        write_trace(tmp_path / "good.npz", reference)
        return tmp_path / "game.jsonl", "--reference", tmp_path / "good.npz"

    return write


def test_a_healthy_game_exits_with_0(cli, drone_model, files):
    result = cli("drift", drone_model, *files(fly(300)), "--json")
    found = json.loads(result.out)
    assert result.code == 0
    assert [found[key] for key in ("ok", "cause", "fields", "alternatives")] == [True, None, [], []]


def test_a_fault_exits_with_1_and_is_drawn(cli, drone_model, files, tmp_path):
    game = files(fly(300, observe=changed(2, -1)))
    result = cli("drift", drone_model, *game, "--report", tmp_path / "drift.html")
    assert result.code == 1
    assert "Cause: sign.\nThe game gives position[2] (<up>) negated." in result.out
    page = (tmp_path / "drift.html").read_text()
    assert "The change of position[2] (&lt;up&gt;)" in page
    assert "<up>" not in page
    assert page.count("data:image/png") >= 2


def with_observation(trace, **columns):
    return replace(trace, observations=trace.observations | columns)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda game, good: (game.take(slice(8)), good), "the trace: expected at least 20 steps"),
        (lambda game, good: (game, good.take(slice(60))), "the reference: expected at least 100"),
        (lambda game, good: (game, fly(200, observe=np.zeros_like)), "no number ever changes"),
        (lambda game, good: (with_observation(game, goal=np.ones((200, 7))), good), "shape [3]"),
        (
            lambda game, good: (game, with_observation(good, fuel=np.ones(len(good)))),
            "the reference: the trace does not fit",
        ),
    ],
)
def test_bad_input_exits_with_2(cli, drone_model, healthy, files, spoil, words):
    result = cli("drift", drone_model, *files(*spoil(fly(200), healthy)))
    assert (result.code, result.out) == (2, "")
    assert words in result.err


def test_one_step_is_not_called_healthy(cli, drone_model, files):
    result = cli("drift", drone_model, files(fly(4).take(slice(1)))[0])
    assert (result.code, result.out) == (2, "")
    assert "expected at least 20 steps" in result.err


def test_the_assertion(drone_model, drone, files):
    game, _, good = files(fly(300))
    bridge.assert_no_drift(drone_model, game, good)
    files(fly(300, ticks=8))
    with pytest.raises(AssertionError, match=r"(?s)period.*Training decided every 4 ticks"):
        bridge.assert_no_drift(drone, game, reference=good)
