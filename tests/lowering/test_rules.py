"""Encoding steps and action rules, on a model that echoes its input, against hand-worked values."""

import functools
import math

import numpy as np
import pytest

from bridge import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.models import open_model
from bridge.spec import (
    Action,
    Box,
    Categorical,
    Discrete,
    EpsilonGreedy,
    Extra,
    InGraph,
    MaskInput,
    MultiBinary,
    MultiDiscrete,
    Normal,
    Normalize,
    Observation,
    ObservationInput,
    OneHot,
    Part,
    RemoveSampling,
    Reorder,
    Reshape,
    Scale,
    Transpose,
)
from tests.support.graphs import plain_spec, save_echo, save_graph


@pytest.fixture
def echo(tmp_path):
    def make(width, **changes):
        model = open_model(save_echo(tmp_path / "m.onnx", width))
        return LocalPolicy(model, plain_spec((width,), width, **changes))

    return make


@pytest.mark.parametrize(
    ("space", "steps", "value", "expected"),
    [
        (Discrete(3, start=-1), [OneHot()], 1, [0, 0, 1]),
        (MultiDiscrete((2, 3)), [OneHot()], [1, 0], [0, 1, 1, 0, 0]),
        (Box((3,)), [Normalize((1, 2, 3), 2, clip=1.5)], [2, 0, 9], [0.5, -1, 1.5]),
        (Box((2,), 0, 255, "uint8"), [Scale((2, 0.5), -1)], [200, 4], [399, 1]),
        (Box((3,)), [Reorder((2, 2, 0))], [4, 5, 6], [6, 6, 4]),
        (Box((6,)), [Reshape((2, 3)), Transpose((1, 0))], [0, 1, 2, 3, 4, 5], [0, 3, 1, 4, 2, 5]),
    ],
)
def test_encoding(echo, space, steps, value, expected):
    inputs = (ObservationInput("x", (Part("x", tuple(steps)),)),)
    policy = echo(len(expected), observations=(Observation("x", space),), inputs=inputs)
    assert policy.act(value)["a"].tolist() == expected


def test_rules_apply_in_order_and_each_action_keeps_its_own_bounds(echo):
    actions = (
        Action("torque", Box((1,), -10, 10), "y", (3,), ("clip",)),
        Action("throttle", Box((1,), 0, 5), "y", (1,), ("tanh", "rescale")),
        Action("brake", Box((), 0, None), "y", (0,), ("clip",)),
        Action("gear", Discrete(3, start=1), "y", (0, 2, 4), ("argmax",)),
        Action("fire", Discrete(2), "y", (2,), ("threshold",)),
    )
    result = echo(5, actions=actions).act([-2, np.arctanh(0.6), 0, 14, 0])
    assert {name: np.asarray(value).tolist() for name, value in result.items()} == {
        "torque": [10], "throttle": [pytest.approx(4)], "brake": 0, "gear": 2, "fire": 0,
    }  # fmt: skip


def test_a_mask_overrules_the_scores_of_every_kind_of_choice(echo):
    actions = (
        Action("aim", MultiDiscrete((3, 2)), "y", (0, 1, 2, 3, 4), ("argmax",)),
        Action("keys", MultiBinary(3), "y", (0, 1, 2), ("threshold",)),
    )
    policy, scores = echo(5, actions=actions), [5, -3e38, 1, 0, 9]
    assert policy.act(scores)["aim"].tolist() == [0, 1]
    masked = policy.act(scores, masks={"aim": [0, 1, 0, 1, 0], "keys": [1, 0, 0, 1, 1, 1]})
    assert masked["aim"].tolist() == [1, 0]
    assert masked["keys"].tolist() == [0, 1, 1]


