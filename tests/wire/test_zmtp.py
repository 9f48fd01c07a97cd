"""Our own ZMTP, against bytes written out by hand from the specification and a real libzmq."""

import contextlib
import itertools
import os

import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from bridge import BridgeError
from bridge.wire import zmtp
from bridge.wire.addresses import parse_address
from bridge.wire.connection import ConnectionLostError
from bridge.wire.zmtp import ZmtpConnection

ADDRESS = parse_address("tcp://127.0.0.1:1")
GREETING = b"\xff" + bytes(7) + b"\x01\x7f\x03\x01" + b"NULL".ljust(52, b"\0")
HANDSHAKE = GREETING + b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06ROUTER"
PING = b"\x04\x09\x04PING\0\x05hi"
LONG = bytes(range(256)) * 2
STREAM = b"\1\0\0\3abc" + PING + b"\1\0\2\0\0\0\0\0\0\2\0" + LONG
ALWAYS_READABLE = os.open(os.devnull, os.O_RDONLY)


class Scripted:
    """A socket that gives these pieces, one a read, and takes at most five bytes a write."""

    def __init__(self, pieces):
        self.pieces, self.written = [piece for piece in pieces if piece], b""

    def recv(self, size):
        return self.pieces.pop(0) if self.pieces else b""

    def send(self, data):
        self.written += data[:5]
        return len(data[:5])

    def fileno(self):
        return ALWAYS_READABLE

    def settimeout(self, seconds):
        pass

    def close(self):
        pass


def keep_going():
    return 60.0


def scripted(*pieces):
    peer = Scripted(pieces)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zmtp, "_connect", lambda *_: peer)
        return ZmtpConnection(ADDRESS, 1, keep_going), peer


@given(st.sets(st.sampled_from([*range(130), len(HANDSHAKE + STREAM) - 1])))
def test_frames_are_found_wherever_the_reads_cut_them(cuts):
    data, edges = HANDSHAKE + STREAM, [0, *sorted(cuts), None]
    connection, peer = scripted(*(data[a:b] for a, b in itertools.pairwise(edges)))
    assert [connection.receive(keep_going), connection.receive(keep_going)] == [b"abc", LONG]
    assert peer.written.endswith(b"\x06DEALER\x04\x07\x04PONGhi")


@given(st.lists(st.tuples(st.integers(0, 130), st.binary(max_size=2)), min_size=1))
def test_a_damaged_stream_ends_in_a_refusal_or_a_lost_connection(damage):
    data = bytearray(HANDSHAKE + STREAM)
    for place, replacement in damage:
        data[place : place + 1] = replacement

    def read_to_the_end():
        connection, _ = scripted(bytes(data))
        while connection.receive(keep_going):
            pass

    with pytest.raises((BridgeError, ConnectionLostError)):
        read_to_the_end()


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n", "bad_reply", "HTTP/1.1"),
        (GREETING.replace(b"NULL\0", b"CURVE"), "unauthorized", "'CURVE'"),
        (GREETING + b"\x04\x0a\x05ERROR\x03400", "bad_reply", "ERROR"),
        (HANDSHAKE + b"\2" + b"\xff" * 8, "bad_reply", "18,446,744,073,709,551,615 bytes"),
    ],
)
def test_a_peer_of_another_kind_is_named(data, code, words):
    with pytest.raises(BridgeError, match=words) as refusal:
        scripted(data)[0].receive(keep_going)
    assert refusal.value.code == code


@pytest.mark.parametrize("size", [1, 255, 256, 2**16, 3 * 2**20])
def test_libzmq_agrees_on_frames_of_any_size(size):
    body = (LONG * (size // len(LONG) + 1))[:size]
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.linger, router.rcvtimeo = 0, 60_000
        address = parse_address(f"127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}")
        with contextlib.closing(ZmtpConnection(address, 60, keep_going)) as connection:
            connection.send([b"<", memoryview(body), b">"], size + 2, keep_going)
            peer, *frames = router.recv_multipart()
            assert frames == [b"", b"<" + body + b">"]
            router.send_multipart([peer, b"", body])
            assert connection.receive(keep_going) == body
