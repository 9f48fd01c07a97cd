"""Steps that remember, feedback and labels, on a model that echoes its input, worked by hand."""

import numpy as np
import pytest

from bridge import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.models import open_model
from bridge.spec import (
    Action,
    Box,
    Categorical,
    Clip,
    Columns,
    Discrete,
    Feedback,
    History,
    Normal,
    Observation,
    ObservationInput,
    Part,
    Reading,
    Scale,
    Smooth,
    StateInput,
    Statistics,
    sidecar,
)
from bridge.spec.explanation import explain_outputs
from bridge.spec.labels import in_label_order
from bridge.spec.variety import with_temperature
from tests.support.graphs import plain_spec, save_echo, save_graph

ECHO_IN_STAGES = "g (float[N,{0}] x) => (float[N,{0}] y) {{ s = Sinh(x) y = Asinh(s) }}"
TO_TARGETS = (Scale(2, (10, 20, 30)),)


@pytest.fixture(params=["in one graph", "in stages"])
def echo(request, tmp_path):
    def make(width, **changes):
        path = tmp_path / "m.onnx"
        if request.param == "in stages":
            save_graph(path, ECHO_IN_STAGES.format(width))
        else:
            save_echo(path, width)
        spec = plain_spec((width,), width, **changes)
        return LocalPolicy(open_model(path), sidecar.from_text(sidecar.to_text(spec), "m"))

    return make


def episode(policy, frames):
    agent = policy.agent()
    return [agent.act(frame)["a"].round(3).tolist() for frame in frames]


def one_number_through(echo, width, *steps):
    inputs = (ObservationInput("x", (Part("x", steps),)),)
    return echo(width, observations=(Observation("x", Box((1,))),), inputs=inputs)


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (History(3), [[1, 1, 1], [1, 1, 0], [1, 0, 3], [0, 3, 4]]),
        (History(3, newest_first=True), [[1, 1, 1], [0, 1, 1], [3, 0, 1], [4, 3, 0]]),
        (History(3, fill="zeros"), [[0, 0, 1], [0, 1, 0], [1, 0, 3], [0, 3, 4]]),
        (History(2, lag=1), [[1, 1], [1, 1], [1, 0], [0, 3]]),
    ],
    ids=str,
)
def test_history(echo, history, expected):
    policy = one_number_through(echo, history.length, history)
    assert episode(policy, [[1], [0], [3], [4]]) == expected


def test_frames_of_zeros_are_no_reset_but_a_state_of_zeros_is(echo):
    policy = one_number_through(echo, 2, History(2))
    state = policy.step([[0], [7]]).state
    state[1] = 0
    assert policy.step([[5], [5]], state=state).actions["a"].round(3).tolist() == [[0, 5], [5, 5]]


def test_steps_apply_in_order(echo):
    assert episode(one_number_through(echo, 1, Clip(-1, 2), Scale(3)), [[4], [-4]]) == [[6], [-3]]
    assert episode(one_number_through(echo, 1, Scale(3), Clip(None, 2)), [[1], [-1]]) == [[2], [-3]]


def test_an_inputs_own_history_joins_frame_by_frame(echo):
    policy = echo(
        4,
        observations=(Observation("p", Box((1,))), Observation("q", Box((1,)))),
        inputs=(ObservationInput("x", (Part("p"), Part("q")), (History(2),)),),
    )
    assert episode(policy, [{"p": [1], "q": [2]}, {"p": [3], "q": [4]}])[1] == [1, 2, 3, 4]


def robot(echo, after=0, steps=TO_TARGETS, **changes):
    """Its network gives back the last action that it was shown."""
    joints = Box((3,), labels=("hip", "knee", "ankle"))
    return echo(
        6,
        observations=(Observation("angles", joints),),
        inputs=(ObservationInput("x", (Part("angles"), Part("last"))),),
        actions=(
            Action("a", joints, "y", (0, 1, 2), steps=steps, **changes),
            Action("shown", Box((3,)), "y", (3, 4, 5), sampling=Normal((-99.0,) * 3)),
        ),
        feedback=(Feedback("last", ("a",), after),),
    )


