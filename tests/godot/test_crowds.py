"""Agents that decide in one request, and must not affect one another."""

import numpy as np
import pytest

from tests.conformance.peer import X, Y
from tests.conformance.served import MIXED, RECURRENT, episode_starts
from tests.godot.cases import declared_actions
from tests.godot.game import DISABLED, INHERIT, assert_trainers_action, said, situation
from tests.support.servers import wait_until

pytestmark = pytest.mark.godot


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
    assert said(game.tick(2)) == [10, 11]
    (event,) = game.tick(a={"obs": {X: [10, stray]}}).fallbacks
    assert f"expected numbers, got {word}" in event["message"]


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
