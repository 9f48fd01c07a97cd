"""The Spec as JSON: `NAME.bridge.json` beside a model, or embedded in its metadata."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from bridge.errors import BridgeError, brief
from bridge.files import is_folder, parse_json, read_text, write_atomically
from bridge.spec.documents import to_record
from bridge.spec.rules import BOX_RULES, CHOICE_RULES
from bridge.spec.spaces import Record
from bridge.spec.spec import Spec

FORMAT_VERSIONS = (1, 2)
METADATA_KEY = "policy_bridge.sidecar"
SUFFIX = ".bridge.json"
_LINE_WIDTH = 100
_FOR_PEOPLE = ("exporter", "assumptions", "statistics")
# A sidecar's origin is the fingerprint of the embedded sidecar that it was written for. It is
# stored in "$schema", the only key outside the Spec that every release accepts.
_SCHEMA_NAME = "urn:policy-bridge:sidecar"
_ORIGIN_MARK = "#export="


def sidecar_path(model: Path) -> Path:
    """Where the sidecar of `model` lies, or would lie. Its extension may be in any case."""
    usual = model.with_name(model.stem + SUFFIX)
    if not os.path.lexists(usual) and is_folder(model.parent):
        for sibling in sorted(model.parent.glob("*.[jJ][sS][oO][nN]")):
            if is_sidecar(sibling) and sibling.name[: -len(SUFFIX)] == model.stem:
                return sibling
    return usual


def is_sidecar(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIX)


def to_document(spec: Spec) -> dict[str, Any]:
    """The sidecar as plain dicts and lists, in the oldest format that can hold it."""
    version = max((version for version, _ in _later_features(spec)), default=1)
    return {"format_version": version, **msgspec.json.decode(msgspec.json.encode(spec))}


def from_document(document: Any, source: str) -> Spec:
    """The Spec in a parsed sidecar; `source` names it in errors."""
    if not isinstance(document, dict) or "format_version" not in document:
        raise BridgeError(
            f"{source}: expected a sidecar, which is an object with 'format_version', "
            f"got {brief(document)}. Write one with `policy-bridge init MODEL`."
        )
    version = document["format_version"]
    if version not in FORMAT_VERSIONS or isinstance(version, bool):
        raise BridgeError(
            f"{source}: format_version: this release reads 1 to {FORMAT_VERSIONS[-1]}, got "
            f"{brief(version)}. If a newer policy-bridge wrote the file, upgrade."
        )
    fields = {k: v for k, v in document.items() if k not in ("format_version", "$schema")}
    spec = to_record(fields, Spec, source)
    needed, feature = max(_later_features(spec), default=(1, ""))
    if needed > version:
        raise BridgeError(
            f"{source}: format_version: {feature} needs {needed}, got {version}. Make it {needed}."
        )
    return spec


def to_text(spec: Spec) -> str:
    """The sidecar, laid out for people: whatever fits a line stays on one."""
    return _lay_out(to_document(spec), 0, 0) + "\n"


def from_text(text: str, source: str) -> Spec:
    return from_document(parse_json(text, source), source)


def read_sidecar(path: Path) -> Spec:
    return read_with_origin(path)[0]


def read_with_origin(path: Path) -> tuple[Spec, str | None]:
    """The Spec, and its origin if it records one."""
    document = parse_json(read_text(path), str(path))
    spec = from_document(document, str(path))
    return spec, str(document.get("$schema")).partition(_ORIGIN_MARK)[2] or None


def write_sidecar(path: Path, spec: Spec, embedded: str | None = None) -> None:
    """`embedded` is the sidecar inside the model. It is recorded as the new file's origin."""
    origin = origin_of(embedded)
    mark = {"$schema": f"{_SCHEMA_NAME}{_ORIGIN_MARK}{origin}"} if origin else {}
    write_atomically(path, _lay_out({**mark, **to_document(spec)}, 0, 0) + "\n")


def origin_of(embedded: str | None) -> str | None:
    try:
        return fingerprint(from_text(embedded, "the embedded sidecar")) if embedded else None
    except BridgeError:
        return None


def fingerprint(spec: Spec) -> str:
    """A hash of all in `spec` that bears on an action.

    Sidecars store it, so it must never change. It includes the names of the records' classes.
    """
    settings = json.dumps(_settings(spec, _FOR_PEOPLE), sort_keys=True)
    return hashlib.sha256(settings.encode()).hexdigest()[:16]


def differences(one: Spec, other: Spec) -> list[str]:
    """The fields that bear on an action, and differ."""
    # Releases word the reason why an action cannot be sampled differently.
    ours, theirs = (_settings(spec, (*_FOR_PEOPLE, "reason")) for spec in (one, other))
    return [name for name in Spec.__struct_fields__ if ours.get(name) != theirs.get(name)]


def json_schema() -> dict[str, Any]:
    """The JSON Schema that `docs/sidecar.schema.json` publishes."""
    definitions = msgspec.json.schema(Spec)["$defs"]
    root = definitions.pop("Spec")
    own = {"$schema": {"type": "string"}, "format_version": {"enum": FORMAT_VERSIONS}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "title": "policy-bridge sidecar",
        "properties": {**own, **root["properties"]},
        "required": ["format_version", *root["required"]],
        "$defs": definitions,
    }


def _settings(value: Any, ignored: tuple[str, ...]) -> Any:
    """Plain values, in which 1.0 is 1 and a default is left out however it was spelt."""
    if isinstance(value, Record):
        return {"kind": type(value).__name__} | {
            field.name: _settings(getattr(value, field.name), ignored)
            for field in msgspec.structs.fields(value)
            if getattr(value, field.name) != field.default and field.name not in ignored
        }
    if isinstance(value, tuple):
        return [_settings(item, ignored) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _later_features(value: object) -> Iterator[tuple[int, str]]:
    """Whatever in `value` format 1 lacks: the format that brought it, and its name."""
    if isinstance(value, tuple) and value and isinstance(value[0], Record):
        for item in value:
            yield from _later_features(item)
    elif isinstance(value, Record):
        if value.since > 1:
            yield value.since, repr(type(value).__name__.lower())
        for name, item in msgspec.structs.asdict(value).items():
            if item and name in value.fields_since:
                yield value.fields_since[name], repr(name)
            yield from _later_features(item)
        for rule in getattr(value, "rules", ()):
            if (since := (BOX_RULES.get(rule) or CHOICE_RULES[rule]).since) > 1:
                yield since, f"the rule {rule!r}"


def _lay_out(value: Any, indent: int, taken: int) -> str:
    flat = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict | list) or indent + taken + len(flat) < _LINE_WIDTH:
        return flat
    if isinstance(value, dict):
        keys = [json.dumps(key) + ": " for key in value]
        items = list(value.values())
    elif any(isinstance(item, dict | str) for item in value):
        keys, items = [""] * len(value), value
    else:
        return flat
    lines = [
        " " * (indent + 2) + key + _lay_out(item, indent + 2, len(key))
        for key, item in zip(keys, items, strict=True)
    ]
    return f"{flat[0]}\n" + ",\n".join(lines) + f"\n{' ' * indent}{flat[-1]}"
