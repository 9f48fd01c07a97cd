"""Writing a reply in the encoding of its request."""

from collections.abc import Sequence
from typing import Any

import msgspec

from bridge.arrays import Array, to_plain
from bridge.errors import BridgeError
from bridge.policy import Step
from bridge.wire.binary import MessageLayout
from bridge.wire.fields import VERSION
from bridge.wire.requests import Request, RequestPlan, by_plan

_MAX_ERROR_LENGTH = 4096


def plain_reply(request_id: int, fields: dict[str, Any], *, is_binary: bool) -> bytes:
    """A reply without tensors."""
    if is_binary:
        return MessageLayout.of(fields, {}).pack(request_id, 0)
    return msgspec.json.encode({"version": VERSION, "id": request_id, **fields})


def error_reply(request_id: int, error: BridgeError, *, is_binary: bool) -> bytes:
    fields = {"ok": False, "error": {"code": error.code, "message": error_text(error)}}
    return plain_reply(request_id, fields, is_binary=is_binary)


def error_text(error: Exception) -> str:
    """The message, short and valid in UTF-8 whatever it quotes."""
    return str(error)[:_MAX_ERROR_LENGTH].encode(errors="backslashreplace").decode()


def step_replies(requests: Sequence[Request], step: Step) -> list[bytes]:
    """A reply for each request. `step` holds the rows of one request after another."""
    arrays = list(step.actions.values())
    if step.state is not None:
        arrays.append(step.state)
    if step.extras:
        arrays += step.extras.values()
    if len(requests) == 1:
        request = requests[0]
        if request.plan.layout is None:
            return [_json_reply(request.id, step, arrays)]
        return [_layout(request.plan, step, arrays).pack(request.id, 0, arrays)]
    replies, end = [], 0
    for plan, alike in by_plan(requests):
        start, end = end, end + plan.agents * len(alike)
        ids, share = [request.id for request in alike], [array[start:end] for array in arrays]
        if plan.layout is None:
            replies.append(_json_reply(ids[0], step, share))
        else:
            replies += _layout(plan, step, share).pack_many(ids, share)
    return replies


def _layout(plan: RequestPlan, step: Step, arrays: list[Array]) -> MessageLayout:
    reply = plan.reply
    # The shape of an extra may depend on the numbers, so its layout is never reused.
    if reply is None or reply[0] != step.revision or step.extras:
        names = [f"action/{name}" for name in step.actions]
        names += [] if step.state is None else ["state"]
        names += [f"extra/{name}" for name in step.extras]
        share = {name: rows[: plan.agents] for name, rows in zip(names, arrays, strict=True)}
        layout = MessageLayout.of({"ok": True, "revision": step.revision}, share)
        reply = plan.reply = step.revision, layout
    return reply[1]


def _json_reply(request_id: int, step: Step, arrays: list[Array]) -> bytes:
    remaining = iter(arrays)
    fields = {
        "ok": True,
        "revision": step.revision,
        "actions": {name: to_plain(next(remaining)) for name in step.actions},
        # Nobody reads a state, so it is spared the slow search for each number's shortest form.
        "state": None if step.state is None else next(remaining).tolist(),
    }
    if step.extras:
        fields["extras"] = {name: to_plain(next(remaining)) for name in step.extras}
    return plain_reply(request_id, fields, is_binary=False)
