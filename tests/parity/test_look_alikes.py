"""Faults that resemble a named cause, and are not it."""

from dataclasses import replace

import numpy as np
import pytest

from bridge.parity.verdict import judge
from bridge.traces import read_trace
from tests.support.corpus import Case
from tests.support.faults import acting_on, played

CHOOSERS = [
    "sb3-ppo-dict-multidiscrete-dynamo",
    "sb3-a2c-multibinary",
    "schola-v21-ppo-named-discrete",
]


def clean(name):
    return Case(name).load(), read_trace(Case(name).trace_path)


@pytest.mark.parametrize("name", [*CHOOSERS, "sb3-dqn-qnet"])
def test_choices_made_from_distorted_observations_are_not_draws(name):
    policy, trace = clean(name)
    key, values = next((k, v) for k, v in trace.observations.items() if v.dtype.kind == "f")
    random, size = np.random.default_rng(1), values.shape[1]
    distorted = values * random.uniform(0.5, 3, size) + random.normal(size=size)
    observations = {**trace.observations, key: distorted}
    assert judge(policy, replace(trace, observations=observations)).cause == "unknown"


@pytest.mark.parametrize("steps", [64, 1024])
@pytest.mark.parametrize("name", CHOOSERS)
def test_real_draws_of_choices_are_still_named(name, steps):
    policy, trace = clean(name)
    trace = trace.take(np.arange(steps) % len(trace))
    assert judge(policy, replace(trace, actions=played(policy, trace, seed=5))).cause == "sampled"


def test_a_response_curve_is_not_noise():
    policy, trace = clean("godot-rllib-two-obs")
    curved = {**trace.actions, "move": trace.actions["move"] ** 3}
    assert judge(policy, replace(trace, actions=curved)).cause == "unknown"


def test_one_step_past_a_bound_that_the_others_keep_is_no_missing_clip():
    policy, trace = clean("godot-rllib-lstm")
    steer = trace.actions["steer"].copy()
    steer[tuple(np.argwhere(steer == 1)[0])] = 1.3
    verdict = judge(policy, replace(trace, actions={**trace.actions, "steer": steer}))
    assert verdict.cause == "unknown"


def test_masks_that_were_used_but_not_recorded_are_not_draws():
    policy, trace = clean("mlagents-v3-hybrid-named")
    verdict = judge(policy, replace(trace, masks={}))
    assert verdict.cause == "unknown"
    assert "but the trace has none" in verdict.evidence[0]


def test_choices_alone_cannot_tell_draws_from_unrecorded_masks_and_say_so():
    policy, trace = clean("mlagents-v3-branches-masked")
    assert "not recorded would look the same" in judge(policy, replace(trace, masks={})).explanation


def test_masks_that_were_recorded_but_not_used_are_pointed_out():
    policy, trace = clean("mlagents-v3-branches-masked")
    verdict = judge(policy, acting_on(policy, trace, masks={}))
    assert verdict.cause == "unknown"
    assert "reproduced without its masks" in verdict.evidence[0]
    assert judge(policy, replace(verdict.trace, masks={})).ok
