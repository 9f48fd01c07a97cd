"""A socket call against a bare pyzmq exchange plus the bare run; start-up; and an idle server."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zmq

import bridge
from benchmarks.harness import Timing, bare_session, compare, reference_model, report
from benchmarks.servers import serve_command, serve_function
from bridge.arrays import Array
from bridge.client import RemotePolicy
from bridge.wire.addresses import parse_address
from bridge.wire.caller import Caller
from bridge.wire.libzmq import LibzmqConnection

IDLE_SECONDS = 15

_Call = Callable[[], object]


def bare_server(announce: Callable[[str], None], model: Path | None, reply_size: int) -> None:
    """Observation bytes in and action bytes out, with no checks; without a model, an echo."""
    socket, reply = zmq.Context().socket(zmq.REP), bytes(reply_size)
    session = model and bare_session(model)
    announce(f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}")
    width = session.get_inputs()[0].shape[1] if session else 0
    while True:
        request = socket.recv()
        if session:
            obs = np.frombuffer(request, np.float32).reshape(-1, width)
            reply = session.run(None, feeds_for(obs))[0].tobytes()
        socket.send(reply)


def feeds_for(obs: Array) -> dict[str, Array]:
    return {"obs": obs, "state_ins": np.zeros(len(obs), np.float32)}


@contextlib.contextmanager
def bare_exchange(model: Path | None, request: bytes, reply_size: int) -> Iterator[_Call]:
    with (
        serve_function(bare_server, model, reply_size) as address,
        zmq.Context() as context,
        context.socket(zmq.REQ) as socket,
    ):
        socket.connect(address)
        yield lambda: (socket.send(request), socket.recv())


def call_time(model: Path, policy: bridge.Policy, agents: int) -> bool:
    session, shape = bare_session(model), policy.spec.observations[0].space.array_shape
    obs = np.random.default_rng(0).normal(size=(agents, *shape)).astype(np.float32)
    feeds = feeds_for(obs)
    request, reply_size = obs.tobytes(), session.run(None, feeds)[0].nbytes
    named = {"obs": obs[0] if agents == 1 else obs}
    call: Callable[[Any], object] = policy.act if agents == 1 else policy.step
    with (
        bare_exchange(None, request, reply_size) as echo,
        bare_exchange(model, request, reply_size) as served,
    ):
        calls = {"ours": lambda: call(named), "run": lambda: session.run(None, feeds)}
        timings = compare({**calls, "echo": echo, "served": served}, seconds=2)
    ours, apart = timings["ours"], Timing(*np.add(timings["echo"], timings["run"]))
    title = f"socket call, {agents:,} agent{'s' * (agents > 1)}"
    is_met = report(f"{title} / bare exchange + bare run", ours, apart, must=1.4, aim=1.1)
    # A run in a tight loop has warm caches, and a run that a message has just woken does not.
    report(f"{title} / bare server that makes the bare run", ours, timings["served"])
    return is_met


def own_zmtp(address: str, policy: bridge.Policy) -> bool:
    """Our own ZMTP earns its place only while it beats the same client on pyzmq by 15%."""
    obs = np.zeros(policy.spec.observations[0].space.array_shape, np.float32)
    caller = Caller(address, 5)
    caller._connect = lambda _: LibzmqConnection(parse_address(address), None)
    with RemotePolicy(caller, None) as on_pyzmq:
        times = compare({"ours": lambda: policy.act(obs), "pyzmq": lambda: on_pyzmq.act(obs)}, 2)
    title = "socket call, 1 agent / the same client on pyzmq"
    return report(title, times["ours"], times["pyzmq"], must=1.15, speedup=True)


def first_answer(arguments: list[object]) -> float:
    start = time.perf_counter()
    with serve_command(*arguments) as server, bridge.connect(server.address) as policy:
        policy.act(np.zeros(policy.spec.observations[0].space.array_shape))
        return time.perf_counter() - start


def idle(arguments: list[object]) -> bool:
    with serve_command(*arguments, "--watch") as server, bridge.connect(server.address):
        time.sleep(1)
        before = sum(server.process.cpu_times()[:2])
        time.sleep(IDLE_SECONDS)
        share = (sum(server.process.cpu_times()[:2]) - before) / IDLE_SECONDS
        megabytes = server.process.memory_info().rss / 1e6
    is_met = share < 0.01 and megabytes < 150
    print(
        f"idle server, with --watch: {share:.2%} of a core and {megabytes:.0f} MB "
        f"[must 1% and 150 MB: {'met' if is_met else 'MISSED'}]"
    )
    return is_met


def main() -> bool:
    model, action_space = reference_model()
    arguments: list[object] = [model, "--action-space", json.dumps(action_space)]
    with serve_command(*arguments) as server, bridge.connect(server.address) as policy:
        results = [call_time(model, policy, agents) for agents in (1, 1024)]
        results.append(own_zmtp(server.address, policy))
    seconds = np.median([first_answer(arguments) for _ in range(5)])
    print(f"from `serve` to the first answer: {seconds * 1000:.0f} ms")
    return all([*results, idle(arguments)])


if __name__ == "__main__":
    sys.exit(not main())
