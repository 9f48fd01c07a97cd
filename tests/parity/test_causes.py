"""Each fault, planted in real exports' traces, is named; and a fix, once saved, passes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace as changed

from bridge.local_policy import LocalPolicy
from bridge.parity import compare
from bridge.parity.verdict import judge
from bridge.spec import Normalize, Part, sidecar
from bridge.traces import Trace, read_trace
from tests.support.corpus import Case, gym_space
from tests.support.faults import PLANTERS, acting_on, played

VECTORS = ["godot-rllib-mixed", "sb3-dqn-qnet", "rslrl-lstm"]
IMAGES = ["sb3-ppo-image-hwc", "sb3-dqn-image-chw-dynamo", "mlagents-v3-visual-vector"]
RECURRENT = ["godot-rllib-lstm", "mlagents-torch2020-lstm", "rslrl-lstm"]
TIMED = ["godot-sb3-single-obs", "mlagents-v3-lstm", "sb3-ppo-box"]
RESCALED = ["godot-rllib-dict-rescaled", "sb3-sac-actor", "schola-v21-sac-named"]
CURABLE = {
    "swapped_keys": ["godot-sb3-single-obs", "godot-sb3-mixed-binary", "godot-cleanrl-all-binary"],
    "swapped_unlike_keys": ["godot-sb3-two-obs"],
    "actions_cut_backwards": ["godot-sb3-two-obs"],
    "permuted_joints": ["sb3-ppo-box", "sb3-old-ppo-multidiscrete", "mlagents-v3-continuous-norm"],
    "recorded_swapped_observations": ["protomotions-actor-dynamo", "mlgo-extra-outputs"],
    "swapped_unequal_observations": ["godot-sb3-two-obs"],
    "recorded_keys_joined_backwards": ["godot-rllib-two-obs", "godot-sb3-two-obs"],
    "acted_on_keys_joined_backwards": ["godot-rllib-two-obs", "godot-sb3-two-obs"],
    "recorded_reversed_vector": VECTORS,
    "acted_on_rotated_vector": VECTORS,
    "recorded_swapped_numbers": VECTORS,
    "acted_on_moved_block": VECTORS,
    "recorded_scrambled_vector": VECTORS,
    "narrower_clip": ["godot-rllib-mixed", "rslrl-mlp", "mlagents-v3-continuous-norm", *RESCALED],
    "one_sided_clip": ["sb3-ppo-box", "godot-cleanrl-unclipped", "sb3-sac-actor"],
    "extra_tanh": ["sb3-ppo-box", "godot-sb3-sac-mixed", "mlagents-v3-lstm"],
    "second_tanh": ["sb3-sac-actor", "sb3-old-sac-no-tanh"],
    "no_tanh": ["sb3-sac-actor", "godot-sb3-sac-mixed"],
    "no_rescale": RESCALED,
    "second_rescale": RESCALED,
    "other_bounds": [*RESCALED, "rslrl-mlp"],
    "recorded_transposed_bytes": IMAGES,
    "acted_on_transposed_bytes": IMAGES,
    "other_shape": [*IMAGES, "mlagents-tf-discrete-visual"],
    "recorded_upside_down": IMAGES,
    "acted_on_bgr": IMAGES,
    "fractions": IMAGES,
    "times_255": IMAGES,
    "degrees": ["sb3-ppo-box", "rslrl-lstm"],
}
INCURABLE = {
    "actions_cut_backwards": ["godot-rllib-mixed"],
    "never_carried": RECURRENT,
    "never_cleared": RECURRENT,
    "cleared_late": RECURRENT,
    "cleared_every_16": RECURRENT,
    "resets_not_recorded": RECURRENT,
    "late_actions": TIMED,
    "early_actions": TIMED,
    "next_observation_recorded": TIMED,
    "stale_observation_used": TIMED,
    "every_2": TIMED,
    "every_5_from_3": TIMED,
    "asked_every_3": TIMED,
    "seeded": ["godot-rllib-mixed", "mlagents-v3-lstm", "godot-sb3-single-obs"],
    "noisy": ["sb3-td3-dynamo"],
    "noisy_then_clipped": ["sb3-td3-dynamo"],
    "shuffled": ["godot-rllib-lstm", "sb3-ppo-box", "sb3-dqn-qnet", "godot-sb3-single-obs"],
    "one_wrong_step": ["sb3-ppo-box", "sb3-dqn-qnet"],
    "biased": ["sb3-sac-actor"],
    "negated": ["sb3-ppo-box"],
    "cubed": ["sb3-ppo-box"],
}


# TFLite runs one agent at a time, so this search takes many times as long as any other.
SLOW = {("recorded_swapped_observations", "mlgo-extra-outputs")}


@cache
def clean(name):
    return Case(name).load(), read_trace(Case(name).trace_path)


def pairs(table):
    return [
        pytest.param(fault, name, marks=[pytest.mark.slow] * ((fault, name) in SLOW))
        for fault, names in table.items()
        for name in names
    ]


def planted(fault, name):
    policy, trace = clean(name)
    return policy, PLANTERS[fault][1](policy, trace)


def assert_cured(policy, trace, cause):
    verdict = judge(policy, trace)
    assert verdict.cause == cause, verdict.reasons
    saved = sidecar.from_text(sidecar.to_text(verdict.finding.fix), "fix")
    fixed = LocalPolicy(policy.model, saved)
    assert compare(fixed, trace).ok
    return fixed


@pytest.mark.parametrize(("fault", "name"), pairs(CURABLE))
def test_a_fault_that_a_sidecar_can_cure(fault, name):
    assert_cured(*planted(fault, name), PLANTERS[fault][0])


@pytest.mark.parametrize(("fault", "name"), pairs(INCURABLE))
def test_a_fault_that_no_sidecar_can_cure(fault, name):
    verdict = judge(*planted(fault, name))
    assert verdict.cause == PLANTERS[fault][0], verdict.reasons
    assert verdict.finding.fix is None if verdict.finding else verdict.evidence


@pytest.mark.parametrize(
    "name",
    ["godot-rllib-mixed", "godot-rllib-dict-rescaled", "godot-sb3-mixed-binary",
     "godot-sb3-single-obs", "mlagents-v3-hybrid-named"],
)  # fmt: skip
def test_keys_given_in_another_order_get_the_readers_own_actions_back(name):
    case, (right, trace) = Case(name), clean(name)
    spaces = case.facts["given"]["action_space"]["spaces"]
    order = ["aim", "move", "jump", "emote"] if "emote" in spaces else list(spaces)[::-1]
    wrong = case.load(
        action_space=gym_space({"type": "dict", "spaces": {k: spaces[k] for k in order}})
    )
    fixed = assert_cured(wrong, trace, "action_order")
    assert set(fixed.spec.actions) == set(right.spec.actions)


def test_branches_given_in_another_order():
    case = Case("sb3-old-ppo-multidiscrete")
    nvec = case.facts["given"]["action_space"]["nvec"]
    wrong = case.load(action_space=gym_space({"type": "multi_discrete", "nvec": nvec[::-1]}))
    assert_cured(wrong, clean(case.name)[1], "action_order")


def test_choices_numbered_backwards():
    policy, trace = clean("sb3-dqn-qnet")
    backwards = policy.action_space.n - 1 - trace.actions["action"]
    assert_cured(policy, replace(trace, actions={"action": backwards}), "action_order")


def test_one_hot_observations_given_in_another_order():
    case = Case("schola-v10-ppo-flat")
    spaces = dict(reversed(case.facts["given"]["observation_space"]["spaces"].items()))
    wrong = case.load(observation_space=gym_space({"type": "dict", "spaces": spaces}))
    assert_cured(wrong, clean(case.name)[1], "observation_order")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("sb3-ppo-box", "clip"), ("sb3-sac-actor", "rescale"), ("sb3-old-sac-no-tanh", "rescale")],
)
def test_wrong_bounds_are_put_right(name, cause):
    right, trace = clean(name)
    wrong = Case(name).load(
        action_space=gym_space({"type": "box", "shape": [3], "low": -0.25, "high": 0.25})
    )
    fixed = assert_cured(wrong, trace, cause)
    if cause == "rescale":
        assert fixed.action_space == right.action_space


@pytest.mark.parametrize(
    ("name", "rule"),
    [("sb3-ppo-box", "clip"), ("sb3-old-sac-no-tanh", "tanh"), ("sb3-old-sac-no-tanh", "rescale")],
)
def test_a_missing_rule_on_either_side(name, rule):
    right, trace = clean(name)
    (action,) = right.spec.actions
    lacking = changed(action, rules=tuple(r for r in action.rules if r != rule))
    wrong = LocalPolicy(right.model, right.spec.replace(actions=(lacking,)))
    assert_cured(wrong, trace, rule)
    assert_cured(right, acting_on(wrong, trace), rule)


def test_limits_that_only_the_policy_has_are_removed():
    right, trace = clean("sb3-sac-actor")
    limited = assert_cured(*planted("narrower_clip", "sb3-sac-actor"), "clip")
    assert limited.action_space == right.action_space
    assert assert_cured(limited, trace, "clip").spec.actions[0].limits is None


def graph_statistics(policy):
    """rsl_rl's normaliser, read straight from its two nodes."""
    nodes = {node.op_type: node for node in policy.model.proto.graph.node}
    return (policy.model.constant(nodes[op].input[1]).ravel() for op in ("Sub", "Div"))


