"""Run the benchmarks, each in a fresh process: `python -m benchmarks [NAME ...]`.

Each prints ratios to a baseline in the same run, beside its targets. Missing a "must" fails the
run; an "aim" is only reported. A shared machine can spoil any one measurement, so a benchmark that
misses is run again, and fails only if it misses every time. Any other failure counts at once.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

# Each benchmark, and the programs that it needs.
_BENCHMARKS = {
    "in_process": (),
    "scaling": (),
    "sockets": (),
    "clients": (),
    "reloading": (),
    "godot_tick": ("godot", "gcc"),
    "csharp_calls": ("dotnet",),
    "csharp_mono": ("dotnet", "mono", "cc"),
    "cpp_calls": ("g++", "cmake"),
    "compiled": ("godot", "dotnet", "gcc"),
    "parity": (),
    "drift": (),
}
_TRIES = 3
_MISSED_MUST = re.compile(r"must [^;\]]*MISSED")


def is_installed(program: str) -> bool:
    configured = {
        "godot": os.environ.get("GODOT", ""),
        "dotnet": str(Path(os.environ.get("DOTNET_ROOT", ""), "dotnet")),
    }
    return bool(shutil.which(configured.get(program, "")) or shutil.which(program))


def passes(name: str) -> bool:
    for attempt in range(_TRIES):
        if attempt:
            print("again, in case that was chance:", flush=True)
        missed = False
        command = [sys.executable, "-u", "-X", "utf8", "-m", f"benchmarks.{name}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                missed |= bool(_MISSED_MUST.search(line))
        if not (process.returncode and missed):
            return not process.returncode
    return False


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in _BENCHMARKS]:
        print(f"No benchmark is called {unknown[0]!r}. Choose from: {', '.join(_BENCHMARKS)}.")
        return 2
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, onnxruntime {metadata.version('onnxruntime')}"
    )
    failed = []
    for name in names or _BENCHMARKS:
        print(f"\n{name}", flush=True)
        if absent := [program for program in _BENCHMARKS[name] if not is_installed(program)]:
            print(f"skipped: it needs {' and '.join(absent)}")
        elif not passes(name):
            failed.append(name)
    if failed:
        print(f"\nFailed, or missed a target: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
