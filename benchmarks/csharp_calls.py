"""C# calls against Python's own, hosted and over the socket, and memory over many of each.

`python -m benchmarks.csharp_calls [CALLS]`. The memory checks make a million hosted calls, and
`CALLS` over the socket, where each takes over ten times as long.
"""

import contextlib
import importlib.resources
import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

import bridge
from benchmarks.harness import (
    Timing,
    cores,
    held_to,
    load_with_forms,
    reference_model,
    report,
    scratch_folder,
)
from benchmarks.other_languages import against_python_client, in_python, observations, take_turns
from benchmarks.servers import serve_command
from bridge.compiler.toolchains import find_dotnet

_ALLOWED_GROWTH_MB = 2.0
_HOSTED_CALLS = 1_000_000


class Timer:
    """The C# program in csharp_timer."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process, self.pid = process, process.pid

    def ask(self, verb: str, call: str, count: int) -> list[float]:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        print(verb, call, count, file=self._process.stdin, flush=True)
        return list(json.loads(self._process.stdout.readline()))

    def megabytes(self) -> float:
        return psutil.Process(self.pid).memory_info().rss / 1e6


@contextlib.contextmanager
def running_timer(*arguments: object) -> Iterator[Timer]:
    dotnet, folder = find_dotnet().host, Path(scratch_folder().name)
    runtime = importlib.resources.files("pythonnet") / "runtime" / "Python.Runtime.dll"
    build = [dotnet, "build", str(Path(__file__).with_name("csharp_timer")), "-c", "Release"]
    build += ["--artifacts-path", str(folder), "--source", str(folder), "--disable-build-servers"]
    built = subprocess.run([*build, f"-p:PythonRuntime={runtime}"], capture_output=True, text=True)
    if built.returncode:
        sys.exit(built.stdout + built.stderr)
    command = [dotnet, *map(str, [folder / "bin" / "Timer" / "release" / "Timer.dll", *arguments])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        yield Timer(run)


def hosted_call(timer: Timer, policy: bridge.Policy) -> bool:
    # A virtual machine's cores differ in speed by more than this comparison allows.
    core = cores()[:1]
    with held_to(core), held_to(core, timer.pid):
        hosted, empty, act = take_turns(
            500,
            partial(timer.ask, "time", "hosted"),
            partial(timer.ask, "time", "empty"),
            partial(in_python, partial(policy.act, observations(policy))),
        )
    print(f"act: {act.median:.1f} µs; an empty pythonnet call: {empty.median:.2f} µs")
    budget = Timing(act.median + 2 * empty.median, act.p99 + 2 * empty.p99)
    return report("hosted call / act + two empty pythonnet calls", hosted, budget, must=1)


def memory(timer: Timer, call: str, count: int) -> bool:
    timer.ask("repeat", call, count // 20)
    before = timer.megabytes()
    (garbage,) = timer.ask("repeat", call, count)
    growth = timer.megabytes() - before
    is_met = growth < _ALLOWED_GROWTH_MB and not garbage
    verdict = "met" if is_met else "MISSED"
    print(
        f"{count:,} calls of {call}: {growth:+.2f} MB on {before:.0f} MB, and {garbage:.0f} bytes "
        f"of garbage [must be under {_ALLOWED_GROWTH_MB:g} MB, with no garbage: {verdict}]"
    )
    return is_met


def main(socket_calls: int = 50_000) -> bool:
    model, action_space = reference_model()
    space = json.dumps(action_space)
    with (
        serve_command(model, "--action-space", space) as server,
        bridge.connect(server.address) as remote,
        running_timer(model, sys.executable, space, server.address) as timer,
    ):
        results = [hosted_call(timer, load_with_forms(model, {"action_space": action_space}))]
        results += [
            against_python_client(
                "C#", partial(timer.ask, "time", f"socket-{agents}"), remote, agents
            )
            for agents in (1, 1024)
        ]
        results += [memory(timer, "hosted", _HOSTED_CALLS), memory(timer, "socket-1", socket_calls)]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:2])))
