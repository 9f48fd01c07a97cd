"""Agents that decide in one request, and must not affect one another.

Each test runs twice: with the add-on's own loops over a crowd, and with an extension's.
"""

import contextlib
import json

import numpy as np
import psutil
import pytest

import bridge
from bridge.assets import asset_path
from bridge.compiler.native import build_extension, install
from bridge.compiler.native_platforms import platforms_named
from bridge.compiler.unit import make_unit
from tests.conformance.peer import X, Y
from tests.conformance.served import MASKED, MIXED, RECURRENT, episode_starts
from tests.godot.cases import SWITCHES, declared_actions
from tests.godot.game import (
    DISABLED,
    HASTY_MSEC,
    INHERIT,
    PATIENT_MSEC,
    assert_trainers_action,
    said,
    situation,
)
from tests.support.servers import wait_until
from tests.support.tools import require_program

pytestmark = pytest.mark.godot


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    """That of a policy which no test here plays."""
    require_program("cc")
    folder = tmp_path_factory.mktemp("extension")
    unit = make_unit(bridge.load(asset_path("sample_models/discrete.onnx")), "other")
    install([build_extension(unit, folder, platforms_named([]))], folder)
    return next(folder.glob("*.gdextension"))


@pytest.fixture(autouse=True, params=["script", "native"])
def loops(request, game):
    with contextlib.ExitStack() as stack:
        if request.param == "native":
            stack.enter_context(game.extension(request.getfixturevalue("extension")))
        yield request.param


def spoilt(case, value):
    (obs,) = case.part("obs", 0).values()
    return {"obs": {"obs": [0, 0, value, *obs[3:].tolist()]}}


@pytest.fixture
def sharers(game, server):
    """Start the game with three agents, each at its own step of the trace."""

    def sharers(**properties):
        game.start(address=server.address, policy_name=MIXED.name)
        for t, name in enumerate("abc"):
            game.add(name, "sharer", obs=MIXED.part("obs", t)["obs"], **properties)

    return sharers


@pytest.mark.parametrize("is_packed", [True, False])
def test_agents_may_share_one_buffer(game, sharers, is_packed):
    sharers(is_packed=is_packed)
    tick = game.tick()
    for t, name in enumerate("abc"):
        assert_trainers_action(tick.action(name), MIXED, t)


def test_an_action_may_free_an_agent_that_has_yet_to_act(game, sharers):
    sharers()
    for tick in (game.tick(a={"victim": "b"}), game.tick()):
        assert list(tick.actions) == ["a", "c"]
        assert_trainers_action(tick.action("c"), MIXED, 2)


@pytest.mark.parametrize("pipelined", [False, True])
@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (1e39, "infinity"), (-1e39, "infinity")]
)
def test_only_the_agent_with_a_bad_value_falls_back(game, play, pipelined, value, word):
    play(MIXED, pipelined=pipelined)
    game.add("b", **spoilt(MIXED, value))
    game.add("c", obs=MIXED.part("obs", 1))
    tick = game.tick(3 + pipelined)
    assert [(e["agents"], e["code"]) for e in tick.fallbacks] == [(["b"], "bad_observation")] * 3
    for name, t in (("a", 0), ("c", 1)):
        assert len(tick.actions[name]) == 3
        for action in tick.actions[name]:
            assert_trainers_action(action, MIXED, t)
    (error,) = (each for each in game.complaints if "Decision Period" not in each)
    assert f"/root/Game/b: observation 'obs': expected finite numbers, got {word} at" in error


@pytest.mark.parametrize(("stray", "word"), [("1", "a String"), ({}, "a Dictionary")])
def test_an_entry_that_is_no_number_is_refused_even_after_clean_decisions(game, echo, stray, word):
    echo()
    game.add("b", obs={X: [10, 10]})  # A lone agent never goes through an extension's loops.
    assert said(game.tick(2)) == [10, 11]
    (event,) = game.tick(a={"obs": {X: [10, stray]}}).fallbacks
    assert f"expected numbers, got {word}" in event["message"]


