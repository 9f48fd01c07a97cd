"""Models that hold what `made_up.zoo` lacks, with all their results side by side."""

import itertools

import numpy as np

from bridge.spec import Action, Box, Categorical, EpsilonGreedy, MultiBinary, MultiDiscrete, Normal
from tests.support import made_up


def side_by_side(path, inputs, preamble, formulas, weights):
    body = "\n".join(
        f"r{n} = {formula}\n c{n} = Cast<to = 1>(r{n})\n f{n} = Flatten<axis = 0>(c{n})"
        for n, formula in enumerate(formulas)
    )
    graph = f"""g (float[1, {inputs}] x) => (float[1, width] y) {{
        {preamble}
        {body}
        y = Concat<axis = 1>({", ".join(f"f{n}" for n in range(len(formulas)))})
    }}"""
    made_up.save(path, graph, made_up.plain_spec(inputs, 1), **weights)
    (example,) = made_up.run_original(path, x=np.ones((1, inputs), np.float32))
    return made_up.save(path, graph, made_up.plain_spec(inputs, example.size), **weights)


def formulas_in(text):
    return [f.strip() for line in text.splitlines() for f in line.split(";") if f.strip()]


def random_weights(**shapes):
    random = np.random.default_rng(0)
    return {k: random.normal(0, 0.3, shape).astype(np.float32) for k, shape in shapes.items()}


def whole_numbers(**values):
    return {name: np.array(value, np.int64) for name, value in values.items()}


def rarities(path):
    """The operators that few policies have."""
    preamble = """
        unit = Softsign(x)
        size = Abs(x)
        p = Add(size, two)
        grid = Reshape(x, shape)
        kept = Relu(x)
        odd = Div(kept, kept)
        huge = Div(x, kept)
        whole = Cast<to = 7>(x)
        best = ArgMax<axis = 2>(grid)
        last = Sub(best, three)
        wide = Mul(x, forty)
        cut = Clip(wide, low, high)
        wide_exp = Exp(cut)
        negative = Neg(p)
    """
    formulas = """
        Acos(unit); Asin(unit); Atanh(unit); Tan(unit); Acosh(p); Asinh(x); Cosh(unit); Sinh(unit)
        IsNaN(odd); IsInf(huge); IsInf<detect_negative = 0>(huge); Mod<fmod = 1>(x, two)
        Mod(whole, three); ReduceProd<axes = [2]>(grid); ReduceLogSum<axes = [1]>(p)
        GatherElements<axis = 2>(grid, best); GatherElements<axis = 2>(grid, last)
        Pad(grid, pads, two); Pad<mode = "reflect">(grid, pads); Pad<mode = "edge">(grid, pads)
        Pad(grid, crops); MatMul(matrices, grid); Pow(negative, five); Pow(x, cube)
        Log(wide_exp); Sin(wide); Cos(wide); Atan(wide); Elu(wide); Softmax(wide)
    """
    floats = {"two": 2, "cube": 3, "five": 5, "forty": 32, "low": -80, "high": 88}
    weights = {name: np.array(value, np.float32) for name, value in floats.items()}
    weights |= random_weights(matrices=(3, 4, 2)) | whole_numbers(
        shape=[1, 2, 3], three=3, pads=[0, 1, 2, 0, 0, 1], crops=[0, -1, 1, 0, 1, -1]
    )
    return side_by_side(path, 6, preamble, formulas_in(formulas), weights)


def cameras(path):
    """Layers on a picture of 4 by 7 by 6, and on `deep`, whose 18 channels lie last in memory."""
    preamble = """
        image = Reshape(x, shape)
        line = Reshape(x, line_shape)
        cube = Reshape(x, cube_shape)
        sums = Conv<pads = [1, 1, 1, 1]>(image, widen, eighteen)
        normal = BatchNormalization(sums, eighteen, eighteen, eighteen, variance)
        deep = Relu(normal)
        inner = Conv<auto_pad = "SAME_UPPER">(deep, square)
        flat = Flatten(deep)
    """
    formulas = """
        Add(deep, inner); MatMul(flat, head); Concat<axis = 1>(deep, image)
        Conv<strides = [2, 3], pads = [0, 2, 1, 0]>(image, widen); Conv<group = 2>(image, halves)
        Conv<dilations = [2, 2]>(image, widen, eighteen); Conv<strides = [2]>(line, taps)
        Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(image, widen); Conv(cube, blocks)
        Conv<group = 18, pads = [1, 1, 1, 1]>(deep, depthwise, eighteen)
        Conv<group = 4>(image, twice)
        ConvTranspose<strides = [2, 2], pads = [1, 0, 0, 1], output_padding = [1, 0]>(image, halves)
        ConvTranspose<group = 2, dilations = [1, 2]>(image, halves, four)
        ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(deep, depthwise)
        ConvTranspose<strides = [2, 2], output_shape = [14, 12]>(deep, depthwise)
        MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(inner)
        MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(image)
        MaxPool<kernel_shape = [2, 2], dilations = [2, 1]>(image); GlobalMaxPool(deep)
        AveragePool<kernel_shape = [3, 2], pads = [1, 1, 1, 0]>(deep); GlobalAveragePool(image)
        AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(image)
        AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(deep)
        InstanceNormalization(deep, eighteen, eighteen); Softmax<axis = 1>(inner)
    """
    weights = random_weights(
        widen=(18, 4, 3, 3), eighteen=18, square=(18, 18, 2, 2), head=(18 * 42, 3), four=4,
        halves=(4, 2, 2, 3), taps=(3, 4, 5), blocks=(2, 2, 2, 3, 2), depthwise=(18, 1, 3, 3),
        twice=(8, 1, 2, 2),
    )  # fmt: skip
    weights["variance"] = np.linspace(0.5, 2, 18, dtype=np.float32)
    weights["head"] /= 16
    weights |= whole_numbers(shape=[1, 4, 7, 6], line_shape=[1, 4, 42], cube_shape=[1, 2, 2, 7, 6])
    return side_by_side(path, 168, preamble, formulas_in(formulas), weights)


