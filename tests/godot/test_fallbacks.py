"""The node, when its server is silent, slow, replaced or gone."""

import contextlib
import dataclasses
import threading
import time

import numpy as np
import psutil
import pytest
import zmq

from tests.conformance.peer import Connection, X, Y, command, greeting
from tests.conformance.served import MIXED, RECURRENT, episode_starts
from tests.godot.cases import declared_actions
from tests.godot.game import (
    HASTY_MSEC,
    HOLD,
    NEUTRAL,
    PATIENT_MSEC,
    Game,
    assert_trainers_action,
    running_game,
    said,
    situation,
)
from tests.support.godot import make_project
from tests.support.servers import serving, wait_until

pytestmark = pytest.mark.godot

HASTY = {"deadline_msec": HASTY_MSEC}
PATIENT = {"deadline_msec": PATIENT_MSEC}
# After a timeout, the node asks nothing for a little less than this.
BACKLOG_SECONDS = 0.26


def ignore(connection, reply):
    """A peer's way of staying silent."""


def answering_with(value, tensor, index):
    def respond(connection, reply):
        changed = reply.tensors[tensor].copy()
        changed.flat[index] = value
        connection.answer(dataclasses.replace(reply, tensors=reply.tensors | {tensor: changed}))

    return respond


@pytest.mark.parametrize(("fallback", "expected"), [(HOLD, 11), (NEUTRAL, 0)])
def test_a_silent_server_costs_one_warning_and_no_tick(game, echo, peer, fallback, expected):
    echo(fallback=fallback)
    assert said(game.tick(2)) == [10, 11]
    peer.respond = ignore
    silence = game.tick(200, Bridge=HASTY)
    assert said(silence) == [expected] * 200
    assert silence.codes == ["timeout"] * 200
    assert len(peer.steps) < 100, "requests pile up behind a server that does not answer"
    (warning,) = game.complaints
    assert peer.address in warning


def test_huge_requests_do_not_queue_for_a_server_that_has_stopped_reading(game, peer):
    def stall(to, reply):
        resumed.wait(PATIENT_MSEC / 1000)
        small = {f"action/{Y}": np.full((1, 2), 7, np.float32)}
        to.answer(dataclasses.replace(reply, tensors=reply.tensors | small))

    resumed, description = threading.Event(), peer.description()
    space = {"type": "box", "shape": [4_000_000, 1]}  # More than the sockets hold, once padded.
    description["policy"]["observations"] = [{"name": X, "space": space, "variable_length": True}]
    peer.description, peer.respond = lambda: description, stall
    game.start(address=peer.address, **HASTY)
    game.add("a", obs={X: [[1]]})
    wait_until(lambda: game.tick() and peer.steps, "the first request")
    for _ in range(4):
        time.sleep(BACKLOG_SECONDS)
        assert game.tick().codes == ["timeout"]
    resumed.set()
    time.sleep(BACKLOG_SECONDS)
    assert said(game.tick(Bridge=PATIENT)) == [7]
    assert len(peer.steps) < 6


def test_a_clean_decision_ends_a_trouble(game, echo):
    echo()
    game.tick()
    assert game.tick(a={"obs": {X: [10]}}).codes == ["bad_observation"]
    game.tick(0, a={"obs": {X: [10, 10]}})
    assert game.direct("decide_now", "a") is True


def test_a_silent_policy_does_not_cost_its_neighbour_an_answer(game, echo, peer):
    def answer_all_but_one(connection, reply):
        if reply.tensors[f"action/{Y}"][0, 0] != 99:
            connection.answer(reply)

    peer.respond = answer_all_but_one
    echo(fallback=NEUTRAL, deadline_msec=100)
    game.add("b", obs={X: [99, 99]}, policy_name="other")
    tick = wait_until(lambda: said(tick := game.tick()) == [12] and tick)
    assert [event["agents"] for event in tick.fallbacks] == [["b"]]


def test_a_respawned_agent_does_not_hold_its_last_lifes_action(game, echo, peer):
    echo()
    game.tick()
    peer.respond = ignore
    assert said(game.tick(Bridge=HASTY, a={"done": True, "neutral": {Y: [3, 3]}})) == [3]


def test_a_late_reply_is_never_acted_on(game, echo, peer):
    echo(fallback=NEUTRAL)
    game.tick()
    held = []
    peer.respond = lambda to, reply: held.append((to, reply))
    assert said(game.tick(Bridge=HASTY, a={"obs": {X: [99, 99]}})) == [0]
    connection, late = wait_until(lambda: held)[0]
    peer.respond = Connection.answer
    connection.answer(late)
    assert said(game.tick_until_answered(Bridge=PATIENT, a={"obs": {X: [10, 10]}})) == [11]


