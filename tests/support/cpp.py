"""One build of the C++ core and its test programs: warnings as errors, ASan and UBSan."""

import os
import subprocess
from pathlib import Path

from filelock import FileLock

from bridge.compiler.languages import CPP
from bridge.compiler.unit import make_unit
from bridge.install.unreal import install_cpp
from tests.support.corpus import Case
from tests.support.tools import require_program

TESTS = Path(__file__).resolve().parents[1]
# Between them: memory, masks on some actions and on all, and several kinds of observation.
COMPILED = [
    Case("mlagents-v3-lstm"),
    Case("mlagents-v3-hybrid-named"),
    Case("sb3-ppo-dict-multidiscrete-dynamo"),
]
_SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"


def run(*command):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built(base_temp):
    """The folder of test programs, built as a user would: install, CMake, then find_package."""
    cmake = require_program("cmake")
    require_program("g++")
    # The workers of pytest-xdist share the folder above their own.
    root = (base_temp.parent if os.environ.get("PYTEST_XDIST_WORKER") else base_temp) / "c++ é"
    root.mkdir(exist_ok=True)
    with FileLock(root / "lock"):
        if not (root / "done").exists():
            _build(cmake, root)
            (root / "done").touch()
    return root / "tests"


def _build(cmake, root):
    def make(source, folder, *definitions):
        flags = f"-DCMAKE_CXX_FLAGS={_SANITIZERS} -D_GLIBCXX_ASSERTIONS"
        run(cmake, "-S", source, "-B", folder, flags, *(f"-D{entry}" for entry in definitions))
        run(cmake, "--build", folder)

    source = install_cpp(root).destination
    options = ["POLICY_BRIDGE_WERROR=ON", "POLICY_BRIDGE_EXAMPLE=OFF", "CMAKE_UNITY_BUILD=ON"]
    make(source, root / "library", *options, "CMAKE_UNITY_BUILD_BATCH_SIZE=0")
    run(cmake, "--install", root / "library", "--prefix", root / "prefix")
    _compile_policies(root)
    make(TESTS / "cpp", root / "tests", f"CMAKE_PREFIX_PATH={root / 'prefix'}", f"INSTALLED={root}")


def _compile_policies(root):
    """What `compile --to cpp` writes for each of COMPILED, and a function to pick one by name."""
    headers, choices = [], []
    for index, case in enumerate(COMPILED):
        name = f"Compiled{index}"
        (root / f"{name}.hpp").write_text(CPP.print(make_unit(case.load(), name)), encoding="utf-8")
        headers.append(f'#include "{name}.hpp"')
        choices.append(f'if (name == "{case}") return policy_bridge::Policy::compiled<{name}>();')
    lines = [
        "#include <policy_bridge/policy.hpp>",
        *headers,
        "inline policy_bridge::Policy compiled_policy(const std::string& name) {",
        *choices,
        "std::abort(); }",
    ]
    (root / "compiled_policies.hpp").write_text("\n".join(lines) + "\n")
