"""A pytest plugin that gives the conformance suite the C++ client built for Windows, under Wine.

`.ci/test-wine` loads it. The suite and its servers stay on Linux.
"""

from pathlib import Path

from tests.conformance.drivers import cpp
from tests.support.cpp import run
from tests.support.tools import require_program

ROOT = Path(__file__).resolve().parents[2]
CORE, BUILD = ROOT / "engine_adapters/cpp", ROOT / "build/mingw"
# The suite asks for no compiled policy.
NO_COMPILED_POLICIES = """#include <cstdlib>
#include <policy_bridge/policy.hpp>
inline policy_bridge::Policy compiled_policy(const std::string&) { std::abort(); }
"""


def command(folder):
    compiler = "x86_64-w64-mingw32-g++-posix"
    options = ["SYSTEM_NAME=Windows", f"CXX_COMPILER={compiler}"]
    options += ["UNITY_BUILD=ON", "UNITY_BUILD_BATCH_SIZE=0"]
    definitions = [*(f"-DCMAKE_{option}" for option in options), "-DPOLICY_BRIDGE_WERROR=ON"]
    run(require_program("cmake"), "-S", CORE, "-B", BUILD, *definitions)
    run("cmake", "--build", BUILD)
    (folder / "compiled_policies.hpp").write_text(NO_COMPILED_POLICIES)
    includes = [f"-I{path}" for path in (folder, CORE / "include", CORE / "src")]
    sources = ROOT / "tests/conformance/drivers/cpp.cpp", BUILD / "libpolicy_bridge.a"
    driver = folder / "driver.exe"
    run(compiler, "-std=c++17", "-static", *includes, *sources, "-lws2_32", "-o", driver)
    return [require_program("wine"), driver]


def pytest_configure():
    cpp.command = command