def test_an_answer_behind_long_late_replies_is_found_without_waiting(game, peer):
    held, peer.size = [], 600
    peer.respond = lambda to, reply: held.append((to, reply))
    game.start(address=peer.address, pipelined=True)
    game.add("a", obs={X: [10] * peer.size})
    game.tick()
    connection, reply = wait_until(lambda: held)[0]
    for each in [dataclasses.replace(reply, id=reply.id - 1)] * 4 + [reply]:
        connection.answer(each)
    tick = game.tick(Bridge={"deadline_msec": 0})
    assert (tick.codes, said(tick)) == ([], [10])


def test_stale_state_starts_agents_afresh_in_the_same_tick(game, echo, peer):
    echo()
    assert said(game.tick(2)) == [10, 11]
    peer.revision = "second"
    tick = game.tick(2)
    assert (said(tick), tick.events) == ([10, 11], [{"loaded": "echo"}])


def test_a_replacement_of_another_shape_is_refused_by_size(game, echo, peer):
    echo()
    game.tick()
    peer.revision, peer.size = "second", 3
    tick = game.tick(2)
    assert tick.codes == ["stale_state", "bad_observation"]
    assert "expected 3 numbers" in tick.fallbacks[1]["message"]


def test_the_token_travels_with_each_step(game, echo, peer):
    echo(token="secret")
    game.tick()
    assert [step["token"] for step in peer.steps] == ["secret"]


def test_a_pipelined_action_comes_a_tick_later_with_its_memory(game, echo):
    echo(pipelined=True)
    assert [said(game.tick()) for _ in range(4)] == [[], [10], [11], [12]]


def test_leaving_the_scene_with_requests_open_is_clean(game, echo, peer):
    echo(pipelined=True, decision_period=1000)
    game.add("b", obs={X: [10, 10]}, policy_name="other")
    peer.respond = ignore
    game.tick(2)
    wait_until(lambda: len(peer.steps) == 2)
    godot = psutil.Process(game.pid)
    game.stop()
    assert [each for each in godot.net_connections() if peer.port in each.raddr] == []
    assert game.complaints == []


def test_before_any_answer_the_declared_space_gives_the_fallback(game, peer):
    peer.handshake = b""
    game.start(address=peer.address, **HASTY)
    game.add("a", "controller", action_space=declared_actions(RECURRENT))
    tick = game.tick()
    assert (tick.codes, tick.action()) == (["timeout"], {"steer": [0], "pedal": 0})


def refusal_by(game, address):
    game.start(address=address, **HASTY)
    game.add("a")
    (event,) = wait_until(lambda: [e for e in game.tick().fallbacks if e["code"] != "timeout"])
    assert event["code"] == "unauthorized"
    assert address in event["message"]
    return event["message"]


def test_a_server_that_wants_encryption_is_named_as_such(game):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.curve_publickey, router.curve_secretkey = zmq.curve_keypair()
        router.curve_server = True
        port = router.bind_to_random_port("tcp://127.0.0.1")
        assert "asks for CURVE security" in refusal_by(game, f"tcp://127.0.0.1:{port}")


def test_a_refused_handshake_gives_the_servers_reason_as_plain_text(game, peer):
    peer.handshake = greeting() + command(b"ERROR", b"\x0c400 \x1bgo away")
    assert "it said '400 go away'" in refusal_by(game, peer.address)


def test_on_the_web_a_server_is_out_of_reach_for_want_of_sockets(tmp_path, peer):
    project = make_project(tmp_path)
    settings = project / "project.godot"
    settings.write_text('_custom_features="web"\n' + settings.read_text())
    with running_game(project) as driver:
        game = Game(driver, project)
        game.start(address=peer.address)
        game.add("a", obs={X: [10, 10]})
        assert "On the web Godot has no sockets" in game.tick().fallbacks[0]["message"]


@pytest.mark.parametrize(
    ("sleep", "waited", "left", "expected"),
    [
        (50, 900, 9_100, False),
        (50, 1_100, 8_900, True),
        (1_000, 1_100, 8_900, False),
        (1_000, 9_000, 1_000, False),
        (1_000, 30_000, 470_000, True),
        (1_000, 499_000, 1_000, False),
    ],
)
def test_a_long_sleep_neither_delays_a_quick_answer_nor_overruns_the_deadline(
    engine, sleep, waited, left, expected
):
    answer = engine.ask("may_sleep", sleep_usec=sleep, usec_waited=waited, usec_left=left)
    assert answer["value"] is expected


def test_a_misspelt_address_gives_one_error(game):
    game.start(address="ipc:///tmp/policy")
    game.add("a")
    game.tick(5)
    (error,) = game.complaints
    assert "expected one like tcp://127.0.0.1:5577, got 'ipc:///tmp/policy'" in error


@pytest.mark.parametrize("fallback", [HOLD, NEUTRAL])
def test_a_fallback_is_never_a_masked_choice(game, play, fallback):
    play(MIXED, fallback=fallback)
    assert game.tick(a={"masks": {"gear": [0, 1, 0]}}).action()["gear"] == 1
    blind = {"obs": {}}
    assert game.tick(a={**blind, "masks": {"gear": [0, 0, 1]}}).action()["gear"] == 2
    assert game.tick(a={**blind, "masks": {"gear": [1, 0, 1]}}).action()["gear"] == 0
    held = game.tick(a={**blind, "masks": {"gear": [1, 1, 1]}}).action()["gear"]
    assert held == (1 if fallback == HOLD else 0)


