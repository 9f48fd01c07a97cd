"""Directing agents while the game runs."""

import pytest

from tests.conformance.peer import X
from tests.conformance.served import MASKED, MIXED, RECURRENT
from tests.godot.cases import declared_actions
from tests.godot.game import COMPILED, DISABLED, INHERIT, assert_trainers_action, said, situation

pytestmark = pytest.mark.godot

OK, INVALID_PARAMETER = 0, 31


def test_an_agent_takes_another_policy_and_comes_back_afresh(game, play):
    play(RECURRENT)
    game.add("b")
    for t in range(6):
        case, own = (MIXED, t) if t in (2, 3) else (RECURRENT, t % 4)
        if t in (2, 4):
            game.direct("set_policy", "a", MIXED.name if t == 2 else "")
        tick = game.tick(a=situation(case, own) | {"done": False}, b=situation(RECURRENT, t))
        assert_trainers_action(tick.action("a"), case, own)
        assert_trainers_action(tick.action("b"), RECURRENT, t)


def test_giving_an_agent_the_policy_that_it_has_keeps_its_memory(game, echo):
    echo(policy_name="echo")
    game.tick(2)
    game.direct("set_policy", "a", "echo")
    assert said(game.tick()) == [12]


def test_a_changed_path_takes_effect_and_the_latest_choice_counts(game, compiled):
    paths = {case: str(compiled(case)) for case in (MIXED, RECURRENT)}

    def assert_plays(case, agent=None, **settings):
        tick = game.tick(a=situation(case, 0) | (agent or {}), Bridge=settings)
        assert_trainers_action(tick.action(), case, 0)

    game.start(model_path=paths[MIXED], runtime=COMPILED)
    game.add("a", "controller")
    assert_plays(MIXED)
    assert_plays(RECURRENT, model_path=paths[RECURRENT])
    assert_plays(MIXED, {"onnx_model_path": paths[MIXED]})
    game.direct("set_policy", "a", paths[RECURRENT])
    assert_plays(RECURRENT)
    assert_plays(MIXED, {"onnx_model_path": ""}, model_path=paths[MIXED])


def test_a_changed_policy_name_takes_effect(game, play):
    play(MIXED)
    game.add("without a name", "sharer", obs=MIXED.part("obs", 0)["obs"])
    game.tick()
    tick = game.tick(a=situation(MASKED, 0) | {"policy_name": MASKED.name})
    assert_trainers_action(tick.action(), MASKED, 0)


def test_saved_memory_carries_an_episode_on_in_a_new_game(game, play):
    play(RECURRENT)
    assert game.direct("get_memory", "a") == []
    game.assert_replays(RECURRENT, slice(3))
    saved = game.direct("get_memory", "a")
    game.stop()
    play(RECURRENT)
    assert game.direct("set_memory", "a", saved) == OK
    assert game.direct("get_memory", "a") == saved
    game.assert_replays(RECURRENT, slice(3, 6))


@pytest.mark.parametrize("pipelined", [False, True])
def test_memory_is_written_or_cleared_for_one_agent_alone(game, echo, pipelined):
    echo(pipelined=pipelined)
    for name in "bc":
        game.add(name, obs={X: [10, 10]})
    game.tick(2 + pipelined)
    assert game.direct("get_memory", "b") == [2]
    game.direct("set_memory", "b", [70])
    game.direct("set_memory", "c")
    game.tick(int(pipelined))  # What was asked before still lands.
    tick = game.tick(2)
    assert [said(tick, name)[-1] for name in "abc"] == [13 + pipelined, 81, 11]


@pytest.mark.parametrize(
    ("memory", "message"), [([1, 2], "expected 1 numbers for 'echo', got 2"), ([None], "got NaN")]
)
def test_memory_that_does_not_fit_is_refused_and_the_old_kept(game, echo, memory, message):
    echo()
    game.tick()
    assert game.direct("set_memory", "a", memory) == INVALID_PARAMETER
    assert said(game.tick()) == [11]
    (error,) = game.complaints
    assert message in error


