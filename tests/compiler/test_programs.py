"""What compiled code computes and refuses, in each language's real tools."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import bridge
from bridge.baking import bake
from bridge.compiler.languages import CPP
from bridge.compiler.tensors.operators import OPERATORS
from bridge.compiler.unit import make_unit
from bridge.lowering.operators import RULES
from tests.compiler import zoos
from tests.support import made_up
from tests.support.compiled import LANGUAGES, running

MODELS = zoos.ZOOS | {
    model.__name__: model
    for model in (
        *(made_up.adder, made_up.awkward, made_up.every_space, made_up.gru_on_frames),
        *(made_up.logarithm, zoos.gambler),
    )
}
# What lowering spells out in other operators, or turns into a Slice, a Gather or nothing.
NEVER_BAKED = """
    BatchNormalization CastLike DepthToSpace Dropout Expand Flatten GRU GatherND Gelu LSTM
    LayerNormalization Mish OneHot ScatterElements ScatterND SpaceToDepth Split Squeeze Sum Tile
    Unsqueeze
""".split()  # noqa: SIM905
# speed, gear; the masks of pick and lights; state.
ADDER_ROW = [4, -1, 2, 1, 1, 1, 1, 1, 1, 1, 0]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made up")
    return {name: make(folder / f"{name}.onnx") for name, make in MODELS.items()}


@pytest.fixture(scope="module")
def units(files):
    return {name: make_unit(bridge.load(path), name) for name, path in files.items()}


# The C++ header holds the C's own text, and test_games.py tries what it adds.
@pytest.fixture(scope="module", params=[each for each in LANGUAGES if each.values != (CPP,)])
def compiled(request, units):
    with running(request.param, units) as (by_name, driver):

        def unchecked(name, *rows, seed=None):
            return driver.step([*MODELS].index(name), np.array(rows), seed)

        yield SimpleNamespace(**by_name, unchecked=unchecked)


def test_whatever_bakes_compiles():
    assert RULES.keys() - NEVER_BAKED <= OPERATORS.keys()


def test_the_zoos_have_every_operator(files):
    baked = [bake(bridge.load(path), masks=True).model for path in files.values()]
    used = {node.op_type for model in baked for node in model.graph.node}
    assert used | {"Identity"} == OPERATORS.keys()


@pytest.mark.parametrize("name", zoos.ZOOS)
def test_every_operator_agrees_with_onnxruntime(name, compiled, files):
    zoos.assert_agrees_with_onnxruntime(getattr(compiled, name), files[name])


@pytest.mark.parametrize("seed", [0, 1, 2**31, 2**53 - 1])
def test_a_seed_draws_what_python_draws_for_every_row_of_a_crowd(seed, compiled, files, units):
    agents = 2 * units["gambler"].program.block + 3
    x = np.random.default_rng(0).normal(size=(agents, 6)).astype(np.float32)
    masks = {"pick": np.tile([True, True, False, True, True], (agents, 1))}
    expected = bridge.load(files["gambler"]).step(x, masks=masks, seed=seed).actions
    actions = compiled.gambler.step(x, masks=masks, seed=seed).actions
    for name, rows in expected.items():
        np.testing.assert_allclose(actions[name], rows, atol=1e-6, err_msg=name)
        assert not np.array_equal(rows, compiled.gambler.step(x, masks=masks).actions[name])


@pytest.mark.parametrize(
    ("name", "row", "seed", "code"),
    [
        ("adder", ADDER_ROW, 3, "cannot_sample"),
        *(("gambler", [1] * 18, s, "bad_seed") for s in (-2, 2**53)),
    ],
)
def test_the_generated_code_refuses_a_seed_by_itself(name, row, seed, code, compiled):
    with pytest.raises(bridge.BridgeError, match=r"^seed: ") as refusal:
        compiled.unchecked(name, row, seed=seed)
    assert refusal.value.code == code


def test_a_gru_on_stacked_frames_remembers_as_the_original_does(compiled, files):
    agent = compiled.gru_on_frames.agent()
    frames, h = np.zeros((1, 4), np.float32), np.zeros((1, 1, 5), np.float32)
    for x in np.random.default_rng(0).normal(size=(8, 1, 2)).astype(np.float32):
        y, frames, h = made_up.run_original(files["gru_on_frames"], x=x, frames=frames, h=h)
        np.testing.assert_allclose(agent.act(x[0])["y"], y[0], atol=1e-5)


def test_masks_starts_clipping_and_state(compiled):
    step = compiled.adder.step(
        {"speed": [[4, -1]] * 2, "gear": [2, 2]},
        masks={"pick": [[1, 1, 1], [0, 1, 1]], "lights": [[1, 1, 1, 1], [1, 0, 0, 1]]},
        state=[[0], [3]],
    )
    assert {name: rows.tolist() for name, rows in step.actions.items()} == {
        "move": [[4, -1], [5, 2]],
        "pick": [10, 12],
        "lights": [[1, 0], [0, 1]],
    }
    assert step.state.tolist() == [[4], [7]]


def test_the_first_choice_wins_a_tie(compiled):
    assert compiled.adder.agent().act({"speed": [1, 3], "gear": 3})["pick"] == 11


def test_every_kind_of_space_passes_through(compiled):
    obs = {
        "bytes": [[0, 255], [7, 128]],
        "counts": [-9, 4],
        "cells": [-1, 1, 6],
        "flags": [[1, 0], [0, 1]],
        "others": [[0.5, 1], [2, 3], [4, 5]],
    }
    assert {name: value.tolist() for name, value in compiled.every_space.act(obs).items()} == obs


def test_awkward_names_stay_text_and_stay_apart(compiled):
    for chosen in made_up.AWKWARD_NAMES:
        obs = {name: [1 if name == chosen else -1] for name in made_up.AWKWARD_NAMES}
        assert compiled.awkward.act(obs) == {name: int(name == chosen) for name in obs}


def test_a_refusal_quotes_an_awkward_name(compiled):
    size = len(made_up.AWKWARD_NAMES)
    for place, name in enumerate(made_up.AWKWARD_NAMES):
        row = np.ones(3 * size)
        row[place] = np.nan
        with pytest.raises(bridge.BridgeError, match=re.escape(f"observation {name!r}:")):
            compiled.unchecked("awkward", row)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({0: np.nan}, "observation 'speed': expected finite"),
        ({1: -np.inf}, "observation 'speed': expected finite"),
        ({2: 0}, "observation 'gear': expected whole numbers from 1 to 3"),
        ({2: 4}, "observation 'gear': expected whole numbers from 1 to 3"),
        ({2: 1.5}, "observation 'gear': expected whole numbers from 1 to 3"),
        ({2: np.nan}, "observation 'gear': expected whole numbers from 1 to 3"),
        ({3: 0, 4: 0, 5: 0}, "mask 'pick' allows nothing"),
        ({8: 0, 9: 0}, "mask 'lights' allows nothing"),
        ({10: np.nan}, "state: expected finite"),
        ({0: 3e38, 10: 3e38}, "the model gave NaN or an infinity"),
    ],
)
def test_the_generated_code_refuses_bad_input_by_itself(changes, message, compiled):
    bad_row = [changes.get(n, value) for n, value in enumerate(ADDER_ROW)]
    with pytest.raises(bridge.BridgeError, match=message) as refusal:
        compiled.unchecked("adder", ADDER_ROW, bad_row, ADDER_ROW)
    subject = re.match(r"\w+", message)[0].replace("the", "output")
    assert refusal.value.code == f"bad_{subject}"
    assert compiled.unchecked("adder", ADDER_ROW).tolist() == [[4, -1, 10, 1, 0, 4]]


def test_a_nan_inside_the_model_never_becomes_a_choice(compiled):
    assert compiled.logarithm.act([2, 3]) == {"y": 1}
    with pytest.raises(bridge.BridgeError, match="the model gave NaN"):
        compiled.logarithm.act([2, -3])
