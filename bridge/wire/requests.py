"""Reading a request in either encoding. What its arrays hold is for the policy to check."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from bridge.arrays import Array, Shape
from bridge.errors import BridgeError, brief
from bridge.limits import MAX_MESSAGE_BYTES, SEED_LIMIT
from bridge.wire import binary
from bridge.wire.binary import (
    ID_AND_SEED,
    ID_BYTES,
    MAGIC,
    NO_SEED,
    PREFIX,
    HeaderCache,
    Message,
    MessageLayout,
)
from bridge.wire.fields import (
    VERSION,
    check_version,
    read_extras,
    read_op,
    read_text,
    whole_number,
    wrong_field,
)
from bridge.wire.json_text import parse_object

Route = tuple[bytes, ...]
"""The frames that lead a reply back: the peer's id, then any envelope that came with it."""


class RequestPlan:
    """All that is known of a request without its numbers. Equal binary headers share one.

    Args:
        arrays: The type code and shape of each array, by its name in the binary encoding.

    Attributes:
        agents: The most rows that any of its arrays has.
        kind: Equal for requests whose arrays may be joined row by row; None if they may not.
        layout: Where the tensors lie in a binary request; None for JSON.
        destination: What the server chose for it on admitting it, so that it does so once.
        reply: The revision and the layout of the last reply, kept for the next.
    """

    def __init__(
        self,
        fields: dict[str, Any],
        arrays: Mapping[str, tuple[str, Shape]],
        layout: MessageLayout | None = None,
    ) -> None:
        self.op, self.extras = read_op(fields), read_extras(fields)
        self.policy, self.token = read_text(fields, "policy"), read_text(fields, "token")
        self.revision = read_text(fields, "revision")
        self.layout, self.names = layout, list(arrays)
        rows = {shape[0] if shape else 0 for _, shape in arrays.values()}
        self.agents = max(rows, default=0)
        self.kind: str | None = None
        if len(rows) == 1 and self.agents and all(code for code, _ in arrays.values()):
            per_agent = sorted((name, code, shape[1:]) for name, (code, shape) in arrays.items())
            self.kind = repr((self.revision, self.extras, per_agent))
        self.observations = binary.places_in(arrays, "obs/")
        self.masks = binary.places_in(arrays, "mask/")
        self.state = self.names.index("state") if "state" in arrays else None
        self.booleans = [place for place, (code, _) in enumerate(arrays.values()) if code == "?"]
        self.destination: Any = None
        self.reply: tuple[str, MessageLayout] | None = None


class Request(msgspec.Struct, gc=False):
    """`body` is a binary request's message, or the arrays of a JSON one in its plan's order."""

    id: int
    seed: int | None
    plan: RequestPlan
    body: Any
    size: int
    route: Route
    received: float


class RequestReader:
    """Parses each binary header once. For use by one thread."""

    def __init__(self) -> None:
        self._plans = HeaderCache(_binary_plan)
        self._last_plan, self._last_layout = self._plans[MessageLayout.of({}, {}).header]

    def read(self, message: Message, route: Route = (), received: float = 0.0) -> Request:
        size = len(message)
        # Most requests have the header of the one before, and comparing is quicker than a look-up.
        if not self._last_layout.matches(message):
            if size > MAX_MESSAGE_BYTES:
                raise BridgeError(
                    f"message: expected at most {MAX_MESSAGE_BYTES:,} bytes, got {size:,}. "
                    "Send fewer agents at a time.",
                    "too_large",
                )
            if message[:3] != MAGIC:
                return Request(*_read_json(message), size, route, received)
            self._last_plan, self._last_layout = self._look_up(message)
        request_id, seed = ID_AND_SEED.unpack_from(message)
        if request_id >= SEED_LIMIT:
            whole_number(request_id, "id")
        seed = None if seed == NO_SEED else whole_number(seed, "seed", "bad_seed")
        return Request(request_id, seed, self._last_plan, message, size, route, received)

    def _look_up(self, message: Message) -> tuple[RequestPlan, MessageLayout]:
        if len(message) < PREFIX.size:
            raise wrong_field("message", f"at least {PREFIX.size} bytes", message)
        _, version, header_length, _, _ = PREFIX.unpack_from(message)
        if version != VERSION:
            check_version(version)
        plan, layout = self._plans[binary.header_of(message, header_length)]
        if len(message) != layout.size:
            raise BridgeError(
                f"tensors: the header calls for a message of {layout.size:,} bytes, got "
                f"{len(message):,}. Check each dtype and shape, and pad each tensor to a multiple "
                "of 8 bytes.",
                "bad_request",
            )
        return plan, layout


