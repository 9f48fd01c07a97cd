"""What a stranger installs works in a clean environment, outside the checkout."""

import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.corpus import ROOT as CORPUS
from tests.support.tools import require_program

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).resolve().parents[2]
CLAIMED = re.findall(r"Python :: (3\.\d+)", (ROOT / "pyproject.toml").read_text())
OLDEST, NEWEST = CLAIMED[0], CLAIMED[-1]
# Nothing of the checkout may leak into the environments.
CLEAN = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}

REPLAY = """
import json, os, sys
from pathlib import Path
from bridge.cli import main
for path in sorted(Path(sys.argv[1]).glob("*/case.json")):
    case = json.loads(path.read_text())
    os.chdir(path.parent)  # a case names its settings from there
    if case["model"].endswith(".onnx"):
        flags = [f"--{k.replace('_', '-')}={v if isinstance(v, str) else json.dumps(v)}"
                 for k, v in case["given"].items()]
        files = [str(path.parent / name) for name in (case["model"], "trace.npz")]
        try:
            main(["parity", *files, *flags])
        except SystemExit as stop:
            assert not stop.code, path
        print("replayed")
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=CLEAN, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def lower_bounds():
    required = [Requirement(line) for line in metadata.requires("policy-bridge")]
    bounds = [(r.name, bound) for r in required if not r.marker for bound in r.specifier]
    return [f"{name}=={bound.version}" for name, bound in bounds if bound.operator == ">="]


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return folder


def install(folder, python, *requirements):
    run(python, "-m", "venv", folder / "env", cwd=folder)
    scripts = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(scripts / "python", "-m", "pip", "install", "--no-compile", *requirements, cwd=folder)
    return scripts


def assert_works(scripts, folder):
    report = json.loads(run(scripts / "policy-bridge", "demo", "--json", cwd=folder))
    assert report["parity"] is True
    assert list(report["actions"][0]) == ["move", "grab"]
    game = folder / "my game"
    game.mkdir()
    (game / "project.godot").write_text("config_version=5\n")
    run(scripts / "policy-bridge", "install", "godot", game, cwd=folder)
    assert (game / "addons/policy_bridge/plugin.cfg").is_file()


def assert_reads_every_export(scripts, folder):
    replayed = run(scripts / "python", "-c", REPLAY, CORPUS, cwd=folder).count("replayed")
    assert replayed == len(list(CORPUS.glob("*/*.onnx"))) + len(
        list(CORPUS.glob("*/exported/*.onnx"))
    )


def test_both_archives_carry_every_sample_and_adapter_and_no_build_products(dist):
    tracked = run("git", "ls-files", "csharp_stub", "engine_adapters", "sample_models", cwd=ROOT)
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        assets = {name.partition("bridge/_assets/")[2] for name in wheel.namelist()} - {""}
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        sources = {name.partition("/")[2] for name in sdist.getnames()}
    assert assets == set(tracked.splitlines()) <= sources


def test_the_wheel_on_the_oldest_python_with_the_oldest_dependencies(dist, tmp_path):
    python = require_program(f"python{OLDEST}")
    scripts = install(tmp_path, python, *dist.glob("*.whl"), *lower_bounds())
    assert_works(scripts, tmp_path)
    assert_reads_every_export(scripts, tmp_path)


def test_the_wheel_on_the_newest_python(dist, tmp_path):
    scripts = install(tmp_path, require_program(f"python{NEWEST}"), *dist.glob("*.whl"))
    assert_works(scripts, tmp_path)
    assert_reads_every_export(scripts, tmp_path)


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_a_git_url(tmp_path, version):
    scripts = install(tmp_path, require_program(f"python{version}"), f"git+{ROOT.as_uri()}")
    assert_works(scripts, tmp_path)


def test_beside_godot_rl(dist, tmp_path):
    requirements = [*dist.glob("*.whl"), "godot-rl==0.8.2", "torch==2.13.0"]
    scripts = install(tmp_path, sys.executable, *requirements)
    run(scripts / "python", "-m", "pip", "check", cwd=tmp_path)
    code = "import godot_rl.core.godot_env, bridge, gymnasium; print(gymnasium.__version__)"
    assert run(scripts / "python", "-c", code, cwd=tmp_path).strip() == "1.0.0"
    assert_works(scripts, tmp_path)
