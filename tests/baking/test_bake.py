import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import bridge
from bridge import baking
from bridge.lowering import Builder
from bridge.spec import Action, Box, Discrete, Normal, Observation
from bridge.verifying import DisagreementError, verify
from tests.support import made_up
from tests.support.corpus import Case, cases

ONNX_CASES = [case for case in cases() if case.model.suffix == ".onnx"]

# From "Supported ONNX operators" in the manual of Unity's Sentis, leaving out those that need
# dynamic shapes, sample, or are missing from one of its back ends.
UNITY_OPERATORS = """
    Abs Add And ArgMax Atan Cast Clip Concat Conv Cos Div Elu Equal Erf Exp Gather Gemm Greater
    Identity LeakyRelu Less Log LogSoftmax MatMul Max Min Mul Neg Not Or Pad Pow ReduceL2
    ReduceLogSumExp ReduceMax ReduceMean ReduceSum Relu Reshape Round Sigmoid Sin Slice Softmax Sqrt
    Sub Tanh Transpose Where
""".split()  # noqa: SIM905


def ports_of(path):
    session = onnxruntime.InferenceSession(path)
    return [
        {port.name: (port.type, port.shape) for port in side}
        for side in (session.get_inputs(), session.get_outputs())
    ]


def assert_replays(case, model, run):
    """Drive a baked model by its ports' names alone, as an engine does."""
    offered = case.part("obs") | {f"{k}_mask": v for k, v in case.part("mask").items()}
    expected = case.part("action")
    steps = min(12, len(next(iter(expected.values()))))
    resets, state = case.trace.get("reset", np.zeros(steps, bool)), None
    for t in range(steps):
        feeds = {}
        for port in model.graph.input:
            tensor = port.type.tensor_type
            shape = [1, *(axis.dim_value for axis in tensor.shape.dim[1:])]
            if port.name == "state_in":
                value = np.zeros(shape) if state is None or resets[t] else state
            else:
                value = offered[port.name][t : t + 1] if port.name in offered else np.ones(shape)
            feeds[port.name] = value.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        results = dict(zip([p.name for p in model.graph.output], run(None, feeds), strict=True))
        state = results.get("state_out")
        for name, rows in expected.items():
            assert results[name].shape == rows[t : t + 1].shape
            np.testing.assert_allclose(results[name][0], rows[t], atol=case.atol, rtol=1e-5)


@pytest.mark.parametrize("case", ONNX_CASES, ids=str)
def test_a_baked_model_is_plain_onnx_that_gives_the_trainers_actions(case, cli, tmp_path):
    path = tmp_path / "baked.onnx"
    assert cli("bake", case.model, "-o", path, *case.flags).code == 0
    assert list(tmp_path.iterdir()) == [path]
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 15)]
    assert {node.op_type for node in model.graph.node} <= set(UNITY_OPERATORS)
    assert_replays(case, model, onnxruntime.InferenceSession(path).run)
    if path.stat().st_size < 40_000:
        with np.errstate(all="ignore"):
            assert_replays(case, model, ReferenceEvaluator(model).run)
    case.assert_replays(bridge.load(path))


def test_ports_have_the_users_names_and_a_free_batch(cli, tmp_path):
    assert cli("bake", made_up.adder(tmp_path / "adder.onnx"), "--masks").code == 0
    floats, ints = "tensor(float)", "tensor(int64)"
    assert ports_of(tmp_path / "adder.baked.onnx") == [
        {
            "speed": (floats, ["agents", 2]),
            "gear": (ints, ["agents"]),
            "pick_mask": (floats, ["agents", 3]),
            "lights_mask": (floats, ["agents", 4]),
            "state_in": (floats, ["agents", 1]),
        },
        {
            "move": (floats, ["agents", 2]),
            "pick": (ints, ["agents"]),
            "lights": (ints, ["agents", 2]),
            "state_out": (floats, ["agents", 1]),
        },
    ]
    move, pick, lights, state = made_up.run_original(
        tmp_path / "adder.baked.onnx",
        speed=np.array([[4, -1], [4, -1]], np.float32),
        gear=np.array([2, 2]),
        pick_mask=np.array([[1, 1, 1], [0, 1, 1]], np.float32),
        lights_mask=np.array([[1, 1, 1, 1], [1, 0, 0, 1]], np.float32),
        state_in=np.array([[0], [3]], np.float32),
    )
    assert move.tolist() == [[4, -1], [5, 2]]
    assert pick.tolist() == [10, 12]
    assert lights.tolist() == [[1, 0], [0, 1]]
    assert state.tolist() == [[4], [7]]


