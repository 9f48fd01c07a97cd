"""Faults planted in running games, and healthy games that differ fairly from their reference."""

import pickle
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import bridge
from bridge.drift import diagnose
from bridge.drift.misfit import Dynamics
from bridge.spec import Box
from bridge.traces import Trace
from tests.drift.drones import changed, fly, moved, save_policy

SAMPLES = Path(__file__).parents[2] / "sample_models"


@pytest.fixture(autouse=True, scope="module")
def each_reference_is_learnt_once():
    """Learning takes half of a diagnosis, and most tests here have the same reference."""
    learnt = {}

    def dynamics(*arguments):
        if (key := pickle.dumps(arguments)) not in learnt:
            learnt[key] = Dynamics(*arguments)
        return learnt[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bridge.drift.judging.Dynamics", dynamics)
        yield


def fields(name, *indices):
    return [f"{name}[{index}]" for index in indices or range(3)]


@pytest.mark.parametrize(
    ("game", "cause", "blamed", "details"),
    [
        (
            {"observe": changed(9, 180 / np.pi)},
            "scale",
            ["turret[0]"],
            {"unit": "degrees for radians"},
        ),
        (
            {"observe": changed(4, 0.6)},
            "scale",
            ["velocity[1]"],
            {"factor": pytest.approx(0.6, 0.02), "unit": None},
        ),
        (
            {"observe": changed([0, 1, 2, 3, 4, 5], 100)},
            "scale",
            fields("position") + fields("velocity"),
            {"factor": pytest.approx(100, 0.1)},
        ),
        (
            {"observe": changed(3, offset=0.7)},
            "offset",
            ["velocity[0]"],
            {"offset": pytest.approx(0.7, 0.05)},
        ),
        (
            {"observe": changed(2, offset=-2)},
            "offset",
            ["position[2]"],
            {"labels": {"position[2]": "<up>"}},
        ),
        ({"observe": changed(5, -1)}, "sign", ["velocity[2]"], {}),
        ({"observe": changed(10, 0)}, "stuck", ["turret[1]"], {}),
        ({"observe": changed(7, 0, 1.5)}, "stuck", ["goal[1]"], {}),
        ({"observe": moved([1, 10], [10, 1])}, "order", ["position[1]", "turret[1]"], {}),
        (
            {"observe": moved([3, 4, 5], [4, 5, 3])},
            "order",
            fields("velocity"),
            {"sent_as": dict(zip(fields("velocity"), fields("velocity", 2, 0, 1), strict=True))},
        ),
        (
            {"observe": moved([0, 1, 2, 3, 4, 5], [3, 4, 5, 0, 1, 2])},
            "order",
            fields("position") + fields("velocity"),
            {},
        ),
        ({"ticks": 8}, "period", [], {"factor": pytest.approx(2, 0.1)}),
        ({"ticks": 5}, "period", [], {"factor": pytest.approx(1.25, 0.1)}),
        ({"ticks": 1}, "period", [], {"factor": pytest.approx(0.25, 0.1)}),
        ({"apply": moved([0, 2], [2, 0])}, "action_order", fields("thrust", 0, 2), {}),
        ({"apply": moved([0, 1, 2], [1, 2, 0])}, "action_order", fields("thrust"), {}),
        ({"apply": changed(3, -1, 2)}, "action_order", ["turn[0]"], {}),
        ({"apply": changed(1, -1)}, "action_sign", ["thrust[1]"], {}),
        ({"apply": changed(4, -1, 1)}, "action_sign", ["brake[0]"], {}),
    ],
)
def test_a_planted_fault_is_named(drone, healthy, game, cause, blamed, details):
    found = diagnose(drone, fly(**game), healthy).to_document()
    assert (found["ok"], found["cause"], found["fields"]) == (False, cause, blamed)
    assert {key: found[key] for key in details} == details


@pytest.mark.parametrize(
    "game",
    [
        pytest.param({}, id="other seeds"),
        pytest.param({"steps": 100}, id="a short trace"),
        pytest.param({"gain": 0.2, "noise": 0}, id="a timid checkpoint"),
        pytest.param({"gain": -0.5}, id="a checkpoint that flees"),
        pytest.param({"noise": 5}, id="random play"),
        pytest.param({"home": np.array([5, -3, 1])}, id="another level"),
    ],
)
def test_a_healthy_game_raises_no_alarm(drone, healthy, game):
    found = diagnose(drone, fly(**game), healthy)
    assert found.ok, found.lines
    assert (found.to_document()["cause"], found.to_document()["fields"]) == (None, [])


def test_traces_need_no_resets(drone, healthy):
    reference = replace(healthy, reset=None)
    assert diagnose(drone, replace(fly(), reset=None), reference).ok
    found = diagnose(drone, replace(fly(observe=changed(3, 3)), reset=None), reference)
    assert (found.finding.cause, found.to_document()["fields"]) == ("scale", ["velocity[0]"])
    assert "an offset may not show" in " ".join(found.notes)


def test_what_no_fault_explains_is_unknown(drone, healthy):
    def noise_for_the_spin(rows):
        rows[:, 10] = random.normal(0, 0.3, len(rows))
        return rows

    random = np.random.default_rng(0)
    found = diagnose(drone, fly(observe=noise_for_the_spin), healthy).to_document()
    assert found["cause"] == "unknown"
    assert set(found["fields"]) <= {"turret[0]", "turret[1]"}
    found = diagnose(drone, fly(mass=3, noise=0.4), healthy).to_document()
    assert found["cause"] == "unknown"
    assert set(found["fields"]) & set(fields("velocity"))


def test_two_causes_that_fit_are_both_listed(tmp_path):
    # With one number that one action moves, nothing tells which of the two is negated.
    def walk(seed, sign):
        thrust = np.random.default_rng(seed).uniform(-1, 1, (600, 3))
        speed = np.convolve(thrust[:, 0], 0.8 ** np.arange(40))[:599]
        actions = {"thrust": thrust, "turn": np.zeros(600), "brake": np.zeros(600)}
        return Trace({"speed": sign * np.append(0, speed)[:, None]}, actions)

    policy = bridge.load(save_policy(tmp_path / "one.onnx", {"speed": Box((1,))}))
    found = diagnose(policy, walk(1, -1), walk(2, 1)).to_document()
    listed = [(each["cause"], each["fields"]) for each in (found, *found["alternatives"][:1])]
    assert sorted(listed) == [("action_sign", ["thrust[0]"]), ("sign", ["speed[0]"])]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda rows: np.insert(rows, 4, 0.5, axis=1), "13 numbers.*extra one is at obs[4]"),
        (lambda rows: np.delete(rows, 4, axis=1), "11 numbers.*leaves out obs[4]"),
        (lambda rows: np.insert(rows, 4, 0.5, axis=1)[:, :12], "inserts a number before obs[4]"),
        (lambda rows: np.pad(np.delete(rows, 4, axis=1), [(0, 0), (0, 1)]), "leaves out obs[4]"),
    ],
)
def test_an_inserted_or_dropped_number_is_placed(tmp_path, healthy, edit, words):
    def joined(trace, edit=np.asarray):
        return replace(trace, observations={"obs": edit(np.hstack([*trace.observations.values()]))})

    policy = bridge.load(save_policy(tmp_path / "flat.onnx", {"obs": Box((12,))}))
    found = diagnose(policy, joined(fly(), edit), joined(healthy)).finding
    assert found.cause == "order"
    assert all(part in found.explanation for part in words.split(".*")), found.explanation


