"""Fuzz the server: `pip install atheris`, then `python -m fuzz.server_requests [SECONDS]`.

Each input goes through the whole server, less its socket, alone and then joined with a copy of
itself. It must get one well-formed reply, and never the code `internal`.
Keep each finding as a case in tests/server/test_protocol.py.
"""

import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["bridge.wire", "bridge.server", "bridge.checking"]):
    from bridge.server.service import Server

from tests.support.corpus import Case
from tests.support.peers import binary_request, frame, json_request, parse_reply, step_request

CASES = {
    "a": Case("godot-rllib-lstm"),
    "b": Case("mlagents-v3-entities-reordered"),
    "c": Case("sb3-ppo-dict-multidiscrete-dynamo"),
}
WORDS = "null true [] {} [[]] -1 0.5 1e999 NaN 18446744073709551616 \\ud800 bool uint64 float64"


class Loop:
    """Stands where the socket would."""

    def __init__(self):
        self.message, self.copies, self.replies = b"", 1, []

    def receive(self, most):
        return [((b"peer", b""), self.message, None)] * self.copies

    def send(self, route, reply):
        self.replies.append(bytes(reply))
        return True


def offline_server():
    server = Server({name: case.load() for name, case in CASES.items()}, "tcp://127.0.0.1:0")
    server._router.close()
    server._router = Loop()
    for (
        scheduler
    ) in server.schedulers.values():  # everything counts as quick, and so stays on this thread
        scheduler.quick = 1e9
        scheduler.served.seconds.update(dict.fromkeys(range(64), 0.0))
    return server


def check(server, message):
    loop = server._router
    loop.message, loop.replies = message, []
    for loop.copies in (1, 2):
        server._take_turn()
    first, _, second = map(parse_reply, loop.replies)
    assert first.get("error") == second.get("error")
    assert first["ok"] or first["error"]["code"] != "internal", first
    for name, rows in first.get("actions", {}).items():
        assert np.isfinite(rows).all()
        np.testing.assert_allclose(second["actions"][name], rows, atol=1e-4)


def mutate(data, max_size, seed):
    """Mostly keep a binary message's framing whole, so that changes reach what lies behind it."""
    end = 24 + int.from_bytes(data[4:8], "little")
    if seed % 2 or not data.startswith(b"PBB") or end > len(data):
        return atheris.Mutate(data, max_size)
    return frame(atheris.Mutate(data[24:end].rstrip() or b"{}", max_size), data[end:])[:max_size]


def seeds():
    yield from (json_request(op="stats"), binary_request(op="describe", policy="a"))
    for encoding in ("json", "binary"):
        obs = {name: case.part("obs", [0]) for name, case in CASES.items()}
        memory = {"state": np.zeros((1, 32), np.float32), "masks": {"pedal": np.ones((1, 3), bool)}}
        yield step_request(encoding, obs["a"], policy="a", **memory)
        yield step_request(encoding, obs["b"], policy="b", seed=1)
        yield step_request(encoding, obs["b"], policy="b")
        yield step_request(encoding, obs["c"], policy="c", extras=["value"])


def main(seconds="60"):
    folder = Path(tempfile.mkdtemp(prefix="policy-bridge-fuzz-"))
    (folder / "corpus").mkdir()
    for number, seed in enumerate(seeds()):
        (folder / "corpus" / str(number)).write_bytes(seed)
    entries = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in WORDS.split())
    (folder / "words").write_text("".join(f'"{entry}"\n' for entry in entries))
    options = [f"-max_total_time={seconds}", f"-dict={folder}/words", f"-artifact_prefix={folder}/"]
    server = offline_server()
    arguments = [sys.argv[0], str(folder / "corpus"), "-timeout=10", *options]
    atheris.Setup(arguments, lambda data: check(server, data), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