def test_without_the_flag_only_the_graphs_own_masks_are_inputs(cli, tmp_path):
    report = json.loads(cli("bake", made_up.adder(tmp_path / "adder.onnx"), "--json").out)
    assert [port["name"] for port in report["inputs"]] == ["speed", "gear", "state_in"]
    assert report["check"]["steps"] > 100
    case = Case("mlagents-v3-branches-masked")
    cli("bake", case.model, "-o", tmp_path / "masked.onnx", *case.flags)
    assert "discrete_mask" in ports_of(tmp_path / "masked.onnx")[0]


def test_a_required_mask_is_an_input_without_the_flag(cli, tmp_path):
    model = made_up.adder(tmp_path / "adder.onnx")
    assert cli("init", model, "--require-masks").code == cli("bake", model).code == 0
    assert {"pick_mask", "lights_mask"} <= ports_of(tmp_path / "adder.baked.onnx")[0].keys()


def test_masks_that_cannot_be_added_are_named(cli, tmp_path):
    result = cli("bake", made_up.every_space(tmp_path / "spaces.onnx"), "--masks")
    assert result.code == 0
    assert "no mask input for 'cells', 'flags'" in result.err


def test_a_port_whose_name_is_taken_gets_a_suffix(cli, tmp_path):
    assert cli("bake", made_up.awkward(tmp_path / "awkward.onnx"), "--masks").code == 0
    inputs, outputs = ports_of(tmp_path / "awkward.baked.onnx")
    assert {"class", "class_mask", "class_mask_in", "int_out"} <= inputs.keys()
    assert {"class_out", "прыжок_out", "int_out_out", "int_out_out_out"} <= outputs.keys()
    signs = {name: [(-1) ** n] for n, name in enumerate(made_up.AWKWARD_NAMES)}
    actions = bridge.load(tmp_path / "awkward.baked.onnx").act(signs)
    assert actions == {name: int(sign > 0) for name, (sign,) in signs.items()}


def test_the_critic_and_sampling_are_left_behind(cli, tmp_path):
    case, path = Case("sb3-ppo-box"), tmp_path / "baked.onnx"
    cli("bake", case.model, "-o", path, *case.flags)
    assert sum(node.op_type == "Gemm" for node in onnx.load(path).graph.node) == 3
    with pytest.raises(bridge.BridgeError, match="only the deterministic action"):
        bridge.load(path).step(case.part("obs"), seed=1)


def test_tflite_is_refused_with_the_reason(cli, tmp_path):
    result = cli("bake", Case("mlgo-inlining").model, "-o", tmp_path / "baked.onnx")
    assert result.code == 2
    assert "expected ONNX, got TFLite" in result.err
    assert not list(tmp_path.iterdir())


def test_an_unforeseen_operator_is_refused_by_name(cli, tmp_path):
    graph = "g (float[n, 3] x) => (float[n, 3] y) { y = CumSum(x, axis) }"
    model = made_up.save(tmp_path / "m.onnx", graph, made_up.plain_spec(3, 3), axis=np.array(1))
    result = cli("bake", model)
    assert result.code == 2
    assert "the operator CumSum (node 'y')" in result.err


