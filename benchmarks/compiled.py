"""One agent's step in compiled GDScript, C# and C++.

GDScript is held to plain typed loops in the same Godot process, and the others to a bare
`session.run` on the original file. Each sample is the mean of a short round of steps, and the two
sides take turns.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import reference_model, report
from benchmarks.other_languages import Round, take_turns
from bridge.compiler import toolchains
from bridge.compiler.compiling import make_unit
from bridge.compiler.languages import CPP, CSHARP, GDSCRIPT, Language
from bridge.compiler.printing import Unit
from bridge.loading import arguments_from_flags, open_policy
from bridge.models import OnnxModel
from bridge.models.sessions import open_session

_TIMERS = Path(__file__).with_name("compiled_timers")
_STEPS = 100


def main() -> int:
    path, action_space = reference_model()
    policy = open_policy(path, arguments_from_flags(json.dumps(action_space), None, None))
    assert isinstance(policy.model, OnnxModel)
    unit, bare = make_unit(policy, "Jumper"), _bare_run(policy.model)
    with _timer(unit, GDSCRIPT, "driver.gd", toolchains.godot_program) as ask:
        timings = take_turns(_STEPS, lambda _: [ask("compiled")], lambda _: [ask("plain")])
        met = [report("GDScript against plain loops", *timings, must=6, speedup=True)]
    for title, language, driver, build, must in (
        ("C++", CPP, "driver.cpp", toolchains.cpp_program, 1),
        ("C#", CSHARP, "driver.cs", toolchains.dotnet_program, 2),
    ):
        with _timer(unit, language, driver, build) as ask:
            timings = take_turns(_STEPS, lambda _: [ask("compiled")], bare)
            met.append(report(f"{title} against session.run", *timings, must=must))
    return 0 if all(met) else 1


def _bare_run(model: OnnxModel) -> Round:
    run = open_session(model.stored).run
    feeds = {
        port.name: np.full([size or 1 for size in port.shape], 0.5, port.dtype)
        for port in model.inputs
    }
    outputs = [model.outputs[0].name]

    def one_round(steps: int) -> list[float]:
        start = time.perf_counter()
        for _ in range(steps):
            run(outputs, feeds)
        return [(time.perf_counter() - start) * 1e6 / steps]

    return one_round


@contextlib.contextmanager
def _timer(
    unit: Unit, language: Language, driver: str, build: Callable[[Path], list[str]]
) -> Iterator[Callable[[str], float]]:
    """A process that answers each line with the microseconds that one step took."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(_TIMERS / driver, folder)
        (folder / f"policy{language.suffixes[0]}").write_text(language.print(unit))
        (folder / "facts.json").write_text(json.dumps(_facts(unit)))
        pipe = subprocess.PIPE
        with subprocess.Popen(build(folder), stdin=pipe, stdout=pipe, text=True) as process:

            def ask(way: str) -> float:
                assert process.stdin
                assert process.stdout
                print(way, file=process.stdin, flush=True)
                for line in process.stdout:
                    if line.startswith("@"):
                        return float(line[1:])
                raise SystemExit(f"the {language.name} timer failed, or gave a wrong action")

            try:
                yield ask
            finally:
                process.kill()


def _facts(unit: Unit) -> dict[str, object]:
    """What the plain loops need."""
    return {
        "observation": np.sin(np.arange(unit.program.observation_size)).tolist(),
        "layers": [
            {"weights": layer[:-1].T.ravel().tolist(), "biases": layer[-1].tolist()}
            for layer in unit.program.layers
        ],
    }


if __name__ == "__main__":
    sys.exit(main())
