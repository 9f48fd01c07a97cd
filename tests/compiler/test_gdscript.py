"""What only GDScript has: the crowd call, with and without its extension, and layers in pieces."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.assets import asset_path
from bridge.compiler import toolchains
from bridge.compiler.languages import GDSCRIPT
from bridge.compiler.native import build_extension, install
from bridge.compiler.native_platforms import platforms_named
from bridge.compiler.unit import make_unit
from tests.support import made_up
from tests.support.compiled import require_tools, running
from tests.support.godot import complaints

pytestmark = pytest.mark.godot


@pytest.mark.parametrize("native", [False, True], ids=["script", "extension"])
def test_a_crowd_steps_in_one_call_from_any_thread(tmp_path, native):
    require_tools(GDSCRIPT)
    mixed = bridge.load(asset_path("sample_models/mixed.onnx"))
    policies = {"adder": bridge.load(made_up.adder(tmp_path / "adder.onnx")), "mixed": mixed}
    extensions = []
    for name, policy in policies.items():
        unit, script = make_unit(policy, name), tmp_path / f"{name}.gd"
        script.write_text(GDSCRIPT.print(unit))
        if native:
            extensions.append(build_extension(unit, script, platforms_named([])))
    if native:
        # A second copy of one policy must not clash with the first.
        install([*extensions, extensions[0]], tmp_path)
    shutil.copy(Path(__file__).with_name("games") / "crowd.gd", tmp_path / "driver.gd")
    command = toolchains.godot_program(tmp_path)
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert not complaints(done.stdout + done.stderr)
    lines = [line[1:] for line in done.stdout.splitlines() if line.startswith("@")]
    loaded, *steps, drawn, threads = lines
    assert json.loads(loaded) == [native, native]
    assert steps == [
        "[[4.0, -1.0, 0.0, 3.0], [10, 11], [1, 0, 0, 1]][4.0, 0.0]",
        "[[5.0, 1.0, -1.0, 2.0], [12, 12], [1, 0, 0, 1]][6.0, -1.0]",
        '[[], [], []][]["PackedFloat32Array", "PackedInt64Array", "PackedInt64Array"]',
        "bad_observation observation 'speed'",
        "bad_mask mask 'pick' allows nothing in a branch",
        "bad_state state",
        "bad_state state",
        "cannot_sample seed",
        "bad_seed seed",
        "bad_observation observation 'speed'",
        "[2.0, -1.0]",
    ]
    agent = mixed.agent(seed=5)
    for actions in json.loads(drawn):
        expected = agent.act({"coin": [0.1, 0.0], "velocity": [0.0, 0.2]})
        assert actions == {k: pytest.approx(v, abs=1e-5) for k, v in expected.items()}
    assert threads == "true false"


def test_a_deep_layer_is_summed_in_pieces(tmp_path):
    random = np.random.default_rng(0)
    weights, bias = random.normal(0, 0.02, (2501, 70)), random.normal(size=70)
    graph = "g (float[n, 2501] x) => (float[n, 70] y) { s = Gemm(x, w, b) y = Tanh(s) }"
    arrays = {"w": weights.astype(np.float32), "b": bias.astype(np.float32)}
    path = made_up.save(tmp_path / "deep.onnx", graph, made_up.plain_spec(2501, 70), **arrays)
    x = random.normal(size=(3, 2501))
    with running(GDSCRIPT, {"deep": make_unit(bridge.load(path), "deep")}) as (compiled, _):
        y = compiled["deep"].step({"x": x}).actions["y"]
    np.testing.assert_allclose(y, np.tanh(x @ weights + bias), atol=1e-5)
