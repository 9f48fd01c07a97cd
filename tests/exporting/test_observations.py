"""The game gives one raw frame, and the export does what training's wrappers did."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnvWrapper,
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

import bridge
from tests.support.training import VECTOR, SmallCnn, Toy, assert_plays_alike, image, toys, train

HWC, CHW = image(8, 9, 2), image(2, 8, 9)
# The first number's mean is far larger than its spread, which float32 alone cannot subtract.
FAR_OFF = spaces.Box(np.float32([1000.0, -50.0, 0.0]), np.float32([1000.1, 10.0, 1.0]))
BOXES = spaces.Dict(far=FAR_OFF, grid=spaces.Box(0.0, 4.0, (2, 3)))
EVERY_KIND = spaces.Dict(
    {
        "0": VECTOR,
        "cell": spaces.MultiDiscrete([3, 2]),
        "gear": spaces.Discrete(4),
        "mean": spaces.MultiBinary(2),
        "вид 1": spaces.Box(-1.0, 1.0, (2, 2), np.float64),
    }
)
CNN = {"features_extractor_class": SmallCnn}

stack = partial(VecFrameStack, n_stack=3)
stack_first = partial(stack, channels_order="first")
normalize = partial(VecNormalize, clip_obs=1.5)
rewards_only = partial(VecNormalize, norm_obs=False)


def wrapped(space, wrappers, algorithm=PPO):
    env = toys(space)
    for wrapper in wrappers:
        env = wrapper(env)
    is_image = len(space.shape or ()) == 3
    return train(algorithm, env, policy_kwargs=CNN if is_image else None)


CASES = {
    "every-kind": (EVERY_KIND, []),
    "discrete": (spaces.Discrete(5), []),
    "channels-last": (HWC, []),
    "channels-first": (CHW, []),
    "normalised": (FAR_OFF, [normalize, VecMonitor]),
    "rewards-only": (VECTOR, [rewards_only]),
    "some-keys-normalised": (EVERY_KIND, [partial(normalize, norm_obs_keys=["0"])]),
    "normalised-image": (CHW, [normalize]),
    "transposed-then-normalised": (HWC, [VecTransposeImage, normalize]),
    "stacked": (VECTOR, [stack]),
    "stacked-on-the-first-axis": (spaces.Box(-1.0, 1.0, (2, 3)), [stack_first]),
    "normalised-then-stacked": (BOXES, [normalize, stack]),
    "stacked-then-normalised": (BOXES, [stack, normalize]),
    "stacked-channels-last": (HWC, [stack]),
    "stacked-channels-first": (CHW, [stack]),
    "transposed-then-stacked": (HWC, [VecTransposeImage, stack]),
    "stacked-image-normalised": (HWC, [stack, VecTransposeImage, normalize]),
}
# For these, a checkpoint must need no observation space.
DEDUCED = (
    "channels-first",
    "normalised-image",
    "normalised-then-stacked",
    "stacked-then-normalised",
    "stacked-channels-first",
)


@pytest.mark.parametrize("case", CASES)
def test_wrappers_are_found_in_the_environment_or_given_with_a_checkpoint(case, saved, exported):
    space, wrappers = CASES[case]
    model = wrapped(space, wrappers)
    found = exported(model)
    assert found.observation_space == space
    checkpoint, statistics = saved(model)
    frames = 3 if {stack, stack_first} & set(wrappers) else None
    from_files = partial(exported, checkpoint, vec_normalize=statistics, frame_stack=frames)
    policies = [found, from_files(observation_space=space)]
    if case in DEDUCED:
        policies.append(from_files())
        assert policies[-1].observation_space == space
    assert_plays_alike(model, *policies)


def test_a_checkpoint_shows_its_images_layout_or_the_export_says_what_it_assumed(saved, exported):
    model = wrapped(HWC, [])
    model._last_obs = None  # as in a checkpoint saved before training
    policy = exported(saved(model)[0])
    assert policy.observation_space == CHW
    assert any("channels first" in note for note in policy.spec.assumptions)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="pickles drop strides")
def test_a_checkpoint_betrays_that_the_game_gave_channels_last(saved, exported):
    model = wrapped(HWC, [stack])
    assert_plays_alike(model, exported(saved(model)[0], frame_stack=3))


def test_the_stock_cnn_takes_a_camera_beside_a_vector(exported):
    env = toys(spaces.Dict(camera=image(36, 40, 3), speed=VECTOR))
    env = stack(normalize(env, norm_obs_keys=["speed"]))
    network = {"features_extractor_kwargs": {"cnn_output_dim": 8}}
    model = train(PPO, env, policy_kwargs=network, n_epochs=1)
    assert_plays_alike(model, exported(model))


def test_images_stay_unscaled_where_the_policy_left_them_so(exported):
    network = {**CNN, "normalize_images": False}
    model = train(DQN, toys(HWC, spaces.Discrete(9)), policy_kwargs=network)
    assert_plays_alike(model, exported(model))


def test_frames_and_an_lstm_share_one_state(exported):
    model = wrapped(BOXES, [normalize, stack], RecurrentPPO)
    policy = exported(model)
    assert policy.spec.state_size == 2 * (3 + 6) + 2 * 8
    assert_plays_alike(model, policy)


def test_a_normalizer_brings_the_wrappers_inside_it(saved, exported):
    model = wrapped(VECTOR, [stack, normalize])
    loaded = PPO.load(saved(model)[0])
    assert_plays_alike(model, exported(loaded, vec_normalize=model.get_env()))


def test_statistics_saved_before_any_step_are_taken(tmp_path, exported):
    normalize(toys()).save(tmp_path / "fresh.pkl")
    spec = exported(wrapped(VECTOR, []), vec_normalize=tmp_path / "fresh.pkl").spec
    assert spec.observations[0].statistics.mean == (0,) * 5


def test_statistics_are_the_newest_frames_in_the_games_layout(exported):
    model = wrapped(HWC, [stack, VecTransposeImage, normalize])
    running = model.get_vec_normalize_env().obs_rms
    (observation,) = exported(model).spec.observations
    for ours, theirs in (
        (observation.statistics.mean, running.mean),
        (observation.statistics.std, np.sqrt(running.var)),
    ):
        np.testing.assert_allclose(ours, theirs[-2:].transpose(1, 2, 0).ravel(), rtol=1e-6)


def test_a_checkpoint_that_lost_its_statistics_is_refused(saved, exported):
    model = wrapped(VECTOR, [rewards_only])
    checkpoint, _ = saved(model)
    with pytest.raises(bridge.BridgeError, match=r"trained under VecNormalize.*--vec-normalize"):
        exported(checkpoint)
    assert_plays_alike(model, exported(checkpoint, vec_normalize=False))


def test_statistics_of_single_frames_reveal_the_stack(saved, exported):
    checkpoint, statistics = saved(wrapped(VECTOR, [normalize, stack]))
    with pytest.raises(bridge.BridgeError, match=r"stacked 3 frames.*--frame-stack"):
        exported(checkpoint, vec_normalize=statistics)


@pytest.fixture(scope="module")
def stacked():
    return wrapped(VECTOR, [stack])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame_stack": 2}, "divides 15"),
        ({"frame_stack": 0}, "frame_stack: expected a whole number"),
        ({"frame_stack": 2.5}, "frame_stack: expected a whole number"),
        ({"frame_stack": 5, "observation_space": VECTOR}, r"expects 'obs' \[15\].*\[25\]"),
        ({"observation_space": spaces.Discrete(15)}, "observation_space: 'obs': expected Box"),
        ({"observation_space": BOXES}, "expected the names of training"),
        ({"vec_normalize": normalize(toys(BOXES))}, "network expects"),
        ({"vec_normalize": normalize(toys(FAR_OFF)), "observation_space": VECTOR}, "statistics"),
        ({"vec_normalize": toys()}, "expected a VecNormalize"),
        ({"vec_normalize": 3}, "vec_normalize: expected a file's path"),
    ],
)
def test_wrappers_that_do_not_fit_are_refused(options, message, stacked, saved, exported):
    with pytest.raises(bridge.BridgeError, match=message):
        exported(saved(stacked)[0], **options)


def test_a_frame_stack_that_contradicts_the_environment_is_refused(stacked, exported):
    with pytest.raises(bridge.BridgeError, match="expected 3, as in the model's VecFrameStack"):
        exported(stacked, frame_stack=5)
    assert exported(stacked, frame_stack=3.0).spec.state_size == 10


class Passing(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


def test_wrappers_that_cannot_be_folded_are_named(exported):
    inner = DummyVecEnv([lambda: gymnasium.wrappers.NormalizeObservation(Toy())] * 2)
    notes = " ".join(exported(train(PPO, Passing(inner))).spec.assumptions)
    assert "Passing" in notes
    assert "NormalizeObservation" in notes
    policy = exported(train(PPO, VecExtractDictObs(toys(BOXES), "grid")))
    assert policy.observation_space == BOXES["grid"]
    assert "VecExtractDictObs" in " ".join(policy.spec.assumptions)


def test_an_off_policy_checkpoint_says_what_it_cannot_know(saved, exported):
    model = wrapped(VECTOR, [normalize], SAC)
    checkpoint, statistics = saved(model)
    notes = " ".join(exported(checkpoint).spec.assumptions)
    assert "no VecNormalize" in notes
    assert "VecFrameStack" in notes
    assert_plays_alike(model, exported(checkpoint, vec_normalize=statistics))
