"""A million requests from several clients, with malformed ones, reloads and a deaf client.

Every answer is held against the same checkpoint run in process. Usage: soak [REQUESTS]
"""

import multiprocessing
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import zmq

import bridge
from benchmarks.harness import load_test_export
from benchmarks.servers import serve_command
from bridge.arrays import Array
from bridge.wire.binary import NO_SEED, PREFIX, HeaderCache, MessageLayout, parse_header

CLIENTS, WINDOW, CHECKPOINTS, SAMPLES = 4, 16, 3, 97
MALFORMED_EVERY, JSON_EVERY = 100, 10
RELOAD_SECONDS, MAX_SECONDS, MAX_GROWTH_MB = 2, 900, 10

_random = np.random.default_rng(0)
OBS = _random.normal(size=(SAMPLES, 1, 6)).astype(np.float32)
STATE = _random.normal(size=(SAMPLES, 1, 32)).astype(np.float32)
LAYOUT = MessageLayout.of({}, {"obs/obs": OBS[0], "state": STATE[0]})
_LAYOUTS = HeaderCache(parse_header)

Expected = dict[str, Array]  # by revision, each sample's actions and state in one row


def save_checkpoints(folder: Path) -> Expected:
    policy, expected = load_test_export("godot-rllib-lstm"), {}
    weights = policy.get_weights()
    for number in range(CHECKPOINTS):
        policy.set_weights(weights + _random.normal(0, 0.1, weights.shape))
        policy.save(folder / f"{number}.onnx")
        step = bridge.load(folder / f"{number}.onnx").step(OBS[:, 0], state=STATE[:, 0])
        assert step.state is not None
        expected[step.revision] = np.column_stack([*step.actions.values(), step.state])
    return expected


def request(number: int) -> bytes:
    obs, state = OBS[number % SAMPLES], STATE[number % SAMPLES]
    if number % MALFORMED_EVERY == 0:
        return malformed(number, obs, state)
    if number % JSON_EVERY == 1:
        fields = {"obs": {"obs": obs.tolist()}, "state": state.tolist()}
        return msgspec.json.encode({"version": 1, "id": number, **fields})
    return LAYOUT.pack(number, NO_SEED, [obs, state])


def malformed(number: int, obs: Array, state: Array) -> bytes:
    whole, new_name = LAYOUT.pack(number, NO_SEED, [obs, state]), {f"obs/{number}": obs}
    kinds = [
        whole[: number % len(whole)],
        LAYOUT.pack(number, NO_SEED, [obs * np.float32("nan"), state]),
        MessageLayout.of({}, new_name).pack(number, NO_SEED, [obs]),
        b"[" * (number % 5000),
        b'{"version": 1, "obs": {"obs": [["%d"]]}}' % number,
        np.random.default_rng(number).bytes(number % 300),
        whole[:3] + b"\x09" + whole[4:],
    ]
    return kinds[number // MALFORMED_EVERY % len(kinds)]


def read_reply(message: bytes) -> tuple[int, str | None, Any]:
    """The id, the revision (None for a refusal), and the actions and state in one row."""
    if message.startswith(b"PBB"):
        _, _, length, number, _ = PREFIX.unpack_from(message)
        fields, layout = _LAYOUTS[message[PREFIX.size : PREFIX.size + length]]
        arrays = layout.unpack(message)
    else:
        fields = msgspec.json.decode(message)
        number, arrays = fields["id"], [*fields.get("actions", {}).values(), fields.get("state")]
    if not fields["ok"]:
        return number, None, None
    return number, fields["revision"], np.concatenate(arrays, axis=None)


def client(address: str, count: int, expected: Expected) -> Counter[str]:
    tally: Counter[str] = Counter()
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.connect(address)
        for first in range(1, count + 1, WINDOW):
            numbers = range(first, min(first + WINDOW, count + 1))
            for number in numbers:
                socket.send_multipart([b"", request(number)])
            unanswered = {number for number in numbers if number % MALFORMED_EVERY}
            for _ in numbers:
                number, revision, row = read_reply(socket.recv_multipart()[1])
                if revision is None:
                    tally["refused"] += 1
                    continue
                error = np.abs(row - expected[revision][number % SAMPLES]).max()
                tally["right" if number in unanswered and error < 1e-5 else "wrong"] += 1
                unanswered.discard(number)
            tally["wrong"] += len(unanswered)
    return tally


def deliveries(folder: Path) -> Iterator[None]:
    """Put another checkpoint in place at each turn; every fourth is cut short."""
    for turn in range(1, sys.maxsize):
        content = (folder / f"{turn % CHECKPOINTS}.onnx").read_bytes()
        (folder / "live.onnx").write_bytes(content if turn % 4 else content[:1000])
        yield


def main(requests: int = 1_000_000) -> bool:
    with tempfile.TemporaryDirectory() as name, zmq.Context() as context:
        folder, start = Path(name), time.monotonic()
        expected = save_checkpoints(folder)
        for suffix in (".onnx", ".bridge.json"):
            shutil.copy(folder / f"0{suffix}", folder / f"live{suffix}")
        with (
            serve_command(folder / "live.onnx", "--watch") as server,
            multiprocessing.get_context("spawn").Pool(CLIENTS) as pool,
            context.socket(zmq.DEALER) as deaf,
        ):
            deaf.linger, deaf.rcvhwm, deaf.rcvbuf, deaf.sndtimeo = 0, 1, 4096, 30_000
            deaf.connect(server.address)
            work = [(server.address, requests // CLIENTS, expected)] * CLIENTS
            results, megabytes = pool.starmap_async(client, work), []
            for _ in deliveries(folder):
                for _ in range(2000):
                    deaf.send_multipart([b"", request(2)])
                results.wait(RELOAD_SECONDS)
                megabytes.append(server.process.memory_info().rss / 1e6)
                if results.ready() or time.monotonic() - start > MAX_SECONDS:
                    break
            tally: Counter[str] = sum(results.get(0), Counter())
            with context.socket(zmq.REQ) as observer:
                observer.linger, observer.rcvtimeo = 0, 30_000
                observer.connect(server.address)
                observer.send(b'{"version": 1, "op": "stats"}')
                reloads = msgspec.json.decode(observer.recv())["policies"][0]["reloads"]
    _, early, _, late = (np.median(part) for part in np.array_split(np.repeat(megabytes, 4), 4))
    print(
        f"{tally['right']:,} right, {tally['wrong']:,} wrong and {tally['refused']:,} refused in "
        f"{time.monotonic() - start:.0f} s, with {reloads} reloads and a client that never read\n"
        f"memory: {early:.1f} MB in the second quarter, {late:.1f} MB in the last"
    )
    refusals = CLIENTS * (requests // CLIENTS // MALFORMED_EVERY)
    is_right = not tally["wrong"] and tally["refused"] == refusals
    return bool(is_right and reloads and late - early < MAX_GROWTH_MB)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