@pytest.mark.parametrize("is_recorded", [True, False])
def test_normalising_before_a_graph_that_does_so_itself(is_recorded):
    policy, trace = clean("rslrl-mlp")
    mean, std = graph_statistics(policy)
    normalised = {"obs": (trace.observations["obs"] - mean) / std}
    plant = replace if is_recorded else lambda t, **changes: acting_on(policy, t, **changes)
    assert_cured(policy, plant(trace, observations=normalised), "normalization")


def test_a_normalize_step_that_only_one_side_has():
    plain, trace = clean("sb3-ppo-box")
    step = Normalize((1.0, -2.0, 0.5, 0.3, -0.4), (2.0, 0.5, 3.0, 1.5, 0.7), 10.0)
    port = changed(plain.spec.inputs[0], parts=(Part("input", (step,)),))
    normalising = LocalPolicy(plain.model, plain.spec.replace(inputs=(port,)))
    assert_cured(normalising, trace, "normalization")
    # No file holds the statistics this time, so they must be fitted.
    fixed = assert_cured(plain, acting_on(normalising, trace), "normalization")
    np.testing.assert_allclose(fixed.spec.inputs[0].parts[0].steps[0].std, step.std, rtol=1e-2)


def test_a_fault_in_part_of_the_trace_is_not_named():
    policy, trace = clean("sb3-ppo-box")
    actions = trace.actions["action"].copy()
    actions[32:] = np.tanh(actions[32:])
    verdict = judge(policy, replace(trace, actions={"action": actions}))
    assert verdict.cause == "unknown"
    assert "something changed at step 32" in verdict.evidence[0]


def crowd(*traces):
    columns = {k: np.stack([t.columns[k] for t in traces], 1) for k in traces[0].columns}
    rows = {key: column.reshape(-1, *column.shape[2:]) for key, column in columns.items()}
    return Trace.from_columns({**rows, "agent": np.tile([7, 3], len(traces[0]))})


@pytest.mark.parametrize("fault", [None, "never_cleared", "late_actions", "every_4"])
def test_a_crowd_is_judged_agent_by_agent(fault):
    policy, first = clean("rslrl-lstm")
    second = replace(first, observations={"obs": first.observations["obs"][::-1]})
    cause, plant = PLANTERS.get(fault, (None, lambda _, trace: trace))
    both = crowd(plant(policy, first), plant(policy, acting_on(policy, second)))
    assert judge(policy, both).cause == cause


def test_agents_that_share_one_state():
    policy, trace = clean("rslrl-lstm")
    both = crowd(trace, trace)
    verdict = judge(policy, replace(both, actions=played(policy, both)))
    assert (verdict.cause, verdict.explanation) == ("state_reset", "All agents shared one state.")