def test_every_form_of_numbers_is_read_and_each_stray_costs_only_its_agent(game, peer, loops):
    key = json.dumps(X, ensure_ascii=False)
    read = {
        "[1.5, -2]": [1.5, -2],
        "[true, 0.25]": [1, 0.25],
        "[3, false]": [3, 0],
        "Array[int]([4, 5])": [4, 5],
        "[6.0, [7.0]]": [6, 7],
        "[Vector2(8, 9)]": [8, 9],
        "PackedFloat32Array(10, 11)": [10, 11],
        "PackedFloat64Array(12, 13)": [12, 13],
        f"{{{key}: [14.0, 15.0]}}": [14, 15],
        f"{{&{key}: PackedFloat32Array(16, 17)}}": [16, 17],
    }
    strays = ["[1.0, null]", '[1.0, "2"]', "[1.0]", "PackedFloat32Array(1, 2, 3)", '{"y": [1, 2]}']
    strays += ["[]", "null"]
    game.start(address=peer.address)
    # Strays lie between the others, so that a row which one left half written would show.
    literals = [each for pair in zip(read, strays * 2, strict=False) for each in pair]
    for index, literal in enumerate(literals):
        game.add(f"n{index}", "reciter", literal=literal)
    game.add("last", "reciter", literal="[18.0, 19.0]", is_read_only=True)
    tick = game.tick()
    names = list(tick.actions)
    assert [tick.action(name)[Y] for name in names[::2]] == [*read.values(), [18, 19]]
    assert [(e["agents"], e["code"]) for e in tick.fallbacks] == [(names[1::2], "bad_observation")]
    assert f"/root/Game/n1: observation '{X}': expected numbers" in tick.fallbacks[0]["message"]
    is_native = [file == "native_loops.gd" for file in game.get("last", "callers")]
    assert is_native == [loops == "native"] * 2


@pytest.mark.filterwarnings("ignore:masks")
@pytest.mark.parametrize("case", [MIXED, MASKED, SWITCHES], ids=str)
def test_each_kind_of_action_arrives_in_its_own_type(game, server, case):
    game.start(address=server.address, policy_name=case.name)
    for t, name in enumerate("ab"):
        obs = {key: np.ravel(values).tolist() for key, values in case.part("obs", t).items()}
        game.add(name, "reciter", literal=json.dumps(obs))
    tick, policy = game.tick(), case.load()
    for t, name in enumerate("ab"):
        for key, expected in policy.act(case.part("obs", t)).items():
            got = np.array(tick.action(name)[key])
            np.testing.assert_allclose(got, expected, atol=1e-5)
            assert (got.shape, got.dtype.kind) == (
                np.shape(expected),
                np.array(expected).dtype.kind,
            )


def test_a_set_action_that_cannot_be_called_is_reported(game, peer):
    game.start(address=peer.address)
    game.add("a", "reciter", literal="[10, 10]")
    game.add("b", "misfit")
    assert said(game.tick()) == [10]
    (error,) = game.take_complaints()
    assert "'set_action'" in error


def test_an_agent_that_is_freed_while_it_observes_is_asked_nothing_more(game, peer):
    game.start(address=peer.address)
    game.add("a", "reciter", literal="[10, 10]")
    game.add("b", "vanisher")
    tick = game.tick()
    assert (said(tick), list(tick.actions), tick.fallbacks) == ([10], ["a"], [])


def test_a_large_crowd_that_decides_in_halves_acts_and_falls_back_as_one(game, models):
    """Agents 0 to 199 are the first half. The even ones run a step ahead of the odd ones."""

    def tick(t, **changes):
        steps = {str(n): {"obs": obs[t + 1 - n % 2]} for n in range(401)}
        return game.tick(**(steps | changes))

    def assert_plays(tick, t):
        assert [len(got) for got in tick.actions.values()] == [1] * 401
        for n in (0, 1, 198, 199, 200, 201, 399, 400):
            for name, expected in actions[n % 2][t].items():
                np.testing.assert_allclose(tick.action(str(n))[name], expected, atol=1e-5)

    obs = [RECURRENT.part("obs", t)["obs"] for t in range(5)]
    agents = [RECURRENT.load().agent() for _ in range(2)]
    actions = [[agents[odd].act({"obs": o}) for o in obs[1 - odd :]] for odd in range(2)]
    game.start(*((str(n), "sharer", {}) for n in range(401)), model_path=str(models[RECURRENT]))
    assert_plays(tick(0), 0)
    nan = {"obs": [np.nan] * len(obs[0])}
    spoiled = tick(1, **{"5": nan, "305": nan})
    assert [(e["agents"], e["code"]) for e in spoiled.fallbacks] == [
        (["5", "305"], "bad_observation")
    ]
    assert_plays(spoiled, 1)
    children = psutil.Process(game.pid).children()
    (server,) = (c for c in children if "serve" in c.as_dict(["cmdline"], "")["cmdline"])
    server.suspend()
    wait_until(lambda: server.status() == psutil.STATUS_STOPPED)
    held = tick(2, Bridge={"deadline_msec": HASTY_MSEC})
    server.resume()
    assert [(len(e["agents"]), e["code"]) for e in held.fallbacks] == [(401, "timeout")]
    assert_plays(held, 1)
    assert_plays(game.tick_until_answered(Bridge={"deadline_msec": PATIENT_MSEC}), 2)


