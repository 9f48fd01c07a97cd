"""A policy in a `describe` reply, written and read so that any two releases understand each other.

A client relies only on `policy`, which holds names and spaces. `spec` stays in sidecar format 1,
since the first release reads it; a sidecar of a later format travels in `sidecar`.
"""

import contextlib
import math
from typing import Any

from msgspec import inspect

from bridge.errors import BridgeError
from bridge.policy import Policy
from bridge.spec import Spec, sidecar
from bridge.spec.description import describe

_REMOTE = "the server's graph"


def write_description(served: Policy, name: str) -> dict[str, Any]:
    policy = describe(served.spec, name, served.revision, served.normalized)
    document = sidecar.to_document(served.spec)
    if document["format_version"] == 1:
        return {"policy": policy, "spec": document}
    return {"policy": policy, "spec": _outline(policy, document), "sidecar": document}


def read_description(reply: dict[str, Any], source: str) -> Spec:
    """The served Spec if this release can read it, else one that holds its names and spaces."""
    for document in (reply.get("sidecar"), reply.get("spec")):
        with contextlib.suppress(BridgeError):
            return _read_leniently(document, source)
    groups = reply["spec"] if isinstance(reply.get("spec"), dict) else {}
    return _read_leniently(_outline(reply["policy"], groups), source)


def _read_leniently(document: Any, source: str) -> Spec:
    version = document.get("format_version") if isinstance(document, dict) else None
    known = _known_part(document, inspect.type_info(Spec)) if version else {}
    return sidecar.from_document({**known, "format_version": version}, source)


def _known_part(value: Any, kind: inspect.Type) -> Any:
    """`value` without the fields that `kind` lacks, at any depth. The protocol ignores those."""
    match kind, value:
        case inspect.Metadata(type=inner), _:
            return _known_part(value, inner)
        case inspect.UnionType(types=members), _:
            for member in members:
                value = _known_part(value, member)
        case inspect.VarTupleType(item_type=item), [dict(), *_]:
            return [_known_part(entry, item) for entry in value]
        case inspect.StructType(tag_field=key, tag=tag, fields=fields), dict():
            if value.get(key) == tag:
                types = {field.encode_name: field.type for field in fields}
                return {
                    name: _known_part(entry, types[name]) if name in types else entry
                    for name, entry in value.items()
                    if name in types or name == key
                }
    return value


def _outline(policy: dict[str, Any], whole: dict[str, Any]) -> dict[str, Any]:
    """A format-1 sidecar that takes the same calls as `policy`. Nothing can run or decode it."""
    parts = [{"observation": observation["name"]} for observation in policy["observations"]]
    inputs = [{"type": "observations", "name": "obs", "parts": parts}]
    if size := policy["state_size"]:
        inputs.append({"type": "state", "name": "state", "shape": [size], "output": _REMOTE})
    reason = {"type": "unavailable", "reason": "the served file lacks what sampling needs"}
    actions = [
        {
            "name": action["name"],
            "space": _unlabelled(action["space"]),
            "output": _REMOTE,
            "columns": list(range(action["mask_size"] or math.prod(action["shape"]))),
            "rules": ["argmax"] if action["mask_size"] else [],
            "sampling": {"type": "in_graph"} if policy["can_sample"] else reason,
        }
        for action in policy["actions"]
    ]
    return {
        "format_version": 1,
        "observations": [
            {
                "name": entry["name"],
                "space": _unlabelled(entry["space"]),
                "variable_length": bool(entry.get("variable_length")),
            }
            for entry in policy["observations"]
        ],
        "inputs": inputs,
        "outputs": [{"name": _REMOTE, "width": max(len(a["columns"]) for a in actions)}],
        "actions": actions,
        "extras": [{"name": name, "output": _REMOTE} for name in policy["extras"]],
        # `decode` refuses an output that an edit exposes.
        "edits": [{"type": "expose_weight", "name": _REMOTE, "weight": _REMOTE}],
        "decision_period": policy.get("decision_period"),
        **{
            key: whole[key]
            for key in ("exporter", "observation_groups", "action_groups", "assumptions")
            if key in whole
        },
    }


def _unlabelled(space: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in dict(space).items() if key != "labels"}
