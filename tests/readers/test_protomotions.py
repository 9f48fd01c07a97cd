import numpy as np
import onnx
import onnxruntime
import pytest
import yaml

from bridge import BridgeError
from tests.support.corpus import Case, cases
from tests.support.mutants import Mutant
from tests.support.spaces import box, ordered

NUMBERED, DYNAMO = "protomotions-actor-dropped-input", "protomotions-actor-dynamo"
PIPELINE = "protomotions-unified-library"


def edit_yaml(mutant, change):
    path = mutant.case.model.with_suffix(".yaml")
    document = yaml.safe_load(path.read_text())
    change(document["_runtime"]["onnx_name_to_in_key"])
    path.write_text(yaml.safe_dump(document))
    return mutant


@pytest.mark.parametrize("case", cases("protomotions-*"), ids=str)
def test_the_missing_file_is_named(case, tmp_path):
    copy = case.copy_to(tmp_path)
    beside = copy.model.with_suffix(".yaml" if "unified" in case.name else ".json")
    beside.unlink()
    with pytest.raises(BridgeError, match=f"{beside.name} can name.* missing") as refusal:
        copy.load()
    assert refusal.value.code == "missing_file"


@pytest.mark.parametrize(
    ("name", "suffix", "text", "message"),
    [
        (NUMBERED, ".json", '{"type": "observations"}', "lacks some of 'in_keys'"),
        (NUMBERED, ".json", '{"in_keys": [', "expected JSON"),
        (PIPELINE, ".yaml", "a: [1", "expected plain YAML"),
        (PIPELINE, ".yaml", "a: !!python/tuple [1]", "expected plain YAML"),
        (PIPELINE, ".yaml", "_runtime: {onnx_name_to_in_key: [1]}", "Expected `object`"),
    ],
)
def test_a_file_of_another_kind_is_refused(name, suffix, text, message, tmp_path):
    copy = Case(name).copy_to(tmp_path)
    copy.model.with_suffix(suffix).write_text(text)
    with pytest.raises(BridgeError, match=message):
        copy.load()


def test_an_unrelated_file_beside_another_export_does_no_harm(tmp_path):
    copy = Case("rslrl-mlp").copy_to(tmp_path)
    copy.model.with_suffix(".json").write_text("{not json")
    copy.model.with_suffix(".yaml").write_text("a: !!python/tuple [1]")
    copy.assert_replays(copy.load())


def test_the_file_beside_it_outranks_the_names_of_tensors(tmp_path):
    mutant = Mutant("protomotions-critic", tmp_path)
    mutant.rename(lambda name: name.replace("module.mlp.4", "action_net"))
    path = mutant.case.folder / "critic.json"
    path.write_text(path.read_text(), encoding="utf-16")
    mutant.case.assert_replays(mutant.load())


def shift_pairs(notes):
    names, keys = list(notes["input_mapping"]), notes["in_keys"]
    notes["input_mapping"] = dict(zip(names, [keys[0], keys[2], keys[1]], strict=True))


def rename_outputs(*keys):
    return lambda notes: notes.update(
        output_mapping=dict(zip(notes["output_mapping"], keys, strict=True))
    )


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (DYNAMO, shift_pairs, "'l_kwargs_terrain_' with the key 'mimic_target_poses'"),
        (NUMBERED, lambda notes: notes.update(action_processing_baked=True), "mislabels"),
        (NUMBERED, lambda notes: notes["input_mapping"].pop("input_2"), "input_mapping.*'input_2'"),
        (NUMBERED, lambda notes: notes["in_shapes"][0].append(2), "in_shapes.*'max_coords_obs'"),
        (NUMBERED, lambda notes: notes["in_shapes"].pop(), "a shape for each"),
        (NUMBERED, lambda notes: notes.update(in_keys=3), r"in_keys"),
        (NUMBERED, lambda notes: notes["output_mapping"].pop("output_2"), "graph's outputs"),
        (NUMBERED, rename_outputs("a", "value", "b"), "Export an actor or a critic"),
        (NUMBERED, rename_outputs("action", "a", "b"), "samples with 'RandomNormal"),
    ],
)
def test_notes_that_cannot_be_trusted_are_refused(name, change, message, tmp_path):
    mutant = Mutant(name, tmp_path)
    with mutant.json("actor.json") as notes:
        change(notes)
    with pytest.raises(BridgeError, match=message):
        mutant.load()


def test_an_action_that_is_not_drawn_is_returned(tmp_path):
    mutant = Mutant(NUMBERED, tmp_path)
    with mutant.json("actor.json") as notes:
        rename_outputs("privileged_action", "action", "other")(notes)
    mutant.case.assert_replays(mutant.load())


def test_a_whole_model_gives_its_value_on_request(tmp_path):
    mutant = Mutant(NUMBERED, tmp_path).add_output("output_3", "ReduceMean", ["input_0"], axes=[1])
    with mutant.json("actor.json") as notes:
        notes["output_mapping"]["output_3"] = "value"
    policy, obs = mutant.load(), mutant.case.part("obs")
    assert [extra.name for extra in policy.spec.extras] == ["value"]
    value = policy.step(obs, extras=["value"]).extras["value"]
    np.testing.assert_allclose(value, obs["max_coords_obs"].mean(1, keepdims=True), atol=1e-6)


