"""Finding a C or C++ compiler, and building a program with it."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from bridge.compiler.processes import MissingToolError, build, find_tool, output_of

Dialect = Literal["c", "cpp"]


class _Tools(NamedTuple):
    variable: str
    names: tuple[str, ...]
    gnu_options: tuple[str, ...]
    msvc_options: tuple[str, ...]


_TOOLS: dict[Dialect, _Tools] = {
    "c": _Tools("CC", ("gcc", "clang", "cc"), ("-std=c99",), ()),
    "cpp": _Tools("CXX", ("g++", "clang++", "c++"), ("-std=c++17",), ("/std:c++17", "/EHsc")),
}
_MSVC_NAMES = ("cl", "clang-cl")
_VSWHERE_QUERY = ("-latest", "-products", "*", "-utf8", "-find", "VC/Auxiliary/Build/vcvars64.bat")


def find_compiler(dialect: Dialect) -> list[str]:
    """The start of a command line that runs it."""
    variable, names, *_ = _TOOLS[dialect]
    wanted = f"{names[0]}, {names[1]} or MSVC"
    try:
        compiler = find_tool(wanted, variable, *names, *_MSVC_NAMES * (os.name == "nt"))
    except MissingToolError:
        if os.environ.get(variable) or not (setup := _visual_studio_setup()):
            raise
        # Outside its own prompt, MSVC is not on the PATH and does not know where its headers are.
        return [os.environ.get("COMSPEC", "cmd"), "/d", "/c", "call", setup, "&&", "cl"]
    # macOS has stubs of these names until its tools are installed.
    if not _is_msvc(compiler) and not output_of([compiler, "--version"]):
        raise MissingToolError(
            f"{compiler} is no working {wanted}. Point the variable {variable} at one."
        )
    return [compiler]


def build_program(dialect: Dialect, folder: Path, options: Sequence[str] = ()) -> list[str]:
    """Build `driver.c` or `driver.cpp` in `folder`, and return the command that runs it."""
    compiler, tools, source = find_compiler(dialect), _TOOLS[dialect], f"driver.{dialect}"
    if _is_msvc(compiler[-1]):
        arguments = ["/nologo", "/O2", *tools.msvc_options, source, *options, "/Fedriver.exe"]
    else:
        arguments = ["-O2", *tools.gnu_options, source, *options, "-o", "driver.exe"]
    build([*compiler, *arguments], folder)
    return [str(folder / "driver.exe")]


def _is_msvc(compiler: str) -> bool:
    return bool(re.fullmatch(r"(clang-)?cl(-\d+)?(\.exe)?", Path(compiler).name.lower()))


def _visual_studio_setup() -> str | None:
    """The script that prepares a prompt for the newest Visual Studio, if there is one."""
    programs = os.environ.get("PROGRAMFILES(X86)")
    installer = programs and Path(programs, "Microsoft Visual Studio", "Installer")
    vswhere = installer and shutil.which("vswhere", path=installer)
    found = output_of([vswhere, *_VSWHERE_QUERY]).splitlines() if vswhere else []
    return found[0] if found else None
