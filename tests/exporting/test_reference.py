"""The trainer's actions on a trace, checked against the trainer playing for real."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import bridge
from bridge.exporting.reference import trainer_actions
from bridge.traces import Trace
from tests.support.training import VECTOR, MaskedToy, SmallCnn, image, play, toys, train


def played(model):
    """The two games' steps, interleaved."""
    observations, fresh, masks, actions = zip(*play(model), strict=True)
    return Trace(
        {key: np.concatenate([obs[key] for obs in observations]) for key in observations[0]},
        {"action": np.concatenate(actions)},
        {} if masks[0] is None else {"action": np.concatenate(masks)},
        reset=np.concatenate(fresh),
        agent=np.tile(["red", "blue"], len(actions)),
    )


def assert_reproduces(trace, actions):
    np.testing.assert_allclose(actions["action"], trace.actions["action"], rtol=0, atol=1e-5)


@pytest.fixture(scope="module")
def remembering():
    return train(RecurrentPPO, VecFrameStack(VecNormalize(toys()), 3))


def test_agents_and_resets_are_honoured(remembering, saved, exported):
    (checkpoint, statistics), spec = saved(remembering), exported(remembering).spec
    trace, options = played(remembering), {"vec_normalize": statistics, "frame_stack": 3}
    assert_reproduces(trace, trainer_actions(checkpoint, trace, spec, **options))
    # A server sees no resets, only states of zeros.
    seen = replace(trace, reset=None, state=np.outer(~trace.reset, np.ones(spec.state_size)))
    assert_reproduces(trace, trainer_actions(checkpoint, seen, spec, **options))
    with pytest.raises(bridge.BridgeError, match="middle of an episode, at step 0"):
        trainer_actions(checkpoint, seen.take(slice(2, None)), spec, **options)


def test_wrappers_that_the_checkpoint_lacks_are_asked_for(remembering, saved, exported):
    (checkpoint, statistics), spec = saved(remembering), exported(remembering).spec
    trace = played(remembering)
    with pytest.raises(bridge.BridgeError, match="--vec-normalize"):
        trainer_actions(checkpoint, trace, spec, frame_stack=3)
    with pytest.raises(bridge.BridgeError, match="stacked 3 frames"):
        trainer_actions(checkpoint, trace, spec, vec_normalize=statistics)


def test_flat_images_take_the_games_layout(saved, exported):
    model = train(PPO, toys(image(8, 9, 2)), policy_kwargs={"features_extractor_class": SmallCnn})
    trace = played(model)
    flat = replace(trace, observations={"obs": trace.observations["obs"].reshape(len(trace), -1)})
    assert_reproduces(trace, trainer_actions(saved(model)[0], flat, exported(model).spec))


def test_a_maskable_trainer_gets_the_masks(saved, exported):
    model = train(MaskablePPO, toys(VECTOR, spaces.MultiDiscrete([3, 4]), MaskedToy))
    trace = played(model)
    assert_reproduces(trace, trainer_actions(saved(model)[0], trace, exported(model).spec))


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [*((kind, spaces.Discrete(2)) for kind in (PPO, DQN, QRDQN)), (PPO, spaces.MultiBinary(1))],
)
def test_masks_bind_a_trainer_that_knows_none(algorithm, space, saved, exported):
    model = train(algorithm, toys(VECTOR, space))
    trace = played(model)
    free, masked = trace.actions["action"].ravel(), np.arange(len(trace)) % 2 == 0
    masks = ~(masked[:, None] & (free[:, None] == np.arange(2)))
    trace = replace(trace, masks={"action": masks})
    actions = trainer_actions(saved(model)[0], trace, exported(model).spec)
    assert np.array_equal(actions["action"].ravel(), np.where(masked, 1 - free, free))


class GodotExport(torch.nn.Module):
    """The ports and weight names of Godot RL's export of a PPO policy."""

    def __init__(self, policy):
        super().__init__()
        self.mlp_extractor, self.action_net = policy.mlp_extractor, policy.action_net

    def forward(self, obs, state_ins):
        return self.action_net(self.mlp_extractor.forward_actor(obs)), state_ins


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_it_serves_a_file_from_another_exporter(saved, tmp_path):
    model = train(PPO, toys(spaces.Dict(obs=VECTOR), spaces.Box(-1.0, 1.0, (3,))))
    torch.onnx.export(
        GodotExport(model.policy).eval(),
        (torch.zeros(1, 5), torch.zeros(1)),
        tmp_path / "godot.onnx",
        input_names=["obs", "state_ins"],
        output_names=["output", "state_outs"],
        dynamo=False,
    )
    game = spaces.Dict([("jump", spaces.Discrete(2)), ("move", spaces.Box(-1.0, 1.0, (2,)))])
    spec, trace = bridge.load(tmp_path / "godot.onnx", action_space=game).spec, played(model)
    actions, merged = trainer_actions(saved(model)[0], trace, spec), trace.actions["action"]
    assert np.array_equal(actions["jump"], merged[:, 0] > 0)
    np.testing.assert_allclose(actions["move"], merged[:, 1:], atol=1e-5)


def test_the_words_of_the_assumptions_steer_nothing(saved, exported):
    model = train(PPO, VecNormalize(toys(), norm_obs=False))
    checkpoint, trace = saved(model)[0], played(model)
    spec = exported(checkpoint, vec_normalize=False).spec
    assert_reproduces(trace, trainer_actions(checkpoint, trace, spec.replace(assumptions=())))
    # Another exporter's file may have lost the statistics, whatever its sidecar says.
    foreign = spec.replace(inputs=(msgspec.structs.replace(spec.inputs[0], name="input"),))
    with pytest.raises(bridge.BridgeError, match="trained under VecNormalize"):
        trainer_actions(checkpoint, trace, foreign)