@pytest.mark.parametrize(("after", "expected"), [(0, [1, 2, 3]), (1, [4, 6, 8])])
def test_the_last_action_comes_back_raw_or_finished(echo, after, expected):
    agent = robot(echo, after, (Scale(2, 2),)).agent()
    first, second = agent.act([1, 2, 3]), agent.act([0, 0, 0])
    assert first["shown"].tolist() == [0, 0, 0]
    assert second["shown"] == pytest.approx(expected)


def test_the_action_that_was_drawn_is_the_one_fed_back(echo):
    agent = robot(echo, steps=(), sampling=Normal((0.0,) * 3)).agent(seed=3)
    drawn = agent.act([0, 0, 0])["a"]
    assert drawn.all()
    assert agent.act([0, 0, 0])["shown"] == pytest.approx(drawn, abs=1e-5)


def test_smoothing_starts_from_the_first_action(echo):
    policy = echo(1, actions=(Action("a", Box((1,)), "y", (0,), steps=(Smooth(0.25),)),))
    assert episode(policy, [[4], [0], [7]]) == [[4], [3], [4]]


def test_a_game_with_its_own_order_of_joints_gets_each_joints_target(echo):
    trained = robot(echo)
    spec = in_label_order(trained.spec, ["ankle", "hip", "knee"], "order")
    agent = LocalPolicy(trained.model, spec).agent()
    assert agent.act([3, 1, 2])["a"] == pytest.approx([36, 12, 24])
    assert agent.act([0, 0, 0])["shown"] == pytest.approx([1, 2, 3])
    roles = [meaning.role for meaning in explain_outputs(spec)[:3]]
    assert roles == ["value of hip", "value of knee", "value of ankle"]
    with pytest.raises(BridgeError, match="Did you mean 'ankle'"):
        in_label_order(trained.spec, ["ankel", "hip", "knee"], "order")


def test_reordered_entries_keep_their_own_bounds(echo):
    space = Box((3,), (-1, -2, -3), (1, 2, 3), labels=("p", "q", "r"))
    trained = echo(3, actions=(Action("a", space, "y", (0, 1, 2), ("clip",)),))
    policy = LocalPolicy(trained.model, in_label_order(trained.spec, "rpq", "order"))
    assert policy.act([9, -9, 2.5])["a"] == pytest.approx([2.5, 1, -2])


@pytest.mark.parametrize(
    ("sampling", "spreads"),
    [(Normal((-99.0, -99.0, 0.0)), [0, 0, 0]), (Normal(std=Columns("y", (3, 4, 5))), [0, 0, 1])],
    ids=["log_std", "std"],
)
def test_reordered_entries_keep_their_own_noise_and_limits(echo, sampling, spreads):
    space, limits = Box((3,), labels=("p", "q", "r")), Box((3,), None, (1, 2, None))
    action = Action("a", space, "y", (0, 1, 2), sampling=sampling, limits=limits)
    trained = echo(6, actions=(action,))
    policy = LocalPolicy(trained.model, in_label_order(trained.spec, "rpq", "order"))
    assert policy.act([5, 5, 5, *spreads])["a"] == pytest.approx([5, 1, 2])
    drawn = policy.act([0, 0, 0, *spreads], seed=1)["a"]
    assert (np.abs(drawn) > 1e-6).tolist() == [True, False, False]


