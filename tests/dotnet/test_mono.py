"""The library on Mono, which Unity runs on."""

import platform
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import bridge
from bridge.compiler.languages import CSHARP, C
from bridge.compiler.unit import make_unit
from bridge.samples import SAMPLES
from tests.support import dotnet
from tests.support.servers import serving
from tests.support.tools import require_program

pytestmark = pytest.mark.dotnet

GAMES, LIBRARY = dotnet.SOURCES / "Mono", "PolicyBridge.dll"


def build_game(folder, harness, libraries, *sources):
    references = [f"-r:{shutil.copy(harness.with_name(name), folder)}" for name in libraries]
    return dotnet.mono_program(folder, *references, *sources)


def test_a_hosted_policy_plays_again_after_each_domain_reload(harness, tmp_path):
    """Unity's editor unloads every assembly, pythonnet too, while Python lives."""
    libraries = [LIBRARY, "PolicyBridge.Python.dll", "Python.Runtime.dll"]
    game = build_game(tmp_path, harness, libraries, GAMES / "Reload.cs")
    command = [*game, SAMPLES["recurrent"].model, sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path)
    # Each time, the policy remembers that the second lamp flashed.
    assert (done.returncode, done.stdout.split()) == (0, ["2"] * 3), done.stderr


def test_a_socket_step_makes_no_garbage(harness, tmp_path):
    game = build_game(tmp_path, harness, [LIBRARY], GAMES / "Garbage.cs")
    with serving(SAMPLES["discrete"].model) as server:
        done = subprocess.run([*game, server.address], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["0", "0"], done.stderr


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="it needs SSE")
def test_compiled_csharp_uses_vectors_only_where_mono_gives_them_to_sse(tmp_path):
    """Elsewhere they would be far slower than the plain loops."""
    source = CSHARP.print(make_unit(bridge.load(SAMPLES["discrete"].model), "Brain"))
    (tmp_path / "Brain.cs").write_text(source, encoding="utf-8")
    mono, game = dotnet.mono_program(tmp_path, "Brain.cs", GAMES / "Sse.cs")
    options = ["--optimize=simd", "--optimize=-float32", "--optimize=-simd", "--interpreter"]
    answers = [subprocess.check_output([mono, option, game], text=True) for option in options]
    assert "".join(answers).split() == ["True", "True", "False", "False"]


def test_the_compiled_c_runs_as_a_native_plug_in(harness, tmp_path):
    policy = bridge.load(SAMPLES["mixed"].model)
    (tmp_path / "brain.c").write_text(C.print(make_unit(policy, "brain")), encoding="utf-8")
    options = ["-DPOLICY_BRIDGE_PLAIN", "-shared", "-fPIC", "brain.c", "-o", "libbrain.so"]
    subprocess.run([require_program("cc"), *options], cwd=tmp_path, check=True)
    manual = (dotnet.ROOT / "docs" / "csharp.md").read_text(encoding="utf-8")
    example = re.search(r"public static class NativeBrain.*?\n}\n", manual, re.DOTALL)[0]
    usings = "using System; using System.Runtime.InteropServices; using PolicyBridge;\n"
    (tmp_path / "NativeBrain.cs").write_text(usings + example)
    game = build_game(tmp_path, harness, [LIBRARY], "NativeBrain.cs", GAMES / "Native.cs")
    done = subprocess.run(game, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    *rows, garbage, refusal = done.stdout.splitlines()
    obs = {"coin": [[0.1, 0], [0.1, 1]], "velocity": [[0, 0]] * 2}
    drawn = policy.step(obs, masks={"grab": np.eye(2, dtype=bool)}, seed=7).actions["move"]
    np.testing.assert_allclose(np.loadtxt(rows), np.c_[drawn[:, 0], [0, 1]], atol=1e-5)
    assert garbage == "0"
    assert refusal.startswith("bad_observation agent 1: observation 'velocity'")
