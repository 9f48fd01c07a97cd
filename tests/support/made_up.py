"""Small models written by hand, for what no trainer's export in the corpus has."""

import numpy as np
import onnx
import onnx.parser

from bridge.spec import (
    Action,
    Box,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Observation,
    ObservationInput,
    Output,
    Part,
    Spec,
    StateInput,
)
from bridge.spec.sidecar import sidecar_path, write_sidecar


def save(path, graph, spec, *, opset=17, **weights):
    """Write a graph given in ONNX's text form, with its sidecar."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, path)
    write_sidecar(sidecar_path(path), spec)
    return path


def plain_spec(inputs, outputs, *state):
    """The observation `x` feeds the input `x`, and the output `y` is the action `y`."""
    return Spec(
        observations=(Observation("x", Box((inputs,))),),
        inputs=(ObservationInput("x", (Part("x"),)), *state),
        outputs=(Output("y", outputs),),
        actions=(Action("y", Box((outputs,)), "y", tuple(range(outputs))),),
    )


def adder(path):
    """Simple enough to work out by hand. `total` is the sum of all earlier `speed[0]`.

    move = clip(speed + total, -5, 5); pick = 10 + argmax(speed[0], speed[1], gear);
    lights = speed > 0.
    """
    graph = """g (float[n, 3] x, float[n, 1] total) => (float[n, 7] y, float[n, 1] next) {
        speed = Gather<axis = 1>(x, both)
        moved = Add(speed, total)
        y = Concat<axis = 1>(moved, x, speed)
        first = Gather<axis = 1>(x, zero)
        next = Add(total, first)
    }"""
    spec = Spec(
        observations=(Observation("speed", Box((2,))), Observation("gear", Discrete(3, start=1))),
        inputs=(
            ObservationInput("x", (Part("speed"), Part("gear"))),
            StateInput("total", (1,), "next"),
        ),
        outputs=(Output("y", 7),),
        actions=(
            Action("move", Box((2,), -5, 5), "y", (0, 1), ("clip",)),
            Action("pick", Discrete(3, start=10), "y", (2, 3, 4), ("argmax",)),
            Action("lights", MultiBinary(2), "y", (5, 6), ("threshold",)),
        ),
    )
    return save(path, graph, spec, both=np.array([0, 1]), zero=np.array([0]))


AWKWARD_NAMES = (
    'a"; quit(); "', "back\\", "line\nbreak\r\u2028", "*/ /* ??/", "</summary> & <b>",
    "%s %d $name", "{0} ${x}", "\\u0041", "прыжок", "跳", "🎮", "\u202e",
    "class", "int", "errno", "9lives", " ", "fooBar",
    "foo_bar", "foo bar", "foo_bar_2", "FooBar", "ToString", "NamedActions",
    "state_in", "class_mask", "int_out", "[a]", "it's", "tab\t",
)  # fmt: skip


def awkward(path):
    """Each name is an observation, and also an action: a switch, on if that number is positive."""
    size = len(AWKWARD_NAMES)
    spec = Spec(
        observations=tuple(Observation(name, Box((1,))) for name in AWKWARD_NAMES),
        inputs=(ObservationInput("x", tuple(map(Part, AWKWARD_NAMES))),),
        outputs=(Output("y", size),),
        actions=tuple(
            Action(name, Discrete(2), "y", (column,), ("threshold",))
            for column, name in enumerate(AWKWARD_NAMES)
        ),
    )
    return save(path, f"g (float[n, {size}] x) => (float[n, {size}] y) {{ y = Identity(x) }}", spec)


# `x` is six numbers, `p` their positive kin, `z` is `x` backwards and `grid` is `x` as 2 by 3.
_FORMULAS = """
    Abs(x); Atan(x); Ceil(x); Celu<alpha = 2.0>(x); Cos(x); Elu(x); Elu<alpha = 0.5>(x); Erf(x)
    Exp(x); Floor(x); HardSigmoid(x); HardSwish(x); LeakyRelu<alpha = 0.2>(x); Log(p); Neg(x)
    PRelu(x, slopes); Pow(p, z); Pow(x, two); Reciprocal(p); Relu(x); Round(x); Selu(x); Sigmoid(x)
    Sign(x); Sin(x); Softplus(x); Softsign(x); Sqrt(p); Tanh(x); ThresholdedRelu(x); Div(x, p)
    Sub(slopes, x); Max(two, x, z); Min(x, slopes); Softmax(x); LogSoftmax(x)
    Softmax<axis = 1>(grid); ArgMin<axis = 2>(grid); Gather<axis = 1>(x, shuffle); Sigmoid(wide)
    ReduceL1<axes = [1]>(grid); ReduceL2<axes = [2]>(grid); ReduceLogSumExp<axes = [1]>(x)
    ReduceMax<axes = [1]>(grid); ReduceMean<axes = [1, 2]>(grid); ReduceMin<axes = [2]>(grid)
    ReduceSum(grid, one); ReduceSumSquare<axes = [1]>(x); ArgMax<axis = 1>(x)
    ArgMax<axis = 1, select_last_index = 1>(x); Greater(x, z); GreaterOrEqual(x, z); Less(x, two)
    LessOrEqual(x, z); Equal(x, z); And(up, ahead); Or(up, ahead); Xor(up, ahead); Not(up)
    Where(up, x, slopes); Cast<to = 7>(x); Cast<to = 9>(x); Div(whole, three); MatMul(grid, matrix)
    MatMul(grid, turned); MatMul(matrix, grid); Gather(embedding, best)
    LayerNormalization(x, slopes, slopes); Tanh(strided); Sigmoid(strided); Tanh(wide)
