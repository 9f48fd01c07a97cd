"""The decisions that make a program small and quick, which no language's results would show."""

import json

import numpy as np
import pytest

import bridge
from bridge.compiler.tensors.program import Dense, Require
from bridge.compiler.unit import make_unit
from bridge.spec import Action, Box, Columns, Normal, Output
from tests.compiler import zoos
from tests.support import made_up
from tests.support.corpus import Case


def program_of(tmp_path, inputs, preamble, formula, weights):
    model = zoos.side_by_side(tmp_path / "m.onnx", inputs, preamble, [formula], weights)
    return make_unit(bridge.load(model), "m").program


def work_in(program):
    steps = (step for step in program.deterministic.instructions if not isinstance(step, Require))
    return [f"dense {s.activation}" if isinstance(s, Dense) else s.function for s in steps]


def test_a_camera_network_is_its_layers_and_nothing_else(tmp_path):
    preamble = """
        image = Reshape(x, shape)
        a = Conv<strides = [2, 2]>(image, first)
        b = BatchNormalization(a, ones, ones, ones, ones)
        c = Relu(b)
        d = Conv(c, second)
        e = Elu(d)
        flat = Flatten(e)
        sums = MatMul(flat, head)
        biased = Add(sums, bias)
    """
    weights = zoos.random_weights(first=(5, 3, 3, 3), second=(4, 5, 2, 2), head=(36, 2), bias=2)
    weights |= {"ones": np.ones(5, np.float32), "shape": np.array([1, 3, 9, 9])}
    program = program_of(tmp_path, 243, preamble, "Tanh(biased)", weights)
    assert work_in(program) == ["dense relu", "dense elu", "dense tanh"]


def test_a_result_with_two_readers_keeps_its_activation_apart(tmp_path):
    preamble = "sums = MatMul(x, w)\n gate = Sigmoid(sums)"
    program = program_of(tmp_path, 4, preamble, "Mul(sums, gate)", zoos.random_weights(w=(4, 3)))
    assert work_in(program) == ["dense copy", "sigmoid", "multiply"]


def test_a_long_chain_takes_turns_between_two_buffers(tmp_path):
    preamble = "\n".join(f"t{n + 1} = Sin({f't{n}' if n else 'x'})" for n in range(20))
    assert program_of(tmp_path, 160, preamble, "Sin(t20)", {}).memory_size == 2 * 160 + 16


def test_sampling_shares_the_weights_of_the_deterministic_action():
    program = make_unit(Case("godot-rllib-two-obs").load(), "m").program
    deterministic, sampled = (
        {step.weights for step in routine.instructions if isinstance(step, Dense)}
        for routine in (program.deterministic, program.sampled)
    )
    assert len(deterministic) > 1
    assert sampled == deterministic


def test_a_spread_that_cannot_be_baked_costs_only_the_sampling(tmp_path):
    graph = """g (float[n, 2] x) => (float[n, 2] y, float[n, 2] log_std) {
        y = Tanh(x)
        log_std = CumSum(x, one)
    }"""
    action = Action("y", Box((2,)), "y", (0, 1), sampling=Normal(Columns("log_std", (0, 1))))
    outputs = (Output("y", 2), Output("log_std", 2))
    spec = made_up.plain_spec(2, 2).replace(actions=(action,), outputs=outputs)
    policy = bridge.load(made_up.save(tmp_path / "m.onnx", graph, spec, one=np.array(1)))
    with pytest.warns(UserWarning, match="only the deterministic action: .*CumSum"):
        unit = make_unit(policy, "m")
    assert unit.program.sampled is None
    assert json.loads(unit.description)["can_sample"] is False