def test_reordered_entries_are_drawn_from_their_own_inner_means(echo):
    inner, no_noise = Reading("y", (3, 4, 5)), Normal((-99.0,) * 3)
    space = Box((3,), labels=("p", "q", "r"))
    trained = echo(6, actions=(Action("a", space, "y", (0, 1, 2), (), inner, no_noise),))
    policy = LocalPolicy(trained.model, in_label_order(trained.spec, "rpq", "order"))
    assert policy.act([0, 0, 0, 1, 2, 3], seed=1)["a"] == pytest.approx([3, 1, 2])


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"rules": ("clip",), "steps": (Scale(2),)}, ()),
        ({}, (StateInput("last", (2,), actions=("a",)),)),
    ],
    ids=["bounds before steps", "state"],
)
def test_an_action_that_depends_on_the_trained_order_is_not_reordered(fields, state):
    action = Action("a", Box((2,), 0, (1, 2), labels=("p", "q")), "y", (0, 1), **fields)
    spec = plain_spec((2,), 2, actions=(action,))
    with pytest.raises(BridgeError, match="'a' cannot be reordered"):
        in_label_order(spec.replace(inputs=(*spec.inputs, *state)), "qp", "order")


@pytest.mark.parametrize(
    ("fields", "after", "words"),
    [
        ({"steps": (Scale(2),)}, 2, "after: expected at most 1"),
        ({"steps": (History(2),)}, 0, "whose size they keep"),
        ({"sampling": Normal((0.0,), Columns("y", (0,)))}, 0, "'log_std' or 'std', got both"),
    ],
)
def test_parts_of_format_2_that_do_not_fit_each_other_are_refused(fields, after, words):
    actions, feedback = (Action("a", Box((1,)), "y", (0,), **fields),), Feedback("f", ("a",), after)
    with pytest.raises(BridgeError, match=words):
        plain_spec((1,), 1, actions=actions, feedback=(feedback,))


def test_reordered_entries_keep_their_own_statistics():
    seen = Statistics((1, 2, 3), (4, 5, 6))
    observation = Observation("x", Box((3,), labels=("p", "q", "r")), seen)
    spec = in_label_order(plain_spec((3,), 3, observations=(observation,)), "rpq", "order")
    assert spec.observations[0].statistics == Statistics((3, 1, 2), (6, 4, 5))


def test_a_one_hot_output_is_no_score(echo):
    policy = echo(3, actions=(Action("a", Discrete(3), "y", (0, 1, 2), ("one_hot",)),))
    assert policy.act([0, 0, 1])["a"] == 2
    for options in ({"masks": {"a": [1, 1, 0]}}, {"seed": 1}):
        with pytest.raises(BridgeError):
            policy.act([0, 0, 1], **options)


def test_a_temperature_keeps_normal_noise_on_a_threshold():
    action = Action("a", Discrete(2), "y", (0,), ("threshold",), sampling=Normal((0.0,)))
    assert with_temperature(plain_spec((1,), 1, actions=(action,)), 2).actions == (action,)


def test_temperature_divides_logits_and_multiplies_a_standard_deviation(echo):
    actions = (
        Action("a", Box((1,)), "y", (0,), sampling=Normal(std=Columns("y", (2,)))),
        Action("gear", Discrete(2), "y", (0, 1), ("argmax",), sampling=Categorical()),
    )
    policy = echo(3, actions=actions, temperature=0.5)
    drawn = policy.step(np.tile([0, np.log(3), 4], (40_000, 1)), seed=7).actions
    assert drawn["a"].std() == pytest.approx(2, abs=0.04)
    assert drawn["gear"].mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    "changes",
    [
        {"temperature": 2.0},
        {"decision_seconds": 0.02},
        {"observations": (Observation("x", Box((1,), labels=("hip",))),)},
        {"inputs": (ObservationInput("x", (Part("x", (Clip(0, 1),)),)),)},
        {"actions": (Action("a", Discrete(1), "y", (0,), ("one_hot",)),)},
        {"actions": (Action("a", Box((1,)), "y", (0,), steps=(Scale(2),)),)},
        {"feedback": (Feedback("last", ("a",)),)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_format_2_is_written_only_where_it_is_needed(changes):
    assert sidecar.to_document(plain_spec((1,), 1))["format_version"] == 1
    document = sidecar.to_document(plain_spec((1,), 1, **changes))
    assert document["format_version"] == 2
    with pytest.raises(BridgeError, match="needs 2, got 1"):
        sidecar.from_document({**document, "format_version": 1}, "m")
