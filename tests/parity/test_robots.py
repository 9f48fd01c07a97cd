"""Joints, history and labels, on a small random network whose actions numpy works out."""

from dataclasses import replace

import numpy as np
import pytest

from bridge.local_policy import LocalPolicy
from bridge.models import open_model
from bridge.parity import compare
from bridge.parity.report import write_report
from bridge.parity.verdict import judge
from bridge.spec import (
    Action,
    Box,
    Feedback,
    History,
    Observation,
    ObservationInput,
    Output,
    Part,
    Scale,
    Spec,
)
from bridge.traces import Trace
from tests.parity.test_comparison import Opaque
from tests.support.graphs import save_graph

JOINTS = ("hip", "knee", "ankle", "waist", "elbow", "wrist")
GAME_ORDER = [2, 0, 5, 1, 3, 4]
REST = np.linspace(-1, 1, 6)
STEPS = 96
RESET = np.arange(STEPS) % 24 == 0


class Network:
    def __init__(self, folder, inputs):
        random = np.random.default_rng(inputs)
        self.first = random.normal(0, inputs**-0.5, (inputs, 32)).astype(np.float32)
        self.last = random.normal(0, 0.2, (32, 6)).astype(np.float32)
        graph = (
            f"g (float[N,{inputs}] x) => (float[N,6] y)"
            "{ a = MatMul(x, first) h = Tanh(a) y = MatMul(h, last) }"
        )
        path = save_graph(folder / "robot.onnx", graph, first=self.first, last=self.last)
        self.model = open_model(path)

    def __call__(self, inputs):
        return np.tanh(inputs @ self.first) @ self.last

    def policy(self, observations, *steps, parts=None, action_steps=(), **fields):
        parts = parts or tuple(map(Part, observations))
        action = Action(
            "targets", Box((6,), labels=JOINTS), "y", tuple(range(6)), steps=action_steps
        )
        spec = Spec(
            observations=tuple(Observation(*pair) for pair in observations.items()),
            inputs=(ObservationInput("x", parts, steps),),
            outputs=(Output("y", 6),),
            actions=(action,),
            **fields,
        )
        return LocalPolicy(self.model, spec)


def frames(width):
    return np.random.default_rng(width).normal(size=(STEPS, width)).astype(np.float32)


def stacked(values, *, widths=None, newest_first=False, zeros=False):
    """Three frames of each term of these widths; by default, of whole frames."""
    time, steps = np.arange(STEPS) % 24, np.arange(STEPS)
    past = [
        values[steps - np.minimum(age, time)] * ((time >= age) | (not zeros))[:, None]
        for age in ((0, 1, 2) if newest_first else (2, 1, 0))
    ]
    terms = np.split(np.stack(past, axis=1), np.cumsum(widths or [0], dtype=int)[:-1], axis=2)
    return np.hstack([term.reshape(STEPS, -1) for term in terms])


def fixed(policy, trace, cause):
    verdict = judge(policy, trace)
    assert verdict.cause == cause, verdict.reasons
    cured = LocalPolicy(policy.model, verdict.finding.fix)
    assert compare(cured, trace).ok
    return cured, verdict


def test_joints_in_another_order_in_one_flat_vector_and_in_the_action(tmp_path):
    network, obs, order = Network(tmp_path, 25), frames(25), np.array(GAME_ORDER)
    sent = obs[:, np.r_[0:4, 4 + order, 10 + order, 16:19, 19 + order]]
    trace = Trace({"obs": sent}, {"targets": network(obs)[:, order]})
    cured, _ = fixed(network.policy({"obs": Box((25,))}), trace, "observation_order")
    assert cured.spec.actions[0].space.labels == tuple(JOINTS[index] for index in order)


@pytest.fixture
def robot(tmp_path):
    """A policy that is fed its last output and scales it into targets, and a trace of it."""
    network, (lean, angles) = Network(tmp_path, 15), np.split(frames(9), [3], axis=1)
    outputs = np.zeros((STEPS + 1, 6))
    for t in range(STEPS):
        outputs[t] = network(np.r_[lean[t], angles[t], outputs[t - 1] * ~RESET[t]])
    policy = network.policy(
        {"lean": Box((3,)), "angles": Box((6,), labels=JOINTS)},
        parts=(Part("lean"), Part("angles"), Part("last")),
        action_steps=(Scale(0.25, tuple(REST.tolist())),),
        feedback=(Feedback("last", ("targets",)),),
    )
    targets = {"targets": outputs[:-1] * 0.25 + REST}
    return policy, Trace({"lean": lean, "angles": angles}, targets, reset=RESET)


