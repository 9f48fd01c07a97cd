"""Finding each language's real tools, and building compiled policies into a small driver.

A driver reads `INDEX ROWS SEED` from its input, steps policy INDEX on the rows of `request.bin`
(observations, masks, state) as one crowd, writes `reply.bin` (actions, state), and prints `@done`
or `@refused CODE MESSAGE`. Both files hold float32 numbers, and a seed of -1 is none.
"""

import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bridge.compiler.c_compilers import build_program
from bridge.compiler.printing import fill
from bridge.compiler.processes import MissingToolError, build, find_tool, output_of
from bridge.compiler.record import read_record
from bridge.errors import BridgeError

_OLDEST_GODOT = (4, 4)  # for the driver's way of reading its input
_OLDEST_DOTNET = 6
_ASSEMBLIES = ("Private.CoreLib", "Runtime", "Console", "Memory", "Numerics.Vectors")


def find_godot() -> str:
    wanted = "Godot 4.4 or later"
    godot = find_tool(wanted, "GODOT", "godot", "godot4")
    version = re.search(r"^(\d+)\.(\d+)", output_of([godot, "--version"]), re.MULTILINE)
    if not version or (int(version[1]), int(version[2])) < _OLDEST_GODOT:
        raise MissingToolError(f"{godot} is not {wanted}. Point the variable GODOT at one that is.")
    return godot


@dataclass(frozen=True)
class DotNet:
    """The newest SDK and runtime. Calling the compiler itself skips MSBuild's slow start."""

    host: str
    compiler: Path
    runtime: Path


def find_dotnet() -> DotNet:
    root = os.environ.get("DOTNET_ROOT")
    host = (root and shutil.which("dotnet", path=root)) or shutil.which("dotnet")
    sdk = host and _newest(output_of([host, "--list-sdks"]), "")
    runtime = host and _newest(output_of([host, "--list-runtimes"]), "Microsoft.NETCore.App ")
    if not (host and sdk and runtime):
        raise MissingToolError(
            "the .NET SDK, 6 or later, was not found. "
            "Put dotnet on the PATH, or set the variable DOTNET_ROOT."
        )
    return DotNet(str(Path(host).absolute()), sdk / "Roslyn" / "bincore" / "csc.dll", runtime)


def godot_program(folder: Path, settings: str = "") -> list[str]:
    """Make `folder` a project, and return the command that runs its `driver.gd`."""
    godot = find_godot()
    _write(folder / "project.godot", fill("project.godot.in") + settings)
    return [godot, "--headless", "--path", str(folder), "--script", "driver.gd"]


def dotnet_program(folder: Path) -> list[str]:
    """Build the C# files in `folder`, and return the command that runs them."""
    dotnet = find_dotnet()
    references = [f"-r:{dotnet.runtime / f'System.{name}.dll'}" for name in _ASSEMBLIES]
    options = ["-nologo", "-optimize", "-nullable:enable", "-out:driver.dll", *references]
    # Unlike MSBuild, the compiler defines no symbols of its own.
    if int(dotnet.runtime.name.split(".")[0]) >= 8:
        options.append("-define:NET8_0_OR_GREATER")
    build([dotnet.host, str(dotnet.compiler), *options, "*.cs"], folder)
    settings = {
        "framework": {"name": "Microsoft.NETCore.App", "version": dotnet.runtime.name},
        "configProperties": {"System.Globalization.Invariant": True},
    }
    _write(folder / "driver.runtimeconfig.json", json.dumps({"runtimeOptions": settings}))
    return [dotnet.host, str(folder / "driver.dll")]


def build_cpp(folder: Path, sources: Sequence[str]) -> list[str]:
    """Each builder writes the sources and a driver into `folder`, and returns how to run it."""
    includes = [f'#include "{file}"' for file in write_sources(folder, sources, ".hpp")]
    policies = [f"serve<::{class_in(source)}>," for source in sources]
    _write(folder / "driver.cpp", fill("driver.cpp.in", includes=includes, policies=policies))
    return build_program("cpp", folder)


def build_c(folder: Path, sources: Sequence[str]) -> list[str]:
    write_c_driver(folder, sources)
    return build_program("c", folder)


def write_c_driver(folder: Path, sources: Sequence[str]) -> None:
    files, policies = write_sources(folder, sources, ".c"), []
    for file, source in zip(files, sources, strict=True):
        name = _found(r"^POLICY_BRIDGE_API size_t (\w+)_workspace_size", source)
        spec = read_record(source, Path(file)).spec
        sizes = (
            sum(observation.space.size for observation in spec.observations),
            sum(spec.mask_sizes.values()),
            spec.state_size,
            sum(action.space.size for action in spec.actions),
        )
        functions = f"{name}_workspace_size, {name}_step, {name}_error_code"
        policies.append(f"{{{functions}, {', '.join(map(str, sizes))}}},")
    includes = [f'#include "{file}"' for file in files]
    _write(folder / "driver.c", fill("c/driver.c.in", includes=includes, policies=policies))


def _newest(listed: str, prefix: str) -> Path | None:
    """The folder of the last version that `dotnet` lists, if that is recent enough."""
    found = re.findall(rf"^{prefix}((\d+)\.\S+) \[(.*)\]", listed, re.MULTILINE)
    if not found or int(found[-1][1]) < _OLDEST_DOTNET:
        return None
    version, _, folder = found[-1]
    return Path(folder, version)


def class_in(source: str) -> str:
    return _found(r"^(?:public sealed )?class (\w+)", source)


def _found(name_pattern: str, source: str) -> str:
    found = re.search(name_pattern, source, re.MULTILINE)
    if not found:
        raise BridgeError("expected the compiled policy's name in it, got none. Compile it again.")
    return found[1]


def write_sources(folder: Path, sources: Sequence[str], suffix: str) -> list[str]:
    files = [f"policy_{index}{suffix}" for index in range(len(sources))]
    for file, source in zip(files, sources, strict=True):
        _write(folder / file, source)
    return files


def _write(path: Path, text: str) -> None:
    path.write_bytes(text.encode())
