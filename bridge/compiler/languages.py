"""The languages that a policy can be compiled to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bridge.compiler import toolchains
from bridge.compiler.c import print_c, print_c_header
from bridge.compiler.cpp import print_cpp
from bridge.compiler.csharp import build_csharp, print_csharp
from bridge.compiler.gdscript import build_gdscript, print_gdscript
from bridge.compiler.printing import pascal_case
from bridge.compiler.unit import Unit
from bridge.errors import BridgeError, brief, listing, suggestion


@dataclass(frozen=True)
class Language:
    """A printer, and the real tools that can run what it prints.

    Attributes:
        suffixes: The extensions that its files may have.
        file_name: The usual name for the compiled form of a model with a given stem.
        print_header: For a language that has a `.h` file beside the source.
    """

    name: str
    tools: str
    suffixes: tuple[str, ...]
    file_name: Callable[[str], str]
    print: Callable[[Unit], str]
    build: Callable[[Path, Sequence[str]], list[str]]
    print_header: Callable[[Unit], str] | None = None


GDSCRIPT = Language(
    "gdscript", "Godot", (".gd",), "{}.policy.gd".format, print_gdscript, build_gdscript
)
CSHARP = Language(
    "csharp",
    ".NET",
    (".cs",),
    lambda stem: f"{pascal_case(stem) or stem}Policy.cs",
    print_csharp,
    build_csharp,
)
C = Language(
    "c",
    "a C compiler",
    (".c",),
    "{}_policy.c".format,
    print_c,
    toolchains.build_c,
    print_c_header,
)
CPP = Language(
    "cpp",
    "a C++ compiler",
    (".hpp", ".h", ".hh", ".hxx", ".inl", ".cpp", ".cc", ".cxx"),
    "{}.policy.hpp".format,
    print_cpp,
    toolchains.build_cpp,
)
LANGUAGES = {language.name: language for language in (GDSCRIPT, CSHARP, C, CPP)}


def language_named(name: str) -> Language:
    if name.lower() not in LANGUAGES:
        raise BridgeError(
            f"--to: expected one of {listing(LANGUAGES)}, got {brief(name)}."
            f"{suggestion(name, LANGUAGES)}"
        )
    return LANGUAGES[name.lower()]


def language_of(path: Path) -> Language | None:
    """The language that a file's extension stands for, if any."""
    return next((each for each in LANGUAGES.values() if path.suffix.lower() in each.suffixes), None)
