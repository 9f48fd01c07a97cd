"""The decoder vectors that every language shares; tests/vectors/README.md has their form."""

import copy
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

PATH = Path(__file__).resolve().parents[1] / "vectors" / "decoder.json"


@dataclass(frozen=True)
class Vector:
    name: str
    sidecar: dict
    outputs: dict
    masks: dict = field(default_factory=dict)
    actions: dict | None = None
    refusal: str | None = None

    def __str__(self):
        return self.name


def _read():
    document = json.loads(PATH.read_text(encoding="utf-8"))
    for entry in document["vectors"]:
        yield Vector(**{**entry, "sidecar": document["sidecars"][entry["sidecar"]]})


def _objects(value, path=()):
    """Each object within a parsed document, and the keys that lead to it."""
    if isinstance(value, dict):
        yield path, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _objects(item, (*path, key))


def _spoiled(vector):
    """The vector with an unknown field in each object in turn, and with each type tag unknown."""
    for index, (path, found) in enumerate(_objects(vector.sidecar)):
        for key, word in (("stray", "stray"), ("type", "novel"))[: 1 + ("type" in found)]:
            if key == "type" and path[0].endswith("_groups"):
                continue  # There the type is a value that no decoder reads, and not a tag.
            sidecar = copy.deepcopy(vector.sidecar)
            [*_objects(sidecar)][index][1][key] = "novel"
            name = "-".join(map(str, ("unknown", key, "in", *(path or ["the-root"]))))
            yield replace(vector, name=name, sidecar=sidecar, actions=None, refusal=word)


_ALL = list(_read())
DECODED = [vector for vector in _ALL if vector.refusal is None]
REFUSED = [vector for vector in _ALL if vector.refusal is not None]
UNKNOWN = list(_spoiled(next(v for v in _ALL if v.name == "every-known-field-is-accepted")))