def test_a_robots_joints_are_reordered_with_their_labels(robot, tmp_path):
    policy, trace = robot
    assert compare(policy, trace).ok
    angles = {**trace.observations, "angles": trace.observations["angles"][:, GAME_ORDER]}
    targets = {"targets": trace.actions["targets"][:, GAME_ORDER]}
    faulty = replace(trace, observations=angles, actions=targets)
    cured, verdict = fixed(policy, faulty, "observation_order")
    assert "'targets'[hip] is the policy's 'targets'[ankle]" in verdict.explanation
    labels = ("ankle", "hip", "wrist", "knee", "waist", "elbow")
    assert cured.spec.observations[1].space.labels == cured.spec.actions[0].space.labels == labels
    write_report(tmp_path / "r.html", "robot", policy, verdict)
    assert "<b>'targets'[knee]</b>" in (tmp_path / "r.html").read_text()


def test_a_joints_sign_is_named_by_its_label(robot):
    policy, trace = robot
    angles = {**trace.observations, "angles": trace.observations["angles"] * [1, -1, 1, 1, 1, 1]}
    cured, verdict = fixed(policy, replace(trace, observations=angles), "sign")
    assert ("'angles'[knee] x -1" in verdict.explanation, verdict.finding.fields) == (
        True,
        ("angles[1]",),
    )
    assert cured.spec.observations[1].space.labels == JOINTS


@pytest.mark.parametrize(
    ("cause", "change"), [("clip", lambda a: a.clip(-1, 1)), ("rescale", lambda a: (a - REST) * 4)]
)
def test_a_rule_after_an_actions_steps(robot, cause, change):
    policy, trace = robot
    fixed(policy, replace(trace, actions={"targets": change(trace.actions["targets"])}), cause)


STACKINGS = [
    {"newest_first": True},
    {"zeros": True},
    {"widths": [3, 2]},
    {"widths": [3, 2], "newest_first": True, "zeros": True},
]


@pytest.mark.parametrize("trained", STACKINGS, ids=str)
def test_a_history_that_the_sidecar_keeps_otherwise(tmp_path, trained):
    network, values = Network(tmp_path, 15), frames(5)
    policy = network.policy({"p": Box((3,)), "q": Box((2,))}, History(3))
    observations = {"p": values[:, :3], "q": values[:, 3:]}
    trace = Trace(observations, {"targets": network(stacked(values, **trained))}, reset=RESET)
    fixed(policy, trace, "history")


@pytest.mark.parametrize(("trained", "words"), [({}, "first frame"), (STACKINGS[0], "in reverse")])
def test_a_history_that_cannot_be_seen_into(tmp_path, trained, words):
    network, values = Network(tmp_path, 15), frames(5)
    policy = Opaque(network.policy({"p": Box((5,))}, History(3, fill="zeros")))
    trace = Trace({"p": values}, {"targets": network(stacked(values, **trained))}, reset=RESET)
    verdict = judge(policy, trace)
    assert (verdict.cause, words in verdict.explanation) == ("history", True)


@pytest.mark.parametrize(
    ("sent", "trained"),
    [
        ({}, {"widths": [3, 1, 4]}),
        ({"widths": [3, 1, 4]}, {"newest_first": True}),
        ({"widths": [3, 1, 4]}, {"widths": [3, 1, 4], "newest_first": True}),
    ],
    ids=str,
)
def test_a_history_that_the_game_stacks_otherwise(tmp_path, sent, trained):
    network, values = Network(tmp_path, 24), frames(8)
    actions = {"targets": network(stacked(values, **trained))}
    trace = Trace({"obs": stacked(values, **sent)}, actions, reset=RESET)
    _, verdict = fixed(network.policy({"obs": Box((24,))}), trace, "observation_order")
    assert "hold 3 frames" in verdict.explanation


@pytest.mark.parametrize(("zeros", "words"), [(True, "first frame"), (False, "are zeros")])
def test_a_history_that_the_game_fills_otherwise(tmp_path, zeros, words):
    network, values = Network(tmp_path, 24), frames(8)
    actions = {"targets": network(stacked(values, zeros=not zeros))}
    trace = Trace({"obs": stacked(values, zeros=zeros)}, actions, reset=RESET)
    verdict = judge(network.policy({"obs": Box((24,))}), trace)
    assert (verdict.cause, words in verdict.explanation) == ("history", True)
