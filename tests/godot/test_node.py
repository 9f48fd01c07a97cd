"""The PolicyBridge node, against the real server and the trainers' own actions."""

import json

import numpy as np
import pytest

from tests.conformance.peer import X
from tests.conformance.served import IMAGE, MASKED, MIXED, RECURRENT, episode_starts
from tests.godot.cases import ENTITIES, FLOAT_IMAGE, RECURRENT_MASKED, SERVED
from tests.godot.game import NEUTRAL, assert_trainers_action, situation

pytestmark = pytest.mark.godot

MIXED_AT_REST = {"turn": [0, 0], "gear": 0, "aim": [0, 0, 0], "fire": 0}


@pytest.mark.parametrize("case", SERVED, ids=str)
def test_a_trace_replays_to_the_trainers_actions(game, play, case):
    play(case, decision_period=4)
    for t in range(len(episode_starts(case))):
        assert_trainers_action(game.tick(4, a=situation(case, t)).action(), case, t)
    assert game.complaints == []


@pytest.mark.parametrize(
    ("case", "form"),
    [(IMAGE, "bytes"), (IMAGE, "hex"), (IMAGE, "image"), (FLOAT_IMAGE, "floats")],
    ids=str,
)
def test_an_image_may_come_in_any_form_that_holds_it(game, play, case, form):
    play(case)
    game.tick(0, a={"form": form})
    game.assert_replays(case, slice(4))


@pytest.mark.parametrize("form", ["bytes", "hex"])
def test_a_cameras_alpha_is_dropped_where_training_had_none(game, play, form):
    play(IMAGE)
    ((name, image),) = IMAGE.part("obs", 0).items()
    with_alpha = np.pad(image, [(0, 0), (0, 0), (0, 1)], constant_values=255)
    assert_trainers_action(
        game.tick(a={"obs": {name: with_alpha}, "form": form}).action(), IMAGE, 0
    )


def test_a_lone_observation_may_come_bare_and_hold_booleans(game, play):
    play(MIXED)
    mixed = game.tick(a={"obs": [True, False, 1, *[0.5] * 6]}).action()
    expected = MIXED.load().act([1, 0, 1, *[0.5] * 6])
    np.testing.assert_allclose(mixed["aim"], expected["aim"], atol=1e-6)


def test_a_short_list_of_entities_is_padded_with_zeros(game, play):
    play(ENTITIES)
    policy, obs = ENTITIES.load(), ENTITIES.part("obs", 0)
    (name,) = (each.name for each in policy.spec.observations if each.variable_length)
    got = game.tick(a={"obs": {**obs, name: obs[name][:1]}}).action()
    obs[name][1:] = 0
    for action, expected in policy.act(obs).items():
        np.testing.assert_allclose(got[action], expected, atol=1e-5)


def test_a_plain_agent_gets_ints_for_choices_and_arrays_of_floats(game, play):
    play(MIXED)
    action = game.tick().action()
    assert [type(action["gear"]), *map(type, action["turn"])] == [int, float, float]


def test_agents_keep_their_own_memory_while_others_come_go_and_respawn(game, play):
    play(RECURRENT)
    second = np.flatnonzero(episode_starts(RECURRENT))[1]
    steps = {"a": 0}
    for t in range(second + 2):
        if t in (2, 3):
            game.add(f"late{t}")
            steps[f"late{t}"] = 0
        if t == 6:
            game.remove("late2")
            del steps["late2"]
        tick = game.tick(**{name: situation(RECURRENT, step) for name, step in steps.items()})
        for name, step in steps.items():
            assert_trainers_action(tick.action(name), RECURRENT, step)
            steps[name] += 1


def test_agents_of_several_policies_play_together(game, play):
    play(MIXED)
    cases = {"a": MIXED, "b": RECURRENT, "c": MASKED}
    for name in "bc":
        game.add(name, policy_name=cases[name].name)
    for t in range(4):
        tick = game.tick(**{name: situation(case, t) for name, case in cases.items()})
        for name, case in cases.items():
            assert_trainers_action(tick.action(name), case, t)


def test_only_some_agents_of_a_crowd_need_give_masks(game, play):
    play(MIXED)
    other = (MIXED.part("action", 0)["gear"] + 1) % 3
    game.add("b", obs=MIXED.part("obs", 0), masks={"gear": np.arange(3) == other})
    tick = game.tick()
    assert_trainers_action(tick.action("a"), MIXED, 0)
    assert tick.action("b")["gear"] == other


def test_the_policys_own_period_is_followed_from_the_first_tick(game, play):
    play(MIXED, decision_period=0)
    assert [len(game.tick().actions["a"]) for _ in range(9)] == [1, 0, 0, 0, 1, 0, 0, 0, 1]
    assert game.complaints == []


