"""TensorDict actors and critics, and plain torch modules."""

import numpy as np
import onnx
import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict
from tensordict.nn import (
    NormalParamExtractor,
    ProbabilisticTensorDictModule,
    ProbabilisticTensorDictSequential,
    TensorDictModule,
    TensorDictModuleBase,
)
from torch import nn

import bridge

EXAMPLE = torch.zeros(1, 4)
MIXED = spaces.Dict([("move", spaces.Box(-0.1, 0.1, (2,))), ("weapon", spaces.Discrete(3))])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=0, atol=1e-5)


class Function(nn.Module):
    """`function(layer(x))`, for a layer of 4 inputs and 5 outputs."""

    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(4, 5), function

    def forward(self, x):
        return self.function(self.layer(x))


class Actor(TensorDictModuleBase):
    """Keyed like a ProtoMotions model: a draw, its mean, and the critic's value."""

    def __init__(self):
        super().__init__()
        self.in_keys = ["pose", ("terrain", "heights"), "unused"]
        self.out_keys = ["action", "mean_action", "neglogp", "value"]
        self.mu = nn.Sequential(nn.Linear(10, 8), nn.LayerNorm(8), nn.ELU(), nn.Linear(8, 3))
        self.critic = nn.Linear(10, 1)
        self.logstd = nn.Parameter(torch.tensor([-1.0, 0.0, 0.5]))

    def forward(self, data):
        joined = torch.cat([data["pose"], data["terrain", "heights"].flatten(1)], -1)
        mean = self.mu(joined)
        normal = torch.distributions.Normal(mean, self.logstd.exp())
        data["action"], data["mean_action"] = normal.sample(), mean
        data["neglogp"], data["value"] = -normal.log_prob(data["action"]), self.critic(joined)
        return data


def poses(agents):
    members = {"pose": (4,), ("terrain", "heights"): (2, 3), "unused": (1,), "reward": ()}
    return TensorDict({key: torch.randn(agents, *shape) for key, shape in members.items()}, agents)


def named(data):
    keys = {"pose": "pose", "terrain/heights": ("terrain", "heights"), "unused": "unused"}
    return {name: data[key].numpy() for name, key in keys.items()}


def test_an_actor_gives_its_mean_and_never_its_draw(exported, tmp_path):
    actor, data = Actor(), poses(7)
    step = exported(actor, example=poses(2)).step(named(data), extras=["value"])
    assert_close(step.actions["action"], actor(data)["mean_action"])
    assert_close(step.extras["value"], actor(data)["value"])
    assert not any("Random" in n.op_type for n in onnx.load(tmp_path / "policy.onnx").graph.node)


def test_an_actor_is_sampled_with_its_own_spread(exported):
    actor = Actor()
    crowd = {name: row.repeat(20_000, 0) for name, row in named(poses(1)).items()}
    draws = exported(actor, example=poses(2)).step(crowd, seed=1).actions["action"]
    np.testing.assert_allclose(draws.std(axis=0), np.exp([-1.0, 0.0, 0.5]), rtol=0.03)


def test_a_critic_gives_its_value(exported):
    critic, batch = TensorDictModule(nn.Linear(4, 1), ["pose"], ["value"]), torch.randn(5, 4)
    policy = exported(critic, observation_space=spaces.Box(-1.0, 1.0, (4,)))
    assert_close(policy.step({"pose": batch.numpy()}).actions["value"], critic.module(batch))


def test_a_probabilistic_actor_gives_its_mode(exported):
    network = nn.Sequential(nn.Linear(4, 6), NormalParamExtractor())
    actor = ProbabilisticTensorDictSequential(
        TensorDictModule(network, ["pose"], ["loc", "scale"]),
        ProbabilisticTensorDictModule(
            ["loc", "scale"],
            ["action"],
            distribution_class=torch.distributions.Normal,
            default_interaction_type="random",
        ),
    )
    batch = torch.randn(5, 4)
    policy = exported(actor, example={"pose": EXAMPLE})
    assert_close(policy.step({"pose": batch.numpy()}).actions["action"], network(batch)[0])


def test_a_module_is_exported_in_evaluation_mode_and_left_training(exported):
    module = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    module(torch.randn(32, 4))
    policy, batch = exported(module, example=EXAMPLE.numpy()), torch.randn(5, 4)
    assert all(layer.training for layer in module.modules())
    assert_close(policy.step(batch.numpy()).actions["action"], module.eval()(batch))


def test_a_layout_makes_named_actions_of_means_and_logits(exported):
    module, batch = nn.Linear(4, 5), torch.randn(20, 4)
    options = {"example": EXAMPLE, "action_space": MIXED, "layout": "Means-Logits"}
    actions, raw = exported(module, **options).step(batch.numpy()).actions, module(batch)
    assert_close(actions["move"], raw[:, :2].clamp(-0.1, 0.1))
    assert_close(actions["weapon"], raw[:, 2:].argmax(1))
    squashed = exported(module, **options, box_rule="tanh").step(batch.numpy()).actions
    assert_close(squashed["move"], 0.1 * raw[:, :2].tanh())


