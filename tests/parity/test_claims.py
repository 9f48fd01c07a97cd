"""Parity claims what its trace shows, and no more."""

import re
import time
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

import bridge
from bridge.local_policy import LocalPolicy
from bridge.normalizers import normalizer
from bridge.parity import compare
from bridge.parity.search import CauseSearch
from bridge.parity.verdict import judge
from bridge.traces import Trace, read_trace, write_trace
from tests.support.corpus import Case, gym_space
from tests.support.faults import acting_on

SAMPLES = Path(__file__).resolve().parents[2] / "sample_models"


@cache
def clean(name):
    if (model := SAMPLES / f"{name}.onnx").exists():
        return bridge.load(model), read_trace(SAMPLES / f"{name}.trace.npz")
    return Case(name).load(), read_trace(Case(name).trace_path)


def observing(trace, change):
    key, column = next(iter(trace.observations.items()))
    return {**trace.observations, key: change(column).astype(np.float32)}


def scaled(trace, factors=1.0, offsets=0.0):
    return observing(trace, lambda column: column * factors + np.array(offsets))


def swapped(trace):
    order = lambda column: column[:, np.r_[1, 0, 2 : column.shape[1]]]  # noqa: E731
    return replace(trace, observations=observing(trace, order))


def rounded(trace, how=lambda values: values.round(3)):
    columns = {k: how(v) if v.dtype.kind == "f" else v for k, v in trace.columns.items()}
    return Trace.from_columns(columns)


def assert_fixed(policy, verdict, trace):
    assert compare(LocalPolicy(policy.model, verdict.finding.fix), trace).ok


@pytest.mark.parametrize(
    ("name", "steps"), [("mixed", 60), ("continuous", 600), ("discrete", 500), ("rslrl-mlp", 64)]
)
def test_other_weights_are_not_taken_for_draws(name, steps):
    policy, trace = clean(name)
    other, weights = LocalPolicy(policy.model, policy.spec), policy.get_weights()
    other.set_weights(weights * np.random.default_rng(0).normal(1, 0.1, weights.size))
    verdict = judge(policy, acting_on(other, trace.take(slice(steps))))
    assert (verdict.cause, verdict.finding.fix) == ("other_weights", None)


def test_one_number_computed_otherwise_is_not_taken_for_other_weights():
    policy, trace = clean("rslrl-mlp")
    bent = observing(trace, lambda x: np.where(np.arange(x.shape[1]) == 2, x + np.sin(x) / 4, x))
    verdict = judge(policy, acting_on(policy, trace, observations=bent))
    assert verdict.cause == "unknown"
    assert "'obs'[2]" in verdict.evidence[0]


@pytest.mark.parametrize(
    ("cause", "factors", "offsets", "fields", "words"),
    [
        ("scale", [1, 1, 180 / np.pi], 0, ["obs[2]"], "x 0.01745 (degrees to radians)"),
        ("scale", [100] * 3, 0, ["obs[0]", "obs[1]", "obs[2]"], "x 0.01"),
        ("offset", 1, [0, 0.25, 0], ["obs[1]"], "-0.25"),
        ("sign", [1, -1, 1], 0, ["obs[1]"], "x -1"),
        ("sign", [-1, 1, -1], 0, ["obs[0]", "obs[2]"], "x -1"),
    ],
)
def test_a_numbers_units_are_named_and_fixed_for_steps_unseen(
    cause, factors, offsets, fields, words
):
    policy, trace = clean("continuous")
    faulty = replace(trace, observations=scaled(trace, factors, offsets))
    verdict = judge(policy, faulty.take(slice(200)))
    assert (verdict.cause, verdict.to_document()["fields"]) == (cause, fields)
    assert words in verdict.explanation
    assert_fixed(policy, verdict, faulty)


@pytest.mark.parametrize("steps", [40, 300])
@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("is_recorded", [True, False])
def test_choices_never_get_a_fix_for_another_fault(is_recorded, index, steps):
    policy, trace = clean("discrete")
    degrees = scaled(trace, np.where(np.arange(4) == index, 57.3, 1))
    plant = replace if is_recorded else lambda t, **changes: acting_on(policy, t, **changes)
    faulty = plant(trace, observations=degrees)
    verdict = judge(policy, faulty.take(slice(steps)))
    assert verdict.cause in ("scale", "unknown")
    if verdict.finding and verdict.finding.fix:
        assert_fixed(policy, verdict, faulty)


@pytest.mark.parametrize("repeats", [1, 50])
def test_one_step_fits_some_factor_or_offset_and_so_proves_none(repeats):
    policy, trace = clean("continuous")
    step = trace.take(np.zeros(repeats, int))
    verdict = judge(policy, replace(step, observations=scaled(step, [1, 1, 3])))
    assert verdict.cause == "unknown"
    assert "too few numbers differ" in verdict.evidence[0]


def test_the_search_is_limited_by_its_work_and_not_by_waiting(monkeypatch):
    policy, trace = clean("continuous")
    faulty = swapped(trace)
    monkeypatch.setattr("bridge.parity.search.SEARCH_SECONDS", 0.2)
    search = CauseSearch(policy, faulty, 1e-4, compare(policy, faulty), {})
    time.sleep(0.3)
    assert search.has_time()
    monkeypatch.setattr("bridge.parity.search.SEARCH_SECONDS", -1)
    assert any("cut short" in clue for clue in judge(policy, faulty).evidence)