def test_each_branch_of_a_fallback_obeys_its_own_part_of_the_mask(game, echo, peer):
    described = peer.description()
    branches = {"type": "multi_discrete", "nvec": [2, 3]}
    described["policy"]["actions"] = [{"name": "go", "mask_size": 5, "space": branches}]
    peer.description = lambda: described
    echo()
    assert game.tick(a={"obs": {}, "masks": {"go": [1, 0, 0, 0, 1]}}).action() == {"go": [0, 2]}


def test_an_action_of_another_type_is_refused_although_its_size_fits(game, echo, peer):
    def answer_in_integers(connection, reply):
        integers = {name: array.astype("int32") for name, array in reply.tensors.items()}
        connection.answer(dataclasses.replace(reply, tensors=integers))

    peer.respond = answer_in_integers
    echo()
    assert game.tick().codes == ["bad_reply"]


@pytest.mark.parametrize("tensor", [f"action/{Y}", "state"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_reply_that_is_not_finite_is_neither_acted_on_nor_remembered(
    game, echo, peer, tensor, value
):
    echo(fallback=NEUTRAL)
    assert said(game.tick()) == [10]
    peer.respond = answering_with(value, tensor, -1)
    tick = game.tick()
    assert (tick.codes, said(tick)) == (["bad_reply"], [0])
    peer.respond = Connection.answer
    assert said(game.tick()) == [11]


@pytest.mark.parametrize("index", [0, 301, 1028])
@pytest.mark.parametrize(
    ("value", "codes"), [(np.nan, ["bad_reply"]), (-np.inf, ["bad_reply"]), (3e38, [])]
)
def test_every_entry_of_a_long_reply_is_checked(game, peer, index, value, codes):
    peer.size = 1029
    peer.respond = answering_with(value, f"action/{Y}", index)
    game.start(address=peer.address)
    game.add("a", obs={X: [1] * peer.size})
    assert game.tick().codes == codes


def test_a_pipelined_action_obeys_the_masks_of_the_tick_in_which_it_lands(game, play):
    play(MIXED, pipelined=True)
    game.tick(a={"masks": {"gear": [0, 1, 0]}})
    assert game.tick(a={"masks": {"gear": [0, 0, 1]}}).action()["gear"] == 2


def test_agents_resume_with_their_memory_after_silence_a_kill_and_a_restart(game, models):
    def assert_holds_then_resumes(t, come_back):
        away = game.tick(30, Bridge=HASTY, a=situation(RECURRENT, t))
        assert away.codes == ["timeout"] * 30
        assert_trainers_action(away.actions["a"][-1], RECURRENT, t - 1)
        come_back()
        assert_trainers_action(game.tick_until_answered(Bridge=PATIENT).action(), RECURRENT, t)

    assert not episode_starts(RECURRENT)[1:6].any()
    with contextlib.ExitStack() as servers:
        first = servers.enter_context(serving(models[RECURRENT]))
        game.start(address=first.address)
        game.add("a")
        game.assert_replays(RECURRENT, slice(3))
        process = psutil.Process(first.process.pid)
        process.suspend()
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        assert_holds_then_resumes(3, process.resume)
        first.process.kill()
        first.process.wait()
        second = serving(models[RECURRENT], "--bind", first.address)
        assert_holds_then_resumes(4, lambda: servers.enter_context(second))
        game.assert_replays(RECURRENT, slice(5, 12))


@pytest.mark.parametrize(
    ("space", "dtype", "good", "bad"),
    [
        ({"type": "discrete", "n": 3, "start": -1}, "int64", -1, 2),
        ({"type": "discrete", "n": 3}, "int64", 2, -1),
        ({"type": "multi_discrete", "nvec": [5, 2]}, "int64", [4, 1], [1, 2]),
        ({"type": "multi_binary", "n": 2}, "int8", [0, 1], [1, -1]),
        ({"type": "multi_binary", "n": 2}, "float32", [0, 1], [1, 2]),
    ],
)
def test_a_choice_that_the_action_lacks_is_refused(game, echo, peer, space, dtype, good, bad):
    def tick(last):
        def respond(to, reply):
            chosen = {f"action/{Y}": np.array([good, last], dtype)}
            to.answer(dataclasses.replace(reply, tensors=reply.tensors | chosen))

        peer.respond = respond
        return game.tick()

    description = peer.description()
    description["policy"]["actions"] = [{"name": Y, "dtype": dtype, "space": space}]
    peer.description = lambda: description
    echo()
    game.add("b", obs={X: [10, 10]})
    assert tick(good).action("b") == {Y: good}
    refused = tick(bad)
    assert (refused.codes, refused.action("b")) == (["bad_reply"], {Y: good})
    assert f"choices that '{Y}' has" in refused.fallbacks[0]["message"]
