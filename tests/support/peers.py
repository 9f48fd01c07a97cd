"""A server on a thread, and a client written from docs/protocol.md with none of our code."""

import contextlib
import json
import struct
import threading

import numpy as np
import zmq

from bridge.server.service import Server

PATIENCE = 60  # seconds; only ever turns a hang into a failure


@contextlib.contextmanager
def running(policies, address="tcp://127.0.0.1:0", **options):
    """A `Server` that answers until the block ends. A lone policy may be given bare."""
    named = policies if isinstance(policies, dict) else {"only": policies}
    with Server(named, address, **options) as server:
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            yield server
        finally:
            server.stop()
            # Any connection's message ends the server's wait sooner than its tick would.
            with contextlib.closing(Peer(server.address)) as peer:
                peer.send(b"")
                thread.join()


class Gate:
    """Makes a policy as slow as a test likes: its runs wait while the gate is shut."""

    def __init__(self, policy):
        self.reached, self._open = threading.Event(), threading.Event()
        self.sizes = []
        self._step, policy.step = policy.step, self._gated
        self._open.set()

    def _gated(self, obs, **options):
        self.sizes.append(len(next(iter(obs.values()))))
        self.reached.set()
        assert self._open.wait(PATIENCE)
        return self._step(obs, **options)

    @contextlib.contextmanager
    def shut(self):
        self.reached.clear()
        self._open.clear()
        try:
            yield
        finally:
            self._open.set()


def frame(header, body=b"", *, id=1, seed=-1, version=1):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return b"PBB" + struct.pack("<BIQq", version, len(text), id, seed) + text + body


def binary_request(tensors=None, *, id=1, seed=-1, **fields):
    arrays = {name: np.asarray(value) for name, value in (tensors or {}).items()}
    entries = [{"name": k, "dtype": v.dtype.name, "shape": v.shape} for k, v in arrays.items()]
    body = b"".join(array.tobytes() + bytes(-array.nbytes % 8) for array in arrays.values())
    return frame({**fields, "tensors": entries}, body, id=id, seed=seed)


def json_request(**fields):
    return json.dumps({"version": 1, "id": 1, **fields}, default=np.ndarray.tolist).encode()


def step_request(encoding, obs, *, masks=None, state=None, **fields):
    if encoding == "json":
        return json_request(obs=obs, masks=masks, state=state, **fields)
    tensors = {f"obs/{name}": value for name, value in obs.items()}
    tensors |= {f"mask/{name}": value for name, value in (masks or {}).items()}
    return binary_request(tensors | ({} if state is None else {"state": state}), **fields)


def parse_reply(message):
    """Either encoding, in the JSON one's form, with `encoding` added."""
    if not message.startswith(b"PBB"):
        return {**json.loads(message), "encoding": "json"}
    version, length, reply_id, seed = struct.unpack_from("<BIQq", message, 3)
    assert (length % 8, seed) == (0, 0)
    reply = json.loads(message[24 : 24 + length])
    reply |= {"version": version, "id": reply_id, "encoding": "binary", "state": None}
    start = 24 + length
    for tensor in reply.get("tensors", []):
        count = int(np.prod(tensor["shape"]))
        array = np.frombuffer(message, tensor["dtype"], count, start).reshape(tensor["shape"])
        start += array.nbytes + -array.nbytes % 8
        group, _, name = tensor["name"].partition("/")
        if group == "state":
            reply["state"] = array
        else:
            reply.setdefault(f"{group}s", {})[name] = array
    assert start == len(message)
    return reply


class Peer:
    """A bare pyzmq socket."""

    def __init__(self, address, kind=zmq.DEALER, **options):
        self.socket = zmq.Context.instance().socket(kind)
        for name, value in {"linger": 0, "rcvtimeo": PATIENCE * 1000, **options}.items():
            setattr(self.socket, name, value)
        self._envelope = [b""] if kind == zmq.DEALER else []
        self.socket.connect(address)

    def send(self, *frames):
        self.socket.send_multipart([*self._envelope, *frames])

    def receive(self):
        *envelope, message = self.socket.recv_multipart()
        assert envelope == self._envelope
        return parse_reply(message)

    def ask(self, *frames):
        self.send(*frames)
        return self.receive()

    def stats(self, **fields):
        return self.ask(json_request(op="stats", **fields))

    def close(self):
        self.socket.close()
