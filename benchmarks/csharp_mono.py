"""One step of a compiled 6-64-64-3 policy on Mono, which Unity runs on, against .NET 8.

Mono is also timed with floats computed as doubles, which an embedder may choose, and without SSE,
as it runs on ARM.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import bridge
from benchmarks.compiled_networks import perceptron
from benchmarks.harness import cores, held_to, report
from benchmarks.other_languages import Round, take_turns
from bridge.arrays import Array
from bridge.compiler import toolchains
from bridge.compiler.c_compilers import find_compiler
from bridge.compiler.languages import CSHARP, C
from bridge.compiler.unit import make_unit

_TIMERS = Path(__file__).with_name("compiled_timers")
_STEPS = 100
_MOST_MICROSECONDS = 8


def main() -> bool:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        policy = bridge.load(perceptron((6, 64, 64, 3), "Tanh").save(folder / "model.onnx"))
        observations = np.sin(np.arange(6, dtype=np.float32))
        observations.tofile(folder / "observations.bin")
        (expected,) = policy.act(observations).values()
        shutil.copy(_TIMERS / "driver.cs", folder)
        (folder / "Timed.cs").write_text(CSHARP.print(make_unit(policy, "Timed")))
        (folder / "timed.c").write_text(C.print(make_unit(policy, "timed")))
        library = ["-O2", "-shared", "-fPIC", "timed.c", "-o", "libtimed.so"]
        subprocess.run([*find_compiler("c"), *library], cwd=folder, check=True)
        managed = _build_for_mono(folder, folder / "Timed.cs")
        commands = {
            ".NET 8": toolchains.dotnet_program(folder),
            "Mono": ["mono", managed],
            "Mono with double precision": ["mono", "--optimize=-float32", managed],
            "Mono without SSE": ["mono", "--optimize=-simd", managed],
            "Mono with a native plug-in": ["mono", _build_for_mono(folder, _TIMERS / "plug_in.cs")],
        }
        stack.enter_context(held_to(cores()[-1:]))
        timers = [stack.enter_context(_timer(line, folder, expected)) for line in commands.values()]
        timings = dict(zip(commands, take_turns(_STEPS, *timers), strict=True))
    baseline = timings.pop(".NET 8")
    for runtime, timing in timings.items():
        report(f"6-64-64-3 on {runtime} / on .NET 8", timing, baseline)
    is_met = timings["Mono"].median < _MOST_MICROSECONDS
    print(f"On Mono [must be under {_MOST_MICROSECONDS} µs: {'met' if is_met else 'MISSED'}]")
    return is_met


def _build_for_mono(folder: Path, source: Path) -> str:
    dotnet, program = toolchains.find_dotnet(), str(folder / f"{source.stem}.exe")
    packs = dotnet.runtime.parents[2] / "packs"
    standard = next(packs.glob("NETStandard.Library.Ref/*/ref/*/netstandard.dll"))
    options = ["-nologo", "-optimize", "-nullable:enable", f"-r:{standard}", f"-out:{program}"]
    sources = [str(folder / "driver.cs"), str(source)]
    subprocess.run([dotnet.host, str(dotnet.compiler), *options, *sources], check=True)
    return program


@contextlib.contextmanager
def _timer(command: list[str], folder: Path, expected: Array) -> Iterator[Round]:
    pipe, line = subprocess.PIPE, [*command, "1", str(_STEPS)]
    with subprocess.Popen(line, cwd=folder, stdin=pipe, stdout=pipe, text=True) as process:

        def one_round(_: int) -> list[float]:
            assert process.stdin
            assert process.stdout
            print(file=process.stdin, flush=True)
            return [float(process.stdout.readline().removeprefix("@"))]

        one_round(_STEPS)
        actions = np.fromfile(folder / "actions.bin", np.float32)
        np.testing.assert_allclose(actions, expected, atol=1e-5)
        yield one_round


if __name__ == "__main__":
    sys.exit(not main())
