"""The same C on every instruction set, under sanitizers, and built for other machines."""

import contextlib
import dataclasses
import os
import platform
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.compiler import toolchains
from bridge.compiler.c_compilers import build_program
from bridge.compiler.compiled_policy import CompiledPolicy
from bridge.compiler.driver import Driver
from bridge.compiler.languages import CPP, C
from bridge.compiler.unit import make_unit
from bridge.verifying import verify
from tests.compiler import zoos
from tests.support import made_up
from tests.support.corpus import cases
from tests.support.tools import missing, require_program

pytestmark = pytest.mark.cpp

HERE = Path(__file__).parent
MODELS = zoos.ZOOS | {
    model.__name__: model
    for model in (zoos.gambler, made_up.adder, made_up.gru_on_frames, made_up.logarithm)
}
SANITIZERS = [
    "-O1",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
]
BARE = ["-O2", "-std=c99", "-ffreestanding", "-nostdlib"]
STRICT = """
    -Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion -Wshadow -Wdouble-promotion -Wundef
    -Wcast-qual -Wmissing-prototypes -Woverlength-strings -Wvla -Werror
""".split()  # noqa: SIM905


@dataclasses.dataclass(frozen=True)
class Subjects:
    """Policies by name, their units, and their C."""

    policies: dict
    units: dict
    sources: list

    @classmethod
    def of(cls, policies):
        units = {name: make_unit(policy, name) for name, policy in policies.items()}
        return cls(policies, units, [*map(C.print, units.values())])

    def check(self, driver):
        for index, (name, unit) in enumerate(self.units.items()):
            policy = self.policies[name]
            compiled = CompiledPolicy(unit.spec, unit.revision, driver, index)
            if name in zoos.ZOOS:
                zoos.assert_agrees_with_onnxruntime(compiled, policy.model.path)
            else:
                sampled = unit.program.sampled is not None
                verify(policy, compiled.run, unit.spec.mask_sizes, sampled=sampled)
            if name == "logarithm":
                with pytest.raises(bridge.BridgeError, match="the model gave NaN"):
                    compiled.act([2, -3])


@pytest.fixture(scope="module")
def made_up_subjects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return Subjects.of({k: bridge.load(make(folder / f"{k}.onnx")) for k, make in MODELS.items()})


@pytest.fixture(scope="module", params=["made up", pytest.param("corpus", marks=pytest.mark.slow)])
def subjects(request):
    if request.param == "made up":
        return request.getfixturevalue("made_up_subjects")
    return Subjects.of({case.name: case.load() for case in cases() if case.model.suffix == ".onnx"})


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, check=False, timeout=600, **options)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    return done.stdout


def check_with(subjects, command):
    language = dataclasses.replace(C, build=lambda *_: command)
    with contextlib.closing(Driver(language, [])) as driver:
        subjects.check(driver)


def levels_here():
    if platform.machine() != "x86_64" or not Path("/proc/cpuinfo").exists():
        return [1]
    flags = Path("/proc/cpuinfo").read_text().split()
    return [1, *(level for level, flag in ((2, "avx2"), (3, "avx512f")) if flag in flags)]


