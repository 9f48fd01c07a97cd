"""From JSON that people and engines wrote to typed records."""

from typing import Any, TypeVar

import msgspec

from bridge.errors import BridgeError

_T = TypeVar("_T")

# Their values are our own words, in which letter case is forgiven. Names are never touched.
_KEYWORD_FIELDS = {"type", "dtype", "rules", "side", "fill", "masks"}


def to_record(document: Any, kind: type[_T], source: str) -> _T:
    """Convert parsed JSON, taking `3.0` for `3` and keywords in any case."""
    try:
        return msgspec.convert(_tidy(document, keyword=False), kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace(" - at ", " at ")
        raise BridgeError(
            f"{source}: {problem[0].lower()}{problem[1:]}. Correct that field; "
            "docs/sidecar.md lists what each takes."
        ) from None
    except (BridgeError, OverflowError) as error:
        raise BridgeError(f"{source}: {error}") from None


def _tidy(value: Any, *, keyword: bool) -> Any:
    if isinstance(value, dict):
        return {key: _tidy(item, keyword=key in _KEYWORD_FIELDS) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tidy(item, keyword=keyword) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    return value.strip().lower() if keyword and isinstance(value, str) else value
