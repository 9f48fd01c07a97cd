"""Building and running .NET programs out of tree, with no package source and no build server."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from bridge.compiler.toolchains import find_dotnet
from tests.support.builds import built_once
from tests.support.tools import missing, require_program

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "tests" / "dotnet"
_QUIET = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
    "DOTNET_NOLOGO": "1",
}
# A short build ends before recompiling its hot methods, or a heap for each core, can pay.
SHORT_RUN = {"DOTNET_TC_CallCounting": "0", "DOTNET_TieredPGO": "0", "DOTNET_gcServer": "0"}
_PATIENCE_SECONDS = 300
_sdk = functools.cache(find_dotnet)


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
    properties["CustomAfterMicrosoftCommonTargets"] = SOURCES / "NoGenerators.targets"
    run(
        *("build", project, "-c", "Release", "-v", "quiet", "-m:1", "--disable-build-servers"),
        *("--artifacts-path", folder, "--source", no_packages),
        *(f"-p:{name}={value}" for name, value in properties.items()),
        env=SHORT_RUN,
    )
    return assembly(folder, project.stem)


def assembly(folder, name):
    """Where `build` leaves a project's assembly."""
    return folder / "bin" / name / "release" / f"{name}.dll"


def program(folder, *arguments):
    """Build for .NET with the compiler alone, which is several times quicker than MSBuild."""
    _compile(folder, "Microsoft.NETCore.App.Ref", "*.dll", "-out:game.dll", *arguments)
    framework = {"name": "Microsoft.NETCore.App", "version": _sdk().runtime.name}
    settings = {"runtimeOptions": {"framework": framework}}
    (folder / "game.runtimeconfig.json").write_text(json.dumps(settings))
    return folder / "game.dll"


def mono_program(folder, *arguments):
    """Build as Unity does, for .NET Standard 2.1, and return the command for Mono."""
    command = [mono(), str(folder / "game.exe")]
    _compile(folder, "NETStandard.Library.Ref", "netstandard.dll", "-out:game.exe", *arguments)
    return command


def mono():
    return require_program("mono", variable="MONO")


def harness(base_temp):
    """The test program, with both libraries and the example beside it."""
    project = SOURCES / "Harness" / "Harness.csproj"
    # A game may compile our sources with overflow checks on.
    properties = {"PythonRuntime": python_runtime(), "CheckForOverflowUnderflow": "true"}
    folder = built_once(base_temp, "harness", functools.partial(build, project, **properties))
    return assembly(folder, project.stem)


def _compile(folder, pack, libraries, *arguments):
    """C# 9, with warnings as errors, against one of the SDK's packs of references."""
    dotnet()
    references = max(_sdk().runtime.parents[2].glob(f"packs/{pack}/*/ref/*"))
    run(
        *(_sdk().compiler, "-nologo", "-optimize", "-langversion:9", "-warn:8", "-warnaserror"),
        *(f"-r:{library}" for library in references.glob(libraries)),
        *arguments,
        cwd=folder,
        env=SHORT_RUN,
    )
