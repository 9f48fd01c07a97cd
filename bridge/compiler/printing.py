"""What the printers share. A user's name enters code only through a function of this module."""

import json
import math
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

import numpy as np

from bridge._version import __version__
from bridge.arrays import Array
from bridge.compiler.program import (
    LANES,
    Field,
    Function,
    Map,
    Operand,
    Program,
    Run,
    Table,
    round_up,
)
from bridge.spec import Spec
from bridge.spec.sidecar import to_document

SIDECAR_MARK = "policy-bridge revision and sidecar: "
_LINE_WIDTH = 100


@dataclass(frozen=True)
class Unit:
    """All that one generated file holds.

    Attributes:
        spec: The baked graph's, which the file's last line keeps for `open_compiled`.
        stem: The file's name without its extension, from which its class is named.
        description: The `policy` object of a describe reply, as JSON in ASCII.
        source_hashes: The SHA-256 of each file that it was made from, by name.
    """

    program: Program
    spec: Spec
    revision: str
    stem: str
    description: str
    source_hashes: Mapping[str, str]


@dataclass(frozen=True)
class Syntax:
    """How a language spells expressions. The memory is always `m`, and the loop's index `i`.

    Attributes:
        functions: A format string for each function, which takes its operands.
        number: Spells one float.
        table: A format string for the name of a table, which takes its index.
    """

    functions: Mapping[Function, str]
    number: Callable[[float], str]
    table: str

    def assignment(self, step: Map) -> str:
        """The statement for element `i`, or for the only element."""
        index = "i" if step.size > 1 else "0"
        operands = (self._operand(operand, index) for operand in step.operands)
        value = self.functions[step.function].format(*operands)
        return f"{self._operand(Run(step.target), index)} = {value}"

    def _operand(self, operand: Operand, index: str) -> str:
        match operand:
            case Run(start, stride) if index == "0" or not stride:
                return f"m[{start}]"
            case Run(start, stride):
                offset = "i" if stride == 1 else f"{stride} * i"
                return f"m[{start} + {offset}]" if start else f"m[{offset}]"
            case Table(position):
                return f"{self.table.format(position)}[{index}]"
        return self.number(operand)


ARITHMETIC: dict[Function, str] = {
    "copy": "{}",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
}
# C++ and C# agree on these.
C_FAMILY: dict[Function, str] = {
    **ARITHMETIC,
    "max": "{0} < {1} ? {1} : {0}",
    "min": "{0} > {1} ? {1} : {0}",
    "less": "{} < {} ? 1.0f : 0.0f",
    "less_equal": "{} <= {} ? 1.0f : 0.0f",
    "equal": "{} == {} ? 1.0f : 0.0f",
    "select": "{} != 0.0f ? {} : {}",
}


def calls(spell: Callable[[str], str]) -> dict[Function, str]:
    """The functions of one number that every language has, under the names that `spell` gives."""
    names: list[Function] = ["tanh", "exp", "log", "sqrt", "abs", "floor", "sin", "cos", "atan"]
    return {name: spell(name) + "({})" for name in names}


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


def common_slots(unit: Unit) -> dict[str, object]:
    """The slots that every language's template has."""
    program = unit.program
    return {
        "version": __version__,
        "sources": ", ".join(map(json.dumps, unit.source_hashes)),
        "sidecar": f"{SIDECAR_MARK}{unit.revision} {json.dumps(to_document(unit.spec))}",
        "observation_size": program.observation_size,
        "mask_size": program.mask_size,
        "state_size": program.state_size,
        "action_size": program.action_size,
        "memory_size": program.memory_size,
        "state_start": program.state_start,
        "action_start": program.action_start,
        "next_state_start": program.next_state_start,
    }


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


def number_lines(numbers: Array, spell: Callable[[float], str]) -> list[str]:
    """The inside of an array's initialiser, indented."""
    words = map(spell if numbers.dtype.kind == "f" else str, numbers.ravel().tolist())
    lines, line = [], "   "
    for word in words:
        if len(line) + len(word) > _LINE_WIDTH - 6:
            lines.append(line)
            line = "   "
        line += f" {word},"
    return [*lines, line]


def widened(layer: Array) -> Array:
    """A layer whose rows are whole vectors long."""
    return np.pad(layer, [(0, 0), (0, round_up(layer.shape[1], LANES) - layer.shape[1])])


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