def matrices(path):
    """Products whose sizes need every tile of every instruction set, and some that attend."""
    preamble = """
        rows = Reshape(x, shape)
        heads = Reshape(x, heads_shape)
        queries = Transpose<perm = [0, 2, 1, 3]>(heads)
        keys = Transpose<perm = [0, 2, 3, 1]>(heads)
        scores = MatMul(queries, keys)
        weights = Softmax(scores)
        turned = Transpose<perm = [0, 2, 1]>(rows)
        sums = MatMul(rows, wide)
        gates = MatMul(x, wider)
    """
    formulas = """
        MatMul(weights, queries); MatMul(turned, rows); Elu(sums); Sigmoid(gates)
        ReduceMax<axes = [2]>(sums); ReduceMean<axes = [1]>(sums); ArgMax<axis = 1>(sums)
    """
    weights = random_weights(wide=(18, 100), wider=(23 * 18, 230))
    weights["wider"] /= 4
    weights |= whole_numbers(shape=[1, 23, 18], heads_shape=[1, 23, 3, 6])
    return side_by_side(path, 23 * 18, preamble, formulas_in(formulas), weights)


def shuffles(path):
    """Random chains of moves and arithmetic, which leave numbers in every kind of layout."""
    random, names = np.random.default_rng(0), (f"t{n}" for n in itertools.count())
    lines, weights = [], {}

    def node(op, *inputs):
        words = []
        for value in inputs:
            words.append(value if isinstance(value, str) else next(names))
            if not isinstance(value, str):
                weights[words[-1]] = value
        lines.append(f"{(name := next(names))} = {op}({', '.join(words)})")
        return name

    def numbers(*shape):
        return random.normal(0, 0.5, shape).astype(np.float32)

    def change(tensor, shape):
        axis, sizes = int(random.integers(len(shape))), list(shape)
        match random.integers(10):
            case 0 | 1:
                order = random.permutation(len(shape)).tolist()
                return node(f"Transpose<perm = {order}>", tensor), [shape[a] for a in order]
            case 2:
                sizes = random.permutation(shape).tolist()
                return node("Reshape", tensor, np.array(sizes)), sizes
            case 3:
                sizes[axis] = len(picks := range(shape[axis] - 1, -1, -int(random.integers(1, 3))))
                return node(f"Gather<axis = {axis}>", tensor, np.array(picks)), sizes
            case 4:
                sizes[axis] *= 2
                return node(f"Concat<axis = {axis}>", tensor, node("Tanh", tensor)), sizes
            case 5:
                sizes[-1] = int(random.integers(1, 7))
                product = node("MatMul", tensor, numbers(shape[-1], sizes[-1]))
                return node("Mul", node("Add", product, numbers(sizes[-1])), numbers(1)), sizes
            case 6:
                return node("Sub", tensor, node(f"ReduceMax<axes = [{axis}]>", tensor)), sizes
            case 7:
                return node("Add", numbers(*(random.choice([1, n]) for n in shape)), tensor), sizes
            case 8:
                return node("Add", tensor, node("Relu", tensor)), sizes
        return node("Tanh", tensor), sizes

    ends = []
    for _ in range(24):
        tensor, shape = node("Reshape", "x", np.array([2, 3, 2, 4])), [2, 3, 2, 4]
        for _ in range(7):
            tensor, shape = change(tensor, shape)
        ends.append(f"Identity({tensor})")
    return side_by_side(path, 48, "\n".join(lines), ends, weights)


def gambler(path):
    """One action for each kind of noise, all read straight from `x`."""
    actions = (
        Action("move", Box((3,), -1, 1), "y", (0, 1, 2), ("tanh",), sampling=Normal((0, -1, 1))),
        Action(
            "pick",
            MultiDiscrete((2, 3)),
            "y",
            (6, 7, 8, 9, 10),
            ("argmax",),
            sampling=Categorical(),
        ),
        Action("lights", MultiBinary(2), "y", (4, 5), ("threshold",), sampling=Categorical()),
        Action(
            "greedy",
            MultiDiscrete((3,)),
            "y",
            (15, 16, 17),
            ("argmax",),
            sampling=EpsilonGreedy(0.5),
        ),
    )
    graph = "g (float[n, 6] x) => (float[n, 18] y) { y = Concat<axis = 1>(x, x, x) }"
    return made_up.save(path, graph, made_up.plain_spec(6, 18).replace(actions=actions))


ZOOS = {"zoo": made_up.zoo} | {f.__name__: f for f in (rarities, cameras, matrices, shuffles)}


def assert_agrees_with_onnxruntime(compiled, path, agents=7):
    size = compiled.spec.observations[0].space.size
    x = np.random.default_rng(0).normal(0, 1, (agents, size)).astype(np.float32)
    edges = [[0.5, 1.5, 2.5, -0.5, -1.5, 0], [1, 1, 0, 0, 1, 1], [-20, 20, -9, 9, 1e-6, -7]]
    x = np.vstack([2 * x, edges], dtype=np.float32) if size == 6 else x
    expected = np.vstack([made_up.run_original(path, x=row[None])[0] for row in x])
    np.testing.assert_allclose(compiled.step(x).actions["y"], expected, rtol=1e-5, atol=1e-5)
