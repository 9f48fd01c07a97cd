"""Dense layers and convolutions in GDScript.

A layer is cut into blocks of four by four, each of which is one native product of a Projection and
a Vector4. Its function is unrolled over the inputs, which saves the loop's own operations: half of
the time.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.compiler.printing import indented
from bridge.compiler.tensors.program import Activation, Dense, Function, Program, padded

# A deeper layer is summed in pieces, so that no function has thousands of variables.
_PIECE = 1024
_TERMS_PER_LINE = 6
_LONG_LITERAL = 2**18
# Variant types, as `var_to_bytes` writes them.
_PROJECTION, _ARRAY = 19, 28


@dataclass(frozen=True)
class _Kernel:
    """A function for one piece of a layer.

    Attributes:
        offsets: Where its inputs lie, counted from the lowest.
        adds: Whether it adds to the sums of earlier pieces.
        activation: What the last piece applies after the bias; None for the others.
    """

    offsets: tuple[int, ...]
    adds: bool
    activation: Activation | None


class Layers:
    """Collects the weights and the functions that the `Dense` steps of a program need."""

    def __init__(self, program: Program, functions: Mapping[Function, str]) -> None:
        self._program = program
        self._functions = functions
        self._kernels: dict[_Kernel, int] = {}
        self._weights: dict[str, int] = {}

    def calls(self, step: Dense) -> list[str]:
        weights, bias = self._program.layer(step)
        rows, offsets = self._program.offsets_of(step.source)
        lines = []
        for first in range(0, len(offsets), _PIECE):
            piece, matrix = offsets[first : first + _PIECE], weights[first : first + _PIECE]
            is_last = first + _PIECE >= len(offsets)
            activation = step.activation if is_last else None
            kernel = _Kernel(tuple((piece - piece.min()).tolist()), first > 0, activation)
            function = self._kernels.setdefault(kernel, len(self._kernels))
            blocks = _blocks(np.vstack([matrix, bias]) if is_last else matrix)
            layer = self._weights.setdefault(blocks, len(self._weights))
            source, target = str(step.source.start + piece.min()), str(step.target)
            if len(rows) > 1:
                source += f" + _offsets[{step.source.row_offsets} + r]"
                target += f" + {padded(step.columns)} * r"
            lines.append(f"_dense_{function}(_layer_{layer}, m, {source}, {target})")
        return [f"for r: int in {len(rows)}:", *indented(lines, "\t")] if len(rows) > 1 else lines

    def constants(self) -> list[str]:
        return [
            f"static var _layer_{index}: Array[Array] = {blocks}"
            for blocks, index in self._weights.items()
        ]

    def functions(self) -> list[str]:
        return [
            line
            for kernel, index in self._kernels.items()
            for line in (
                "",
                "",
                f"static func _dense_{index}(",
                "\tlayer: Array[Array], m: PackedFloat32Array, source: int, target: int",
                ") -> void:",
                *indented(self._body(kernel), "\t"),
            )
        ]

    def _body(self, kernel: _Kernel) -> list[str]:
        span = max(kernel.offsets) + 1
        # An index into a slice is one operation and not two, but the slice must be copied.
        if span <= 64 * len(kernel.offsets):
            lines = [f"var x: PackedFloat32Array = m.slice(source, source + {span})"]
            inputs = [f"x[{offset}]" for offset in kernel.offsets]
        else:
            lines, inputs = [], [f"m[source + {offset}]" for offset in kernel.offsets]
        inputs += ["1.0"] * (kernel.activation is not None)  # It meets the row of biases.
        inputs += ["0.0"] * (-len(inputs) % 4)
        blocks = range(len(inputs) // 4)
        lines += [
            f"var x{block}: Vector4 = Vector4({', '.join(inputs[4 * block : 4 * block + 4])})"
            for block in blocks
        ]
        places = ["m[target]", *(f"m[target + {lane}]" for lane in (1, 2, 3))]
        terms = [f"Vector4({', '.join(places)})"] * kernel.adds
        terms += [f"w[{block}] * x{block}" for block in blocks]
        first, *rest = (
            " + ".join(terms[start : start + _TERMS_PER_LINE])
            for start in range(0, len(terms), _TERMS_PER_LINE)
        )
        finish = self._functions[kernel.activation or "copy"].format
        return [
            *lines,
            "for w: Array[Projection] in layer:",
            f"\tvar y: Vector4 = {first}",
            *(f"\ty = y + {line}" for line in rest),
            *(f"\t{p} = {finish(f'y.{lane}')}" for p, lane in zip(places, "xyzw", strict=True)),
            "\ttarget += 4",
        ]


def base64_literal(data: bytes) -> str:
    """An expression that gives `data` as base64 text."""
    text = base64.b64encode(data)
    if len(data) < _LONG_LITERAL:
        return f'"{text.decode()}"'
    # Godot's time to load a script goes by its characters, so two letters share one. Each pair is
    # a code point from 0x2B2B to 0x7A7A, where nothing needs an escape.
    return f'"{text.decode("utf-16-le")}".to_utf16_buffer().get_string_from_ascii()'


def _blocks(matrix: Array) -> str:
    """A matrix of inputs by outputs, encoded so that one native call makes all its Projections."""
    matrix = np.pad(matrix, [(0, -size % 4) for size in matrix.shape]).astype("<f4")
    # For each four outputs, a row of blocks; a block's columns belong to its four inputs.
    rows = matrix.reshape(len(matrix), -1, 4).transpose(1, 0, 2)
    blocks = rows.reshape(-1, 16).view("<u4")
    tagged = np.pad(blocks, [(0, 0), (1, 0)], constant_values=_PROJECTION)
    data = np.array([_ARRAY, len(blocks)], "<u4").tobytes() + tagged.tobytes()
    return f"_blocks({len(matrix) // 4}, {base64_literal(data)})"