def test_the_applied_actions_come_before_the_recorded_ones(drone, healthy):
    answers = {name: np.zeros_like(rows) for name, rows in healthy.actions.items()}
    reference = replace(healthy, actions=answers, applied=healthy.actions)
    found = diagnose(drone, fly(apply=changed(1, -1)), reference).to_document()
    assert (found["cause"], found["fields"]) == ("action_sign", ["thrust[1]"])


def play_cartpole(policy, steps, seed, *, factors=1.0, explores=False):
    game, rows, done = gymnasium.make("CartPole-v1", max_episode_steps=100), [], True
    for step in range(steps):
        if fresh := done:
            observation, _ = game.reset(seed=seed + step)
        seen = np.float32(observation * factors)
        action = policy.act({"obs": seen}, seed=step if explores else None)["action"]
        rows.append((seen, action, fresh))
        observation, _, *ends, _ = game.step(action)
        done = any(ends)
    seen, actions, reset = map(np.array, zip(*rows, strict=True))
    return Trace({"obs": seen}, {"action": actions}, reset=reset)


def test_a_trained_policy_in_its_own_environment():
    policy = bridge.load(SAMPLES / "discrete.onnx")
    reference = play_cartpole(policy, 1500, 0, explores=True)
    assert diagnose(policy, play_cartpole(policy, 500, 5000), reference).ok
    faulty = play_cartpole(policy, 500, 5000, factors=np.array([1, 1, 180 / np.pi, 1]))
    assert "obs[2] times 57.3: degrees for radians" in diagnose(policy, faulty, reference).lines[1]