def test_another_period_is_obeyed_with_one_warning(game, play):
    play(MIXED, decision_period=2)
    assert len(game.tick(10).actions["a"]) == 5
    (warning,) = game.complaints
    assert "trained to decide every 4 ticks, but Decision Period is 2" in warning


@pytest.mark.parametrize(
    ("pace", "seconds"),
    [
        ({"physics_ticks_per_second": 120}, "0.0333"),
        ({"time_scale": 8}, "0.5333"),
        ({"physics_ticks_per_second": 480, "time_scale": 8}, None),
        ({"time_scale": 0}, None),
    ],
)
def test_another_pace_than_trainings_gives_one_warning_whenever_it_begins(
    game, echo, peer, pace, seconds
):
    described = peer.description()
    described["policy"] |= {"decision_period": 4, "decision_seconds": 4 / 60}
    peer.description = lambda: described
    echo(decision_period=0)
    game.tick(4)
    assert game.complaints == []
    game.pace(**pace)
    game.tick(12)
    expected = f"every 0.0667 s of game time, but decides every {seconds} s"
    assert [expected in each for each in game.complaints] == ([True] if seconds else [])


@pytest.mark.parametrize(("script", "seconds"), [("puppet", 1 / 60), ("controller", None)])
def test_the_pace_is_known_without_a_trained_period(game, peer, script, seconds):
    """Godot RL Agents always trains at 60 ticks a second."""
    described = peer.description()
    described["policy"]["decision_seconds"] = seconds
    peer.description = lambda: described
    game.start(address=peer.address)
    game.add("a", script, obs={X: [10, 10]})
    game.pace(physics_ticks_per_second=120)
    game.tick(2)
    assert "every 0.0167 s of game time, but decides every 0.0083 s" in game.log


def test_a_policy_that_requires_masks_gives_no_action_without_them(game, echo, peer):
    described = peer.description()
    choice = {"name": "go", "mask_size": 2, "space": {"type": "discrete", "n": 2}}
    described["policy"]["actions"] = [choice | {"masks": "required"}]
    peer.description = lambda: described
    echo()
    game.add("b", "sharer")
    tick = game.tick()
    assert [(e["agents"], e["code"]) for e in tick.fallbacks] == [(["a", "b"], "bad_mask")]
    assert (tick.actions, peer.steps) == ({"a": [], "b": []}, [])


def test_a_seed_draws_what_an_agent_draws_in_python(game, play):
    play(MIXED, sampling_seed=7)
    agent = MIXED.load().agent(seed=7)
    for _ in range(3):
        expected = agent.act(MIXED.part("obs", 0))
        np.testing.assert_allclose(game.tick().action()["aim"], expected["aim"], atol=1e-6)


def test_a_large_crowd_stays_whole_for_a_seed_for_pipelining_and_for_the_overlay(game, models):
    obs = MIXED.part("obs", 0)["obs"]
    crowd = ((str(n), "sharer", {"obs": obs}) for n in range(400))
    game.start(*crowd, model_path=str(models[MIXED]), sampling_seed=7)
    drawn = MIXED.load().step({"obs": np.tile(obs, (400, 1))}, seed=7).actions["aim"]
    np.testing.assert_allclose(game.tick().action("399")["aim"], drawn[399], atol=1e-6)
    assert game.tick(Bridge={"sampling_seed": -1, "pipelined": True}).actions["399"] == []
    game.tick(Bridge={"pipelined": False, "show_overlay": True})
    assert "\n\n0\n" in game.overlay()["text"], "it shows the first agent"


