"""Spaces written as JSON: in the form that mirrors Gymnasium's, or in the game's own."""

import math
import os
import re
from pathlib import Path
from typing import Any, Literal

from bridge.errors import BridgeError, brief, quotes_removed
from bridge.files import parse_json, read_text
from bridge.spec import short_forms
from bridge.spec.documents import to_record
from bridge.spec.spaces import (
    Box,
    Count,
    Discrete,
    Group,
    MultiBinary,
    MultiDiscrete,
    NamedSpaces,
    Space,
)

_LEAVES: dict[str, type[Space]] = {
    "box": Box,
    "discrete": Discrete,
    "multi_discrete": MultiDiscrete,
    "multi_binary": MultiBinary,
}
_EXAMPLE = '{"type": "discrete", "n": 3} or {"move": {"size": 2, "action_type": "continuous"}}'


class SpaceCollector:
    """Gathers a nested space's leaves under their joined names."""

    def __init__(self, source: str, bare_name: str) -> None:
        self._source = source
        self._bare_name = bare_name
        self._leaves: dict[str, Space] = {}
        self._groups: list[Group] = []

    def where(self, name: str) -> str:
        """How errors refer to the member `name`."""
        return f"{self._source}, member {name!r}" if name else self._source

    def open(self, name: str, kind: Literal["dict", "tuple"], keys: list[Any]) -> list[str]:
        """Note a container, and return the full names of its members."""
        if not keys or not all(isinstance(key, str) and key for key in keys):
            raise BridgeError(
                f"{self.where(name)}: expected members named by text, got {brief(keys)}."
            )
        if name or kind == "tuple":
            self._groups.append(Group(name, kind))
        return [f"{name}/{key}" if name else key for key in keys]

    def add(self, name: str, space: Space) -> None:
        if name in self._leaves:
            raise BridgeError(f"{self._source}: two members are both named {name!r}. Rename one.")
        if not name:
            self._groups.append(Group("", "bare"))
        self._leaves[name or self._bare_name] = space

    def result(self) -> NamedSpaces:
        return NamedSpaces(self._leaves, tuple(self._groups))


def read_spaces(text_or_path: str, source: str, bare_name: str) -> NamedSpaces:
    """A space from its short form, from JSON text, or from the file that holds it."""
    text = text_or_path
    if os.path.exists(text):  # noqa: PTH110 - unlike Path.exists, it never raises
        source = f"{source} {text}"
        text = read_text(Path(text))
    elif short_forms.is_short_form(text):
        document = short_forms.expand(text, source, is_action=bare_name == "action")
        return parse_spaces(document, source, bare_name)
    elif re.match(r"'?\{\s*\w", text) and '"' not in text:
        raise quotes_removed(source, text)
    elif not text.lstrip("\ufeff \t\r\n'").startswith(("{", "[")):
        raise BridgeError(
            f"{source}: expected JSON or a file that holds it, got {brief(text, 400)}, and there "
            f"is no such file. Check the path, or write a space such as {short_forms.EXAMPLE}.",
            "missing_file",
        )
    return parse_spaces(parse_json(text.lstrip("\ufeff"), source), source, bare_name)


def parse_spaces(document: Any, source: str, bare_name: str) -> NamedSpaces:
    """A space from parsed JSON. A single leaf is called `bare_name`."""
    collector = SpaceCollector(source, bare_name)
    _collect(document, "", collector)
    return collector.result()


