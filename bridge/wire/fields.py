"""The fields that both encodings share, and the checks on their types."""

from typing import Any

from bridge.errors import BridgeError, brief, listing
from bridge.limits import SEED_LIMIT

VERSION = 1
_OPS = ("step", "describe", "stats")


def read_op(fields: dict[str, Any]) -> str:
    op = read_text(fields, "op")
    op = "step" if op is None else op.lower()
    if op not in _OPS:
        raise wrong_field("op", f"one of {listing(_OPS)}", fields["op"])
    return op


def read_extras(fields: dict[str, Any]) -> tuple[str, ...]:
    extras = [] if fields.get("extras") is None else fields["extras"]
    if not isinstance(extras, list) or not all(isinstance(name, str) for name in extras):
        raise wrong_field("extras", "a list of names", extras)
    return tuple(dict.fromkeys(extras))


def check_version(version: object) -> None:
    if version != VERSION or isinstance(version, bool):
        found = "none" if version is None else brief(version)
        raise BridgeError(
            f"version: expected {VERSION}, got {found}. Send version {VERSION} in every request.",
            "unsupported_version",
        )


def whole_number(value: object, field: str, code: str = "bad_request") -> int:
    """A number that every language's JSON can hold exactly; `3.0` is 3."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and not isinstance(value, bool) and 0 <= value < SEED_LIMIT:
        return value
    raise wrong_field(field, "an integer from 0 to 2^53 - 1", value, code)


def wrong_field(field: str, expected: str, got: object, code: str = "bad_request") -> BridgeError:
    return BridgeError(f"{field}: expected {expected}, got {brief(got)}.", code)


def read_text(fields: dict[str, Any], name: str) -> str | None:
    value = fields.get(name)
    if value is None or isinstance(value, str):
        return value
    # The type alone, because errors are shown to other clients and this may be a token.
    raise BridgeError(f"{name}: expected a string, got {type(value).__name__}.", "bad_request")