MISTAKES = {
    "too-few": ({"obs": {"obs": [0] * 8}}, "expected 9 numbers (shape [9]), got 8"),
    "misnamed": ({"obs": {"Obs": [0] * 9}}, "expected it from get_obs(), got 'Obs'"),
    "text": ({"obs": {"obs": [0] * 8 + ["1"]}}, "expected numbers, got a String"),
    "nested": ({"obs": {"obs": [1] * 8 + [[1, 1]]}}, "expected 9 numbers (shape [9]), got 10"),
    "bytes": ({"obs": {"obs": [0] * 9}, "form": "bytes"}, "expected floats, got bytes"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_observation_gives_one_error_and_costs_other_agents_nothing(game, play, mistake):
    properties, message = MISTAKES[mistake]
    play(MIXED, decision_period=4)
    game.add("b", **properties)
    tick = game.tick(40)
    assert_trainers_action(tick.actions["a"][-1], MIXED, 0)
    assert tick.actions["b"] == [MIXED_AT_REST] * 10
    assert [(e["agents"], e["code"]) for e in tick.fallbacks] == [(["b"], "bad_observation")] * 10
    (error,) = game.complaints
    assert "/root/Game/b: observation 'obs': " + message in error
    game.tick(0, b={"form": "array", **situation(MIXED, 1)})
    assert_trainers_action(game.tick(4).action("b"), MIXED, 1)


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("stray", ["left", [1, 1], {}])
def test_a_stray_entry_is_found_after_many_good_observations(game, play, others, stray):
    play(MIXED)
    assert game.tick(3).fallbacks == []
    assert game.tick(a={"obs": {"obs": [others] * 8 + [stray]}}).codes == ["bad_observation"]


def test_an_image_of_the_wrong_shape_or_scale_is_refused(game, play):
    play(IMAGE)
    ((name, image),) = IMAGE.part("obs", 0).items()
    reshaped = image.reshape(image.shape[0] // 2, -1, 3)
    turned = game.tick(a={"obs": {name: reshaped}, "form": "image"})
    scaled = game.tick(a={"obs": {name: image / 255}, "form": "array"})
    assert f"expected the shape {list(image.shape)}" in turned.fallbacks[0]["message"]
    assert "expected whole numbers from 0 to 255" in scaled.fallbacks[0]["message"]


@pytest.mark.parametrize("masks", [{"gear": [0, 0, 0]}, {"gear": [1, 1]}, {"turn": [1, 1]}])
def test_an_unusable_mask_is_an_error_and_gives_no_action(game, play, masks):
    play(MIXED, fallback=NEUTRAL)
    tick = game.tick(a={"masks": masks})
    assert (tick.codes, tick.actions["a"]) == (["bad_mask"], [])


def test_a_recorded_crowd_passes_parity(game, play, models, cli, tmp_path):
    play(RECURRENT_MASKED, trace_folder=str(tmp_path / "new folder"))
    game.add("b")
    for t in range(12):
        late = {**situation(RECURRENT_MASKED, t + 5), "done": t == 6}
        game.tick(a=situation(RECURRENT_MASKED, t), b=late)
    (trace,) = (tmp_path / "new folder").iterdir()
    rows = [json.loads(line) for line in trace.read_text().splitlines()]
    assert [t for t, row in enumerate(rows[1::2]) if row["reset"]] == [0, 6]
    assert len(rows) == 24
    result = cli("parity", models[RECURRENT_MASKED], trace)
    assert result.code == 0, result


def test_a_recording_never_replaces_an_earlier_one(game, play, models, cli, tmp_path):
    earlier = tmp_path / f"{IMAGE}-1.jsonl"
    earlier.write_text("earlier")
    play(IMAGE, trace_folder=str(tmp_path))
    game.assert_replays(IMAGE, slice(2))
    assert earlier.read_text() == "earlier"
    assert cli("parity", models[IMAGE], tmp_path / f"{IMAGE}-2.jsonl").code == 0


def test_a_recording_leaves_a_name_that_another_game_is_taking(game, echo, tmp_path):
    (tmp_path / "echo-1.jsonl.lock").mkdir()
    echo(trace_folder=str(tmp_path))
    game.tick()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["echo-1.jsonl.lock", "echo-2.jsonl"]


def test_a_replaced_model_is_recorded_in_a_trace_of_its_own(game, echo, peer, tmp_path):
    echo(trace_folder=str(tmp_path))
    game.tick(2)
    peer.revision = "second"
    game.tick(3)
    assert [len(each.read_text().splitlines()) for each in sorted(tmp_path.iterdir())] == [2, 3]


def test_the_overlay_names_the_entries_of_a_box_by_their_labels(game, echo, peer):
    described = peer.description()
    described["policy"]["actions"][0]["space"]["labels"] = ["left_knee", "[b]hip"]
    peer.description = lambda: described
    echo(show_overlay=True, decision_period=100)
    assert game.overlay()["text"].count("left_knee 10.00  [b]hip 10.00") == 2


def test_the_overlay_shows_the_connection_the_timing_and_an_agents_step(game, play, server):
    play(MIXED, show_overlay=True)
    text = game.overlay()["text"]
    assert f"{MIXED}: {server.address}, connected" in text
    assert "round trip" in text
    assert "in   obs:  {:.2f}  {:.2f}".format(*MIXED.part("obs", 0)["obs"]) in text
    assert f"out  gear:  {MIXED.part('action', 0)['gear']}" in text


@pytest.mark.parametrize("case", [IMAGE, FLOAT_IMAGE], ids=str)
def test_the_overlay_shows_images_as_the_network_receives_them(game, play, case):
    play(case, show_overlay=True)
    (sent,) = (value for value in case.part("obs", 0).values() if value.ndim == 3)
    pixels = sent if case is IMAGE else 255 * sent.transpose(1, 2, 0)
    (shown,) = game.overlay()["images"]
    np.testing.assert_allclose(np.reshape(shown, pixels.shape), pixels, atol=0.51)
