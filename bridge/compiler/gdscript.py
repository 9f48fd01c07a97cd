"""Printing a program as GDScript.

The interpreter's cost is per operation, so elementwise steps are loops in place, and
`gdscript_layers` turns matrix products into the largest operations that Godot has.
"""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

from bridge.arrays import Array
from bridge.compiler import printing, toolchains
from bridge.compiler.gdscript_layers import Layers, base64_literal
from bridge.compiler.statements import Syntax
from bridge.compiler.tensors.program import (
    Dense,
    Field,
    Function,
    Gather,
    Map,
    Product,
    Program,
    Require,
    Routine,
    View,
    padded,
)
from bridge.compiler.unit import Unit, common_slots
from bridge.spec import Discrete

# Count this up when the script's call of the extension changes.
_NATIVE_INTERFACE = 1
_FUNCTIONS: dict[Function, str] = {
    "copy": "{}",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "power": "pow({}, {})",
    # Godot's pair passes on a NaN in its second argument.
    "max": "maxf({1}, {0})",
    "min": "minf({1}, {0})",
    "less": "1.0 if {} < {} else 0.0",
    "less_equal": "1.0 if {} <= {} else 0.0",
    "equal": "1.0 if {} == {} else 0.0",
    "select": "{1} if {0} != 0.0 else {2}",
    "relu": "maxf(0.0, {})",
    "elu": "{0} if {0} > 0.0 else exp({0}) - 1.0",
    "tanh": "tanh({})",
    "sigmoid": "1.0 / (1.0 + exp(-{}))",
    "exp": "exp({})",
    "log": "log({})",
    "sqrt": "sqrt({})",
    "abs": "absf({})",
    "floor": "floorf({})",
    "sin": "sin({})",
    "cos": "cos({})",
    "atan": "atan({})",
}


def print_gdscript(unit: Unit) -> str:
    program = unit.program
    layers = Layers(program, _FUNCTIONS)
    syntax = Syntax(
        _call,
        _refuse,
        # Only windows get here. Their last field, `contiguous`, is of no use to an interpreter.
        lambda _, fields: ", ".join(fields[:-1]),
        _number,
        {
            Map: lambda step: _map_loops(step, program),
            Dense: layers.calls,
            Gather: _gather,
            Product: _product,
        },
    )

    def body(routine: Routine) -> list[str]:
        spans = [(routine.action_start + field.start, field.size) for field in program.actions]
        spans.append((routine.next_state_start, program.state_size))
        results = [
            f"out[{index}].append_array(m.slice({start}, {start + size}))"
            for index, (start, size) in enumerate(spans)
            if size
        ]
        return [*syntax.statements(routine), *results, 'return ""']

    deterministic = body(program.deterministic)
    sampled = body(program.sampled) if program.sampled else ['return ""']
    input_sizes = [field.size for field in (*program.observations, *program.masks)]
    arrays = [f"inputs[{index}]" for index in range(len(input_sizes) + 1)]
    arrays += [f"out[{index}]" for index in range(len(program.actions) + 1)]
    return printing.fill(
        "policy.gd.in",
        **common_slots(unit),
        summary=[
            f"#   {kind} {printing.remark(field)}"
            for kind, fields in (("observation", program.observations), ("action", program.actions))
            for field in fields
        ],
        description=_string(unit.description),
        source_hashes=[
            f"{_string(name)}: {_string(digest)}," for name, digest in unit.source_hashes.items()
        ],
        flags=", ".join(map(_string, unit.flags)),
        native_class=native_class(unit),
        observation_names=_names(program.observations),
        observation_sizes=_sizes(program.observations),
        observation_rows=", ".join(str(field.row) for field in program.observations),
        mask_names=_names(program.masks),
        mask_sizes=_sizes(program.masks),
        mask_refusals=", ".join(_string(field.missing) for field in program.masks),
        action_names=_names(program.actions),
        whole_actions=", ".join(str(i) for i, f in enumerate(program.actions) if not f.is_float),
        arrays=", ".join(arrays),
        no_results=", ".join(["PackedFloat32Array()"] * (len(program.actions) + 1)),
        input_sizes=", ".join(map(str, filter(None, [*input_sizes, program.state_size]))),
        sampling_refusal=_string(program.sampling_refusal),
        constants=_packed(program.constants, "<f4", "float32"),
        offsets=_packed(program.offsets, "<i4", "int32"),
        actions=[_action(field, index) for index, field in enumerate(program.actions)],
        deterministic=deterministic,
        sampled=sampled,
        layers=layers.constants(),
        layer_functions=layers.functions(),
    )


def build_gdscript(folder: Path, sources: Sequence[str]) -> list[str]:
    """Write the sources and a driver into `folder`, and return the command that runs it."""
    policies = [f'preload("{file}"),' for file in toolchains.write_sources(folder, sources, ".gd")]
    (folder / "driver.gd").write_bytes(printing.fill("driver.gd.in", policies=policies).encode())
    return toolchains.godot_program(folder)


def native_class(unit: Unit) -> str:
    """The class of the policy's extension. A library from any other model has another."""
    identity = f"{_NATIVE_INTERFACE} {unit.revision} {unit.description}"
    return f"PolicyBridge_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def _string(text: str) -> str:
    return printing.quoted(text, lambda character: f"\\U{ord(character):06x}")


def _number(value: float) -> str:
    if math.isfinite(value):
        return repr(float(value))
    return "NAN" if math.isnan(value) else "-" * (value < 0) + "INF"


def _names(fields: Sequence[Field]) -> str:
    return ", ".join(_string(field.name) for field in fields)


def _sizes(fields: Sequence[Field]) -> str:
    return ", ".join(str(field.size) for field in fields)


def _packed(numbers: Array, dtype: str, kind: str) -> str:
    if not numbers.size:
        return "[]"
    text = base64_literal(numbers.astype(dtype).tobytes())
    return f"Marshalls.base64_to_raw({text}).to_{kind}_array()"


def _action(field: Field, index: int) -> str:
    if isinstance(field.space, Discrete):
        value = f"out[{index}][0]"
    else:
        value = f"type_convert(out[{index}], TYPE_ARRAY)"
    return f"{_string(field.name)}: {value},"


def _call(kind: str, variant: str, arguments: Sequence[str]) -> str:
    key = ["_key"] * (kind == "noise")
    return f"_{'_'.join(filter(None, (kind, variant)))}({', '.join(['m', *key, *arguments])})"


def _refuse(_: str, step: Require) -> list[str]:
    bounds = f", {_number(step.low)}, {_number(step.high)}" if step.test == "whole" else ""
    return [
        f"if not _all_{step.test}(m.slice({step.source}, {step.source + step.size}){bounds}):",
        f"\treturn {_string(f'{step.code} {step.message}')}",
    ]


def _map_loops(step: Map, program: Program) -> list[str]:
    counts = {"p": step.planes, "r": step.rows, "c": step.columns}

    def element(view: View) -> str:
        strides = zip(counts, (view.plane, view.row, view.column), strict=True)
        terms = [i if n == 1 else f"{n} * {i}" for i, n in strides if n and counts[i] > 1]
        if view.constant and not terms:
            return _number(float(program.constants[view.start]))
        place = " + ".join([str(view.start)] * bool(view.start or not terms) + terms)
        return f"{'_k' if view.constant else 'm'}[{place}]"

    value = _FUNCTIONS[step.function].format(*map(element, step.operands))
    heads = [f"for {index}: int in {count}:" for index, count in counts.items() if count > 1]
    lines = [*heads, f"{element(step.target)} = {value}"]
    return ["\t" * depth + line for depth, line in enumerate(lines)]


def _gather(step: Gather) -> list[str]:
    source, places = ("_k" if view.constant else "m" for view in (step.source, step.places))
    place = f"{step.source.start} + int({places}[{step.places.start} + c])"
    return [f"for c: int in {step.size}:", f"\tm[{step.target} + c] = {source}[{place}]"]


def _product(step: Product) -> list[str]:
    source, matrix = step.source, step.matrix
    window = (source.start, source.rows, source.row_offsets, source.depth, source.depth_offsets)
    arguments = (
        *(step.batch, *window, step.source_step),
        *(matrix.start, matrix.plane, matrix.row),
        *(step.columns, step.target, padded(step.columns)),
    )
    return [_call("product", "", [*map(str, arguments)])]