def test_each_instruction_set_of_this_processor_under_sanitizers(subjects, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", require_program("gcc"))
    toolchains.write_c_driver(tmp_path, subjects.sources)
    level = '-DPOLICY_BRIDGE_CPU_LEVEL=atoi(getenv("CPU_LEVEL"))'
    command = build_program("c", tmp_path, [*SANITIZERS, level])
    for level in levels_here():
        monkeypatch.setenv("CPU_LEVEL", str(level))
        check_with(subjects, command)


def test_plain_loops_with_a_small_workspace_under_sanitizers(subjects, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", require_program("gcc"))
    toolchains.write_c_driver(tmp_path, subjects.sources)
    options = [*SANITIZERS, "-DPOLICY_BRIDGE_PLAIN", "-DPOLICY_BRIDGE_SMALL"]
    check_with(subjects, build_program("c", tmp_path, options))


class BareDriver:
    """Runs `bare_driver.c` once for each step."""

    def __init__(self, folder, subjects, build, command):
        toolchains.write_c_driver(folder, subjects.sources)
        text = (folder / "driver.c").read_text()
        table = text[text.index('#include "') : text.index("};", text.index("policies[]")) + 2]
        (folder / "policies.h").write_text(table + "\n")
        source = HERE / "bare_driver.c"
        run(require_program("clang"), *BARE, *build, "-I.", source, "-o", "driver", cwd=folder)
        self.command = [*command, folder / "driver"]
        self.programs = [unit.program for unit in subjects.units.values()]

    def step(self, index, rows, seed):
        program, agents = self.programs[index], len(rows)
        parts = np.split(rows.astype("<f4"), [program.observation_size, program.state_start], 1)
        head = struct.pack("<IIq", index, agents, -1 if seed is None else seed)
        request = head + b"".join(part.tobytes() for part in parts)
        done = subprocess.run(self.command, input=request, capture_output=True, check=False)
        if (done.returncode, done.stderr) == (1, b""):
            raise bridge.BridgeError("the model gave NaN", "bad_output")
        assert done.returncode == 0, done.stderr
        actions, state = np.split(np.frombuffer(done.stdout, "<f4"), [agents * program.action_size])
        return np.hstack([actions.reshape(agents, -1), state.reshape(agents, program.state_size)])


def test_arm64_under_qemu_with_no_c_library(subjects, tmp_path):
    require_program("ld.lld")
    build = ["--target=aarch64-linux-gnu", "-fuse-ld=lld", "-static"]
    subjects.check(BareDriver(tmp_path, subjects, build, [require_program("qemu-aarch64")]))
    assert b"pb_neon_tile_6x1" in (tmp_path / "driver").read_bytes()


def test_webassembly_under_node_with_no_imports(subjects, tmp_path):
    require_program("wasm-ld")
    exports = (f"-Wl,--export={name}" for name in ("answer", "request_address", "reply_address"))
    build = ["--target=wasm32", "-Wl,--no-entry", *exports]
    command = [require_program("node"), HERE / "bare_driver.js"]
    subjects.check(BareDriver(tmp_path, subjects, build, command))


@pytest.fixture
def policy_c(made_up_subjects, tmp_path):
    (tmp_path / "policy.c").write_text(C.print(made_up_subjects.units["gambler"]))
    return tmp_path / "policy.c"


def symbols(compiler, source, *options):
    """The kind of each symbol in the object file, by name."""
    target = source.with_suffix(".o")
    run(require_program(compiler), "-std=c99", *STRICT, *options, "-c", source, "-o", target)
    lines = run(require_program("nm"), target).decode().splitlines()
    return {line.split()[-1]: line.split()[-2] for line in lines}


def test_a_microcontroller_needs_only_its_compilers_helpers_and_no_variables(policy_c):
    target = ["--target=thumbv7em-none-eabihf", "-mcpu=cortex-m4", "-ffreestanding", "-Os"]
    kinds = symbols("clang", policy_c, *target, "-DPOLICY_BRIDGE_SMALL")
    assert kinds["gambler_step"] == "T"
    assert all(name.startswith("__aeabi_") for name, kind in kinds.items() if kind == "U")
    assert not set(kinds.values()) & set("bBdDC")


def test_gcc_has_no_warning_and_only_four_names_are_public(policy_c):
    kinds = symbols("gcc", policy_c, "-O1")
    public = {name.removeprefix("gambler_") for name, kind in kinds.items() if kind == "T"}
    assert public == {"step", "workspace_size", "error_code", "description"}
    assert not set(kinds.values()) & set("bBdDC")


def test_asking_the_processor_agrees_with_the_kernel(policy_c):
    main = '#include "policy.c"\nint main(void) { return pb_detect_cpu_level(); }\n'
    policy_c.with_name("driver.c").write_text(main)
    command = build_program("c", policy_c.parent, ["-O0"])
    assert subprocess.run(command, check=False).returncode == levels_here()[-1]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(["-c"], id="as clang-cl"),
        # Clang's headers need the features for the whole file, where MSVC's do not.
        pytest.param(
            ["-fsyntax-only", "-U__clang__", "-mavx512f", "-Wno-unused"], id="MSVC's branches"
        ),
    ],
)
def test_it_builds_in_clangs_msvc_mode(options, policy_c):
    target = ["--target=x86_64-pc-windows-msvc", "-fms-compatibility", "-ffreestanding"]
    hosted = ["-Wno-builtin-macro-redefined", "-U__STDC_HOSTED__", "-D__STDC_HOSTED__=1"]
    policy_c.with_name("mm_malloc.h").touch()
    policy_c.with_name("setjmp.h").write_text("typedef int jmp_buf[16];\n")
    command = [require_program("clang"), *target, *hosted, "-I.", "-Wall", "-Werror", *options]
    run(*command, policy_c, cwd=policy_c.parent)


@pytest.mark.parametrize("language", [C, CPP], ids=["c", "cpp"])
def test_no_string_is_too_long_for_msvc(language, made_up_subjects):
    source = language.print(made_up_subjects.units["cameras"])
    code = re.sub(r"^//.*", "", source, flags=re.MULTILINE)
    assert max(map(len, re.findall(r'(?:"(?:[^"\\\n]|\\.)*"\s*)+', code))) < 16_380
    assert "vector_size" not in code


def test_msvc_is_found_through_visual_studios_installer(tmp_path, monkeypatch):
    if os.name == "nt":
        missing("the stand-ins for Visual Studio are shell scripts")
    installer = tmp_path / "Microsoft Visual Studio" / "Installer"
    installer.mkdir(parents=True)
    scripts = {
        installer / "vswhere": "echo 'C:/Program Files/VS/vcvars64.bat'",
        tmp_path / "cmd": 'printf "%s\\n" "$@" > arguments',
    }
    for path, line in scripts.items():
        path.write_text(f"#!/bin/sh\n{line}\n")
        path.chmod(0o755)
    monkeypatch.setenv("PROGRAMFILES(X86)", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    for variable in ("CXX", "COMSPEC"):
        monkeypatch.delenv(variable, raising=False)
    build_program("cpp", tmp_path)
    assert (tmp_path / "arguments").read_text().splitlines() == [
        *("/d", "/c", "call", "C:/Program Files/VS/vcvars64.bat", "&&", "cl", "/nologo", "/O2"),
        *("/std:c++17", "/EHsc", "driver.cpp", "/Fedriver.exe"),
    ]
