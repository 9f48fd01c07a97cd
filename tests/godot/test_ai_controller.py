"""Scripts written for Godot RL Agents, and the servers that the node starts for them."""

import json
import shutil

import onnx
import psutil
import pytest

from bridge.assets import asset_path
from tests.conformance.served import MIXED, RECURRENT
from tests.godot.cases import declared_actions
from tests.godot.game import (
    DECLARED,
    SORTED,
    assert_trainers_action,
    is_alive,
    situation,
)
from tests.support.corpus import Case
from tests.support.servers import wait_until

pytestmark = pytest.mark.godot

HUMAN, ONNX_INFERENCE = 1, 3


@pytest.fixture
def bare(project, request):
    """Copy a case's model into the project, alone, and return its path there."""

    def bare(case):
        model = project / request.node.name[:60] / "my model=v1.5.onnx"
        model.parent.mkdir()
        shutil.copy(case.model, model)
        return model, "res://" + model.relative_to(project).as_posix()

    return bare


def add_controller(game, case, name="a", **properties):
    properties = {"action_space": declared_actions(case), "obs": case.part("obs", 0), **properties}
    game.add(name, "controller", **properties)


def running_children(pid):
    return [child for child in psutil.Process(pid).children() if is_alive(child)]


def test_a_bare_model_gets_its_sidecar_and_the_script_the_trainers_actions(game, bare):
    case = Case("godot-sb3-mixed-binary")
    model, path = bare(case)
    game.start(model_path=path, key_order=DECLARED, decision_period=0)
    add_controller(game, case)
    first = game.tick().action()  # The game waits for the sidecar and the server.
    assert_trainers_action(first, case, 0)
    assert type(first["jump"]) is float, "training delivered choices as floats"
    for t in range(1, 64):
        assert_trainers_action(game.tick(8, a=situation(case, t)).action(), case, t)
    sidecar = json.loads(model.with_suffix(".bridge.json").read_text())
    assert [action["name"] for action in sidecar["actions"]] == ["turn", "jump", "move", "fire"]
    assert sidecar["decision_period"] == 8
    assert sidecar["assumptions"]
    assert all(assumption in game.log for assumption in sidecar["assumptions"])
    assert game.get("a", "control_mode") == ONNX_INFERENCE
    model.with_suffix(".bridge.json").write_text(json.dumps({**sidecar, "decision_period": 2}))
    wait_until(lambda: game.tick(8).events, "the edited sidecar to be served")
    assert len(game.tick(80).actions["a"]) > 35
    assert game.complaints == []


def test_differing_key_orders_are_asked_about_and_the_answer_obeyed(game, bare):
    case = Case("godot-rllib-two-obs")
    # The trained order is move, jump; these names make it the sorted one, not the declared one.
    heads = declared_actions(case)
    declared = {"z_jump": heads["jump"], "a_move": heads["move"]}
    spaces = {"rays": {"size": [5], "space": "box"}, "body": {"size": [3], "space": "box"}}
    model, path = bare(case)

    def first_tick(**settings):
        game.start(model_path=path, **settings)
        add_controller(game, case, action_space=declared, obs_space=spaces)
        tick = game.tick(until_acting=True)
        game.stop()
        return tick

    assert "Set Key Order" in first_tick().fallbacks[0]["message"]
    misspelt = first_tick(action_order=["a_move", "jump"]).fallbacks[0]["message"]
    assert "Action Order: expected all of 'z_jump', 'a_move', got 'a_move', 'jump'" in misspelt
    assert list(model.parent.iterdir()) == [model]
    action = first_tick(key_order=SORTED).action()
    assert_trainers_action({"move": action["a_move"], "jump": action["z_jump"]}, case, 0)


def test_any_order_a_path_from_windows_and_a_switch_of_size_one_are_taken(game, bare):
    case = Case("godot-sb3-mixed-binary")
    heads = declared_actions(case) | {"jump": {"size": 1, "action_type": "discrete"}}
    declared = {name: heads[name] for name in ("move", "turn", "jump", "fire")}
    windows_path = bare(case)[1].removeprefix("res://").replace("/", "\\")
    game.start(action_order=["other", *heads], key_order=SORTED, wait_for_server=False)
    add_controller(game, case, action_space=declared, onnx_model_path=windows_path)
    assert game.tick().actions["a"] == [], "the game is not held"
    game.assert_replays(case, slice(16))
    assert game.complaints == []


