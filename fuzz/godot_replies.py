"""Mutated replies against the GDScript client: `python -m fuzz.godot_replies [--seconds N]`.

A scripted peer on loopback spoils its replies, their framing and its descriptions. The client must
answer every call, raise no script error, and work again once the peer behaves.
"""

import argparse
import collections
import copy
import json
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.conformance.driver import UNREADABLE, RefusalError, eventually, running_driver
from tests.conformance.drivers.godot import command
from tests.conformance.peer import HANDSHAKE, Connection, ScriptedPeer, X, Y, message
from tests.support.godot import complaints

_TIMEOUT = 0.02
_ODDITIES = [
    *(None, True, False, 0, -1, 1, 2, 0.5, 2**26, 2**31, 2**53, 2**63, -(2**63), 1e308),
    *("", "x", "%s", "float32", "int64", "uint8", "bool", "state", "stale_state", "starting"),
    *("box", "discrete", "multi_discrete", "multi_binary"),
    *([], [[]], [None], [0], [1], [2, 1], [2**26, 2**26], ["1"], {}, {"code": 1}, {"code": "x"}),
    {"type": "discrete", "n": 2, "start": [1]},
    {"type": "multi_discrete", "nvec": [2, 2], "start": [0]},
    {"type": "multi_binary", "n": 2},
    {"type": "box", "shape": [2], "low": [0, None], "dtype": "uint8"},
]


class Mutator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def bytes(self, data):
        data, pick = bytearray(data), self.random
        for _ in range(pick.choice([1, 1, 2, 8])):
            at = pick.randrange(pick.choice([min(len(data), 32), len(data)]) + 1)
            data[at : at + pick.choice([0, 1, 1, 4, 10**6])] = pick.randbytes(
                pick.choice([0, 1, 8])
            )
        return bytes(data)

    def document(self, document):
        """A copy with a member or two replaced or removed, at any depth."""
        document = json.loads(json.dumps(document))
        for _ in range(self.random.choice([1, 1, 2])):
            if places := list(_places(document)):
                holder, key = self.random.choice(places)
                holder[key] = copy.deepcopy(self.random.choice(_ODDITIES))
                if self.random.random() < 0.2:
                    del holder[key]
        return document

    def frames(self, reply):
        """The bytes to send in place of `reply`."""
        body, kind = bytes(reply), self.random.random()
        if kind < 0.6:
            end = 24 + int.from_bytes(body[4:8], "little")
            header = json.dumps(self.document(json.loads(body[24:end]))).encode()
            return message(reply.around(header) + body[end:])
        return message(self.bytes(body)) if kind < 0.9 else self.bytes(message(body))


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _outcome(call, *arguments, **options):
    try:
        return "ok", call(*arguments, **options)
    except RefusalError as error:
        return error.code, None


def _session(driver, mutator, outcomes):
    """One peer and a few clients: spoilt handshakes, descriptions and steps, then recovery."""
    obs = {X: [[1.0, 2.0]]}
    answer = Connection.answer
    with ScriptedPeer() as peer:
        client = eventually(driver.connect, peer.address, timeout=_TIMEOUT)
        peer.respond = lambda to, reply: to.write(mutator.frames(reply))
        for _ in range(30):
            outcomes[_outcome(client.step, obs)[0]] += 1
        peer.respond = answer
        describe = peer.description
        peer.description = lambda: mutator.document({"policy": describe()["policy"]})
        for attempt in range(12):
            peer.handshake = mutator.bytes(HANDSHAKE) if attempt == 0 else HANDSHAKE
            code, other = _outcome(driver.connect, peer.address, timeout=_TIMEOUT)
            outcomes[code] += 1
            if other:
                outcomes[_outcome(other.step, obs)[0]] += 1
                other.close()
        peer.description = describe
        # It may have reconnected just as the handshake was spoilt.
        step = eventually(client.step, obs, reset=[0], despite={*UNREADABLE, "unauthorized"})
        assert step[Y].tolist() == obs[X]
        client.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    outcomes, seed = collections.Counter(), options.seed
    with tempfile.TemporaryDirectory() as folder:
        log, end = Path(folder, "godot.log"), time.monotonic() + options.seconds
        with running_driver(command(Path(folder, "game")), log) as driver:
            while time.monotonic() < end:
                _session(driver, Mutator(seed), outcomes)
                if found := complaints(log.read_text(errors="replace")):
                    sys.exit(
                        f"--seed {seed}: {found[0]}\n{log.read_text(errors='replace')[-2000:]}"
                    )
                seed += 1
    print(f"{outcomes.total()} calls, no finding: {dict(outcomes.most_common(6))}")


if __name__ == "__main__":
    main()
