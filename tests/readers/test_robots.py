"""A robot's whole step from its settings. Variants are held to a plain loop around onnxruntime."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from gymnasium import spaces

import bridge
from bridge import BridgeError
from bridge.models import open_model
from bridge.readers import settings_hint
from tests.support.corpus import Case
from tests.support.graphs import save_graph
from tests.support.mutants import Mutant, float_port
from tests.support.spaces import box, ordered

UNITREE, MJLAB = Case("unitree-deploy"), Case("mjlab-metadata")
JOINTS = ["RF_hip", "RF_knee", "LF_hip", "LF_knee", "waist", "tail"]
FRAMES = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def free(size):
    return box(size, low=-np.inf, high=np.inf)


def save_actor(path, width):
    weights = np.random.default_rng(1).normal(size=(2, width))
    graph = f"""g (float[1, {width}] obs) => (float[1, 2] actions) {{
        actions = Gemm<transB = 1>(obs, w)
    }}"""
    model = onnx.load(save_graph(path, graph, w=weights))
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "mlp.0.weight"
    onnx.save(model, path)
    return weights


def deployed(folder, observations, width, **action):
    weights = save_actor(folder / "policy.onnx", width)
    settings = {"observations": observations, "actions": {"JointPositionAction": action}}
    (folder / "deploy.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return bridge.load(folder / "policy.onnx", config=folder / "deploy.yaml"), weights


def with_metadata(mutant, **changes):
    model = onnx.load(mutant.case.model)
    metadata = {entry.key: entry.value for entry in model.metadata_props} | changes
    onnx.helper.set_model_props(model, {k: v for k, v in metadata.items() if v is not None})
    onnx.save(model, mutant.case.model)
    return mutant


def play(policy, case):
    agent, steps, obs = policy.agent(), [], case.part("obs")
    for t, reset in enumerate(case.trace["reset"]):
        if reset:
            agent.reset()
        steps.append(agent.act({name: rows[t] for name, rows in obs.items()}))
    return {name: np.array([step[name] for step in steps]) for name in steps[0]}


def test_scale_first_and_whole_frames_of_history(tmp_path):
    term = {"params": {}, "clip": [-1, 1], "scale": [3, 3], "history_length": 2}
    last = {"params": {}, "clip": None, "scale": None, "history_length": 2}
    terms = {
        "use_gym_history": True,
        "a": term,
        "scale_first": True,
        "b": term,
        "last_action": last,
    }
    policy, weights = deployed(tmp_path, terms, 12, scale=None, offset=[1, -1])
    agent, raw, history = policy.agent(), np.zeros(2), collections.deque(maxlen=2)
    for row in FRAMES:
        frame = np.hstack([3 * np.clip(row[:2], -1, 1), np.clip(3 * row[2:], -1, 1), raw])
        history.extend([frame] * (1 if history else 2))
        raw = weights @ np.hstack(history)
        targets = agent.act({"a": row[:2], "b": row[2:]})["joint_targets"]
        np.testing.assert_allclose(targets, raw + np.array([1, -1]), rtol=1e-4)


def test_whole_frames_of_history_in_one_group_leave_another_alone(tmp_path):
    terms = {name: {"scale": [1], "history_length": 2} for name in "ab"}
    groups = {"obs": terms, "time_step": {"use_gym_history": True, "frame": {"scale": [1]}}}
    weights = save_actor(tmp_path / "policy.onnx", 4)
    model = onnx.load(tmp_path / "policy.onnx")
    model.graph.input.append(float_port("time_step", [1, 1]))
    onnx.save(model, tmp_path / "policy.onnx")
    settings = {"observations": groups, "actions": {"JointPositionAction": {}}}
    (tmp_path / "deploy.yaml").write_text(yaml.safe_dump(settings))
    agent = bridge.load(tmp_path / "policy.onnx", config=tmp_path / "deploy.yaml").agent()
    targets = agent.act({"a": [1], "b": [2], "frame": [0]})["joint_targets"]
    np.testing.assert_allclose(targets, weights @ [1, 1, 2, 2], rtol=1e-5)


def test_terms_grouped_by_input_and_one_width_left_to_work_out(tmp_path):
    terms = {"a": {"params": {}, "scale": [2]}, "b": {"params": {}, "scale": None}}
    policy, weights = deployed(tmp_path, {"obs": terms}, 4, scale=[0.5, 2], offset=None)
    targets = policy.act({"a": FRAMES[0, :1], "b": FRAMES[0, 1:]})["joint_targets"]
    np.testing.assert_allclose(targets, weights @ (FRAMES[0] * [2, 1, 1, 1]) * [0.5, 2], rtol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("history_length: 5", "history_length: 4", "takes 150 numbers, .* make 147"),
        ("history_length: 5", "history_length: -1", "base_ang_vel: Expected `int` >= 0"),
        ("history_length: 5", "delay: 5", "unknown field `delay`"),
        ("JointPositionAction", "JointVelocityAction", "'JointPositionAction' alone"),
        ("projected_gravity:", "base_ang_vel:", "'base_ang_vel' appears twice"),
        ("[-4.0, 4.0]", "[4.0, -4.0]", "expected a low and a high bound"),
        ("[-4.0, 4.0]", "!!python/object/apply:numpy.array [[-4, 4]]", "PythonObject` at `clip"),
        ("scale: [0.25, ", "scale: [", "gives 7 actions, but their scale .* is for 6"),
        ("observations:", "observation:", "missing required field `observations`"),
        ("projected_gravity:", '"\\uD800":', "expected plain YAML"),
        ("step_dt: 0.02", "\tstep_dt: 0.02", r"at line 2: found character '\\t'"),
        ("step_dt: 0.02", "step_dt: !!float soon", "expected plain YAML"),
    ],
)
def test_settings_that_do_not_fit_are_refused(old, new, message, tmp_path):
    copy = UNITREE.copy_to(tmp_path)
    path = copy.folder / "params/deploy.yaml"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(BridgeError, match=message):
        copy.load()


def test_a_python_tag_is_skipped_and_never_run(tmp_path):
    copy = UNITREE.copy_to(tmp_path)
    path, mark = copy.folder / "params/deploy.yaml", tmp_path / "mark"
    path.write_text(f"note: !!python/object/apply:os.mkdir ['{mark}']\n{path.read_text()}")
    copy.assert_replays(copy.load())
    assert not mark.exists()


def test_a_python_tuple_keeps_its_numbers(tmp_path):
    copy = UNITREE.copy_to(tmp_path)
    path = copy.folder / "params/deploy.yaml"
    path.write_text(path.read_text().replace("scale: [", "scale: !!python/tuple ["))
    copy.assert_replays(copy.load())


def test_the_time_step_and_the_motors_are_reported():
    spec = UNITREE.load().spec
    assert spec.decision_seconds == 0.02
    assert "motor [0, 3, 6, 1, 4, 2, 5]" in " ".join(spec.assumptions)


@pytest.mark.parametrize(("case", "words"), [(UNITREE, "deploy.yaml"), (MJLAB, "'embedded'")])
def test_without_config_the_network_acts_alone_and_the_settings_are_pointed_out(case, words):
    policy, model = bridge.load(case.model), open_model(case.model)
    obs = np.random.default_rng(0).normal(size=model.inputs[0].shape).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(case.model).run(None, {"obs": obs})
    np.testing.assert_allclose(policy.step(obs).actions["actions"], expected, atol=1e-5)
    assert words in settings_hint(model, policy.spec)
    assert settings_hint(model, case.load().spec) is None


def test_joint_names_beat_the_order_of_a_dict(cli, tmp_path):
    by_name = spaces.Dict({name: free(1) for name in JOINTS})
    assert list(by_name) != JOINTS
    copy = MJLAB.copy_to(tmp_path)
    read = copy.load(action_space=by_name)
    assert list(read.action_space) == list(by_name)
    joints = play(read, MJLAB)
    expected = MJLAB.part("action")["joint_targets"]
    np.testing.assert_allclose(np.hstack([joints[name] for name in JOINTS]), expected, atol=1e-4)

    # The same holds for a stored sidecar, once no reader knows the file.
    assert cli("init", copy.model, *copy.flags).code == 0
    model = onnx.load(copy.model)
    model.producer_name = "policy-bridge"
    onnx.save(model, copy.model)
    joints = play(bridge.load(copy.model, action_space=by_name), MJLAB)
    np.testing.assert_allclose(np.hstack([joints[name] for name in JOINTS]), expected, atol=1e-4)


def test_names_beat_order_without_config_too():
    widths = {"base_ang_vel": 12, "projected_gravity": 12, "joint_pos": 24, "joint_vel": 24}
    widths |= {"actions": 24, "command": 12}
    policy = bridge.load(
        MJLAB.model,
        action_space=spaces.Dict({name: free(1) for name in JOINTS}),
        observation_space=spaces.Dict({name: free(size) for name, size in widths.items()}),
    )
    obs = np.random.default_rng(0).normal(size=(1, 108)).astype(np.float32)
    terms = np.split(obs[0], np.cumsum(list(widths.values()))[:-1])
    joints = policy.act(dict(zip(widths, terms, strict=True)))
    (expected,) = onnxruntime.InferenceSession(MJLAB.model).run(None, {"obs": obs})
    np.testing.assert_allclose([joints[name][0] for name in JOINTS], expected[0], atol=1e-5)


def test_a_joint_name_in_the_place_of_another_is_refused():
    misspelt = spaces.Dict({name: free(1) for name in [*JOINTS[:-1], "tale"]})
    with pytest.raises(BridgeError, match="'LF_hip' is the model's name for entry 2"):
        MJLAB.load(action_space=misspelt)


def test_joints_label_the_targets_and_the_terms():
    spec = MJLAB.load().spec
    assert spec.actions[0].space.labels == tuple(JOINTS)
    labelled = [entry.name for entry in spec.observations if entry.space.labels]
    assert labelled == ["joint_pos", "joint_vel"]


def test_a_passive_joint_needs_the_driven_ones_named_or_equal_defaults(tmp_path):
    names = ",".join([*JOINTS, "slider"])
    mutant = with_metadata(Mutant(MJLAB.name, tmp_path), joint_names=names)
    with pytest.raises(BridgeError, match="names 7 joints, but the policy gives 6"):
        with_metadata(mutant, default_joint_pos="0,0,0,0,0,0,1").load()
    with_metadata(mutant, joint_names=",".join(["slider", *JOINTS]))
    with_metadata(mutant, default_joint_pos="7,-0.1,0.9,0.125,-1.35,0,0.4")
    joints = play(mutant.load(action_space=spaces.Dict({name: free(1) for name in JOINTS})), MJLAB)
    targets = np.hstack([joints[name] for name in JOINTS])
    np.testing.assert_allclose(targets, MJLAB.part("action")["joint_targets"], atol=1e-4)

    policy = with_metadata(mutant, default_joint_pos=",".join("2" * 7)).load()
    expected = MJLAB.part("action")["joint_targets"] - [-0.1, 0.9, 0.125, -1.35, 0, 0.4] + 2
    np.testing.assert_allclose(play(policy, MJLAB)["joint_targets"], expected, atol=1e-4)
    assert not policy.spec.actions[0].space.labels


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation_terms_flatten_history_dim": "1,0,1,1,1,1"}, "'projected_gravity' keeps"),
        ({"observation_terms_history_length": "4,4"}, "an entry for each of 6 terms"),
        ({"observation_terms_history_length": "4,4,4,4,4,nan"}, "whole numbers of frames"),
        ({"action_scale": "big"}, "action_scale .* expected numbers"),
        ({"joint_names": "a,a"}, "different names"),
        ({"action_scale": None}, "'embedded' needs mjlab's metadata"),
    ],
)
def test_metadata_that_does_not_fit_is_refused(changes, message, tmp_path):
    with pytest.raises(BridgeError, match=message):
        with_metadata(Mutant(MJLAB.name, tmp_path), **changes).load()


def test_the_widths_of_terms_are_asked_for_by_name():
    with pytest.raises(BridgeError, match=r"'base_ang_vel', .* Give observation_space"):
        MJLAB.load(observation_space=None)
    members = {**MJLAB.options["observation_space"].spaces, "comand": free(3)}
    with pytest.raises(BridgeError, match=r"got 'comand' too\. Did you mean 'command'"):
        MJLAB.load(observation_space=ordered(**members))


@pytest.mark.parametrize("options", [{}, {"config": None, "observation_space": free(108)}])
def test_a_motion_tracker_keeps_its_clock_and_its_references(options, tmp_path):
    motion = np.arange(12).reshape(2, 6)
    mutant = (
        Mutant(MJLAB.name, tmp_path).add_input("time_step", [1, 1]).set_weight("motion", motion)
    )
    with mutant.graph() as graph:
        graph.node.append(onnx.helper.make_node("Cast", ["time_step"], ["frame"], to=7))
    policy = mutant.add_output("joint_pos", "Gather", ["motion", "frame"]).load(**options)
    obs = {name: np.zeros((2, *space.shape)) for name, space in policy.observation_space.items()}
    step = policy.step(obs | {"time_step": [[1], [0]]}, extras=["joint_pos"])
    np.testing.assert_array_equal(step.extras["joint_pos"].reshape(2, 6), motion[::-1])


def test_config_is_refused_where_it_would_be_ignored():
    with pytest.raises(BridgeError, match=r"config .* expected none .* Stable-Baselines3"):
        Case("sb3-ppo-box").load(config="embedded")
