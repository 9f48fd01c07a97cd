"""The library on Mono, which Unity runs on."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import bridge
from bridge.compiler.languages import C
from bridge.compiler.unit import make_unit
from bridge.samples import SAMPLES
from tests.support import dotnet
from tests.support.servers import serving
from tests.support.tools import require_program

pytestmark = pytest.mark.dotnet


def test_a_hosted_policy_plays_again_after_each_domain_reload(tmp_path):
    """Unity's editor unloads every assembly, pythonnet too, while Python lives."""
    mono = require_program("mono", variable="MONO")
    project = dotnet.SOURCES / "Reload" / "Reload.csproj"
    game = dotnet.build(project, tmp_path, Libraries=dotnet.harness().parent)
    command = [mono, game, SAMPLES["recurrent"].model, sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path)
    # Each time, the policy remembers that the second lamp flashed.
    assert (done.returncode, done.stdout.split()) == (0, ["2"] * 3), done.stderr


def test_a_socket_step_makes_no_garbage(tmp_path):
    library = shutil.copy(dotnet.harness().parent / "PolicyBridge.dll", tmp_path)
    game = dotnet.mono_program(tmp_path, f"-r:{library}", dotnet.SOURCES / "Mono" / "Garbage.cs")
    with serving(SAMPLES["discrete"].model) as server:
        done = subprocess.run([*game, server.address], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["0", "0"], done.stderr


def test_the_compiled_c_runs_as_a_native_plug_in(tmp_path):
    policy = bridge.load(SAMPLES["mixed"].model)
    (tmp_path / "brain.c").write_text(C.print(make_unit(policy, "brain")), encoding="utf-8")
    build = [require_program("cc"), "-O2", "-shared", "-fPIC", "brain.c", "-o", "libbrain.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    manual = (dotnet.ROOT / "docs" / "csharp.md").read_text(encoding="utf-8")
    example = re.search(r"public static class NativeBrain.*?\n}\n", manual, re.DOTALL)[0]
    usings = "using System; using System.Runtime.InteropServices; using PolicyBridge;\n"
    (tmp_path / "NativeBrain.cs").write_text(usings + example)
    library = shutil.copy(dotnet.harness().parent / "PolicyBridge.dll", tmp_path)
    sources = ["NativeBrain.cs", dotnet.SOURCES / "Mono" / "Native.cs"]
    game = dotnet.mono_program(tmp_path, f"-r:{library}", *sources)
    done = subprocess.run(game, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    *rows, garbage, refusal = done.stdout.splitlines()
    obs = {"coin": [[0.1, 0], [0.1, 1]], "velocity": [[0, 0]] * 2}
    drawn = policy.step(obs, masks={"grab": np.eye(2, dtype=bool)}, seed=7).actions["move"]
    np.testing.assert_allclose(np.loadtxt(rows), np.c_[drawn[:, 0], [0, 1]], atol=1e-5)
    assert garbage == "0"
    assert refusal.startswith("bad_observation agent 1: observation 'velocity'")