def test_blank_statistics_from_a_file_are_not_blamed_on_the_policy():
    policy, trace = clean("discrete")
    stuck = replace(trace, actions={"action": 0 * trace.actions["action"]}).take(slice(60))
    blank = {"obs": normalizer(np.zeros(4), np.ones(4))}
    assert judge(policy, stuck, normalizers=blank).cause == "unknown"


def test_choices_that_two_faults_or_a_long_hold_would_give_name_no_cause():
    policy, trace = clean("discrete")
    short = trace.take(slice(40))
    assert (
        judge(policy, acting_on(policy, short, observations=swapped(short).observations)).cause
        == "unknown"
    )
    tripled = acting_on(policy, short, observations=scaled(short, [1, 3, 1, 1]))
    assert judge(policy, tripled).cause == "unknown"


def test_a_swap_in_choices_is_declined_on_a_few_steps_and_fixed_on_more():
    policy, trace = clean("discrete")
    short = judge(policy, swapped(trace).take(slice(20)))
    assert (short.cause, "Record a longer trace" in short.evidence[0]) == ("unknown", True)
    assert_fixed(policy, judge(policy, swapped(trace).take(slice(300))), swapped(trace))


@pytest.mark.parametrize(
    ("how", "words"),
    [
        (lambda values: values.round(3), "3 decimals"),
        (lambda values: values.astype(np.float16).astype(np.float32), "half precision"),
        (np.vectorize(lambda value: float(f"{value:.3g}")), "3 significant digits"),
    ],
)
def test_rounding_is_named(how, words):
    policy, trace = clean("mixed")
    verdict = judge(policy, rounded(trace.take(slice(30)), how))
    assert verdict.cause == "rounding"
    assert f"observations and actions have only {words}" in verdict.explanation


@pytest.mark.parametrize("name", ["continuous", "discrete"])
def test_rounding_hides_no_swap(name):
    policy, trace = clean(name)
    verdict = judge(policy, rounded(swapped(trace)))
    assert verdict.cause == "observation_order"
    assert any("3 decimals" in warning for warning in verdict.warnings)
    assert_fixed(policy, verdict, swapped(trace))


def test_an_error_beyond_the_last_digit_is_not_put_down_to_rounding():
    policy, trace = clean("mixed")
    move = trace.actions["move"].copy()
    move[7] *= 0.98
    faulty = replace(trace, actions={**trace.actions, "move": move}).take(slice(30))
    assert judge(policy, rounded(faulty)).cause == "unknown"


def test_both_dicts_in_another_order():
    case, (_, trace) = Case("godot-rllib-two-obs"), clean("godot-rllib-two-obs")
    ends = np.cumsum([column[0].size for column in trace.observations.values()])[:-1]
    joined = np.hstack([trace.observations[key] for key in reversed(trace.observations)])
    faulty = replace(
        trace, observations=dict(zip(trace.observations, np.split(joined, ends, 1), strict=True))
    )
    keys = dict(reversed(case.facts["given"]["action_space"]["spaces"].items()))
    policy = case.load(action_space=gym_space({"type": "dict", "spaces": keys}))
    verdict = judge(policy, faulty)
    assert "both in another order" in verdict.explanation
    assert_fixed(policy, verdict, faulty)


def test_a_fault_that_the_excerpt_suggests_must_hold_on_every_step():
    policy, trace = clean("continuous")
    long = trace.take(np.arange(12_000) % len(trace))
    verdict = judge(policy, swapped(long))
    assert verdict.cause == "observation_order"
    assert_fixed(policy, verdict, swapped(trace))
    half = np.vstack([swapped(long).observations["obs"][:9000], long.observations["obs"][9000:]])
    verdict = judge(policy, replace(long, observations={"obs": half}))
    assert verdict.cause == "unknown"
    assert verdict.evidence[0].startswith("Only part of the trace is explained")


def test_one_long_episode_is_replayed_once_and_its_fault_sought_on_an_excerpt(
    cli, tmp_path, monkeypatch
):
    policy, trace = clean("rslrl-lstm")
    episode = acting_on(policy, replace(trace.take(np.arange(9000) % 64), reset=None))
    faulty = replace(episode, actions={"actions": np.tanh(episode.actions["actions"])})
    write_trace(tmp_path / "t.npz", faulty)
    rows, run = Counter(), LocalPolicy.run

    def counted(self, batch):
        rows[self] += batch.agents
        return run(self, batch)

    monkeypatch.setattr(LocalPolicy, "run", counted)
    result = cli("parity", Case("rslrl-lstm").model, tmp_path / "t.npz")
    assert "cause: tanh" in result.out
    # The first policy to run is the user's. The others try out fixes.
    assert len(episode) <= next(iter(rows.values())) < len(episode) + 16 * 2048
    for words in ("Replaying 9,000 steps", "Confirming it on every step"):
        assert re.search(f"{words}.*100%", result.err)


@pytest.mark.parametrize("name", ["rslrl-mlp", "mlagents-v3-continuous-norm", "mixed"])
def test_a_blanked_normaliser_inside_the_graph(name):
    policy, trace = clean(name)
    proto = onnx.ModelProto()
    proto.CopyFrom(policy.model.proto)
    firsts = {op: next(n for n in proto.graph.node if n.op_type == op) for op in ("Sub", "Div")}
    for op, node in firsts.items():
        node.input[1] = f"blank_{op}"
        size = next(iter(trace.observations.values())).shape[1]
        blank = np.full(size, op == "Div", np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(blank, node.input[1]))
    blanked = LocalPolicy(type(policy.model)(policy.model.path, proto), policy.spec)
    verdict = judge(blanked, trace)
    assert verdict.cause == "normalization"
    if verdict.finding.fix:
        assert_fixed(blanked, verdict, trace)
