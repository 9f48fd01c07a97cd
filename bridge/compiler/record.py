"""The last line of a compiled file, which says what it computes and what it was made from."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bridge.errors import BridgeError
from bridge.files import parse_json, read_text, reading
from bridge.models.onnx_model import MAX_MODEL_BYTES
from bridge.spec import Spec, sidecar

_SOURCES_MARK = "policy-bridge sources: "
_SIDECAR_MARK = "policy-bridge revision and sidecar: "
# Files from the first release have no sources. Inside JSON strings a quote is always escaped.
_LINE = re.compile(
    rf'^(?:#|//) (?:{_SOURCES_MARK}(\{{(?:"(?:[^"\\]|\\.)*"|[^"}}])*\}}) )?'
    rf"{_SIDECAR_MARK}(\w+) (.*)$",
    re.MULTILINE,
)
_TEXT_SUFFIXES = (".json", ".yaml", ".yml")


@dataclass(frozen=True)
class CompileRecord:
    """What a compiled file says of itself.

    Attributes:
        spec: Its observations, masks, state and actions.
        sources: The `fingerprint` of each file that it was made from, the model first, by its
            path from the compiled file's folder.
    """

    spec: Spec
    revision: str
    sources: Mapping[str, str | None]

    def __str__(self) -> str:
        document = json.dumps(sidecar.to_document(self.spec))
        return (
            f"{_SOURCES_MARK}{json.dumps(self.sources)} {_SIDECAR_MARK}{self.revision} {document}"
        )


def read_record(source: str, path: Path) -> CompileRecord:
    """The record in `source`, the text of the file at `path`."""
    found = _LINE.search(source)
    if found is None:
        raise BridgeError(
            f"{path}: expected a GDScript, C#, C or C++ file from `policy-bridge compile`, whose "
            "last line is a sidecar, got another file or one cut short. Compile the model again."
        )
    where = f"{path}, last line"
    sources = parse_json(found[1] or "{}", where)
    return CompileRecord(sidecar.from_text(found[3], where), found[2], sources)


def fingerprint(file: Path) -> str | None:
    """A hash that outlasts Git's changes to line ends; None if there is no such file."""
    if not os.path.isfile(file):  # noqa: PTH113 - unlike Path's, it never raises
        return None
    with reading(file):
        data = file.read_bytes()
    is_text = file.suffix.lower() in _TEXT_SUFFIXES
    return hashlib.sha256(data.replace(b"\r\n", b"\n") if is_text else data).hexdigest()


def staleness(compiled: Path) -> str | None:
    """A sentence that says which of the files that `compiled` was made from has changed since.

    None if none has, or if that cannot be known: the model is no longer at its place, or the
    file is from the first release.
    """
    sources = read_record(read_text(compiled, limit=MAX_MODEL_BYTES), compiled).sources
    now = {name: fingerprint(compiled.resolve().parent / name) for name in sources}
    if not next(iter(now.values()), None):
        return None
    for name, then in sources.items():
        # Settings may have stayed on the machine that trained, which does not make them newer.
        if now[name] != then and (now[name] or sidecar.is_sidecar(Path(name))):
            change = "changed" if then and now[name] else "been removed" if then else "been added"
            return (
                f"{compiled} is stale: {name} has {change} since it was compiled. "
                "Run `policy-bridge compile` again."
            )
    return None
