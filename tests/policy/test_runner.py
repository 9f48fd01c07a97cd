"""The bound buffers give what the checked path gives, and run the network once."""

import numpy as np
import pytest

from bridge import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.models import open_model
from bridge.runtimes import batch_session, bound_session
from bridge.spec import Action, Box, Discrete, Observation, StateInput
from tests.support.corpus import Case
from tests.support.graphs import plain_spec, save_echo, save_graph

LOWEST = np.finfo(np.float32).min
CHOICE = (Action("a", Discrete(3), "y", (0, 1, 2), ("argmax",)),)


@pytest.fixture
def runs(monkeypatch):
    """Grows by one with each run of a policy's graph."""
    log = []

    def counting(make):
        def make_counted(*arguments):
            run = make(*arguments)
            return lambda *feeds: log.append(make.__name__) or run(*feeds)

        return make_counted

    for module, name in ((batch_session, "direct_run"), (bound_session, "direct_bound_run")):
        monkeypatch.setattr(module, name, counting(getattr(module, name)))
    return log


def adding(tmp_path, bias, **changes):
    text = "g (float[N,3] x) => (float[N,3] y) { y = Add(x, bias) }"
    model = open_model(save_graph(tmp_path / "m.onnx", text, bias=bias))
    return LocalPolicy(model, plain_spec((3,), 3, **changes))


@pytest.mark.parametrize("form", [np.float32, list])
@pytest.mark.parametrize("logit", [0.0, LOWEST, -np.inf])
def test_one_call_runs_the_network_once_however_low_a_logit_is(tmp_path, runs, logit, form):
    policy = adding(tmp_path, [logit, 0.0, 0.0], actions=CHOICE)
    assert policy.act(form([-1.0, 1.0, 2.0])) == {"a": 2}
    assert policy.step([form([-1.0, 2.0, 1.0])]).actions["a"].tolist() == [1]
    assert runs == ["direct_bound_run"] * 2


@pytest.mark.parametrize("form", [np.float32, list])
@pytest.mark.parametrize("number", [np.inf, -np.inf, np.nan])
def test_an_infinite_logit_does_not_hide_a_bad_observation(tmp_path, number, form):
    policy = adding(tmp_path, [-np.inf, 0.0, 0.0], actions=CHOICE)
    with pytest.raises(BridgeError, match=r"observation 'x'.* at \[1\]"):
        policy.act(form([0.0, number, 0.0]))


@pytest.mark.parametrize("agents", [1, 2])
def test_an_infinite_action_is_refused(tmp_path, agents):
    policy = adding(tmp_path, [3e38, 0.0, 0.0])
    obs = np.float32([3e38, 0, 0])
    for call, value in ((policy.act, obs), (policy.step, [obs] * agents)):
        with pytest.raises(BridgeError, match="finite numbers from the model"):
            call(value)


@pytest.mark.parametrize("agents", [1, 2])
def test_an_infinite_state_is_refused(tmp_path, agents):
    text = """g (float[N,3] x, float[N,3] h) => (float[N,3] y, float[N,3] next) {
        y = Identity(x)
        next = Add(x, h)
    }"""
    inputs = (*plain_spec((3,), 3).inputs, StateInput("h", (3,), "next"))
    spec = plain_spec((3,), 3, inputs=inputs)
    policy = LocalPolicy(open_model(save_graph(tmp_path / "m.onnx", text)), spec)
    huge = np.full((agents, 3), 3e38, np.float32)
    with pytest.raises(BridgeError, match="finite numbers from the model"):
        policy.step(huge, state=huge)


@pytest.mark.parametrize(
    "obs", [[1, 2], [1, 2, 3, 4], [[1, 2, 3]], [1, 2, 10**400], [1, 2, "3"], [1, 2, None], []]
)
def test_a_list_that_is_no_vector_of_numbers_is_refused(tmp_path, obs):
    with pytest.raises(BridgeError, match=r"^observation 'x'"):
        adding(tmp_path, [0.0, 0.0, 0.0]).act(obs)


def test_a_list_may_mix_kinds_of_number(tmp_path):
    actions = adding(tmp_path, [0.5, 0.5, 0.5]).act([True, -2, np.float64(0.25)])
    assert actions["a"].tolist() == [1.5, -1.5, 0.75]


@pytest.mark.parametrize("form", [np.float32, np.int64, list])
def test_numbers_that_do_not_fit_a_box_of_bytes_are_never_cast(tmp_path, form):
    observations = (Observation("x", Box((2,), 0, 255, "uint8")),)
    model = open_model(save_echo(tmp_path / "m.onnx", 2))
    policy = LocalPolicy(model, plain_spec((2,), 2, observations=observations))
    assert policy.act(form([3, 255]))["a"].tolist() == [3, 255]
    with pytest.raises(BridgeError, match="from 0 to 255"):
        policy.act(form([3, 256]))


def test_a_choice_of_the_right_type_still_has_its_range_checked():
    with pytest.raises(BridgeError, match=r"within Discrete\(9\)"):
        Case("sb3-ppo-discrete-obs").load().act(np.array(9, np.int64))


def test_a_state_belongs_to_the_caller_and_the_next_call_starts_afresh():
    case = Case("godot-rllib-lstm")
    policy, obs = case.load(), case.part("obs")["obs"]
    first = policy.step(obs[:1]).state
    kept = first.copy()
    policy.step(obs[1:2], state=first)
    np.testing.assert_array_equal(first, kept)
    np.testing.assert_array_equal(policy.step(obs[:1]).state, kept)


def test_an_action_without_a_mask_is_free_while_another_is_masked(tmp_path):
    actions = [Action(name, Discrete(3), "y", (0, 1, 2), ("argmax",)) for name in "ab"]
    policy = adding(tmp_path, [0.0, 0.0, 0.0], actions=tuple(actions))
    assert policy.act([1, 2, 3], masks={"a": [True, True, False]}) == {"a": 1, "b": 2}


def test_an_agent_starts_afresh_when_the_weights_change():
    case = Case("godot-rllib-lstm")
    policy, obs = case.load(), case.part("obs")["obs"]
    agent = policy.agent()
    agent.act(obs[0])
    policy.set_weights(0.5 * policy.get_weights())
    fresh = policy.agent()
    for row in obs[1:6]:
        np.testing.assert_array_equal(agent.act(row)["steer"], fresh.act(row)["steer"])
