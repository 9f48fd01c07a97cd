"""Compiling many policies into one process of a language's real tools."""

import contextlib

import pytest

from bridge.compiler import toolchains
from bridge.compiler.c_compilers import find_compiler
from bridge.compiler.compiled_policy import CompiledPolicy
from bridge.compiler.driver import Driver
from bridge.compiler.languages import CPP, CSHARP, GDSCRIPT, C
from bridge.compiler.processes import MissingToolError
from tests.support.tools import missing

LANGUAGES = [
    pytest.param(GDSCRIPT, id="gdscript", marks=pytest.mark.godot),
    pytest.param(CSHARP, id="csharp", marks=pytest.mark.dotnet),
    pytest.param(C, id="c", marks=pytest.mark.cpp),
    pytest.param(CPP, id="cpp", marks=pytest.mark.cpp),
]
_FINDERS = {
    GDSCRIPT: toolchains.find_godot,
    CSHARP: toolchains.find_dotnet,
    C: lambda: find_compiler("c")[-1],
    CPP: lambda: find_compiler("cpp")[-1],
}


def require_tools(language):
    try:
        return _FINDERS[language]()
    except MissingToolError as error:
        missing(str(error))


@contextlib.contextmanager
def running(language, units):
    """A policy for each of `units`, by the same name; and the driver that they share."""
    require_tools(language)
    with contextlib.closing(Driver(language, [*map(language.print, units.values())])) as driver:
        compiled = {
            name: CompiledPolicy(unit.spec, unit.revision, driver, index)
            for index, (name, unit) in enumerate(units.items())
        }
        yield compiled, driver