def test_a_batch_that_is_declared_free_but_built_in_is_noticed(tmp_path):
    mutant = Mutant(NUMBERED, tmp_path)
    assert mutant.load().spec.export_batch is None
    with mutant.graph() as graph:
        graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, 4]), "sample_shape"))
    policy = mutant.follow("output_1", "Reshape", "sample_shape").load()
    assert policy.spec.export_batch == 2
    actions = policy.step(mutant.case.part("obs", slice(5))).actions["action"]
    np.testing.assert_allclose(actions, mutant.case.part("action", slice(5))["action"], atol=1e-5)


def test_a_given_space_splits_the_action_and_clips_nothing():
    case = Case(NUMBERED)
    policy = case.load(action_space=ordered(z=box(1, low=0, high=0), a=box(3)))
    actions = policy.step(case.part("obs")).actions
    joined = np.hstack([actions["z"], actions["a"]])
    np.testing.assert_allclose(joined, case.part("action")["action"], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: edit_yaml(m, lambda keys: keys.pop("ground_heights")), "onnx_name_to_in_key"),
        (lambda m: edit_yaml(m, lambda keys: keys.update(more="more")), "onnx_name_to_in_key"),
        (lambda m: m.rename({"damping_targets": "damping"}), "pipeline's outputs"),
        (lambda m: m.follow("joint_pos_targets", "RandomNormalLike"), "samples"),
    ],
)
def test_a_pipeline_that_does_not_match_its_notes_is_refused(change, message, tmp_path):
    with pytest.raises(BridgeError, match=message):
        change(Mutant(PIPELINE, tmp_path)).load()


def test_a_pipeline_states_its_control_period():
    for case in cases("protomotions-unified-*"):
        assert "The game decides every 0.02 s." in case.load().spec.assumptions


def run_pipeline(case, observations):
    session = onnxruntime.InferenceSession(case.model)
    feeds = {key.replace(".", "_"): np.float32(value)[None] for key, value in observations.items()}
    names = [port.name for port in session.get_outputs()]
    return {name: rows[0] for name, rows in zip(names, session.run(None, feeds), strict=True)}


def test_a_trackers_targets_are_smoothed_and_fed_back(tmp_path):
    case = Case("protomotions-unified-tracker").copy_to(tmp_path)
    path = case.model.with_suffix(".yaml")
    path.write_text(path.read_text().replace("action_ema_alpha: 1.0", "action_ema_alpha: 0.25"))
    policy, last = case.load(config=path), None
    assert policy.spec.actions[0].space.labels[:2] == ("hip_l", "knee_l")
    agent = policy.agent()
    for t in range(5):
        obs = {k: rows[t] for k, rows in case.part("obs").items() if "historical" not in k}
        past = {"historical.processed_actions": [np.zeros(5) if last is None else last]}
        new = run_pipeline(case, obs | past)["joint_pos_targets"]
        last = new if last is None else 0.25 * new + 0.75 * last
        (targets,) = agent.act(obs).values()
        np.testing.assert_allclose(targets, last, atol=1e-4)

    path.write_text(path.read_text().replace("max_accel: null", "max_accel: 2.0"))
    with pytest.raises(BridgeError, match=r"pd_target_max_accel.*Leave the config out"):
        case.load(config=path)
    case.assert_replays(case.load())


def test_past_raw_actions_come_newest_first():
    case = Case(PIPELINE)
    agent, past = case.load(config=case.model.with_suffix(".yaml")).agent(), np.zeros((2, 3))
    for t in range(5):
        obs = {k: rows[t] for k, rows in case.part("obs").items() if "historical" not in k}
        expected = run_pipeline(case, obs | {"historical.actions": past})
        past = np.vstack([expected["actions"], past[0]])
        targets = agent.act(obs)["joint_targets"]
        np.testing.assert_allclose(targets, expected["joint_pos_targets"], atol=1e-4)


def test_past_states_are_the_earlier_frames_of_the_current_one(tmp_path):
    mutant = Mutant(PIPELINE, tmp_path)
    edit_yaml(mutant, lambda keys: keys.update(historical_actions="historical.dof_pos"))
    case, frames = mutant.case, np.random.default_rng(0).normal(size=(5, 3))
    agent = case.load(config=case.model.with_suffix(".yaml")).agent()
    for t in range(5):
        obs = {k: rows[t] for k, rows in case.part("obs").items() if "historical" not in k}
        past = frames[[max(t - 1, 0), max(t - 2, 0)]]
        expected = run_pipeline(case, obs | {"historical.actions": past})["joint_pos_targets"]
        targets = agent.act(obs | {"current.dof_pos": frames[t]})["joint_targets"]
        np.testing.assert_allclose(targets, expected, atol=1e-4)
