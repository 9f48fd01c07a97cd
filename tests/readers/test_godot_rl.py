import json

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO

import bridge
from bridge import BridgeError
from bridge.loading import arguments_from_flags, open_policy
from tests.support import recipes
from tests.support.corpus import Case
from tests.support.mutants import Mutant
from tests.support.spaces import box, ordered

TWO, THREE = spaces.Discrete(2), spaces.Discrete(3)


def raw_output(case):
    obs = case.part("obs")["obs"]
    feeds = {"obs": obs, "state_ins": np.zeros(len(obs), np.float32)}
    return obs, onnxruntime.InferenceSession(case.model).run(["output"], feeds)[0]


def with_game_spaces(case, observation_space):
    actions = json.dumps(case.facts["given"]["action_space"])
    return open_policy(
        case.model, arguments_from_flags(actions, json.dumps(observation_space), None)
    )


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_fresh_ppo_export_gives_what_predict_gives(dynamo, tmp_path):
    learner = recipes.make(PPO, box(11), spaces.MultiDiscrete([2, 5, 3]))
    module = recipes.Wrapper(
        lambda self, obs, state: (self.action_net(self.mlp_extractor.forward_actor(obs)), state),
        mlp_extractor=learner.policy.mlp_extractor,
        action_net=learner.policy.action_net,
    )
    path = recipes.export(
        module,
        tmp_path / "model.onnx",
        {"obs": (1, 11), "state_ins": (1,)},
        dynamo=dynamo,
        output_names=["output", "state_outs"],
    )
    obs = recipes.observations(box(11))
    policy = bridge.load(path, action_space=ordered(z=TWO, m=spaces.Discrete(5), a=THREE))
    actions = policy.step(obs).actions
    expected, _ = learner.predict(obs, deterministic=True)
    np.testing.assert_array_equal(np.stack([actions[key] for key in "zma"], 1), expected)


def test_the_width_decides_how_all_binary_heads_are_read():
    case = Case("godot-sb3-two-obs")
    three_numbers = case.load(action_space=ordered(a=TWO, b=TWO, c=TWO))
    as_boxes = case.load(action_space=box(3)).step(case.part("obs")).actions["action"]
    np.testing.assert_array_equal(
        three_numbers.step(case.part("obs")).actions["b"], as_boxes[:, 1] > 0
    )
    with pytest.raises(BridgeError, match=r"would take 4 or 2 numbers .* has 3"):
        case.load(action_space=ordered(a=TWO, b=TWO))


def test_rllib_leaves_a_box_with_an_infinite_bound_alone():
    case = Case("godot-rllib-mixed")
    obs, output = raw_output(case)
    space = spaces.Tuple([box(6, low=0, high=np.inf), THREE])
    np.testing.assert_allclose(
        case.load(action_space=space).step(obs).actions["0"], output[:, :6], atol=1e-6
    )


def test_sac_is_rescaled_without_a_second_tanh():
    case = Case("godot-sb3-sac-mixed")
    obs, output = raw_output(case)
    actions = case.load(action_space=box(3, low=2, high=6)).step(obs).actions
    np.testing.assert_allclose(actions["action"], 4 + 2 * output, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("godot-sb3-mixed-binary", ordered(a=box(2), b=THREE), "discrete heads of size 2"),
        ("godot-sb3-mixed-binary", spaces.MultiBinary(5), "expected what"),
        ("godot-sb3-mixed-binary", spaces.Box(0, 3, (5,), int), "expected what"),
        ("godot-sb3-mixed-binary", box(4), "would take 4 numbers"),
        ("godot-sb3-sac-mixed", box(3, high=np.inf), "finite bounds"),
        ("godot-cleanrl-all-binary", THREE, "discrete heads of size 2"),
        ("godot-cleanrl-pqn", ordered(a=TWO, b=TWO), "one discrete head"),
        ("godot-cleanrl-pqn", spaces.Discrete(4, start=1), "counted from 0"),
        ("godot-rllib-mixed", box(15), "would take 30 numbers"),
    ],
)
def test_a_space_that_fits_no_layout_is_refused(name, space, message):
    with pytest.raises(BridgeError, match=f"action_space .*{message}"):
        Case(name).load(action_space=space)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "godot-rllib-mixed",
            lambda m: m.rename(lambda n: n.replace("_logits", "q")),
            "DQN and SAC",
        ),
        (
            "godot-rllib-mixed",
            lambda m: m.set_weight("network.0.bias", [0]),
            r"Godot RL Agents \(.*'CleanRL PQN'\) and RLlib \(.*_logits",
        ),
        ("godot-rllib-mixed", lambda m: m.declare("state_ins", ["n", 50, 32]), "Attention"),
        ("godot-sb3-single-obs", lambda m: m.declare("state_ins", ["n", 5]), "second observation"),
        ("godot-rllib-mixed", lambda m: m.add_input("prev_actions", ["n", 7]), "'prev_actions'"),
        ("godot-rllib-lstm", lambda m: m.add_input("prev_actions", ["n", 2]), "'prev_actions'"),
        ("godot-rllib-mixed", lambda m: m.declare("output", [32, 15]), "fixed at 32.*free_log_std"),
        (
            "godot-rllib-mixed",
            lambda m: m.set_weight("tall", np.zeros((32, 15))).follow("output", "Add", "tall"),
            "fixed at 32",
        ),
        ("godot-rllib-mixed", lambda m: m.follow("output", "RandomNormalLike"), "samples"),
    ],
)
def test_a_graph_that_we_cannot_drive_is_refused(name, change, message, tmp_path):
    with pytest.raises(BridgeError, match=message):
        change(Mutant(name, tmp_path)).load()


