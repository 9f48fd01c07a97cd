"""Properties of both encodings, held against the independent codec in tests.support.peers."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from bridge import BridgeError
from bridge.policy import Step
from bridge.wire.binary import HeaderCache, MessageLayout
from bridge.wire.json_text import parse_object
from bridge.wire.replies import error_reply, step_replies
from bridge.wire.requests import RequestReader, identify, joined_inputs
from tests.support.peers import frame, json_request, parse_reply, step_request

DTYPES = "float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 bool"
encodings = st.sampled_from(["json", "binary"])
names = st.text(min_size=1, max_size=6)
ids = st.integers(0, 2**53 - 1)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text('ab"\\[]{},', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=8,
)


def arrays(dtypes=DTYPES):
    finite = {"allow_nan": False, "allow_infinity": False}
    shapes = hnp.array_shapes(max_dims=3, max_side=3)
    return hnp.arrays(st.sampled_from(dtypes.split()).map(np.dtype), shapes, elements=finite)


def named(values, least=0):
    return st.dictionaries(names, values, min_size=least, max_size=3)


def assert_same(got, expected):
    assert list(got or {}) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(np.asarray(got[name], array.dtype), array, strict=True)


@given(encodings, ids, ids, names, named(arrays()), named(arrays("bool")), arrays("float32"))
def test_a_request_is_read_as_it_was_written(encoding, id, seed, policy, obs, masks, state):
    message = step_request(encoding, obs, masks=masks, state=state, id=id, seed=seed, policy=policy)
    request = RequestReader().read(message)
    assert (request.id, request.seed, request.plan.policy) == (id, seed, policy)
    read_obs, read_state, read_masks = joined_inputs([request])
    assert_same(read_obs, obs)
    assert_same(read_masks, masks)
    assert_same({"state": read_state}, {"state": state})


@given(encodings, ids, named(arrays("float32 int64 int8"), 1), arrays("float32"), named(arrays()))
def test_a_reply_keeps_every_number_exactly(encoding, id, actions, state, extras):
    request = RequestReader().read(step_request(encoding, {"x": np.ones(3)}, id=id))
    step = Step(actions, state, extras, "r")
    reply = parse_reply(*step_replies([request], step))
    assert (reply["id"], reply["revision"], reply["encoding"]) == (id, "r", encoding)
    assert_same(reply["actions"], actions)
    assert_same(reply.get("extras"), extras)
    assert_same({"state": reply["state"]}, {"state": state})


@given(ids, named(arrays(DTYPES + " uint64")))
def test_the_clients_requests_follow_the_documented_layout(id, obs):
    tensors = {f"obs/{name}": np.asfortranarray(array) for name, array in obs.items()}
    message = MessageLayout.of({}, tensors).pack(id, 0, tensors.values())
    assert len(message) % 8 == 0
    assert_same(parse_reply(message).get("obss"), obs)


def read_or_refuse(message):
    """A message is read, or refused in words that can be sent back."""
    try:
        RequestReader().read(message)
    except BridgeError as error:
        request_id, is_binary = identify(message)
        reply = parse_reply(error_reply(request_id, error, is_binary=is_binary))
        return reply["error"]["code"]
    return None


READING_CODES = {
    None, "bad_request", "unsupported_version", "too_large",
    "bad_observation", "bad_mask", "bad_state", "bad_seed",
}  # fmt: skip


@given(encodings, st.lists(st.tuples(st.integers(0, 300), st.binary(max_size=3)), min_size=1))
def test_damaged_bytes_are_read_or_refused(encoding, damage):
    message = bytearray(step_request(encoding, {"a": np.ones((2, 3))}, state=np.ones((2, 1))))
    for place, replacement in damage:
        message[place : place + 1] = replacement
    assert read_or_refuse(bytes(message)) in READING_CODES


@pytest.mark.parametrize("field", ["id", "op", "token", "obs", "masks", "state", "seed", "extras"])
@given(value=documents)
def test_any_value_in_any_field_is_read_or_refused(field, value):
    assert read_or_refuse(json_request(**{field: value})) in READING_CODES
    assert read_or_refuse(json_request(**{field: {"a": value}})) in READING_CODES


@given(st.sampled_from(["name", "dtype", "shape"]), documents)
def test_any_value_in_a_tensors_entry_is_read_or_refused(field, value):
    entry = {"name": "state", "dtype": "int8", "shape": [8], field: value}
    assert read_or_refuse(frame({"tensors": [entry]}, bytes(8))) in READING_CODES


def depth(document):
    members = document.values() if isinstance(document, dict) else document
    return 1 + max(map(depth, members), default=0) if isinstance(document, dict | list) else 0


@given(documents, st.integers(58, 64))
def test_nesting_is_measured_exactly_whatever_the_strings_hold(document, wrappers):
    for _ in range(wrappers):
        document = {'"[': document}
    text = json.dumps(document).encode()
    if depth(document) > 64:
        with pytest.raises(BridgeError, match=f"got {depth(document)}"):
            parse_object(text, "request")
    else:
        assert json.dumps(parse_object(text, "request")).encode() == text


def test_headers_are_parsed_once_and_never_pile_up():
    parsed = []
    cache = HeaderCache(lambda header: parsed.append(header) or len(header))
    assert (cache[b"one"], cache[b"one"], parsed) == (3, 3, [b"one"])
    for number in range(5000):
        cache[b"%1000d" % number]
    assert len(cache) < 300


@pytest.mark.parametrize("as_type", [bytes, memoryview])
def test_a_request_is_read_alike_whatever_came_before_it(as_type):
    first = step_request("binary", {"x": np.zeros((1, 2), np.float32)}, token="secret", id=5)

    def reading(reader, message):
        try:
            request = reader.read(as_type(message))
        except BridgeError as error:
            return str(error)
        return request.id, request.seed, request.plan.token, request.plan.names

    changed = [first[:at] + bytes([first[at] ^ 1]) + first[at + 1 :] for at in range(len(first))]
    for message in [*changed, first[:-8], first + bytes(8)]:
        used = RequestReader()
        assert reading(used, first) == (5, None, "secret", ["obs/x"])
        assert reading(used, message) == reading(RequestReader(), message)
