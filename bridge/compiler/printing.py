"""What the printers share. A user's name enters code only through a function of this module."""

import json
import math
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from string import Template

import numpy as np

from bridge.compiler.tensors.program import Field


def template(name: str) -> str:
    return (Path(__file__).with_name("templates") / name).read_text(encoding="utf-8")


def fill(name: str, /, **slots: object) -> str:
    """A template with its `$slots` filled. A list fills a line, keeping that line's indent."""

    def expand(match: re.Match[str]) -> str:
        lines = slots[match[2]]
        if not isinstance(lines, list):
            return match[0]
        text = "".join(f"{match[1]}{line}\n" if line else "\n" for line in lines)
        return text.replace("$", "$$")

    text = re.sub(r"^([ \t]*)\$(\w+)\n", expand, template(name), flags=re.MULTILINE)
    return Template(text).substitute(slots)


def quoted(text: str, escape: Callable[[str], str]) -> str:
    """A string literal in printable ASCII; `escape` spells every other character."""
    plain = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"[^ -~]", lambda match: escape(match[0]), plain) + '"'


def pieces(text: str, size: int = 72) -> list[str]:
    return [text[start : start + size] for start in range(0, len(text), size)]


def remark(field: Field) -> str:
    """A field's name and space, for a comment: one line of ASCII that ends in no backslash."""
    return f"{json.dumps(field.name)}: {field.space}"


def float_literal(value: float, infinity: str, nan: str) -> str:
    """The shortest spelling of a float32 in C++ and C#."""
    if math.isfinite(value):
        return str(np.float32(value)) + "f"
    return nan if math.isnan(value) else "-" * (value < 0) + infinity


def pascal_case(name: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", name))


def snake_case(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name)
    return "_".join(re.findall(r"[A-Za-z0-9]+", spaced)).lower()


def class_name(stem: str, template_name: str) -> str:
    """A name from the file's, which neither the template's own words nor a macro can clash with."""
    name = pascal_case(stem)
    if not name[:1].isalpha():
        return f"Policy{name}" if name else "CompiledPolicy"
    code = re.sub(r'//.*|".*"', "", template(template_name))
    clashes = name.isupper() or re.fullmatch(r"(Layer|Table)\d+", name)
    return f"{name}Policy" if clashes or name in re.findall(r"\w+", code) else name


def identifiers(
    fields: Sequence[Field], kind: str, case: Callable[[str], str], reserved: Collection[str]
) -> dict[str, str]:
    """A distinct identifier for each field. `kind` goes before one that cannot stand alone."""
    chosen: dict[str, str] = {}
    # A name that is already an identifier has the first claim on it.
    for field in sorted(fields, key=lambda field: case(field.name) != field.name):
        base = case(field.name)[:200]
        if not base[:1].isalpha() or base in reserved:
            base = case(f"{kind} {base}")
        candidates = (f"{base}_{n}" if n > 1 else base for n in range(1, len(fields) + 2))
        chosen[field.name] = next(name for name in candidates if name not in chosen.values())
    return chosen


def indented(lines: Iterable[str], indent: str = "    ") -> list[str]:
    return [textwrap.indent(line, indent) for line in lines]