@pytest.mark.parametrize("score", [float(np.finfo(np.float32).min), -np.inf])
def test_an_allowed_choice_wins_even_with_the_lowest_score(tmp_path, score):
    text = "g (float[N,3] x) => (float[N,3] y) { y = Add(x, bias) }"
    model = open_model(save_graph(tmp_path / "m.onnx", text, bias=[0, score, score]))
    spec = plain_spec((3,), 3, actions=(Action("a", Discrete(3), "y", (0, 1, 2), ("argmax",)),))
    assert LocalPolicy(model, spec).act([0, 0, 0], masks={"a": [0, 0, 1]})["a"] == 2


def splitmix_uniform(seed, row, stream, place):
    """SplitMix64's mixer over the counter that bridge/noise.py describes, in plain integers."""

    def mix(bits):
        bits %= 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    golden = 0x9E3779B97F4A7C15
    start = mix(mix((seed + 1) * golden) + row * golden)
    return ((mix(start + ((stream << 32) + place + 1) * golden) >> 12) + 0.5) / 2**52


def splitmix_normal(seed, row, stream):
    radius, turn = (splitmix_uniform(seed, row, stream, place) for place in (0, 1))
    return math.sqrt(-2 * math.log(radius)) * math.cos(2 * math.pi * turn)


def test_a_seed_gives_these_very_draws(sampler):
    drawn = sampler.step(np.tile([1, 0, 0], (100, 1)), seed=7).actions
    for row in range(100):
        uniform = functools.partial(splitmix_uniform, 7, row)
        assert drawn["move"][row, 0] == pytest.approx(1 + 2 * splitmix_normal(7, row, 0), abs=1e-5)
        assert drawn["gear"][row] == (uniform(2, 1) > uniform(2, 0))
        assert drawn["fire"][row] == (uniform(4, 0) > 0.5)
        assert drawn["best"][row] == (uniform(6, 0) < 0.2 and uniform(7, 1) > uniform(7, 0))


def with_own_noise(tmp_path, scale):
    text = f"""g (float[N,1] x) => (float[N,2] y) {{
        first = RandomNormalLike(x)
        second = RandomNormalLike<scale = {scale}>(x)
        y = Concat<axis = 1>(first, second)
    }}"""
    action = Action("a", Box((2,)), "y", (0, 1), sampling=InGraph())
    spec = plain_spec((1,), 2, actions=(action,), edits=(RemoveSampling(),))
    return LocalPolicy(open_model(save_graph(tmp_path / "m.onnx", text)), spec)


def test_each_noise_in_a_graph_has_its_own_stream_after_those_of_the_actions(tmp_path):
    expected = [splitmix_normal(7, 0, stream) for stream in (2, 3)]
    assert with_own_noise(tmp_path, 1.0).act([0], seed=7)["a"] == pytest.approx(expected, abs=1e-5)


def test_noise_in_a_graph_that_is_not_standard_is_refused(tmp_path):
    with pytest.raises(BridgeError, match="expected standard normal noise"):
        with_own_noise(tmp_path, 2.0)


@pytest.fixture
def sampler(echo):
    actions = (
        Action("move", Box((1,)), "y", (0,), sampling=Normal((np.log(2).item(),))),
        Action("gear", Discrete(2), "y", (1, 2), ("argmax",), sampling=Categorical()),
        Action("fire", Discrete(2), "y", (2,), ("threshold",), sampling=Categorical()),
        Action("best", Discrete(2), "y", (1, 2), ("argmax",), sampling=EpsilonGreedy(0.2)),
    )
    return echo(3, actions=actions)


def test_draws_follow_their_distributions_independently(sampler):
    # With 40,000 draws, each tolerance is at least four standard errors.
    drawn = sampler.step(np.tile([1, 0, np.log(3)], (40_000, 1)), seed=7).actions
    assert drawn["move"].mean() == pytest.approx(1, abs=0.04)
    assert drawn["move"].std() == pytest.approx(2, abs=0.04)
    shares = [drawn[name].mean() for name in ("gear", "fire", "best")]
    assert shares == pytest.approx([0.75, 0.75, 0.9], abs=0.01)
    correlation = np.corrcoef([values.ravel() for values in drawn.values()])
    assert np.abs(correlation - np.eye(4)).max() < 0.02


