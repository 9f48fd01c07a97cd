"""From JSON that people and engines wrote to typed records."""

import math
from typing import Any, TypeVar

import msgspec

from bridge.errors import BridgeError

_T = TypeVar("_T")

# Their values are our own words, in which letter case is forgiven. Names are never touched.
_KEYWORD_FIELDS = {"type", "dtype", "rules", "side", "fill", "masks"}
# Python writes these for "no bound". JSON has only null, so that is what a Spec holds.
_UNBOUNDED = {"low": -math.inf, "high": math.inf, "clip": math.inf}


def to_record(document: Any, kind: type[_T], source: str) -> _T:
    """Convert parsed JSON, taking `3.0` for `3`, infinity for no bound and any letter case."""
    try:
        return msgspec.convert(_tidy(document), kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace(" - at ", " at ")
        raise BridgeError(
            f"{source}: {problem[0].lower()}{problem[1:]}. Correct that field; "
            "docs/sidecar.md lists what each takes."
        ) from None
    except (BridgeError, OverflowError) as error:
        raise BridgeError(f"{source}: {error}") from None


def _tidy(value: Any, field: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _tidy(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tidy(item, field) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    if isinstance(value, float) and value == _UNBOUNDED.get(field):
        return None
    return value.strip().lower() if field in _KEYWORD_FIELDS and isinstance(value, str) else value