@pytest.mark.parametrize("output", ["adder.onnx", "adder.bridge.json", "stale.onnx", ".", "a.gd"])
def test_an_output_that_would_lose_or_hide_something_is_refused(output, cli, tmp_path):
    model = made_up.adder(tmp_path / "adder.onnx")
    shutil.copy(tmp_path / "adder.bridge.json", tmp_path / "stale.bridge.json")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cli("bake", model, "-o", tmp_path / output).code == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_another_model_at_the_output_is_kept_and_an_earlier_bake_is_not(cli, tmp_path):
    model, other = made_up.adder(tmp_path / "adder.onnx"), tmp_path / "other.onnx"
    shutil.copy(model, other)
    assert "kept as" in cli("bake", model, "-o", other).err
    assert "kept as" not in cli("bake", model, "-o", other).err
    assert [path.read_bytes() for path in tmp_path.glob("*.bak*")] == [model.read_bytes()]


@pytest.mark.parametrize("skew", [0.01, 0.001])
def test_a_result_that_fails_its_check_replaces_nothing(cli, tmp_path, monkeypatch, skew):
    class Skewed(Builder):
        def output(self, name, value):
            super().output(name, self.add(value, skew) if name == "move" else value)

    monkeypatch.setattr(baking.graph, "Builder", Skewed)
    output = tmp_path / "baked.onnx"
    output.write_text("the last good one")
    result = cli("bake", made_up.adder(tmp_path / "adder.onnx"), "-o", output, "--json")
    assert result.code == 1
    assert json.loads(result.out)["ok"] is False
    assert "action 'move'" in result.err
    assert output.read_text() == "the last good one"


def test_a_model_that_is_undefined_on_some_observations_is_checked_on_the_rest(cli, tmp_path):
    report = json.loads(cli("bake", made_up.logarithm(tmp_path / "log.onnx"), "--json").out)
    assert 0 < report["check"]["steps"] < 32


def test_one_wrong_choice_is_a_disagreement(tmp_path):
    policy = bridge.load(made_up.adder(tmp_path / "adder.onnx"))

    def forgets_masks(batch):
        return policy.run(batch._replace(masks=None))

    assert verify(policy, policy.run, ["pick"]).largest_difference == 0
    with pytest.raises(DisagreementError, match="action 'pick'"):
        verify(policy, forgets_masks, ["pick"])


def echoing(tmp_path, action, space=None):
    graph = "g (float[n, 64] x) => (float[n, 64] y) { y = Identity(x) }"
    spec = made_up.plain_spec(64, 64).replace(
        observations=(Observation("x", space or Box((64,))),), actions=(action,)
    )
    return bridge.load(made_up.save(tmp_path / "echo.onnx", graph, spec))


@pytest.mark.parametrize(("spread", "checked"), [(1, range(120, 129)), (1e-4, range(1, 120))])
def test_only_a_very_near_tie_is_left_unchecked(tmp_path, spread, checked):
    """The best two of 64 scores from 1 to 1 + `spread` are about `spread` / 64 apart."""
    action = Action("a", Discrete(64), "y", tuple(range(64)), ("argmax",))
    policy = echoing(tmp_path, action, Box((64,), 1, 1 + spread))
    assert verify(policy, policy.run, []).steps in checked


def test_a_wrong_draw_is_a_disagreement(tmp_path):
    policy = echoing(tmp_path, Action("a", Box((1,)), "y", (0,), sampling=Normal((0.0,))))

    def forgets_the_seed(batch):
        return policy.run(batch._replace(seed=None))

    with pytest.raises(DisagreementError, match="action 'a'"):
        verify(policy, forgets_the_seed, [], sampled=True)


def test_a_wrong_memory_is_a_disagreement_before_it_reaches_an_action(tmp_path):
    policy = bridge.load(made_up.adder(tmp_path / "adder.onnx"))

    def forgets(batch):
        step = policy.run(batch)
        step.state[:] = 0
        return step

    with pytest.raises(DisagreementError, match="state: the source gives"):
        verify(policy, forgets, [])
