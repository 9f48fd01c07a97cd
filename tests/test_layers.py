"""Imports point one way, and heavy libraries load only where they are used."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import bridge

PACKAGE = Path(bridge.__file__).parent
# A module imports only from itself and from earlier lines.
LAYERS = [
    "_version errors limits arrays",
    "assets extras files noise",
    "spec samples",
    "models checking",
    "normalizers",
    "readers lowering policy weights",
    "runtimes traces verifying wire",
    "local_policy client",
    "loading",
    "decoding server parity",
    "drift",
    "baking exporting hosting demo",
    "compiler install",
    "playing",
    "cli",
    "__main__",
]
RANK = {name: rank for rank, line in enumerate(LAYERS) for name in line.split()}
EXTRAS = {"torch", "stable_baselines3", "matplotlib", "ai_edge_litert", "pythonnet"}
RUNTIMES = {"onnx", "onnxruntime"}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, part, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "bridge":
                    yield part


def test_imports_point_one_way():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if own != "__init__":
            others = set(imported_parts(path)) - {own}
            wrong += [(path.name, own, other) for other in others if RANK[other] >= RANK[own]]
    assert not wrong


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import bridge; bridge.load, bridge.decode", EXTRAS),
        ("import bridge; bridge.connect", EXTRAS | RUNTIMES),
        ("from bridge.cli import main; main(['--help'])", EXTRAS | RUNTIMES | {"numpy", "zmq"}),
        (
            "from bridge.cli import main; main(['serve', '-h'])",
            EXTRAS | RUNTIMES | {"numpy", "zmq"},
        ),
    ],
)
def test_nothing_heavy_is_imported_early(code, unwanted):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    loaded = (
        subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    )
    assert "bridge" in loaded
    assert not unwanted & set(loaded)


def test_a_class_name_means_one_thing():
    names = Counter(
        node.name
        for path in PACKAGE.rglob("*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []
