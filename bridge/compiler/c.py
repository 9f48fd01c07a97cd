"""Printing a program as C99 with no dependency. The C++ header wraps the same text."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from bridge.arrays import Array
from bridge.compiler import printing
from bridge.compiler.c_kernels import kernels
from bridge.compiler.statements import Syntax
from bridge.compiler.tensors.program import Program, Routine
from bridge.compiler.unit import Unit, common_slots

# The longest string that C99 promises, which MSVC takes too.
_MAX_LITERAL = 4095
_WORDS_PER_LINE = 16
# These kernels have one form for every instruction set.
_SCALAR = re.compile(r"map_(power|log|floor|sin|cos|atan)|gather|noise|reduce_argmax")
# A refusal must leave the state as it was, so next states wait in the workspace until every agent
# has succeeded. Agents beyond these limits run twice: once to check, and once to write.
_MAX_PENDING_FLOATS = 2**21
_MAX_PENDING_AGENTS = 4096


def c_name(stem: str) -> str:
    """What the functions of a file with this stem begin with."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", stem).strip("_")
    is_usable = name[:1].isalpha() and not re.match(r"pb(_|$)", name.lower())
    return name if is_usable else f"policy_{name}".rstrip("_")


def print_c(unit: Unit) -> str:
    name = c_name(unit.stem)
    return printing.fill("c/policy.c.in", **c_slots(unit, f"pb_of_{name}"), name=name)


def print_c_header(unit: Unit) -> str:
    program, name = unit.program, c_name(unit.stem)
    places = []
    for kind, fields in (
        ("OBSERVATION", program.observations),
        ("MASK", program.masks),
        ("ACTION", program.actions),
    ):
        words = printing.identifiers(fields, kind, printing.snake_case, ())
        places += [
            f"#define {name.upper()}_{kind}_AT_{words[field.name].upper()} {field.start}"
            f"  // {printing.remark(field)}"
            for field in fields
        ]

    def workspace_size(block: int, pending: int) -> int:
        return 4 * (program.memory_size * block + program.state_size * pending) + 64

    return printing.fill(
        "c/policy.h.in",
        **common_slots(unit),
        name=name,
        macro=name.upper(),
        places=places,
        workspace_size=workspace_size(program.block, _pending(program)),
        small_workspace_size=workspace_size(1, 1),
    )


def c_slots(unit: Unit, prefix: str) -> dict[str, object]:
    """The slots of a template that holds the kernels and `PREFIX_checked_step`."""
    program = unit.program
    slots = common_slots(unit) | {"prefix": prefix, "pending": _pending(program)}
    routines = _function(f"{prefix}_deterministic", program.deterministic)
    with_seed = [f"return {refusal(program.sampling_refusal, 'cannot_sample')};"]
    if program.sampled:
        routines += ["", *_function(f"{prefix}_sampled", program.sampled)]
        with_seed = [
            f"policy.run = {prefix}_sampled;",
            f"policy.action_start = {program.sampled.action_start};",
            f"policy.next_state_start = {program.sampled.next_state_start};",
        ]
    no_masks = refusal(program.mask_refusal, "bad_mask")
    body = printing.fill(
        "c/policy_body.c.in",
        **slots,
        arrays="\n".join(
            [
                _floats(f"{prefix}_weights", program.weights),
                _floats(f"{prefix}_constants", program.constants),
                f"PB_DATA int32_t {prefix}_offsets[] = {{\n{_rows(program.offsets, '{}')}}};",
            ]
        ),
        routines=routines,
        with_seed=with_seed,
        without_masks=[f"if (!masks) return {no_masks};"] if program.mask_refusal else [],
        action_start=program.deterministic.action_start,
        next_state_start=program.deterministic.next_state_start,
    )
    text, namespace = kernels()
    description = _description(unit.description)
    return slots | {
        "kernels": text, "namespace": namespace, "body": body.rstrip(), "description": description,
    }  # fmt: skip


def string(text: str) -> str:
    # Unlike a hexadecimal escape, an octal one cannot swallow the character after it.
    literal = printing.quoted(text, lambda c: "".join(f"\\{byte:03o}" for byte in c.encode()))
    return literal.replace("??", "?\\?").replace("??", "?\\?")  # no trigraphs


def refusal(message: str, code: str) -> str:
    """A string literal from which `pb_error_code` can find the code."""
    return string(f"{message}\0{code}")


def _pending(program: Program) -> int:
    agents = min(_MAX_PENDING_AGENTS, _MAX_PENDING_FLOATS // max(program.state_size, 1))
    return max(1, agents // program.block) * program.block


def _description(text: str) -> list[str]:
    if len(text) <= _MAX_LITERAL:
        return [*map(string, printing.pieces(text))]
    rows = (", ".join(map(str, piece.encode())) + "," for piece in printing.pieces(text, 18))
    return [*rows, "0"]


def _floats(name: str, numbers: Array) -> str:
    """By their bits, in pairs, which is shorter than decimals and far quicker to build."""
    pairs = np.pad(numbers, (0, 2 - numbers.size % 2)).astype("<f4").view("<u8")
    members = f"uint64_t bits[{pairs.size}]; float numbers[{2 * pairs.size}];"
    return (
        f"typedef union {{ {members} }} {name}_array;\n"
        f"PB_ALIGNED PB_DATA {name}_array {name} = {{{{\n{_rows(pairs, '{:#x}')}}}}};"
    )


def _rows(numbers: Array, form: str) -> str:
    words = [form.format(number) if number else "0" for number in numbers.tolist()] or ["0"]
    starts = range(0, len(words), _WORDS_PER_LINE)
    return "".join(",".join(words[start : start + _WORDS_PER_LINE]) + ",\n" for start in starts)


def _function(name: str, routine: Routine) -> list[str]:
    return [
        f"PB_FUNCTION const char *{name}(const pb_call *call) {{",
        *printing.indented([*_SYNTAX.statements(routine), "return NULL;"]),
        "}",
    ]


def _call(kind: str, variant: str, arguments: Sequence[str]) -> str:
    name = f"{kind}_{variant}" if variant else kind.replace("gather", "gather_places")
    kernel = f"pb_{name}" if _SCALAR.match(name) else f"PB_KERNEL(call, {name})"
    if kind == "map":  # three sizes, the target, and always three operands
        arguments = [*arguments, *["{false, 0, 0, 0, 0}"] * 2][:7]
    call = f"{kernel}(call, &op)"
    statement = f"if (!{call}) return {{message}};" if kind == "require" else f"{call};"
    return f"{{ static const pb_{kind} op = {{{', '.join(arguments)}}}; {statement} }}"


_SYNTAX = Syntax(
    _call,
    lambda call, step: [call.replace("{message}", refusal(step.message, step.code))],
    lambda _, fields: f"{{{', '.join(fields)}}}",
    functools.partial(printing.float_literal, infinity="", nan=""),
)
