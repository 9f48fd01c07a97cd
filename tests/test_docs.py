"""The manual's links lead somewhere, and it names what the product has."""

import ast
import re
import shutil
from pathlib import Path

import pytest

import bridge

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted(
    page
    for pattern in ("*.md", "docs/**/*.md", "sample_models/*.md", "tests/*.md", "tests/*/*.md")
    for page in ROOT.glob(pattern)
)
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return CODE_BLOCK.sub("", text_of(page))


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    readme = text_of(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_every_public_function_is_in_the_manual():
    manual = "".join(map(text_of, ROOT.glob("docs/*.md")))
    functions = [name for name in bridge.__all__ if name.islower() and not name.startswith("_")]
    assert [name for name in functions if f"bridge.{name}" not in manual] == []


def commands_in(help_text):
    return dict(re.findall(r"^  (\w+) +(.+)", help_text.partition("Commands:")[2], re.MULTILINE))


def test_the_help_gives_each_command_a_whole_sentence_and_the_manual_a_row(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    commands = commands_in(cli("--help").out) | commands_in(cli("install", "--help").out)
    assert {"serve", "godot"} <= commands.keys()
    assert [name for name, summary in commands.items() if summary.endswith("...")] == []
    usages = " ".join(re.findall(r"^\| (`.+?) \|", text_of(ROOT / "docs/cli.md"), re.MULTILINE))
    assert [name for name in commands if not re.search(rf"\b{name}\b", usages)] == []


def test_every_error_code_is_in_the_manual():
    codes = {
        node.args[1].value
        for path in ROOT.glob("bridge/**/*.py")
        for node in ast.walk(ast.parse(text_of(path)))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) == "BridgeError"
        and len(node.args) == 2
        and isinstance(node.args[1], ast.Constant)
    }
    assert "stale_state" in codes
    manual = text_of(ROOT / "docs/python.md") + text_of(ROOT / "docs/protocol.md")
    assert [code for code in codes if f"`{code}`" not in manual] == []


def test_the_promised_members_exist():
    policy = bridge.load(ROOT / "sample_models/discrete.onnx")
    examples = {
        "Policy": policy,
        "Agent": policy.agent(),
        "Step": policy.step([[0, 0, 0, 0]]),
        "Spec": policy.spec,
        "BridgeError": bridge.BridgeError("refused"),
    }
    page = text_of(ROOT / "docs/python.md")
    for kind, example in examples.items():
        (row,) = re.findall(rf"^\| `{kind}` \|(.+)", page, re.MULTILINE)
        members = set(re.findall(r"`(\w+)`", row)) - {"load"}
        assert isinstance(example, getattr(bridge, kind))
        assert members <= set(dir(example))


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/exporters/robots.md"])
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    # Copies, since a link needs a privilege on Windows.
    for folder in ("sample_models", "tests/corpus"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    examples = [code for kind, code in CODE_BLOCK.findall(text_of(ROOT / page)) if kind == "python"]
    assert examples
    for code in examples:
        exec(compile(code, page, "exec"), {})


def test_each_fault_that_users_meet_has_its_tests():
    _, _, table = text_of(ROOT / "tests/README.md").partition("| Fault | Tests |")
    sources = "".join(text_of(f) for kind in ("py", "cs") for f in ROOT.glob(f"tests/**/*.{kind}"))
    named = re.findall(r"`(\w+)`", table)
    assert named
    assert [name for name in named if f" {name}(" not in sources] == []