def test_early_memory_that_does_not_fit_is_refused_when_the_policy_is_known(game, echo):
    echo()
    game.direct("set_memory", "a", [1, 2])
    assert said(game.tick()) == [10]
    (error,) = game.complaints
    assert "expected 1 numbers for 'echo', got 2" in error


@pytest.mark.parametrize("pipelined", [False, True])
@pytest.mark.parametrize("how", ["paused", "disabled"])
def test_a_resting_agent_is_left_alone_and_keeps_its_memory(game, echo, how, pipelined):
    def rest(is_resting):
        if how == "paused":
            game.direct("set_paused", "a", is_resting)
            assert game.direct("is_paused", "a") is is_resting
        else:
            game.tick(0, a={"process_mode": DISABLED if is_resting else INHERIT})

    echo(pipelined=pipelined)
    game.add("b", obs={X: [10, 10]})
    game.tick(1 + pipelined)
    rest(True)
    tick = game.tick(3)
    assert (said(tick, "a"), said(tick, "b")) == ([], [11, 12, 13])
    rest(False)
    assert said(game.tick(2 + pipelined)) == [11, 12]


def test_a_disabled_agent_takes_no_fallback_either(game):
    game.start(model_path="res://absent.onnx")
    game.add("a", "controller", action_space=declared_actions(MIXED), process_mode=DISABLED)
    tick = game.tick(2)
    assert (tick.actions["a"], tick.events) == ([], [])


def test_paused_agents_take_turns_when_asked(game, echo):
    echo(pipelined=True)
    game.add("b", obs={X: [20, 20]})
    for name in "ab":
        game.direct("set_paused", name, True)
    assert [game.direct("decide_now", name) for name in "aba"] == [True] * 3
    tick = game.tick(3)
    assert (said(tick, "a"), said(tick, "b")) == ([10, 11], [20])


def test_a_policy_whose_agents_are_all_paused_is_not_called_mistimed(game, compiled):
    game.start(model_path=str(compiled(MIXED)), runtime=COMPILED, decision_period=0)
    game.add("a", **situation(MIXED, 0))
    game.direct("set_paused", "a", True)
    assert (game.tick(2).actions, game.complaints) == ({"a": []}, [])


def test_deciding_now_leaves_the_period_as_it_was(game, echo):
    echo(decision_period=4)
    game.tick(2)
    game.direct("decide_now", "a")
    assert [said(game.tick()) for _ in range(3)] == [[11], [], [12]]


def test_deciding_now_says_when_the_agent_fell_back(game, echo):
    echo()
    game.tick(0, a={"obs": {}})
    assert game.direct("decide_now", "a") is False
    assert game.tick(0).codes == ["bad_observation"]


def test_agents_that_pass_the_turn_as_they_act_move_once_a_tick(game, server):
    game.start(address=server.address, policy_name=MIXED.name, decision_period=4)
    for name, other in ("ab", "ba"):
        game.add(name, "sharer", obs=MIXED.part("obs", 0)["obs"], next=other)
        game.direct("set_paused", name, True)
    game.direct("decide_now", "a")
    game.tick(0)
    moves = [[name for name, got in game.tick().actions.items() if got] for _ in range(3)]
    assert moves == [["b"], ["a"], ["b"]]


@pytest.mark.parametrize("is_on", [True, False])
def test_a_held_choice_that_becomes_masked_asks_for_a_new_decision(game, play, is_on):
    def gears(mask):
        return [action["gear"] for action in game.tick(a={"masks": {"gear": mask}}).actions["a"]]

    play(MIXED, decision_period=4, decide_when_masked=is_on)
    game.add("b", obs=MIXED.part("obs", 0))
    assert gears([0, 1, 0]) == [1]
    assert gears([1, 1, 0]) == []
    assert gears([0, 0, 1]) == ([2] if is_on else [])
    assert game.tick().actions == {"a": [], "b": []}
    assert gears([1, 0, 0]) == [0]