def test_a_dict_of_results_names_the_actions(exported):
    module = Function(lambda y: {"weapon": y[:, 2:].argmax(1), "move": y[:, :2]})
    batch = torch.randn(20, 4)
    for options in ({}, {"action_space": MIXED}):
        actions = exported(module, example=EXAMPLE, **options).step(batch.numpy()).actions
        assert_close(actions["move"], module(batch)["move"])
        assert_close(actions["weapon"], module(batch)["weapon"])


class Gears(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 3)

    def forward(self, speed, gear):
        return self.table(gear) * speed


class GearsInADict(Gears):
    def forward(self, obs):
        return super().forward(**obs)


@pytest.mark.parametrize("kind", [Gears, GearsInADict])
def test_several_observations_go_by_parameter_name_or_in_one_dict(kind, exported):
    module, gear, speed = kind(), torch.tensor([3, 0, 1]), torch.randn(3, 3)
    space = spaces.Dict(gear=spaces.Discrete(4), speed=spaces.Box(-9.0, 9.0, (3,)))
    step = exported(module, observation_space=space).step({"gear": gear, "speed": speed})
    assert_close(step.actions["action"], module.table(gear) * speed)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_or_scripted_module_is_exported(exported):
    module, gear, speed = Gears(), torch.tensor([3, 0, 1]), torch.randn(3, 3)
    example = {"gear": gear, "speed": speed}
    policy = exported(torch.compile(module, backend="eager"), example=example)
    assert_close(policy.step(example).actions["action"], module(speed, gear))
    scripted = exported(torch.jit.script(module), example=example)
    np.testing.assert_allclose(
        scripted.step({"gear": gear.numpy(), "speed": speed.numpy()}).actions["actions"],
        module(gear=gear, speed=speed).detach(),
        atol=1e-6,
    )


def test_agents_never_affect_each_other(exported):
    module, batch = Function(lambda y: y / y.abs().max()), torch.randn(5, 4)
    alone = torch.cat([module(row[None]) for row in batch])
    assert_close(exported(module, example=EXAMPLE).step(batch.numpy()).actions["action"], alone)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(4, 6), nn.Linear(6, 2)

    def forward(self, obs, state):
        state = self.cell(obs, state)
        return self.head(state), state


def test_a_module_with_memory_carries_it(exported):
    module, state = Remembering(), torch.zeros(1, 6)
    agent = exported(module, example=EXAMPLE, state_size=6).agent()
    for observation in torch.randn(5, 1, 4):
        expected, state = module(observation, state)
        assert_close(agent.act(observation[0].numpy())["action"], expected[0])


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (torch.tanh, {"example": None}, "got neither"),
        (torch.tanh, {"example": "text"}, "example: expected tensors"),
        (torch.tanh, {"example": torch.zeros(1, 3)}, r"fails on a batch of 'obs' \[3, 3\]"),
        (torch.tanh, {"frame_stack": 2}, "frame_stack: does not apply to a torch module"),
        (torch.tanh, {"action_space": spaces.Discrete(5)}, "logits or the choices"),
        (torch.tanh, {"action_space": MIXED, "layout": "finished"}, "takes 3 numbers"),
        (torch.tanh, {"action_space": MIXED, "layout": "raw"}, "layout: expected one of"),
        (torch.tanh, {"layout": "means-logits"}, "action_space: expected one"),
        (lambda y: (y, y), {}, "a tuple of Tensor"),
        (lambda y: y.sum(0), {}, "first axis must be the batch"),
        (lambda y: y + torch.randn_like(y), {}, "RandomNormalLike"),
        (lambda y: y if y[0, 0] > 0 else -y, {}, "differs from the trainer"),
        (lambda y: y.view(len(y), -1), {}, r"x.shape\[0\]"),
        (lambda y: y * torch.nan, {}, "NaN"),
        (torch.special.erfinv, {}, "cannot write it as ONNX"),
    ],
)
def test_a_refused_module_writes_and_prints_nothing(function, options, message, tmp_path, capfd):
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.export(Function(function), tmp_path / "m.onnx", **{"example": EXAMPLE, **options})
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("in_keys", "out_keys", "message"),
    [
        (["other"], ["action"], "expected the module's in_keys, 'other'"),
        (["pose"], ["left", "right"], "Dict action_space"),
        (["pose", "mood"], ["action", ("next", "mood")], "carries 'mood'"),
    ],
)
def test_keys_that_cannot_be_understood_are_refused(in_keys, out_keys, message, exported):
    module = TensorDictModule(lambda x: (x + 1, x - 1)[: len(out_keys)], in_keys, out_keys)
    with pytest.raises(bridge.BridgeError, match=message):
        exported(module, example={"pose": EXAMPLE})
