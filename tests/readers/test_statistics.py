import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import bridge
from bridge import BridgeError
from tests.support import recipes
from tests.support.corpus import Case
from tests.support.graphs import save_echo
from tests.support.spaces import box, ordered

WIDE = box(3, low=-50, high=50)


def archive(name, content):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as members:
        members.writestr(zipfile.ZipInfo(name), content)
    return data.getvalue()


def echo(cli, folder, fields, *flags):
    """A policy whose action is its normalised observation."""
    path = folder / "statistics.json"
    path.write_text(json.dumps(fields))
    model = save_echo(folder / "echo.onnx", 3)
    layout = ["--layout", "finished", "--action-space", '{"type": "box", "shape": [3]}']
    result = cli("init", model, *layout, "--statistics", path, *flags)
    assert result.code == 0, result.err
    return bridge.load(model)


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({}, [1, -10, 3]),
        ({"clip": 2}, [1, -2, 2]),
        ({"clip_obs": 2}, [1, -2, 2]),
        ({"clip": None}, [1, -20, 3]),
        ({"epsilon": 12}, [0.5, -20 / 13**0.5, 9 / 21**0.5]),
    ],
)
def test_the_formula_by_hand(extra, expected, cli, tmp_path):
    policy = echo(cli, tmp_path, {"mean": [1, 0, -9], "var": [4, 1, 9], **extra})
    np.testing.assert_allclose(policy.act([3, -20, 0])["action"], expected, rtol=1e-6)


def test_one_mean_for_a_dict_follows_the_joined_input(cli, tmp_path):
    fields = {"mean": [1, 0, 0.5], "var": [4, 1, 0.25]}
    policy = echo(cli, tmp_path, fields, "--observation-space", "z:box:1,a:discrete:2")
    np.testing.assert_allclose(policy.act({"z": [3], "a": 0})["action"], [1, 1, -1], rtol=1e-6)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "space", [WIDE, ordered(a=WIDE, gear=spaces.Discrete(3), z=box(2, 2))], ids=["box", "dict"]
)
def test_a_vec_normalize_file_gives_what_it_gives(space, protocol, tmp_path):
    learner = recipes.make(PPO, space, box(2, low=-9, high=9))
    is_dict = isinstance(space, spaces.Dict)
    keys = ["a", "z"] if is_dict else None
    wrapper = VecNormalize(learner.get_env(), clip_obs=1.2, epsilon=0.5, norm_obs_keys=keys)
    obs = recipes.observations(space)
    for key, running in wrapper.obs_rms.items() if is_dict else [(None, wrapper.obs_rms)]:
        running.update(obs[key] + 1 if key else obs + 1)
    (tmp_path / "saved.pkl").write_bytes(pickle.dumps(wrapper, protocol))
    module, shapes = recipes.whole_policy(learner), recipes.input_shapes(learner)
    policy = bridge.load(
        recipes.export(module, tmp_path / "model.onnx", shapes),
        action_space=learner.action_space,
        observation_space=space,
        statistics=tmp_path / "saved.pkl",
    )
    expected, _ = learner.predict(wrapper.normalize_obs(obs), deterministic=True)
    np.testing.assert_allclose(policy.step(obs).actions["action"], expected, atol=1e-5)


def test_no_code_in_a_pickle_runs(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "mark"),)

    path = tmp_path / "saved.pkl"
    path.write_bytes(pickle.dumps({"mean": np.zeros(5), "var": np.ones(5), "x": MakesFolder()}))
    assert Case("sb3-ppo-box").load(statistics=path).spec.inputs[0].parts[0].steps
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"mean": [0, 0], "var": [1, 1]}', "expected 5 means"),
        ('{"mean": [0, 0], "std": [1, 1]}', "expected 'mean' and 'var', got 'mean', 'std'"),
        ('{"mean": [0, 0], "var": [1]}', "as many variances as means"),
        ('{"mean": [0, 0], "var": [1, -1]}', "variance above 0, .* at index 1"),
        ('{"mean": [NaN], "var": [1]}', "finite mean"),
        ('{"mean": ["a"], "var": [1]}', "could not convert"),
        ('{"mean": [0], "var": [1], "clip": 0}', "clip above 0"),
        ('{"speed": {"mean": [0], "var": [1]}}', "got some of 'speed'"),
        ('{"input": {"mean": [0], "var": [1], "clip": 5}}', "'clip' beside the observations"),
        (archive("mean.npy", b"\x93NUMPY\x01\x00\x04\x00{((\n"), "archive is damaged"),
        ("[1]", "expected named fields"),
        (b"PK\x03\x04 cut short", "statistics"),
        (pickle.dumps({"mean": np.zeros(5)})[:-9], "statistics"),
        (pickle.dumps({"mean": np.array([None]), "var": 1}), "other than numbers"),
    ],
)
def test_bad_statistics_are_refused(content, message, tmp_path):
    path = tmp_path / "saved"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(BridgeError, match=message):
        Case("sb3-ppo-box").load(statistics=path)


def test_normalising_twice_and_not_at_all_are_warned_of(tmp_path):
    path = tmp_path / "saved.npz"
    np.savez(path, mean=np.zeros(4), var=np.ones(4))
    with pytest.warns(UserWarning, match="done twice"):
        Case("rlgames-box").load(statistics=path)
    with pytest.warns(UserWarning, match="graph has no normaliser"):
        Case("cleanrl-ppo-norm-outside").load(statistics=None)
