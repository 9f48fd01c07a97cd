"""Only readers know trainers."""

import ast
import re
from pathlib import Path

import pytest

import bridge

PACKAGE = Path(bridge.__file__).parent
# Each exporter's name, and the readers that may branch on it.
OWNERS = {
    r"godot.?rl": ("godot_rl",),
    r"cleanrl": ("godot_rl", "cleanrl"),
    r"rllib": ("godot_rl", "rllib", "schola"),
    r"sb3|stable.?baselines": ("godot_rl", "schola", "sb3"),
    r"schola": ("schola",),
    r"ml.?agents": ("ml_agents",),
    r"protomotions": ("protomotions",),
    r"rsl.?rl|isaac|mjlab|unitree": ("rsl_rl", "mjlab", "unitree"),
    r"mlgo": ("mlgo",),
    r"rl.?games": ("rl_games",),
    r"sample.?factory": ("sample_factory",),
    r"torchrl": ("torchrl",),
    r"skrl": ("skrl",),
    r"tianshou": ("tianshou",),
    r"playground": ("playground",),
}
# It sees no model file: it is handed a trainer's objects, and is the reader of those.
NOT_ON_THE_PATH = "exporting/"


def conditions(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
            yield node.test
        elif isinstance(node, ast.comprehension):
            yield from node.ifs
        elif isinstance(node, ast.match_case):
            yield from filter(None, (node.pattern, node.guard))
        elif isinstance(node, ast.Compare):
            yield node


def trespasses(source, module):
    """The conditions that name a trainer, or the Spec's `exporter`, outside their reader."""
    foreign = [
        name
        for name, owners in OWNERS.items()
        if not module.startswith(tuple(f"readers/{owner}" for owner in owners))
    ]
    pattern = re.compile(
        "|".join([*foreign, r"\.exporter (==|!=|in|not in) ", r"\.exporter\."]), re.I
    )
    return sorted({text for text in map(ast.unparse, conditions(source)) if pattern.search(text)})


def test_no_condition_names_a_trainer_outside_its_reader():
    found = {
        module: texts
        for path in PACKAGE.rglob("*.py")
        if not (module := path.relative_to(PACKAGE).as_posix()).startswith(NOT_ON_THE_PATH)
        and (texts := trespasses(path.read_text(encoding="utf-8"), module))
    }
    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        "if kind == 'Schola': pass",
        "x = 1 if is_ml_agents else 2",
        "match kind:\n case 'mlgo': pass",
        "x = [a for a in b if spec.exporter.startswith('x')]",
    ],
)
def test_the_check_sees_a_trespass(source):
    assert trespasses(source, "lowering/core.py")
    assert trespasses(source, "readers/rsl_rl.py")
