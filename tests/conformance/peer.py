"""A server that misbehaves on demand, written from the protocol's page and ZMTP's RFC 37 alone.

Its one policy, `echo`, answers `y = x + steps taken so far`, and counts those steps in its state.
"""

import json
import socket
import struct
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

X, Y = 'x "é"', "y/方向"  # Names that a client must escape, and carry as UTF-8.
MORE, LONG, COMMAND = 1, 2, 4
_PREFIX = struct.Struct("<4sIQq")


def greeting(mechanism=b"NULL"):
    return b"\xff" + bytes(7) + b"\x01\x7f\x03\x01" + mechanism.ljust(20, b"\0") + bytes(32)


def frame(body, flags=0):
    if len(body) > 255 or flags & LONG:
        return struct.pack(">BQ", flags | LONG, len(body)) + body
    return bytes([flags, len(body)]) + body


def command(name, data=b""):
    return frame(bytes([len(name)]) + name + data, COMMAND)


def message(body):
    return frame(b"", MORE) + frame(body)


HANDSHAKE = greeting() + command(b"READY", b"\x0bSocket-Type\0\0\0\x06ROUTER\x08Identity\0\0\0\0")


@dataclass(frozen=True)
class Reply:
    id: int
    fields: dict
    tensors: dict
    binary: bool = True

    def having(self, **fields):
        return replace(self, fields={**self.fields, **fields})

    def failed(self, code, text):
        fields = {"ok": False, "error": {"code": code, "message": text}}
        return replace(self, fields=fields, tensors={})

    def __bytes__(self):
        if not self.binary:
            return json.dumps({"version": 1, "id": self.id, **self.fields}).encode()
        listed = [
            {"name": name, "dtype": array.dtype.name, "shape": array.shape}
            for name, array in self.tensors.items()
        ]
        header = json.dumps({"tensors": listed, **self.fields}).encode()
        return self.around(header) + b"".join(_padded(a.tobytes()) for a in self.tensors.values())

    def around(self, header):
        """The prefix and any header, with no tensors."""
        header = _padded(header, b" ")
        return _PREFIX.pack(b"PBB\x01", len(header), self.id, 0) + header


class Connection:
    def __init__(self, stream):
        self._stream = stream
        self._reader = stream.makefile("rb")

    def write(self, data):
        self._stream.sendall(data)

    def answer(self, reply):
        self.write(message(bytes(reply)))

    def hang_up(self):
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)

    def close(self):
        # The socket's own close() would wait for its reader, which a thread may be blocked in.
        with suppress(OSError):
            socket.close(self._stream.detach())

    def read(self, size):
        data = self._reader.read(size)
        if len(data) < size:
            raise ConnectionError("the client left")
        return data

    def read_frame(self):
        flags = self.read(1)[0]
        return flags, self.read(int.from_bytes(self.read(8 if flags & LONG else 1), "big"))


class ScriptedPeer:
    """Listens on a free loopback port while it is entered.

    Attributes:
        handshake: What each new connection is sent. After an unusual one, nothing more is.
        respond: Called with the connection and the right reply to each step.
        steps: The header of each step request so far.
    """

    def __init__(self):
        self.handshake = HANDSHAKE
        self.respond = Connection.answer
        self.steps = []
        self.revision = "first"
        self.checks_revision = True
        self.size = 2
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._connections, self._threads = [], []
        self._closing = False
        self.port = self._listener.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{self.port}"

    def __enter__(self):
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._acceptor.join()
        self._listener.close()
        for connection, thread in zip(self._connections, self._threads, strict=True):
            connection.hang_up()
            connection.close()  # On Windows, only this wakes a thread that waits to receive.
            thread.join()

    def _accept(self):
        while not self._closing:
            stream = self._listener.accept()[0]
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._connections.append(Connection(stream))
            self._threads.append(
                threading.Thread(target=self._serve, args=self._connections[-1:], daemon=True)
            )
            self._threads[-1].start()

    def _serve(self, connection):
        with suppress(OSError):
            handshake = self.handshake
            connection.write(handshake)
            connection.read(len(greeting()))
            while handshake == HANDSHAKE:
                flags, body = connection.read_frame()
                if not flags & (MORE | COMMAND):
                    self._respond(connection, body)

    def _respond(self, connection, body):
        blank, fields, tensors = _parse(body)
        if fields.get("op") == "describe":
            connection.answer(blank.having(**self.description()))
            return
        self.steps.append(fields)
        if self.checks_revision and "state" in tensors and fields.get("revision") != self.revision:
            self.respond(connection, blank.failed("stale_state", "the policy has been replaced"))
            return
        x = tensors[f"obs/{X}"].astype(np.float32)
        taken = tensors.get("state", np.zeros((len(x), 1), np.float32))
        results = {f"action/{Y}": x + taken, "state": taken + 1}
        self.respond(connection, replace(blank, tensors=results).having(revision=self.revision))

    def description(self):
        space = {"type": "box", "shape": [self.size]}
        port = {"dtype": "float32", "shape": [self.size], "space": space}
        return {
            "policy": {
                "name": "echo",
                "revision": self.revision,
                "state_size": 1,
                "decision_period": None,
                "can_sample": False,
                "observations": [{"name": X, **port}],
                "actions": [{"name": Y, "mask_size": 0, **port}],
                "extras": [],
                "added_later": {"a": [1]},
            },
            "spec": {
                "format_version": 1,
                "observations": [{"name": X, "space": space}],
                "inputs": [
                    {"type": "observations", "name": "x", "parts": [{"observation": X}]},
                    {"type": "state", "name": "taken", "shape": [1], "output": "next"},
                ],
                "outputs": [{"name": "y", "width": self.size}],
                "actions": [
                    {"name": Y, "space": space, "output": "y", "columns": [*range(self.size)]}
                ],
            },
            "policies": ["echo"],
            "limits": {"message_bytes": 2**28, "agents": 10**6},
        }


@contextmanager
def pending_address():
    """Where a connection stays pending, as a refused one does for two seconds on Windows."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        for _ in range(4):  # These fill its backlog.
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(listener.getsockname())
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"


def _padded(data, filler=b"\0"):
    return data + filler * (-len(data) % 8)


def _parse(body):
    if not body.startswith(b"PBB"):
        fields = json.loads(body)
        return Reply(int(fields["id"]), {"ok": True}, {}, binary=False), fields, {}
    _, length, request_id, _ = _PREFIX.unpack_from(body)
    offset = _PREFIX.size + length
    fields, tensors = json.loads(body[_PREFIX.size : offset]), {}
    for entry in fields.get("tensors") or []:
        shape = [int(extent) for extent in entry["shape"]]
        array = np.frombuffer(body, entry["dtype"], int(np.prod(shape)), offset)
        tensors[entry["name"]] = array.reshape(shape)
        offset += array.nbytes + -array.nbytes % 8
    return Reply(request_id, {"ok": True}, {}), fields, tensors
