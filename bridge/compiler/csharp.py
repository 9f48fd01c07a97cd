"""Printing a program as C# 9 for .NET Standard 2.1, which Unity and Godot both take.

The same file holds vector kernels for .NET 8 and for Mono, behind `#if`.
"""

import functools
import html
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bridge.arrays import Array
from bridge.compiler import printing, toolchains
from bridge.compiler.statements import Syntax
from bridge.compiler.tensors.program import Field, Program, Require
from bridge.compiler.unit import Unit, common_slots
from bridge.spec import Discrete

_TEMPLATE, _KERNELS = "policy.cs.in", "kernels.cs.in"
_VECTORS, _QUADS = "vectors.cs.in", "quads.cs.in"
# Keywords are in lower case, so only the members of object and the classes' own names can clash.
_RESERVED = (
    *("Equals", "Finalize", "GetHashCode", "GetType", "MemberwiseClone", "ReferenceEquals"),
    *("ToString", "NamedObservations", "NamedMasks", "NamedActions"),
)
# Names in the kernels that the policy's own class would hide or clash with.
_TAKEN = re.compile(
    r"Kernel[A-Z].*|Weights|Constants|Offsets|Array|MathF|(Memory)?Marshal|Unsafe|LayoutKind"
    r"|StructLayout"
)
_ENUMS = {
    "map": "KernelFunction",
    "dense": "KernelFunction",
    "reduce": "KernelReduction",
    "noise": "KernelDistribution",
    "require": "KernelTest",
}
_LITERALS_PER_LINE = 5


def _call(kind: str, variant: str, arguments: Sequence[str]) -> str:
    first = [f"{_ENUMS[kind]}.{printing.pascal_case(variant)}"] if variant else []
    call = f"k.{kind.title()}({', '.join([*first, *arguments])})"
    return call if kind == "require" else f"{call};"


_SYNTAX = Syntax(
    call=_call,
    refuse=lambda call, step: [f"if (!{call})", f"    return {_string(step.message)};"],
    record=lambda _, fields: f"new({', '.join(fields)})",
    number=functools.partial(
        printing.float_literal, infinity="float.PositiveInfinity", nan="float.NaN"
    ),
)


def print_csharp(unit: Unit) -> str:
    program = unit.program
    sampled = program.sampled or program.deterministic
    inputs = printing.identifiers(
        program.observations, "observation", printing.pascal_case, _RESERVED
    )
    outputs = printing.identifiers(program.actions, "action", printing.pascal_case, _RESERVED)
    refusals = _refusals(program)
    codes = {message: code for code, message in refusals.items()}
    codes |= {step.message: step.code for step in program.instructions if isinstance(step, Require)}
    spelt = {code: _string(message) for code, message in refusals.items()}
    return printing.fill(
        _TEMPLATE,
        **common_slots(unit),
        name=_class_name(unit.stem),
        description=_string(unit.description),
        can_sample="true" if program.sampled else "false",
        seed_refusal=spelt.get("cannot_sample", "null"),
        mask_refusal=spelt.get("bad_mask", "null"),
        error_codes=[f'{_string(message)} => "{code}",' for message, code in codes.items()],
        action_start=program.deterministic.action_start,
        next_state_start=program.deterministic.next_state_start,
        sampled_action_start=sampled.action_start,
        sampled_next_state_start=sampled.next_state_start,
        observation_members=[
            line
            for field in program.observations
            for line in _observation(field, inputs[field.name])
        ],
        mask_members=[
            line
            for field in program.masks
            for line in _property(
                field, f"Span<bool> {outputs[field.name]} => {_span('flat', field)};"
            )
        ],
        action_members=[
            line for field in program.actions for line in _action(field, outputs[field.name])
        ],
        deterministic=_SYNTAX.statements(program.deterministic),
        sampled=_SYNTAX.statements(program.sampled) if program.sampled else [],
        kernels=_kernels(),
        arrays=[
            *_array("KernelArray Weights = new KernelArray", program.weights),
            *_array("KernelArray Constants = new KernelArray", program.constants),
            *_array("int[] Offsets = Kernels.UnpackIntegers", program.offsets),
        ],
    )


