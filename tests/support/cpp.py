"""One build of the C++ core and its test programs: warnings as errors, ASan and UBSan."""

import functools
import subprocess
from pathlib import Path

from bridge.compiler.languages import CPP
from bridge.compiler.unit import make_unit
from bridge.install.unreal import install_cpp
from tests.support.builds import built_once
from tests.support.corpus import Case
from tests.support.tools import require_program

TESTS = Path(__file__).resolve().parents[1]
# Between them: memory, masks on some actions and on all, and several kinds of observation.
COMPILED = [
    Case("mlagents-v3-lstm"),
    Case("mlagents-v3-hybrid-named"),
    Case("sb3-ppo-dict-multidiscrete-dynamo"),
]
FLAGS = [
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "-D_GLIBCXX_ASSERTIONS",
    # The same checks, as calls: that builds faster than writing each one out.
    "--param=asan-instrumentation-with-call-threshold=0",
    # Compiled policies' vector kernels are slow to build, and tests/compiler has them sanitized.
    "-DPOLICY_BRIDGE_PLAIN",
]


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
    return built_once(base_temp, "c++ é", functools.partial(_build, cmake)) / "tests"


def _build(cmake, root):
    def make(source, folder, *definitions):
        flags = f"-DCMAKE_CXX_FLAGS={' '.join(FLAGS)}"
        run(cmake, "-S", source, "-B", folder, flags, *(f"-D{entry}" for entry in definitions))
        # Another worker may be waiting for this, with its core idle.
        run(cmake, "--build", folder, "--parallel", 2)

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
