"""What shows with no reference, and in images."""

from dataclasses import replace

import numpy as np
import pytest

import bridge
from bridge.drift import diagnose
from bridge.spec import Box, Statistics
from bridge.traces import Trace
from tests.drift.drones import changed, fly, save_policy


def outcome(policy, trace, reference=None):
    found = diagnose(policy, trace, reference).to_document()
    return found["cause"], found["fields"]


def test_constants_are_named_but_an_idle_flag_is_no_fault(drone):
    assert outcome(drone, fly(observe=changed([0, 1], 0, -1))) == (
        "stuck",
        ["position[0]", "position[1]"],
    )
    found = diagnose(drone, fly(observe=changed(11, 0))).to_document()
    assert (found["ok"], found["constants"]) == (True, ["near[0]"])
    assert outcome(drone, fly(observe=np.zeros_like))[0] == "stuck"


def test_numbers_outside_their_space_are_reported(drone, healthy):
    for reference in (None, healthy):
        found = diagnose(drone, fly(observe=changed(6, 2)), reference)
        assert found.to_document()["outside"] == ["goal[0]"]
        assert "Outside their space at times: goal[0]" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (None, (None, [])),
        (changed(9, 57.3), ("scale", ["turret[0]"])),
        (changed(7, 0.01), ("scale", ["goal[1]"])),
        (changed(8, offset=12), ("offset", ["goal[2]"])),
        (changed(10, 0), ("stuck", ["turret[1]"])),
        (changed(11, 0), (None, [])),
    ],
)
def test_the_normalisers_statistics_stand_in_for_a_reference(tmp_path, healthy, change, expected):
    statistics = {
        name: Statistics(tuple(rows.mean(axis=0).tolist()), tuple(rows.std(axis=0).tolist()))
        for name, rows in healthy.observations.items()
    }
    policy = bridge.load(save_policy(tmp_path / "drone.onnx", statistics=statistics))
    assert outcome(policy, fly(observe=change)) == expected


def test_a_number_that_has_not_got_going_is_no_fault_in_a_brief_trace(tmp_path):
    goal = Statistics((0.0, 0.0, 0.0), (1.7, 1.7, 1.7))
    policy = bridge.load(save_policy(tmp_path / "drone.onnx", statistics={"goal": goal}))
    for change, fault in ((changed(6, 0.01), "scale"), (changed(6, offset=12), "offset")):
        assert outcome(policy, fly(40, observe=change)) == (None, [])
        assert outcome(policy, fly(400, observe=change)) == (fault, ["goal[0]"])


def test_a_constant_in_a_lone_episode_comes_with_a_doubt(drone):
    crowd = fly(200, observe=changed(6, 0, 2))
    assert "one episode" not in diagnose(drone, crowd).finding.explanation
    assert "one episode" in diagnose(drone, crowd.take(slice(0, None, 4))).finding.explanation


def film(seed, sky=(90, 140, 230), horizon=6):
    """Frames of a red ball under a sky, channels last."""
    random = np.random.default_rng(seed)
    frames = np.empty((60, 16, 20, 3), np.uint8)
    frames[:, :horizon], frames[:, horizon:] = sky, (70, 120, 30)
    for frame, (y, x) in zip(frames, random.integers(0, 12, (60, 2)), strict=True):
        frame[y : y + 4, x : x + 4] = (250, 20, 20)
    actions = {"thrust": np.zeros((60, 3)), "turn": np.zeros(60), "brake": np.zeros(60)}
    return Trace({"camera": frames}, actions)


@pytest.fixture
def seeing(tmp_path):
    camera = Box((16, 20, 3), 0, 255, "uint8")
    return bridge.load(save_policy(tmp_path / "camera.onnx", {"camera": camera}))


@pytest.mark.parametrize(
    ("edit", "cause", "words"),
    [
        (lambda f: f / 255, "scale", "fractions for bytes"),
        (lambda f: f - 128.0, "offset", "uncentred"),
        (lambda f: f.transpose(0, 3, 1, 2), "order", "as [3, 16, 20]"),
        (
            lambda f: f.transpose(0, 3, 1, 2).reshape(60, -1),
            "order",
            "channels, height, width, not",
        ),
        (lambda f: f[:, ::-1], "order", "upside down"),
        (lambda f: f[..., ::-1], "order", "BGR"),
        (lambda f: f[[0] * 60], "stuck", "never changes"),
    ],
)
def test_an_images_range_and_layout(seeing, edit, cause, words):
    game = film(1)
    game = replace(game, observations={"camera": edit(game.observations["camera"])})
    found = diagnose(seeing, game, film(2)).to_document()
    assert (found["cause"], found["fields"], found["image"]) == (cause, ["camera[0]"], "camera")
    assert words in found["explanation"]


def test_another_level_looks_different_and_is_healthy(seeing):
    assert diagnose(seeing, film(1, sky=(20, 10, 40), horizon=11), film(2)).ok
    assert diagnose(seeing, film(1)).ok


def refilmed(edit, **others):
    trace = film(1)
    return replace(trace, observations={"camera": edit(trace.observations["camera"]), **others})


def test_with_no_reference_small_tile_numbers_are_healthy_and_fractions_are_not(seeing):
    assert outcome(seeing, refilmed(lambda f: f // 24)) == (None, [])
    assert outcome(seeing, refilmed(lambda f: f / 255)) == ("scale", ["camera[0]"])


def test_a_lone_channel_may_come_last_and_idle_flags_beside_an_image_are_no_fault(tmp_path):
    spaces = {"camera": Box((1, 16, 20), 0, 255, "uint8"), "flags": Box((2,))}
    policy = bridge.load(save_policy(tmp_path / "grey.onnx", spaces))
    assert outcome(policy, refilmed(lambda f: f[..., :1], flags=np.zeros((60, 2)))) == (None, [])


def test_a_reference_in_another_layout_is_refused(seeing):
    with pytest.raises(bridge.BridgeError, match=r"the reference: .*got \[3, 16, 20\]"):
        diagnose(seeing, film(2), refilmed(lambda f: f.transpose(0, 3, 1, 2)))
