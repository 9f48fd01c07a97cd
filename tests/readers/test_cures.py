"""Do what a reader's refusal says, and get the trainer's actions."""

import re

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO

import bridge
from bridge import BridgeError
from tests.support import recipes
from tests.support.corpus import Case
from tests.support.mutants import Mutant
from tests.support.spaces import box, ordered


def renamed(old, new):
    return lambda mutant: mutant.rename(lambda name: name.replace(old, new))


@pytest.mark.parametrize(
    ("name", "change", "refusal", "flags"),
    [
        ("rllib-sac", renamed("pi.net", "own"), "RLModule", "means-spreads-logits --box-rule tanh"),
        ("godot-sb3-single-obs", renamed("action_net", "own"), "Godot", "means-logits"),
        ("sb3-dqn-qnet", lambda m: m.follow("19", "Softmax"), "from Softmax", "means-logits"),
        (
            "sb3-dqn-qnet",
            lambda m: m.set_weight("actor_mean.0.bias", [0]),
            "marks of one exporter",
            "means-logits",
        ),
        (
            "rlgames-box",
            lambda m: m.set_weight("one", 1).follow("mu", "Mul", "one"),
            "applies 'Mul'",
            "means-logits --output mu --box-rule rescale",
        ),
    ],
)
def test_a_layout_cures_it(name, change, refusal, flags, cli, tmp_path):
    case = change(Mutant(name, tmp_path)).case
    with pytest.raises(BridgeError, match=f"{refusal}.*--layout"):
        case.load()
    spaces_given = dict(zip(case.flags[::2], case.flags[1::2], strict=True))
    spaces_given.pop("--algorithm", None)
    given = [word for pair in spaces_given.items() for word in pair]
    result = cli("init", case.model, "--layout", *flags.split(), *given)
    assert result.code == 0, result.err
    case.assert_replays(bridge.load(case.model))


def test_the_command_for_rl_games_without_clip_actions_runs(cli, tmp_path):
    case = Case("rlgames-box").copy_to(tmp_path)
    (command,) = re.findall(r"`policy-bridge (.+?)`", " ".join(case.load().spec.assumptions))
    assert cli(*command.split(), case.model, *case.flags).code == 0
    means = bridge.load(case.model).step(case.part("obs")).actions["action"]
    space = case.options["action_space"]
    rescaled = space.low + (means.clip(-1, 1) + 1) * (space.high - space.low) / 2
    np.testing.assert_allclose(rescaled, case.part("action")["action"], atol=1e-4)


def test_a_dict_with_the_outputs_names_cures_actions_spread_over_them(tmp_path):
    learner = recipes.make(PPO, box(4), box(3))

    def forward(self, obs):
        return self.action_net(self.extractor.forward_actor(obs)).split([1, 2], dim=1)

    module = recipes.Wrapper(
        forward, extractor=learner.policy.mlp_extractor, action_net=learner.policy.action_net
    )
    path = recipes.export(module, tmp_path / "m.onnx", {"obs": (1, 4)}, output_names=["z", "a"])
    with pytest.raises(BridgeError, match=r"outputs 'z', 'a'.* a Dict with exactly those keys"):
        bridge.load(path, action_space=box(1))
    obs = recipes.observations(box(4))
    actions = bridge.load(path, action_space=ordered(a=box(2), z=box(1))).step(obs).actions
    expected, _ = learner.predict(obs, deterministic=True)
    np.testing.assert_allclose(np.hstack([actions["z"], actions["a"]]), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["rslrl-mlp", "mlagents-v3-continuous-norm", "mlgo-inlining"])
def test_a_file_that_needs_no_space_loads_once_the_wrong_one_is_left_out(name):
    case = Case(name)
    with pytest.raises(BridgeError, match="leave it out: this file needs none"):
        case.load(action_space=spaces.Box(0, 1, (99,)))
    case.assert_replays(case.load(action_space=None))
