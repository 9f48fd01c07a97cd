"""Building and running .NET programs out of tree, with no package source and no build server."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from bridge.compiler.toolchains import find_dotnet
from tests.support.tools import missing, require_program

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "tests" / "dotnet"
_QUIET = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
    "DOTNET_NOLOGO": "1",
}
_PATIENCE_SECONDS = 300


def dotnet():
    """The `dotnet` program, from DOTNET_ROOT or the PATH."""
    root = os.environ.get("DOTNET_ROOT")
    return (root and shutil.which("dotnet", path=root)) or require_program("dotnet")


def python_runtime():
    """The Python.Runtime.dll of pip's pythonnet."""
    try:
        import pythonnet
    except ImportError:
        missing("pythonnet is not installed")
    return Path(pythonnet.__file__).parent / "runtime" / "Python.Runtime.dll"


def run(*arguments, code=0, env=None, **options):
    """Run `dotnet`, which must exit with `code`."""
    done = subprocess.run(
        [dotnet(), *map(str, arguments)],
        env={**os.environ, **_QUIET, **(env or {})},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_PATIENCE_SECONDS,
        **options,
    )
    if done.returncode != code:
        pytest.fail(f"exit code {done.returncode}:\n{done.stdout}{done.stderr}", pytrace=False)
    return done


def build(project, folder, **properties):
    """Build a .csproj below `folder`, with warnings as errors, and return its assembly."""
    (no_packages := folder / "no-packages").mkdir(parents=True, exist_ok=True)
    properties = {"TreatWarningsAsErrors": "true", "RunAnalyzers": "false", **properties}
    run(
        *("build", project, "-c", "Release", "-v", "quiet", "-m:1", "--disable-build-servers"),
        *("--artifacts-path", folder, "--source", no_packages),
        *(f"-p:{name}={value}" for name, value in properties.items()),
        env={"DOTNET_TieredPGO": "0"},
    )
    return folder / "bin" / project.stem / "release" / f"{project.stem}.dll"


def mono_program(folder, *arguments):
    """Build as Unity does, as C# 9 for .NET Standard 2.1, and return the command for Mono."""
    mono, tools = require_program("mono", variable="MONO"), find_dotnet()
    standard = next(tools.runtime.parents[2].glob("packs/NETStandard.Library.Ref/*/ref/*"))
    run(
        *(tools.compiler, "-nologo", "-optimize", "-langversion:9", "-warnaserror"),
        *(f"-r:{standard / 'netstandard.dll'}", f"-out:{folder / 'game.exe'}", *arguments),
        cwd=folder,
    )
    return [mono, str(folder / "game.exe")]


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="policy-bridge-dotnet-", ignore_cleanup_errors=True)


@functools.cache
def harness():
    """The test program, with both libraries and the example beside it. Built once a process."""
    project = SOURCES / "Harness" / "Harness.csproj"
    # A game may compile our sources with overflow checks on.
    properties = {"PythonRuntime": python_runtime(), "CheckForOverflowUnderflow": "true"}
    return build(project, Path(_scratch().name), **properties)