def _collect(form: Any, name: str, collector: SpaceCollector) -> None:
    where = collector.where(name)
    if not isinstance(form, dict) or not form:
        raise BridgeError(f"{where}: expected a space such as {_EXAMPLE}, got {brief(form)}.")
    if all(isinstance(member, dict) for member in form.values()):
        form = {"type": "dict", "spaces": form}
    elif "type" not in form and "size" in form:
        form = _from_game_form(form, name, where)
    kind, members = _keyword(form.get("type")), form.get("spaces")
    if kind == "dict" and isinstance(members, dict):
        names, parts = collector.open(name, "dict", list(members)), list(members.values())
    elif kind == "tuple" and isinstance(members, list):
        names, parts = collector.open(name, "tuple", list(map(str, range(len(members))))), members
    elif kind in ("dict", "tuple"):
        holder = "an object" if kind == "dict" else "a list"
        raise BridgeError(f"{where}: spaces: expected {holder}, got {brief(members)}.")
    elif kind in _LEAVES:
        collector.add(name, to_record(_flattened(form, kind, where), _LEAVES[kind], where))
        return
    else:
        raise BridgeError(
            f"{where}: type: expected {', '.join(_LEAVES)}, dict or tuple, "
            f"got {brief(form.get('type'))}. A space looks like {_EXAMPLE}."
        )
    for member_name, part in zip(names, parts, strict=True):
        _collect(part, member_name, collector)


def _keyword(value: Any) -> str:
    word = value.strip().lower() if isinstance(value, str) else ""
    return {"multidiscrete": "multi_discrete", "multibinary": "multi_binary"}.get(word, word)


def _from_game_form(form: dict[str, Any], name: str, where: str) -> dict[str, Any]:
    """Translate what an AIController's get_action_space() or get_obs_space() returns."""
    size, word = form["size"], form.get("action_type", form.get("space"))
    shape = size if isinstance(size, list) else [size]
    to_record(shape, tuple[Count, ...], f"{where}: size")
    match _keyword(word):
        case "discrete":
            return {"type": "discrete", "n": size}
        case "continuous" if (form.get("low", -1), form.get("high", 1)) != (-1, 1):
            raise BridgeError(
                f"{where}: expected no low or high, since in this form an action runs from -1 to "
                '1. For other bounds, write {"type": "box", "shape": [2], "low": 0, "high": 5}.'
            )
        case "continuous":
            return {"type": "box", "shape": shape, "low": -1.0, "high": 1.0}
        case "box" if "2d" in name:
            return {"type": "box", "shape": shape, "low": 0, "high": 255, "dtype": "uint8"}
        case "box":
            return {"type": "box", "shape": shape, "low": form.get("low"), "high": form.get("high")}
    raise BridgeError(
        f"{where}: expected 'action_type' of continuous or discrete, or 'space' of box or "
        f"discrete, got {brief(word)}."
    )


def _flattened(form: dict[str, Any], kind: str, where: str) -> dict[str, Any]:
    """A leaf with its nested lists made flat, as the sidecar holds them."""
    flat = {**form, "type": kind}
    if kind == "box":
        for key in ("low", "high"):
            entries, shape = _ravel(form.get(key), f"{where}: {key}")
            if len(shape) > 1 and shape != form.get("shape"):
                raise BridgeError(
                    f"{where}: {key}: expected the shape {brief(form.get('shape'))}, got {shape}."
                )
            flat[key] = entries if shape else entries[0]
    elif kind == "multi_discrete" and isinstance(form.get("nvec"), list):
        flat["nvec"], shape = _ravel(form["nvec"], f"{where}: nvec")
        if len(shape) > 1:
            flat["shape"] = shape
        if isinstance(form.get("start"), list):
            flat["start"] = _ravel(form["start"], f"{where}: start")[0]
    elif kind == "multi_binary" and isinstance(axes := form.get("n"), list):
        size = math.prod(to_record(axes, tuple[Count, ...], f"{where}: n"))
        flat |= {"n": size, "shape": axes if len(axes) > 1 else None}
    return flat


def _ravel(value: Any, where: str) -> tuple[list[Any], list[int]]:
    if not isinstance(value, list):
        return [value], []
    parts = [_ravel(item, where) for item in value]
    if not parts or any(shape != parts[0][1] for _, shape in parts):
        raise BridgeError(f"{where}: expected rows of one length, got {brief(value)}.")
    return [entry for entries, _ in parts for entry in entries], [len(value), *parts[0][1]]
