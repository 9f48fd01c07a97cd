"""A graph written for one agent gives a crowd what onnx's reference evaluator gives each alone."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from bridge import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.models import open_model
from tests.support.corpus import Case, cases
from tests.support.graphs import plain_spec, save_graph

RANDOM = np.random.default_rng(0)
normal = RANDOM.standard_normal
CELL = {"shape": [2, 1, 3], "h": normal((1, 1, 4))}

# name: (one agent's input shape, nodes from x to y, weights)
GRAPHS = {
    "gemm": (
        (4,),
        "t = Transpose(x) y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(t, w, b)",
        {"w": normal((3, 4)), "b": normal(3)},
    ),
    "attention": (
        (3, 4),
        "t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) p = Softmax<axis=1>(s) y = MatMul(p, x)",
        {},
    ),
    "constant on the left": ((3, 2), "y = MatMul(w, x)", {"w": normal((5, 3))}),
    "broadcasts": (
        (3, 1),
        "t = Transpose<perm=[0,2,1]>(x) d = Sub(x, t) m = Max(d, w, x) y = Div(w, m)",
        {"w": [1.0, 2.0, 3.0]},
    ),
    "moves": (
        (4, 3),
        "s = Slice(x, a, b, axes, steps) t = Tile(s, reps) g = Gather<axis=2>(t, i) "
        "p, q = Split<axis=1>(g) y = Concat<axis=0>(q, p)",
        {"a": [3], "b": [-9], "axes": [1], "steps": [-2], "reps": [1, 1, 2], "i": [[5, 0], [2, 2]]},
    ),
    "scatter": (
        (3,),
        "r = Reshape(x, s) y = ScatterND(z, i, r)",
        {"s": [3], "z": [9.0] * 5, "i": [[4], [0], [2]]},
    ),
    "reductions": (
        (2, 3, 4),
        "a = ReduceMean<axes=[1,3]>(x) b = ReduceL2(x) c = ReduceSum<keepdims=0>(x, k) "
        "d = Mul(a, b) y = Add(d, c)",
        {"k": [0, 1]},
    ),
    "lookup": (
        (5,),
        "i = ArgMin<axis=1>(x) e = Gather(table, i) h = OneHot(i, depth, values) "
        "g = GatherElements<axis=1>(x, i) m = Mul(e, g) y = Add(m, h)",
        {"table": normal((5, 5)), "depth": 5, "values": [-1.0, 2.0]},
    ),
    "one-hot from the end": (
        (3,),
        "i = ArgMax<axis=1>(x) n = Neg(i) y = OneHot(n, depth, values)",
        {"depth": 3, "values": [0.0, 1.0]},
    ),
    "image": (
        (2, 6, 5),
        'p = Pad<mode="reflect">(x, pads) c = Conv<strides=[2,1]>(p, w) '
        "n = BatchNormalization(c, one, b, b, one) m = MaxPool<kernel_shape=[2,2]>(n) "
        "y = GlobalAveragePool(m)",
        {
            "pads": [0, 0, 1, 0, 0, 0, 1, 2],
            "w": normal((3, 2, 3, 3)),
            "one": [1.0, 2.0, 0.5],
            "b": normal(3),
        },
    ),
    "batch norm with a small variance": (
        (2, 3),
        "y = BatchNormalization<epsilon=0.25>(x, v, v, v, v)",
        {"v": [0.01, 0.5]},
    ),
    "layer norm": ((2, 4), "y = LayerNormalization(x, w, b)", {"w": normal(4), "b": normal(4)}),
    "lstm": (
        (6,),
        "s = Reshape(x, shape) all, last, c = LSTM<hidden_size=4>(s, w, r, b, , h, h) "
        "y = Add(all, c)",
        {**CELL, "w": normal((1, 16, 3)), "r": normal((1, 16, 4)), "b": normal((1, 32))},
    ),
    **{
        f"gru {flag}": (
            (6,),
            "s = Reshape(x, shape) "
            f"y = GRU<hidden_size=4, linear_before_reset={flag}>(s, w, r, b, , h)",
            {**CELL, "w": normal((1, 12, 3)), "r": normal((1, 12, 4)), "b": normal((1, 24))},
        )
        for flag in (0, 1)
    },
    "a squeeze that asks about its shape": (
        (3,),
        "s = Shape(x) n = Gather(s, one) c = Equal(n, one) y = If(c) <then_branch = a () => (t) "
        "{ t = Neg(x) }, else_branch = b () => (e) { e = Tanh(x) }>",
        {"one": 1},
    ),
    "a constant result": ((2,), "s = Shape(x) y = Expand(w, s)", {"w": [1.0, 2.0]}),
}


def open_graph(folder, shape, nodes, weights, batch=1, opset=17):
    """The policy, some observations, and the reference evaluator's answer for each."""
    axes = ",".join(map(str, (batch, *shape)))
    text = f"g (float[{axes}] x) => (float[] y) {{ {nodes} }}"
    path = save_graph(folder / "m.onnx", text, opset, **weights)
    rows = normal((7, *shape)).astype(np.float32)
    reference, copies = ReferenceEvaluator(onnx.load(path)), 1 if batch == "N" else batch
    answers = [reference.run(None, {"x": np.stack([row] * copies)})[0] for row in rows]
    expected = np.array([answer.reshape(copies, -1)[0] for answer in answers])
    return LocalPolicy(open_model(path), plain_spec(shape, expected.shape[1])), rows, expected


