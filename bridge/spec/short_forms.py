"""Spaces written with no quotes, which Windows' shells would remove."""

import re
from typing import Any

from bridge.errors import BridgeError, brief

EXAMPLE = "move:box:2,jump:discrete:2"

_KINDS = "box|discrete|multi_?discrete|multi_?binary"
_MEMBER = re.compile(rf"(?:(?P<name>[^:]+):)?(?P<kind>{_KINDS}):(?P<rest>.*)", re.IGNORECASE)


def is_short_form(text: str) -> bool:
    return not text.startswith(("{", "[", "'")) and bool(_MEMBER.match(text))


def expand(text: str, source: str, *, is_action: bool) -> dict[str, Any]:
    """The space's JSON form. An action's Box runs from -1 to 1 unless it has other bounds."""
    members: dict[str, Any] = {}
    texts = [member.strip() for member in text.split(",")]
    for member in texts:
        match = _MEMBER.fullmatch(member)
        leaf = match and _leaf(match["kind"].lower(), match["rest"].split(":"), is_action)
        if not (match and leaf):
            raise BridgeError(
                f"{source}: expected NAME:box:SHAPE[:LOW:HIGH[:DTYPE]], NAME:discrete:N, "
                f"NAME:multi_discrete:3x2 or NAME:multi_binary:N, got {brief(member)}. "
                f"Write it like {EXAMPLE}."
            )
        if not match["name"] and len(texts) == 1:
            return leaf
        if not match["name"] or match["name"] in members:
            raise BridgeError(
                f"{source}: expected a name of its own before each of several members, got "
                f"{brief(member)}. Write it like {EXAMPLE}."
            )
        members[match["name"]] = leaf
    return {"type": "dict", "spaces": members}


def _leaf(kind: str, fields: list[str], is_action: bool) -> dict[str, Any] | None:
    try:
        sizes = [int(size) for size in fields[0].lower().split("x")]
        bounds = [float(bound) for bound in fields[1:3]]
    except ValueError:
        return None
    match kind.replace("_", ""), len(fields), len(sizes):
        case "box", 1 | 3 | 4, _:
            low, high = bounds or ((-1, 1) if is_action else (None, None))
            dtype = {"dtype": fields[3]} if fields[3:] else {}
            return {"type": "box", "shape": sizes, "low": low, "high": high, **dtype}
        case "discrete" | "multibinary", 1, 1:
            return {"type": kind, "n": sizes[0]}
        case "multidiscrete", 1, _:
            return {"type": kind, "nvec": sizes}
    return None