def identify(message: Message) -> tuple[int, bool]:
    """What the refusal of any message must repeat: its id, or 0, and whether it is binary."""
    request_id, is_binary = 0, message[:3] == MAGIC
    with contextlib.suppress(BridgeError, MemoryError):
        if is_binary and len(message) >= ID_BYTES.stop:
            request_id = whole_number(int.from_bytes(message[ID_BYTES], "little"), "id")
        elif not is_binary and len(message) <= MAX_MESSAGE_BYTES:
            request_id = whole_number(parse_object(bytes(message), "request").get("id"), "id")
    return request_id, is_binary


def by_plan(requests: Sequence[Request]) -> Iterator[tuple[RequestPlan, list[Request]]]:
    """Neighbours with one header, which are decoded and answered as one table."""
    return ((plan, list(alike)) for plan, alike in groupby(requests, attrgetter("plan")))


def joined_inputs(requests: Sequence[Request]) -> tuple[dict[str, Any], Any, dict[str, Any] | None]:
    """The observations, state and masks of requests of one kind, joined row by row."""
    first = requests[0]
    plan = first.plan
    if len(requests) == 1:
        arrays = first.body if plan.layout is None else plan.layout.unpack(first.body)
    else:
        parts = [_named_arrays(*group) for group in by_plan(requests)]
        arrays = [_concatenate([part[name] for part in parts]) for name in plan.names]
    for place in plan.booleans:  # any byte but 0 is true, and a runtime expects exactly 1
        arrays[place] = arrays[place].view(np.uint8).astype(bool)
    obs = {}
    for name, place in plan.observations:  # a comprehension costs a call before Python 3.12
        obs[name] = arrays[place]
    masks = {name: arrays[place] for name, place in plan.masks} if plan.masks else None
    return obs, None if plan.state is None else arrays[plan.state], masks


def _named_arrays(plan: RequestPlan, alike: list[Request]) -> dict[str, Array]:
    bodies = [request.body for request in alike]
    arrays = plan.layout.unpack_many(bodies) if plan.layout else bodies[0]
    return dict(zip(plan.names, arrays, strict=True))


def _concatenate(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _binary_plan(header: bytes) -> tuple[RequestPlan, MessageLayout]:
    fields, layout = binary.parse_header(header)
    for name in layout.names:
        # Skipping a misspelt mask or state would change the answer in silence.
        if name != "state" and not name.startswith(("obs/", "mask/")):
            raise wrong_field("tensors", "the names obs/<name>, mask/<name> or state", name)
    arrays = {name: (dtype.char, shape) for name, dtype, shape in layout.tensors}
    return RequestPlan(fields, arrays, layout), layout


def _read_json(message: Message) -> tuple[int, int | None, RequestPlan, list[Any]]:
    fields = parse_object(bytes(message), "request")
    request_id = 0 if fields.get("id") is None else whole_number(fields["id"], "id")
    check_version(fields.get("version"))
    if read_op(fields) != "step":
        return request_id, None, RequestPlan(fields, {}), []
    arrays = {}
    for field, group, what in (("obs", "obs", "observation"), ("masks", "mask", "mask")):
        members = {} if fields.get(field) is None else fields[field]
        if not isinstance(members, dict):
            raise wrong_field(field, f"an object with each {what} by name", members)
        for name, value in members.items():
            if value is not None:
                arrays[f"{group}/{name}"] = _to_array(value, f"{what} {brief(name)}", f"bad_{what}")
    if fields.get("state") is not None:
        arrays["state"] = _to_array(fields["state"], "state", "bad_state")
    seed = None if fields.get("seed") is None else whole_number(fields["seed"], "seed", "bad_seed")
    plan = RequestPlan(fields, {name: _form_of(value) for name, value in arrays.items()})
    return request_id, seed, plan, list(arrays.values())


def _to_array(value: Any, what: str, code: str) -> Any:
    """An array, or else `value` itself, for the policy to pad or to refuse in its own words."""
    # numpy would widen every number to the length of the longest string among them.
    if _holds_text(value):
        raise wrong_field(what, "an array of numbers", value, code)
    with contextlib.suppress(ValueError):
        array = np.array(value)
        if array.size and array.dtype.kind in "biuf":
            return array
    return value


def _holds_text(value: Any) -> bool:
    try:
        return b'"' in msgspec.json.encode(value)
    except UnicodeEncodeError:
        return True


def _form_of(value: Any) -> tuple[str, Shape]:
    if isinstance(value, np.ndarray):
        return value.dtype.char, value.shape
    return "", (len(value),) if isinstance(value, list) else ()