def test_an_agent_keeps_its_action_and_its_memory_while_it_is_left_out(game, play):
    assert not episode_starts(RECURRENT)[1:6].any()
    play(RECURRENT)
    game.add("b")
    for t, own in enumerate([0, 1, None, None, 2, 3]):
        mine = spoilt(RECURRENT, np.nan) if own is None else situation(RECURRENT, own)
        tick = game.tick(a=mine, b=situation(RECURRENT, t))
        assert_trainers_action(tick.action("a"), RECURRENT, 1 if own is None else own)
        assert_trainers_action(tick.action("b"), RECURRENT, t)


def test_one_controllers_done_clears_only_its_own_memory(game, server):
    game.start(address=server.address, policy_name=RECURRENT.name)
    for name in "ab":
        game.add(name, "controller", action_space=declared_actions(RECURRENT))
    for t, own in enumerate([0, 1, 2, 0, 1, 2]):
        tick = game.tick(a=situation(RECURRENT, own), b=situation(RECURRENT, t))
        assert_trainers_action(tick.action("a"), RECURRENT, own)
        assert_trainers_action(tick.action("b"), RECURRENT, t)
        assert game.get("a", "done") is False


def test_a_controller_and_a_plain_agent_each_get_their_own_form(game, sharers):
    sharers()
    game.add("d", "controller", action_space=declared_actions(MIXED), **situation(MIXED, 0))
    tick = game.tick()
    assert [type(tick.action(name)["gear"]) for name in "ad"] == [int, float]
    assert_trainers_action(tick.action("d"), MIXED, 0)
    assert game.get("d", "done") is False


def test_each_agent_gets_its_own_row_of_a_long_action(game, peer):
    peer.size = 600  # Two rows of it are sent as a part of their own.
    game.start(address=peer.address)
    rows = {"a": list(range(600)), "b": list(range(600, 1200))}
    for name, row in rows.items():
        game.add(name, obs={X: row})
    tick = game.tick()
    assert {name: tick.action(name)[Y] for name in rows} == rows


def test_an_answer_under_way_is_not_given_to_an_agent_that_left_and_came_back(game, echo):
    echo(pipelined=True)
    assert said(game.tick(3)) == [10, 11]
    game.direct("set_policy", "a", "other")
    game.direct("set_policy", "a", "")
    assert said(game.tick(3)) == [10, 11]


def test_agents_may_be_left_out_by_turns(game, echo):
    echo()
    game.add("b", obs={X: [20, 20]})
    assert said(game.tick(a={"process_mode": DISABLED}), "b") == [20]
    tick = game.tick(a={"process_mode": INHERIT}, b={"process_mode": DISABLED})
    assert (said(tick, "a"), said(tick, "b")) == ([10], [])


def test_an_action_may_take_an_agent_of_another_policy_out_of_the_scene(game, sharers):
    sharers()
    game.direct("set_policy", "b", RECURRENT.name)
    tick = game.tick(a={"victim": "b", "only_unparents": True})
    assert (list(tick.actions), tick.fallbacks) == (["a", "c"], [])
    assert not any("is_inside_tree" in each for each in game.complaints)


@pytest.mark.parametrize("pipelined", [False, True])
def test_spread_agents_share_the_period_evenly_and_keep_their_turns(game, echo, peer, pipelined):
    def acting(ticks):
        return ["".join(n for n, got in game.tick().actions.items() if got) for _ in range(ticks)]

    echo(decision_period=3, spread_decisions=True, pipelined=pipelined)
    for name in "bcdefg":
        game.add(name, obs={X: [10, 10]})
    game.tick(int(pipelined))
    assert acting(6) == ["adg", "be", "cf"] * 2
    game.remove("b")
    game.remove("e")
    game.add("h", obs={X: [10, 10]})
    assert acting(3) == ["adg", "h", "cf"]
    tick = game.tick(3)
    assert [said(tick, name) for name in "afh"] == [[13], [13], [11]]
    wait_until(lambda: len(peer.steps) == 12 + pipelined, "one request a tick")