def assert_answers(policy, rows, expected):
    np.testing.assert_allclose(policy.step(rows).actions["a"], expected, atol=2e-5, rtol=1e-4)
    np.testing.assert_allclose(policy.act(rows[3])["a"], expected[3], atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_batch_axis_is_freed_inside_the_graph(tmp_path, name):
    policy, rows, expected = open_graph(tmp_path, *GRAPHS[name])
    assert policy.runner.plain.obstacle is None
    assert_answers(policy, rows, expected)


@pytest.mark.parametrize("node", ["Gelu", 'Gelu<approximate="tanh">', "Mish"])
def test_newer_activations_are_spelt_out(tmp_path, node):
    policy, rows, expected = open_graph(tmp_path, (4,), f"y = {node}(x)", {}, opset=20)
    assert policy.runner.plain.obstacle is None
    assert_answers(policy, rows, expected)


@pytest.mark.parametrize("batch", [3, 32])
def test_a_batch_built_into_constants_is_shrunk_even_where_a_width_equals_it(tmp_path, batch):
    nodes = "r = Reshape(x, a) z = Add(r, zeros) t = Transpose<perm=[0,2,1]>(z) y = Reshape(t, b)"
    weights = {"a": [batch, 3, 2], "b": [-1, 2, 3], "zeros": np.ones((batch, 3, 2))}
    policy, rows, expected = open_graph(tmp_path, (6,), nodes, weights, batch)
    assert policy.runner.plain.obstacle is None
    assert_answers(policy, rows, expected)


@pytest.mark.parametrize("batch", [1, 4, "N"])
def test_an_unforeseen_operator_runs_outside_the_graph(tmp_path, batch):
    policy, rows, expected = open_graph(tmp_path, (4,), "y = CumSum(x, axis)", {"axis": 1}, batch)
    assert policy.runner.plain.obstacle == "the operator CumSum (node 'y')"
    assert_answers(policy, rows, expected)


@pytest.mark.parametrize("last", ["y = Identity(d)", "y = CumSum(d, axis)"])
def test_agents_never_affect_each_other(tmp_path, last):
    nodes = f"m = ReduceMean(x) d = Sub(x, m) {last}"
    assert_answers(*open_graph(tmp_path, (4,), nodes, {"axis": 1}, "N"))


def test_a_graph_that_samples_is_refused(tmp_path):
    text = "g (float[N,2] x) => (float[N,2] y) { n = RandomUniformLike(x) y = Add(x, n) }"
    with pytest.raises(BridgeError, match=r"draws random numbers \('RandomUniformLike'"):
        LocalPolicy(open_model(save_graph(tmp_path / "m.onnx", text)), plain_spec((2,), 2))


@pytest.mark.parametrize("case", cases(), ids=str)
def test_a_crowd_gets_the_trainers_actions_from_one_graph(case):
    policy = case.load()
    assert (policy.runner.plain.obstacle is None) == (case.model.suffix == ".onnx")
    rows = case.trace.get("reset", slice(None))
    step = policy.step(case.part("obs", rows), masks=case.part("mask", rows) or None)
    for name, expected in case.part("action", rows).items():
        assert step.actions[name].dtype == expected.dtype
        np.testing.assert_allclose(step.actions[name], expected, atol=case.atol, rtol=1e-5)


@pytest.mark.parametrize("share", [1.0, 0.001])
def test_a_graph_that_is_right_only_for_its_own_batch_is_never_rewritten(tmp_path, share):
    # The size of the batch enters its sums, so a rewrite from one agent's run would be wrong.
    nodes = "s = Shape(x) n = Gather(s, zero) f = Cast<to=1>(n) g = Mul(f, share) y = Add(x, g)"
    policy, rows, expected = open_graph(tmp_path, (4,), nodes, {"zero": 0, "share": share}, 3)
    assert "holds only for 3 agents" in policy.runner.plain.obstacle
    assert_answers(policy, rows, expected)


def test_one_load_opens_few_sessions(monkeypatch):
    opened, open_for_real = [], onnxruntime.InferenceSession

    def counting(*arguments, **options):
        opened.append(1)
        return open_for_real(*arguments, **options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", counting)
    Case("protomotions-unified-library").load()
    assert 0 < len(opened) <= 10