def test_a_wrong_observation_size_on_the_first_run_gives_one_error_and_no_sidecar(game, bare):
    case = Case("godot-cleanrl-pqn")
    model, path = bare(case)
    game.start(model_path=path)
    add_controller(game, case, obs={"obs": [0.0] * 11})
    game.tick(until_acting=True)
    assert game.tick(10).actions["a"] == [{"direction": 0}] * 10
    (error,) = game.complaints
    assert all(part in error for part in ("get_obs_space()", "6]", "[11]"))
    assert list(model.parent.iterdir()) == [model]


def test_a_model_that_holds_its_own_sidecar_is_served_as_it_is(game, project):
    shutil.copy(asset_path("engine_adapters/godot/demo/lander.onnx"), project)
    heads = {"steer": 3, "engine": 2}
    declared = {name: {"size": size, "action_type": "discrete"} for name, size in heads.items()}
    game.start(model_path="res://lander.onnx", decision_period=0)
    game.add("a", "controller", action_space=declared, obs={"obs": [0.0] * 5})
    assert game.tick(until_acting=True).events == [{"loaded": "lander"}]
    assert not (project / "lander.bridge.json").exists()


def test_other_metadata_is_not_taken_for_a_sidecar(game, bare):
    case = Case("godot-cleanrl-pqn")
    model, path = bare(case)
    graph = onnx.load(model)
    notes = {"policy_bridge.sidecar_notes": "embedded", "note": "policy_bridge.sidecar"}
    onnx.helper.set_model_props(graph, notes)
    onnx.save(graph, model)
    game.start(model_path=path)
    add_controller(game, case)
    assert_trainers_action(game.tick(until_acting=True).action(), case, 0)
    assert model.with_suffix(".bridge.json").exists()


CHANGES = {
    "renamed": ({"brake": {"size": 2, "action_type": "discrete"}}, {}, "'fire', 'brake'"),
    "resized": ({"gear": {"size": 4, "action_type": "discrete"}}, {}, "is one of 3 choices"),
    "other-kind": ({"fire": {"size": 2, "action_type": "continuous"}}, {}, "has 2 numbers"),
    "listed-order": ({}, {"action_order": ["gear", "aim", "fire", "turn"]}, "says 'gear', 'aim'"),
    "other-order": ({}, {"key_order": SORTED}, "Key Order says 'aim', 'fire', 'gear', 'turn'"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_game_that_no_longer_fits_its_sidecar_gets_one_error(game, server, change):
    heads, settings, message = CHANGES[change]
    game.start(address=server.address, policy_name=MIXED.name, decision_period=0, **settings)
    add_controller(game, MIXED, action_space=declared_actions(MIXED) | heads)
    assert game.tick(12).codes == ["bad_input"] * 3
    (error,) = game.complaints
    assert message in error


def test_a_human_is_left_alone_but_for_done(game, server):
    game.start(address=server.address, policy_name=MIXED.name)
    add_controller(game, MIXED, control_mode=HUMAN, done=True)
    assert game.tick(2).actions["a"] == []
    state = [game.get("a", member) for member in ("control_mode", "heuristic", "done")]
    assert state == [HUMAN, "human", False]


@pytest.mark.parametrize("path", ["res://absent.onnx", ""])
def test_an_absent_model_gives_one_error_and_the_game_lives(game, path):
    game.start(model_path=path)
    add_controller(game, RECURRENT)
    assert game.tick(20).codes == ["missing_file"] * 20
    (error,) = game.complaints
    assert path in error
    assert "Model Path" in error


@pytest.mark.parametrize("script", ["puppet", "controller"])
def test_a_broken_model_gives_the_servers_own_message(game, project, script):
    (project / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    game.start(model_path="res://pointer.onnx", key_order=DECLARED)
    heads = {"action_space": declared_actions(RECURRENT), "obs": {"obs": [0]}}
    game.add("a", script, **(heads if script == "controller" else {}))
    game.tick(until_acting=True)
    (error,) = game.complaints
    assert "Git LFS pointer" in error


def test_each_model_gets_a_server_that_is_restarted_and_ends_with_the_scene(game, models):
    game.start(model_path=str(models[RECURRENT]))
    add_controller(game, RECURRENT)
    add_controller(game, MIXED, "b", onnx_model_path=str(models[MIXED]))
    tick = game.tick(until_acting=True)
    assert_trainers_action(tick.actions["b"][0], MIXED, 0)
    game.assert_replays(RECURRENT, slice(3))
    servers = running_children(game.pid)
    assert len(servers) == 2
    game.remove("b")
    for server in servers:
        server.kill()
    wait_until(lambda: not any(map(is_alive, servers)))
    resumed = game.tick_until_answered(Bridge={"deadline_msec": 100}, a=situation(RECURRENT, 3))
    assert_trainers_action(resumed.action(), RECURRENT, 3)
    pid = game.pid
    game.stop()
    assert running_children(pid) == []
