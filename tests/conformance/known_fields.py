"""The table of sidecar fields that each engine's decoder knows, taken from the JSON Schema.

Run it as a module to write the table into the decoders again.
"""

import re
from pathlib import Path

from bridge.files import write_atomically
from bridge.spec.sidecar import json_schema

ROOT = Path(__file__).resolve().parents[2]
# Each copy, and how its language spells one row.
COPIES = {
    "csharp_stub/PolicyBridge/Internal/KnownFields.cs": '["{}"] = "{}",',
    "engine_adapters/cpp/src/known_fields.cpp": '{{"{}", "{}"}},',
    "engine_adapters/godot/addons/policy_bridge/internal/known_fields.gd": '"{}: {}",',
}
_REGION = re.compile(r"^(([ \t]*)\S+ BEGIN GENERATED\n).*?(?=^\2\S+ END GENERATED)", re.M | re.S)


def known_fields():
    """The fields of each kind of object. A kind is the key above it, then "/" and any type tag."""
    schema, table = json_schema(), {}

    def visit(node, key):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        for option in (*node.get("anyOf", ()), *node.get("oneOf", ())):
            visit(option, key)
        if isinstance(node.get("items"), dict):
            visit(node["items"], key)
        if fields := node.get("properties"):
            tags = fields.get("type", {}).get("enum", ())
            kind = f"{key}/{tags[0]}" if len(tags) == 1 else key
            assert table.setdefault(kind, list(fields)) == list(fields), f"two kinds of {kind!r}"
            for name, child in fields.items():
                visit(child, name)

    visit(schema, "")
    return table


def refreshed(path):
    """The text of one of COPIES, with today's table."""
    rows = [COPIES[path].format(kind, " ".join(names)) for kind, names in known_fields().items()]
    text, regions = _REGION.subn(
        lambda found: found[1] + "".join(f"{found[2]}{row}\n" for row in rows),
        (ROOT / path).read_text(encoding="utf-8"),
    )
    assert regions == 1, f"{path} has no generated region"
    return text


if __name__ == "__main__":
    for copy in COPIES:
        if (ROOT / copy).exists():
            write_atomically(ROOT / copy, refreshed(copy))