"""


def zoo(path):
    """Every operator that can be compiled, with all their results side by side."""
    formulas = [f.strip() for line in _FORMULAS.splitlines() for f in line.split(";") if f.strip()]
    body = "\n".join(
        f"r{n} = {formula}\n c{n} = Cast<to = 1>(r{n})\n f{n} = Flatten(c{n})"
        for n, formula in enumerate(formulas)
    )
    graph = f"""g (float[n, 6] x) => (float[n, width] y) {{
        size = Abs(x)
        p = Add(size, two)
        z = Gather<axis = 1>(x, backwards)
        strided = Gather<axis = 1>(x, evens)
        grid = Reshape(x, shape)
        turned = Transpose<perm = [0, 2, 1]>(grid)
        up = Greater(x, slopes)
        ahead = Less(x, z)
        whole = Cast<to = 7>(x)
        best = ArgMax<axis = 1>(x)
        wide = MatMul(x, spread)
        {body}
        y = Concat<axis = 1>({", ".join(f"f{n}" for n in range(len(formulas)))})
    }}"""
    random = np.random.default_rng(0)
    shapes = {"slopes": 6, "matrix": (3, 2), "embedding": (6, 3), "spread": (6, 37)}
    weights = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    weights |= {
        "two": np.array(2, np.float32),
        "one": np.array([1]),
        "three": np.array(3),
        "shape": np.array([-1, 2, 3]),
        "backwards": np.arange(6)[::-1],
        "evens": np.array([0, 2, 4]),
        "shuffle": random.integers(6, size=20),
    }
    save(path, graph, plain_spec(6, 1), **weights)
    (example,) = run_original(path, x=np.zeros((1, 6), np.float32))
    return save(path, graph, plain_spec(6, example.size), **weights)


def gru_on_frames(path):
    """A GRU that sees the last three frames of two numbers."""
    graph = """g (float[n, 2] x, float[n, 4] frames, float[1, n, 5] h)
        => (float[n, 5] y, float[n, 4] next_frames, float[1, n, 5] next_h) {
        stack = Concat<axis = 1>(frames, x)
        next_frames = Slice(stack, two, six, one)
        sequence = Unsqueeze(stack, zero)
        history, next_h = GRU<hidden_size = 5, linear_before_reset = 1>(sequence, w, r, b, , h)
        y = Squeeze(next_h, zero)
    }"""
    random = np.random.default_rng(0)
    shapes = {"w": (1, 15, 6), "r": (1, 15, 5), "b": (1, 30)}
    weights = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    numbers = {"zero": [0], "one": [1], "two": [2], "six": [6]}
    frames = StateInput("frames", (4,), "next_frames")
    spec = plain_spec(2, 5, frames, StateInput("h", (1, 5), "next_h", batch_axis=1))
    return save(path, graph, spec, **weights, **{k: np.array(v) for k, v in numbers.items()})


def every_space(path):
    """Observations of each other kind, passed straight on as actions of the same kind."""
    spaces = {
        "bytes": Box((2, 2), 0, 255, "uint8"),
        "counts": Box((2,), -9, 9, "int32"),
        "cells": MultiDiscrete((3, 3, 5), start=(-1, -1, 2)),
        "flags": MultiBinary(4, shape=(2, 2)),
        "others": Box((3, 2)),
    }
    ends = np.cumsum([space.size for space in spaces.values()]).tolist()
    spec = Spec(
        observations=tuple(
            Observation(name, space, variable_length=name == "others")
            for name, space in spaces.items()
        ),
        inputs=(ObservationInput("x", tuple(map(Part, spaces))),),
        outputs=(Output("y", 19),),
        actions=tuple(
            Action(name, space, "y", tuple(range(end - space.size, end)))
            for (name, space), end in zip(spaces.items(), ends, strict=True)
        ),
    )
    return save(path, "g (float[n, 19] x) => (float[n, 19] y) { y = Identity(x) }", spec)


def logarithm(path):
    """Picks the larger logarithm of two numbers, so a negative one gives NaN."""
    action = Action("y", Discrete(2), "y", (0, 1), ("argmax",))
    graph = "g (float[n, 2] x) => (float[n, 2] y) { l = Log(x)\n t = Tanh(l)\n y = Relu(t) }"
    return save(path, graph, plain_spec(2, 2).replace(actions=(action,)))


def run_original(path, **feeds):
    """The file's outputs, by onnxruntime alone."""
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, feeds)
