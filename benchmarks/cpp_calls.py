"""The C++ client against the Python one, on one server, and its memory over many calls.

`python -m benchmarks.cpp_calls [CALLS]`; the memory check makes 50,000 calls by default.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil

import bridge
from benchmarks.harness import reference_model, scratch_folder
from benchmarks.other_languages import against_python_client
from benchmarks.servers import serve_command
from bridge.assets import asset_path

CALLS_A_TURN = 1000
# Over 50,000 calls that is 5 bytes for each, which is less than any allocation takes.
FLAT_BYTES = 256 * 1024


def build() -> Path:
    core, folder = asset_path("engine_adapters/cpp"), Path(scratch_folder().name)
    options = ["CMAKE_BUILD_TYPE=Release", "CMAKE_UNITY_BUILD=ON", "POLICY_BRIDGE_EXAMPLE=OFF"]
    run = partial(subprocess.run, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    run(["cmake", str(core), *(f"-D{option}" for option in options)])
    run(["cmake", "--build", ".", "--parallel"])
    flags = ["-std=c++17", "-O3", "-fno-exceptions", "-fno-rtti", f"-I{core / 'include'}"]
    program, source = folder / "cpp_calls", Path(__file__).with_suffix(".cpp")
    run(["g++", *flags, str(source), "libpolicy_bridge.a", "-o", str(program)])
    return program


def time_cpp(client: "subprocess.Popen[str]", agents: int, steps: int) -> list[float]:
    assert client.stdin is not None
    assert client.stdout is not None
    print(agents, steps, file=client.stdin, flush=True)
    times = [float(word) for word in client.stdout.readline().split()]
    if len(times) != steps:
        raise RuntimeError("the C++ client's step failed")
    return times


def memory_is_flat(client: "subprocess.Popen[str]", calls: int) -> bool:
    process = psutil.Process(client.pid)
    time_cpp(client, 1, CALLS_A_TURN)
    before = process.memory_info().rss
    for _ in range(calls // CALLS_A_TURN):
        time_cpp(client, 1, CALLS_A_TURN)
    growth: int = process.memory_info().rss - before
    verdict = "met" if growth <= FLAT_BYTES else "MISSED"
    print(f"memory over {calls:,} calls: {growth / 1024:+.0f} KiB [must stay flat: {verdict}]")
    return growth <= FLAT_BYTES


def main(calls: int = 50_000) -> bool:
    program, (model, space) = build(), reference_model()
    pipe = subprocess.PIPE
    with (
        serve_command(model, "--action-space", json.dumps(space)) as server,
        bridge.connect(server.address, timeout=60) as policy,
        subprocess.Popen([program, server.address], stdin=pipe, stdout=pipe, text=True) as client,
    ):
        results = [
            against_python_client("C++", partial(time_cpp, client, agents), policy, agents)
            for agents in (1, 1024)
        ]
        return memory_is_flat(client, calls) and all(results)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:2])))
