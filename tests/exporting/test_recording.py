"""The recorders: a Gymnasium wrapper and a Stable-Baselines3 callback."""

import gc

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import bridge
from bridge.parity import compare
from bridge.traces import read_trace
from tests.support.training import UNEVEN_BOX, VECTOR, MaskedToy, SmallCnn, Toy, image, toys, train

NESTED = spaces.Dict(
    [("turn", spaces.Box(-1.0, 1.0, (1,))), ("arms", spaces.Tuple([spaces.Discrete(3)] * 2))]
)


@pytest.mark.parametrize("suffix", [".npz", ".jsonl"])
def test_each_observation_is_recorded_with_the_action_that_answered_it(suffix, tmp_path):
    path, observations, actions, resets = tmp_path / f"run{suffix}", [], [], []
    with bridge.RecordTrace(Toy(VECTOR, NESTED), path) as env:
        for seed in range(3):
            (observation, _), over, fresh = env.reset(seed=seed), False, True
            while not over:
                observations.append(observation.copy())
                observation[:] = 0  # as an environment that reuses its array would
                actions.append(NESTED.sample())
                resets.append(fresh)
                (observation, _, over, _, _), fresh = env.step(actions[-1]), False
    trace = read_trace(path)
    assert (trace.source, trace.masks) == ("trainer", {})
    assert list(trace.actions) == ["turn", "arms/0", "arms/1"]
    np.testing.assert_allclose(trace.observations["obs"], observations, rtol=1e-7)
    np.testing.assert_allclose(trace.actions["turn"], [a["turn"] for a in actions], rtol=1e-7)
    assert trace.actions["arms/1"].tolist() == [action["arms"][1] for action in actions]
    assert trace.reset.tolist() == resets


@pytest.mark.parametrize("wanted", [True, False])
def test_masks_are_those_that_held_before_the_step(wanted, tmp_path):
    game, masks = MaskedToy(VECTOR, spaces.MultiDiscrete([3, 4])), []
    with bridge.RecordTrace(gymnasium.Wrapper(game), tmp_path / "run.npz", masks=wanted) as env:
        env.reset(seed=0)
        for _ in range(5):
            masks.append(game.action_masks().tolist())
            env.step([0, 0])
    recorded = {name: m.tolist() for name, m in read_trace(tmp_path / "run.npz").masks.items()}
    assert recorded == ({"action": masks} if wanted else {})


def test_a_wrapper_that_is_never_closed_still_writes(tmp_path):
    env = bridge.RecordTrace(gymnasium.make("CartPole-v1"), tmp_path / "run.npz")
    env.reset(seed=0)
    env.step(1)
    del env
    gc.collect()
    assert read_trace(tmp_path / "run.npz").actions["action"].tolist() == [1]


def test_misuse_is_refused(tmp_path):
    with pytest.raises(bridge.BridgeError, match="one Gymnasium environment"):
        bridge.RecordTrace(toys(), tmp_path / "run.npz")
    with pytest.raises(bridge.BridgeError, match=r"\.npz or \.jsonl"):
        bridge.trace_callback(tmp_path / "run.csv")
    with bridge.RecordTrace(Toy(), tmp_path / "run.npz") as env:
        with pytest.raises(bridge.BridgeError, match="reset"):
            env.step([0, 0, 0])
        env.reset()
        with pytest.raises(bridge.BridgeError, match="action: expected a value of Box"):
            env.step([0, 0])


class Logged(Toy):
    def step(self, action):
        self.log = [*getattr(self, "log", []), self.shown]
        return super().step(action)


@pytest.mark.parametrize(
    ("algorithm", "observed", "acted", "wrap"),
    [
        (RecurrentPPO, VECTOR, UNEVEN_BOX, lambda env: VecFrameStack(VecNormalize(env), 3)),
        (SAC, VECTOR, UNEVEN_BOX, lambda env: VecNormalize(VecFrameStack(env, 3))),
        (DQN, image(8, 9, 2), spaces.Discrete(4), lambda env: VecFrameStack(env, 2)),
    ],
)
def test_the_callback_records_raw_frames_and_the_final_policy(
    algorithm, observed, acted, wrap, exported, tmp_path
):
    games, path = [Logged(observed, acted) for _ in range(2)], tmp_path / "run.npz"
    env = wrap(DummyVecEnv([lambda game=game: game for game in games]))
    network = {"features_extractor_class": SmallCnn} if algorithm is DQN else None
    callback = bridge.trace_callback(path, steps=28)
    model = train(algorithm, env, callback=callback, policy_kwargs=network)
    trace = read_trace(path)
    for agent, game in enumerate(games):
        assert np.array_equal(trace.observations["obs"][trace.agent == agent], game.log[-14:])
    assert trace.source == "trainer"
    assert trace.reset[2:].any()
    assert compare(exported(model), trace, 1e-5).ok


def test_the_callback_names_actions_and_masks_as_the_game_does(exported, tmp_path):
    game = spaces.Dict([("weapon", spaces.Discrete(3)), ("aim", spaces.Discrete(4))])
    callback = bridge.trace_callback(tmp_path / "run.jsonl", action_space=game)
    env = toys(VECTOR, spaces.MultiDiscrete([3, 4]), MaskedToy)
    model = train(MaskablePPO, env, callback=callback)
    trace = read_trace(tmp_path / "run.jsonl")
    assert {name: mask.shape for name, mask in trace.masks.items()} == {
        "weapon": (32, 3),
        "aim": (32, 4),
    }
    assert compare(exported(model, action_space=game), trace).ok


def test_the_callback_does_not_change_what_is_learnt(tmp_path):
    plain = train(PPO, toys())
    recorded = train(PPO, toys(), callback=bridge.trace_callback(tmp_path / "run.npz"))
    assert np.array_equal(*(model.policy.parameters_to_vector() for model in (plain, recorded)))


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_the_callback_keeps_the_actions_that_moved_the_game(tmp_path, algorithm):
    env = toys()
    train(algorithm, env, callback=bridge.trace_callback(tmp_path / "trace.npz"))
    trace, received = read_trace(tmp_path / "trace.npz"), [game.received for game in env.envs]
    np.testing.assert_allclose(trace.applied["action"][-2:], received, atol=1e-6)
    assert not np.allclose(trace.actions["action"][-2:], received)
