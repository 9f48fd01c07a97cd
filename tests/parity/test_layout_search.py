"""Reading a model from its trainer's actions alone, with no help from its reader."""

from dataclasses import replace

import numpy as np
import pytest

from bridge import BridgeError
from bridge.parity.layout_search import KnownLayout, resolve_by_trace
from bridge.readers.load_arguments import LoadArguments
from bridge.spec.space_forms import parse_spaces
from bridge.traces import Trace, write_trace
from tests.support.graphs import save_graph

BOX = {"type": "box", "shape": [2], "low": 0, "high": 4}
CHOICE = {"type": "discrete", "n": 2}
ECHO = "g (float[N,{0}] x) => (float[N,{0}] y, float[N,{0}] z) {{ y = Identity(x) z = Neg(x) }}"
X = np.random.default_rng(0).normal(0, 2, (48, 6)).astype(np.float32)


def resolved(folder, graph, space, trace, **known):
    save_graph(folder / "m.onnx", graph)
    write_trace(folder / "t.npz", trace)
    given = LoadArguments(parse_spaces(space, "test", "action"))
    return resolve_by_trace(folder / "m.onnx", given, folder / "t.npz", KnownLayout(**known))


@pytest.mark.parametrize(
    ("rules", "finish"),
    [
        (("clip",), lambda means: means.clip(0, 4)),
        (("tanh", "rescale"), lambda means: 2 + 2 * np.tanh(means)),
        (("rescale", "clip"), lambda means: (2 + 2 * means).clip(0, 4)),
        ((), lambda means: means),
    ],
)
def test_the_output_and_the_rule(tmp_path, rules, finish):
    trace = Trace({"sensors": X[:, :2]}, {"torque": finish(-X[:, :2])})
    (action,) = resolved(tmp_path, ECHO.format(2), BOX, trace).spec.actions
    assert (action.name, action.output, action.rules) == ("torque", "z", rules)


def test_spreads_and_the_order_of_the_keys(tmp_path):
    actions = {"move": X[:, 2:4].clip(0, 4), "jump": X[:, :2].argmax(axis=1)}
    space = {"type": "dict", "spaces": {"move": BOX, "jump": CHOICE}}
    policy = resolved(tmp_path, ECHO.format(6), space, Trace({"x": X}, actions)).open()
    acted = policy.act([0, 1, 3, 9, 0, 0])
    assert (acted["jump"], acted["move"].tolist()) == (1, [3, 4])


def test_which_output_feeds_which_memory(tmp_path):
    graph = """g (float[N,2] x, float[N,2] a, float[N,2] b)
    => (float[N,2] y, float[N,2] p, float[N,2] q)
    { s = Add(x, a) y = Sub(s, b) p = Tanh(a) q = Identity(x) }"""
    x = X[:, :2]
    last, before = (np.vstack([np.zeros((age, 2)), x[:-age]]) for age in (1, 2))
    trace = Trace({"x": x}, {"action": x + last - np.tanh(before)})
    spec = resolved(tmp_path, graph, BOX, trace).spec
    assert {port.name: port.output for port in spec.state_inputs} == {"a": "q", "b": "p"}


def test_two_readings_that_fit_are_refused_until_one_is_chosen(tmp_path):
    inside = np.abs(X[:, :2]) / 2
    trace = Trace({"x": inside}, {"action": inside})
    with pytest.raises(BridgeError, match=r"(?s)got several.*--box-rule clip.*--box-rule none"):
        resolved(tmp_path, ECHO.format(2), BOX, trace)
    spec = resolved(tmp_path, ECHO.format(2), BOX, trace, box_rule="none").spec
    assert spec.actions[0].rules == ()


def test_the_command_writes_a_sidecar_that_passes_parity(cli, tmp_path):
    model, trace = save_graph(tmp_path / "m.onnx", ECHO.format(2)), tmp_path / "t.npz"
    write_trace(trace, Trace({"x": X[:, :2]}, {"action": 2 + 2 * np.tanh(X[:, :2])}))
    words = ["init", model, "--trace", trace, "--action-space", "box:2:0:4"]
    assert cli(*words, "--box-rule", "clip").code == 2
    assert not list(tmp_path.glob("*.bridge.json"))
    result = cli(*words)
    assert (result.code, "--box-rule tanh --output y" in " ".join(result.out.split())) == (0, True)
    assert cli("parity", model, trace).code == 0


def test_with_no_reading_the_closest_is_diagnosed(tmp_path):
    trace = Trace({"x": X[:, :2]}, {"action": X[:, :2].clip(0, 4)})
    late = replace(trace, actions={"action": np.roll(trace.actions["action"], 1, axis=0)})
    with pytest.raises(BridgeError, match="none of 8 does"):
        resolved(tmp_path, ECHO.format(2), BOX, late)


def test_actions_that_never_change_prove_nothing(tmp_path):
    trace = Trace({"x": np.abs(X[:, :2]) * [1, -1]}, {"action": np.zeros(48, int)})
    with pytest.raises(BridgeError, match="expected actions that vary"):
        resolved(tmp_path, ECHO.format(2), CHOICE, trace)