def build_csharp(folder: Path, sources: Sequence[str]) -> list[str]:
    write_csharp_driver(folder, sources)
    return toolchains.dotnet_program(folder)


def write_csharp_driver(folder: Path, sources: Sequence[str]) -> None:
    toolchains.write_sources(folder, sources, ".cs")
    policies = []
    for source in sources:
        name = f"global::{toolchains.class_in(source)}"
        functions = f"OneByOne(new {name}().Step), CodeWithoutTable"
        if "\n    public string? StepCrowd(" in source.replace("\r", ""):
            functions = f"new {name}().StepCrowd, {name}.ErrorCode"
        sizes = (f"{name}.{part}Size" for part in ("Observation", "Mask", "State", "Action"))
        policies.append(f"({functions}, {', '.join(sizes)}),")
    driver = printing.fill("driver.cs.in", policies=policies)
    (folder / "driver.cs").write_text(driver, encoding="utf-8")


def _class_name(stem: str) -> str:
    name = printing.class_name(stem, _TEMPLATE)
    return f"{name}Policy" if _TAKEN.fullmatch(name) else name


def _refusals(program: Program) -> dict[str, str]:
    """By code, the messages for a seed and for a lack of masks, where the policy refuses those."""
    found = {} if program.sampled else {"cannot_sample": program.sampling_refusal}
    return found | ({"bad_mask": program.mask_refusal} if program.mask_refusal else {})


def _kernels() -> list[str]:
    """The vector kernels are printed for each width, since C# 9 cannot be generic over them."""
    wide = printing.fill(_VECTORS, vector="Floats512", api="Simd512")
    narrow = printing.fill(_VECTORS, vector="Floats", api="Simd")
    parts = {"wide": wide, "narrow": narrow, "quads": printing.fill(_QUADS)}
    lines = {slot: text.splitlines() for slot, text in parts.items()}
    return printing.fill(_KERNELS, **lines).splitlines()


def _array(declaration: str, numbers: Array) -> list[str]:
    """Strings would build faster still, but all of an assembly's may take only 16 MB."""
    pairs = np.pad(numbers, (0, len(numbers) % 2)).view("<u8").tolist()
    words = [f"0x{pair:X}," if pair else "0," for pair in pairs]
    starts = range(0, len(words), _LITERALS_PER_LINE)
    lines = ["".join(words[start : start + _LITERALS_PER_LINE]) for start in starts]
    return [f"private static readonly {declaration}(new ulong[]", "{", *lines, "});"]


def _string(text: str) -> str:
    return printing.quoted(text, lambda character: f"\\U{ord(character):08x}")


def _span(array: str, field: Field) -> str:
    return f"_{array}.AsSpan({field.start}, {field.size})"


def _property(field: Field, declaration: str) -> list[str]:
    summary = html.escape(printing.remark(field), quote=False)
    return ["", f"/// <summary>{summary}</summary>", f"public {declaration}"]


def _observation(field: Field, identifier: str) -> list[str]:
    if isinstance(field.space, Discrete):
        place = f"_flat[{field.start}]"
        return _property(
            field, f"int {identifier} {{ get => (int){place}; set => {place} = value; }}"
        )
    return _property(field, f"Span<float> {identifier} => {_span('flat', field)};")


def _action(field: Field, identifier: str) -> list[str]:
    if isinstance(field.space, Discrete):
        return _property(field, f"int {identifier} => _whole[{field.start}];")
    if field.is_float:
        return _property(field, f"ReadOnlySpan<float> {identifier} => {_span('flat', field)};")
    return _property(field, f"ReadOnlySpan<int> {identifier} => {_span('whole', field)};")