def test_a_rows_noise_depends_only_on_the_seed_and_its_index(sampler):
    def moves(agents, seed, **options):
        return sampler.step(np.zeros((agents, 3)), seed=seed, **options).actions["move"].tolist()

    assert moves(3, 5) == moves(50, 5)[:3] == moves(3, 5, masks={"gear": [[1, 0]] * 3})
    assert len({*map(tuple, moves(50, 5) + moves(50, 6))}) == 100
    assert len({*map(tuple, moves(10_000, 5))}) == 10_000


def test_an_agent_advances_its_seed_as_the_protocol_says(sampler):
    agent, last = sampler.agent(seed=2**53 - 1), 2**53 - 1
    for seed in (last, (last + 2783377641436327) % 2**53):
        assert agent.act([0, 0, 0])["move"] == sampler.act([0, 0, 0], seed=seed)["move"]


@pytest.mark.parametrize("agents", [1, 3])
def test_nan_from_the_model_is_refused_before_an_argmax_hides_it(tmp_path, agents):
    text = "g (float[N,2] x) => (float[N,2] y) { y = Log(x) }"
    spec = plain_spec((2,), 2, actions=(Action("a", Discrete(2), "y", (0, 1), ("argmax",)),))
    policy = LocalPolicy(open_model(save_graph(tmp_path / "m.onnx", text)), spec)
    assert policy.step([[0, 1]] * agents).actions["a"].tolist() == [1] * agents
    with pytest.raises(BridgeError, match=r"m\.onnx: expected finite numbers") as refusal:
        policy.step([[-1, 1]] * agents)
    assert refusal.value.code == "bad_output"
    with pytest.raises(BridgeError, match="finite numbers from the model"):
        policy.act(np.float32([-1, 1]))


def test_limits_clip_after_the_rules(echo):
    action = Action("a", Box((2,), 0, 10), "y", (0, 1), ("rescale",), limits=Box((2,), 2, 6))
    assert echo(2, actions=(action,)).act([-1, 0.6])["a"].tolist() == [2, 6]


def test_a_graphs_own_mask_allows_all_when_none_is_given(tmp_path):
    text = "g (float[N,2] x, float[N,2] m) => (float[N,2] y) { y = Mul(x, m) }"
    spec = plain_spec(
        (2,),
        2,
        inputs=(ObservationInput("x", (Part("x"),)), MaskInput("m", ("a",))),
        actions=(Action("a", Discrete(2), "y", (0, 1), ("argmax",), masks="optional"),),
    )
    policy = LocalPolicy(open_model(save_graph(tmp_path / "m.onnx", text)), spec)
    assert policy.act([1, 2])["a"] == 1


@pytest.mark.parametrize("options", [{"seed": 1}, {"masks": {"gear": [[1, 0]]}}], ids=str)
def test_an_extra_that_describes_the_mode_is_refused_for_another_action(sampler, options):
    extras = (Extra("log_prob", "y", describes_mode=True),)
    policy = LocalPolicy(sampler.model, sampler.spec.replace(extras=extras))
    assert policy.step([[1, 2, 3]], extras=["log_prob"]).extras["log_prob"].tolist() == [[1, 2, 3]]
    with pytest.raises(BridgeError, match="describes the unmasked, deterministic action"):
        policy.step([[1, 2, 3]], extras=["log_prob"], **options)


def test_temperature_leaves_the_chance_of_exploring_alone(sampler):
    policy = LocalPolicy(sampler.model, sampler.spec.replace(temperature=0.25))
    drawn = policy.step(np.tile([1, 0, 1], (40_000, 1)), seed=7).actions
    assert drawn["best"].mean() == pytest.approx(0.9, abs=0.01)
