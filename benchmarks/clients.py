"""32 clients at once, against the same server when it answers one request at a time."""

import contextlib
import selectors
import socket
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import (
    Timing,
    cores,
    held_to,
    large_model,
    load_with_forms,
    reference_model,
    report,
    summarize,
)
from benchmarks.servers import serve_function
from bridge.server.service import MAX_BATCH, Server
from bridge.wire.binary import NO_SEED, MessageLayout

CLIENTS, ROUNDS, ROUND_SECONDS = 32, 100, 0.1

_GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
_READY = b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER"


def serve(announce: Callable[[str], None], model: Path, space: Any, max_batch: int) -> None:
    policy = load_with_forms(model, {"action_space": space})
    server = Server({"policy": policy}, "tcp://127.0.0.1:0", max_batch=max_batch)
    announce(server.address)
    server.run()


@contextlib.contextmanager
def games(address: str) -> Iterator[selectors.BaseSelector]:
    """Connections that speak ZMTP themselves, as the engine clients do, to spare the cores."""
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for _ in range(CLIENTS):
            port = int(address.rpartition(":")[2])
            game = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            game.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            game.sendall(_GREETING + _READY)
            _, ready_size = game.recv(len(_GREETING) + 2, socket.MSG_WAITALL)[-2:]
            game.recv(ready_size, socket.MSG_WAITALL)
            selector.register(game, selectors.EVENT_READ, game)
        yield selector


def microseconds_a_request(selector: selectors.BaseSelector, request: bytes) -> float:
    """Each client sends its next request as soon as it has the last one's answer."""
    start, answers, waiting = time.perf_counter(), 0, CLIENTS
    for key in selector.get_map().values():
        key.data.sendall(request)
    while waiting:
        ready = selector.select()
        goes_on = time.perf_counter() - start < ROUND_SECONDS
        for key, _ in ready:
            reply = key.data.recv(4096)
            if len(reply) == 2:  # the empty frame came ahead of the rest
                reply = key.data.recv(4096)
            if b'"ok":true' not in reply:
                raise RuntimeError(f"expected an answer, got {reply!r}")
            answers += 1
            if goes_on:
                key.data.sendall(request)
            else:
                waiting -= 1
    return (time.perf_counter() - start) * 1e6 / answers


def batched_and_single(model: Path, space: Any, *, apart: bool = False) -> tuple[Timing, Timing]:
    client_cores, server_cores = (cores()[:1], cores()[1:]) if apart else ([], [])
    shape = load_with_forms(model, {"action_space": space}).spec.observations[0].space.array_shape
    obs = np.random.default_rng(0).normal(size=(1, *shape)).astype(np.float32)
    body = MessageLayout.of({}, {"obs/obs": obs}).pack(1, NO_SEED, [obs])
    request = b"\x01\x00\x02" + len(body).to_bytes(8, "big") + body
    with contextlib.ExitStack() as stack:
        with held_to(server_cores):
            addresses = [
                stack.enter_context(serve_function(serve, model, space, size))
                for size in (MAX_BATCH, 1)
            ]
        stack.enter_context(held_to(client_cores))
        crowds = [stack.enter_context(games(address)) for address in addresses]
        rounds = [[microseconds_a_request(c, request) for c in crowds] for _ in range(ROUNDS + 1)]
    batched, single = map(summarize, np.transpose(rounds[1:]))
    return batched, single


def main() -> bool:
    """The clients work as hard as the server, so on few cores sharing them hides its gain."""
    title = f"{CLIENTS} clients, time a request / one request at a time"
    large = batched_and_single(*large_model())
    report(f"{title}, a large policy, sharing the server's cores", *large, speedup=True)
    shared = batched_and_single(*reference_model())
    if len(cores()) < 2:
        return report(title, *shared, must=1.3, aim=2, speedup=True)
    report(f"{title}, sharing the server's cores", *shared, aim=1.3, speedup=True)
    apart = batched_and_single(*reference_model(), apart=True)
    return report(f"{title}, on a core of their own", *apart, must=1.3, aim=2, speedup=True)


if __name__ == "__main__":
    sys.exit(not main())
