"""Run the benchmarks, each in a fresh process: `python -m benchmarks [NAME ...]`.

Each prints ratios to a baseline in the same run, beside its targets. Missing a "must" fails the
run; an "aim" is only reported. A shared machine can spoil any one measurement, so a benchmark that
misses is run again, and fails only if it misses every time. The last lines name each must
that was missed at all, and how often. Any other failure counts at once.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections import Counter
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
# A ratio that lies right on its target misses this many tries in under 1% of runs.
_TRIES = 7
_MISSED_MUST = re.compile(r"([^:\[]+).*must [^;\]]*MISSED")


def is_installed(program: str) -> bool:
    configured = {
        "godot": os.environ.get("GODOT", ""),
        "dotnet": str(Path(os.environ.get("DOTNET_ROOT", ""), "dotnet")),
    }
    return bool(shutil.which(configured.get(program, "")) or shutil.which(program))


def run_once(name: str) -> tuple[int, set[str]]:
    """A benchmark's exit code, and the titles of the musts that it missed."""
    missed = set()
    command = [sys.executable, "-u", "-X", "utf8", "-m", f"benchmarks.{name}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            if miss := _MISSED_MUST.match(line):
                missed.add(miss[1].strip())
    return process.returncode, missed


def judge(name: str) -> tuple[bool, list[str]]:
    """Whether a benchmark passes, and a line for each must that it missed in any try."""
    misses: Counter[str] = Counter()
    tries = 0
    while True:
        code, missed = run_once(name)
        misses.update(missed)
        tries += 1
        if not (code and missed) or tries == _TRIES:
            break
        print("again, in case that was chance:", flush=True)
    return not code, [f"{name}: {title}: missed in {n} of {tries}" for title, n in misses.items()]


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in _BENCHMARKS]:
        print(f"No benchmark is called {unknown[0]!r}. Choose from: {', '.join(_BENCHMARKS)}.")
        return 2
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, onnxruntime {metadata.version('onnxruntime')}"
    )
    failed, remarks = [], []
    for name in names or _BENCHMARKS:
        print(f"\n{name}", flush=True)
        if absent := [program for program in _BENCHMARKS[name] if not is_installed(program)]:
            print(f"skipped: it needs {' and '.join(absent)}")
            continue
        has_passed, own_remarks = judge(name)
        remarks += own_remarks
        if not has_passed:
            failed.append(name)
    print("", *remarks, f"Failed: {', '.join(failed)}" if failed else "Passed.", sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