def test_the_key_order_in_use_is_stated_with_the_way_to_the_other():
    declared = Case("godot-sb3-single-obs").load().spec.assumptions[0]
    assert "order given, weapon, crouch, direction" in declared
    assert "docs/exporters.md" in declared
    assert "the keys as crouch, direction, weapon" in declared
    in_sorted_order = Case("godot-rllib-dict-rescaled").load().spec.assumptions[0]
    assert "For the declared order" in in_sorted_order
    assert "Key order" not in " ".join(Case("godot-cleanrl-pqn").load().spec.assumptions)


@pytest.mark.parametrize("name", ["godot-sb3-single-obs", "godot-cleanrl-pqn", "godot-rllib-lstm"])
def test_a_games_default_observation_space_is_accepted(name):
    case = Case(name)
    case.assert_replays(with_game_spaces(case, {"obs": {"size": [6], "space": "box"}}))
    with pytest.raises(BridgeError, match=r"observation_space .*\[\?, 6\]"):
        with_game_spaces(case, {"obs": {"size": [7], "space": "box"}})


@pytest.mark.parametrize("name", ["godot-sb3-two-obs", "godot-rllib-two-obs"])
def test_a_games_keys_may_come_in_any_order(name):
    case = Case(name)
    form = {"rays": {"size": [5], "space": "box"}, "body": {"size": [3], "space": "box"}}
    case.assert_replays(with_game_spaces(case, form))


def test_a_key_that_was_not_trained_on_is_ignored_and_said_to_be():
    case = Case("godot-cleanrl-pqn")
    form = {"debug": {"size": [2], "space": "box"}, "obs": {"size": [6], "space": "box"}}
    policy = with_game_spaces(case, form)
    actions = policy.act({"debug": [0, 0], "obs": case.part("obs")["obs"][0]})
    assert actions["direction"] == case.part("action")["direction"][0]
    assert any("'debug'" in line for line in policy.spec.assumptions)


def test_a_camera_keeps_its_byte_order_and_scale():
    case = Case("godot-rllib-mixed")
    pixels = np.arange(9, dtype=np.uint8).reshape(1, 3, 1, 3)
    policy = with_game_spaces(case, {"camera_2d": {"size": [3, 1, 3], "space": "box"}})
    flat = case.load().step(pixels.reshape(1, 9).astype(np.float32)).actions
    np.testing.assert_allclose(policy.step({"camera_2d": pixels}).actions["aim"], flat["aim"])


def test_rllib_keeps_the_members_of_a_long_tuple_in_place():
    policy = Case("godot-rllib-mixed").load(
        observation_space=ordered(b=spaces.Tuple([box(1)] * 2), a=box(7))
    )
    assert [part.observation for part in policy.spec.inputs[0].parts] == ["a", "b/0", "b/1"]
    policy = Case("godot-rllib-mixed").load(action_space=spaces.Tuple([spaces.Discrete(1)] * 15))
    assert "sorted one" in policy.spec.assumptions[0]


def test_a_head_of_size_one_is_a_switch():
    case = Case("godot-sb3-sac-mixed")
    obs, output = raw_output(case)
    policy = case.load(action_space=ordered(move=box(2), jump=spaces.Discrete(1)))
    np.testing.assert_array_equal(policy.step(obs).actions["jump"], output[:, 2] > 0)
    assert policy.action_space["jump"] == TWO
