"""One scene for training and playing, with Godot RL Agents' Sync node in it."""

import pytest

from tests.conformance.served import MIXED
from tests.godot.cases import declared_actions
from tests.godot.game import COMPILED, assert_trainers_action, situation

pytestmark = pytest.mark.godot

HUMAN, TRAINING, ONNX_INFERENCE = range(3)
AGENT = ("a", "controller", {"action_space": declared_actions(MIXED), **situation(MIXED, 0)})


@pytest.fixture
def start(game, server):
    def start(**sync):
        settings = {"address": server.address, "policy_name": MIXED.name, "decision_period": 0}
        game.start(AGENT, ("Sync", "sync", {"action_repeat": 3, "speed_up": 8, **sync}), **settings)

    return start


def test_the_node_stands_back_while_sync_trains(game, start):
    start(control_mode=TRAINING, has_trainer=True)
    tick = game.tick(16, a={"done": True})
    assert (tick.actions["a"], tick.events) == ([], [])
    assert game.get("a", "done") is True, "the trainer must see the episode's end"
    assert game.get("Sync", "ticks") == 16
    assert game.pace() == [480, 8]


@pytest.mark.parametrize("mode", [TRAINING, ONNX_INFERENCE])
def test_with_no_trainer_the_node_takes_over_with_syncs_action_repeat(game, start, mode):
    start(control_mode=mode)
    actions = [game.tick().actions["a"] for _ in range(7)]
    assert [len(each) for each in actions] == [1, 0, 0, 1, 0, 0, 1]
    assert_trainers_action(actions[0][0], MIXED, 0)
    assert (game.get("Sync", "ticks"), game.get("Sync", "control_mode")) == (0, mode)
    assert game.pace() == [60, 1]
    assert "ERROR" not in game.log


def test_sync_does_not_start_where_no_controller_is_set_to_train(game, server):
    name, script, properties = AGENT
    frozen = (name, script, properties | {"control_mode": 3})
    game.start(("Sync", "sync", {}), frozen, address=server.address, policy_name=MIXED.name)
    assert_trainers_action(game.tick().action(), MIXED, 0)
    assert game.get("Sync", "initialized") is False


@pytest.mark.parametrize(("present", "spawned", "trains"), [([], 3, False), ([3], 2, True)])
def test_controllers_that_come_after_sync_is_ready_count_too(game, present, spawned, trains):
    others = [("a", "controller", {"control_mode": mode}) for mode in present]
    sync = ("Sync", "sync", {"has_trainer": True})
    game.start(*others, sync, ("Spawner", "spawner", {"spawned_mode": spawned}))
    assert game.get("Sync", "connected") is trains


def test_a_human_plays_where_sync_says_so(game, start):
    start(control_mode=HUMAN)
    assert game.tick(4, a={"done": True}).actions["a"] == []
    assert [game.get("a", member) for member in ("heuristic", "done")] == ["human", False]


def test_syncs_model_serves_where_the_node_names_none(game, compiled):
    sync = {"control_mode": ONNX_INFERENCE, "onnx_model_path": str(compiled(MIXED))}
    game.start(("Sync", "sync", sync), AGENT, runtime=COMPILED)
    assert_trainers_action(game.tick().action(), MIXED, 0)


def test_the_nodes_own_model_and_period_come_before_syncs(game, compiled):
    sync = {"control_mode": ONNX_INFERENCE, "onnx_model_path": "absent.onnx", "action_repeat": 3}
    own = {"model_path": str(compiled(MIXED)), "decision_period": 4}
    game.start(("Sync", "sync", sync), AGENT, runtime=COMPILED, **own)
    tick = game.tick(8)
    assert (len(tick.actions["a"]), tick.fallbacks) == (2, [])
