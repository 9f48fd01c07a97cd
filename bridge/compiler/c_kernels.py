"""The C kernels: one text for vectors of any width, printed once for each instruction set."""

import functools
import hashlib
import re
from dataclasses import dataclass

from bridge.compiler.printing import fill, indented, template
from bridge.compiler.tensors.program import PANEL


@dataclass(frozen=True)
class _InstructionSet:
    """`templates/c/NAME.c.in` has its operations.

    Attributes:
        macro: Defined where it can be built.
        features: What the compiler must be told that it may use, beyond the file's own target.
        tiles: For a width in panels, the heights in rows whose sums fit in the registers. A width
            that has only a height of 1 is for a single row, which needs many sums to hide the
            latency of each.
    """

    name: str
    macro: str
    features: str
    lanes: int
    tiles: dict[int, tuple[int, ...]]


_INSTRUCTION_SETS = (
    _InstructionSet("sse2", "PB_SSE2", "", 4, {2: (1,), 1: (2, 1)}),
    _InstructionSet("avx2", "PB_AVX", "avx2,fma", 8, {4: (1,), 2: (1,), 1: (6, 4, 2, 1)}),
    _InstructionSet(
        "avx512", "PB_AVX", "avx512f", 16, {8: (1,), 4: (6, 4, 2, 1), 2: (8, 4, 1), 1: (8, 4, 1)}
    ),
    _InstructionSet("neon", "PB_NEON", "", 4, {4: (1,), 1: (6, 4, 2, 1)}),
    _InstructionSet("plain", "PB_PLAIN", "", 1, {1: (1,)}),
)


@functools.cache
def kernels() -> tuple[str, str]:
    """Their text, and their namespace in C++, whose name changes with the text."""
    parts = [
        fill("c/scalar.c.in", panel=PANEL),
        *map(_vector_kernels, _INSTRUCTION_SETS),
        template("c/crowd.c.in"),
    ]
    platform, code = template("c/platform.h.in").rstrip(), "\n".join(parts).rstrip()
    digest = hashlib.sha256((platform + code).encode()).hexdigest()[:8]
    text = fill("c/kernels.c.in", digest=digest, platform=platform, kernels=code)
    return text.rstrip(), f"policy_bridge_{digest}"


def _vector_kernels(target: _InstructionSet) -> str:
    tiles = [
        line
        for panels, heights in target.tiles.items()
        for rows in heights
        for line in _tile(rows, panels, PANEL // target.lanes)
    ]
    code = template(f"c/{target.name}.c.in") + fill("c/vector.c.in", tiles=tiles + _choices(target))
    code = re.sub(r"\bv_", f"pb_{target.name}_", code)
    attribute = f' PB_TARGET("{target.features}")' if target.features else ""
    macros = {
        "WIDTH": target.lanes,
        "INLINE": f"PB_INLINE{attribute}",
        "FUNCTION": f"PB_FUNCTION{attribute}",
    }
    lines = [
        f"#ifdef {target.macro}",
        *(f"#define V_{name} {value}" for name, value in macros.items()),
        code.rstrip(),
        *(f"#undef V_{name}" for name in macros),
        "#endif",
    ]
    return re.sub(r"\bV_", "PB_V_", "\n".join(lines)) + "\n"


def _tile(rows: int, panels: int, vectors_in_panel: int) -> list[str]:
    """Spelt out, since no compiler can be trusted to unroll it at -O2."""
    columns = range(panels * vectors_in_panel)

    def load(row: str, column: int) -> str:
        panel, vector = divmod(column, vectors_in_panel)
        return f"v_load({row} + {panel} * panel_step + {vector} * V_WIDTH)"

    def declare(values: dict[str, str]) -> str:
        return f"v_float {', '.join(f'{name} = {value}' for name, value in values.items())};"

    step = [
        "const ptrdiff_t k = *offset;",
        "const " + declare({f"w{c}": load("w", c) for c in columns}),
        *(
            f"{{ const v_float a = v_splat(x{r}[k]); "
            + "".join(f"s{r}_{c} = v_fma(a, w{c}, s{r}_{c}); " for c in columns)
            + "}"
            for r in range(rows)
        ),
    ]
    body = [
        "const ptrdiff_t depth_step = matrix->depth_step, panel_step = matrix->panel_step;",
        f"const float {', '.join(f'*const x{r} = x[{r}]' for r in range(rows))};",
        "const float *w = matrix->weights, *const bias = matrix->bias;",
        *(declare({f"s0_{c}": f"bias ? {load('bias', c)} : v_splat(0)"}) for c in columns),
        *(declare({f"s{r}_{c}": f"s0_{c}" for c in columns}) for r in range(1, rows)),
        "for (const int32_t *offset = matrix->offsets, *const end = offset + matrix->depth;;"
        " w += depth_step) {",
        *indented([*step, "if (++offset == end) break;"]),
        "}",
        *(
            " ".join(f"v_store(y[{r}] + {c} * V_WIDTH, s{r}_{c});" for c in columns)
            for r in range(rows)
        ),
    ]
    parameters = "const pb_matrix *matrix, const float *const *x, float *const *y"
    return [f"V_FUNCTION void v_tile_{rows}x{panels}({parameters}) {{", *indented(body), "}", ""]


def _choices(target: _InstructionSet) -> list[str]:
    """The functions that choose the largest tile for what is left, and call it."""
    widths = [
        f"if (left >= {panels}{' && rows == 1' * (heights == (1,))}) return {panels};"
        for panels, heights in target.tiles.items()
        if panels > 1
    ]
    shapes = [(rows, panels) for panels, heights in target.tiles.items() for rows in heights]
    heights = [f"if (panels == {p} && left >= {r}) return {r};" for r, p in shapes if r > 1]
    calls = [f"if (rows == {r} && panels == {p}) v_tile_{r}x{p}(matrix, x, y);" for r, p in shapes]
    return [
        "V_INLINE ptrdiff_t v_tile_panels(ptrdiff_t rows, ptrdiff_t left) {",
        *indented([*(widths or ["(void)rows, (void)left;"]), "return 1;"]),
        "}",
        "",
        "V_INLINE ptrdiff_t v_tile_rows(ptrdiff_t left, ptrdiff_t panels) {",
        *indented([*(heights or ["(void)left, (void)panels;"]), "return 1;"]),
        "}",
        "",
        "V_INLINE void v_tile(ptrdiff_t rows, ptrdiff_t panels, const pb_matrix *matrix,"
        " const float *const *x, float *const *y) {",
        *indented(calls),
        "}",
    ]
