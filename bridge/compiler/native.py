"""A GDExtension of the compiled C, which a GDScript policy uses wherever Godot loads it."""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bridge.compiler import printing
from bridge.compiler.c import print_c
from bridge.compiler.gdscript import build_gdscript, native_class
from bridge.compiler.native_platforms import (
    PLATFORMS,
    Platform,
    build_library,
    host_platform,
    platforms_named,
)
from bridge.compiler.unit import Unit, common_slots
from bridge.errors import BridgeError
from bridge.files import write_atomically

_ENTRY_SYMBOL = "policy_bridge_initialize"
_OUR_LIBRARY = re.compile(r"libpolicybridge_[0-9a-f]{16}\.[\w.]+")


@dataclass(frozen=True)
class Extension:
    """The files that lie beside the script `script`.

    Attributes:
        libraries: Those just built. Others of the same class that are on the disk stay in use.
    """

    script: Path
    native_class: str
    libraries: Mapping[Platform, bytes]

    @property
    def path(self) -> Path:
        return self.script.with_suffix(".gdextension")

    @property
    def runs_here(self) -> bool:
        return host_platform() in self.libraries

    def library_path(self, platform: Platform) -> Path:
        return self.script.with_suffix(".native") / _file_name(self.native_class, platform)

    def files(self) -> dict[Path, bytes]:
        """What to write: the .gdextension file and the new libraries."""
        lines = [
            f"{platform.tags} = {_quoted(path.relative_to(self.script.parent).as_posix())}"
            for platform, path in self.library_paths().items()
        ]
        text = printing.fill("policy.gdextension.in", entry_symbol=_ENTRY_SYMBOL, libraries=lines)
        built = {self.library_path(platform): data for platform, data in self.libraries.items()}
        return {self.path: text.encode(), **built}

    def library_paths(self) -> dict[Platform, Path]:
        """Every library that the .gdextension file lists."""
        paths = {platform: self.library_path(platform) for platform in PLATFORMS}
        return {
            p: path for p, path in paths.items() if p in self.libraries or os.path.lexists(path)
        }

    def remove_stale_libraries(self) -> None:
        current = self.library_paths().values()
        for path in self.script.with_suffix(".native").iterdir():
            if _OUR_LIBRARY.fullmatch(path.name) and path not in current:
                # Windows keeps a library that an editor has loaded. The next compile takes it.
                with contextlib.suppress(OSError):
                    path.unlink()

    def build_driver(self, folder: Path, sources: Sequence[str]) -> list[str]:
        """As `build_gdscript`, in a project that loads this extension."""
        install([self], folder)
        return build_gdscript(folder, sources)


def build_extension(unit: Unit, script: Path, platforms: Sequence[Platform]) -> Extension:
    """Build the libraries for the script that `unit` becomes. Nothing is written beside it yet."""
    program, name = unit.program, native_class(unit)
    inputs = [field.size for field in (*program.observations, *program.masks)]
    outputs = [field.size for field in program.actions]
    wrapper = printing.fill(
        "extension.c.in",
        **common_slots(unit),
        native_class=name,
        observations=len(program.observations),
        masks=len(program.masks),
        actions=len(program.actions),
        sizes=", ".join(map(str, [*inputs, program.state_size, *outputs, program.state_size])),
    )
    sources = {"extension.c": wrapper, "policy.c": print_c(replace(unit, stem="policy"))}
    libraries = _build_libraries("extension.c", sources | _shared_sources(), name, platforms)
    return Extension(script, name, libraries)


def provide_loops(folder: Path) -> Path:
    """The .gdextension file of a library for this machine that has only the loops over a crowd.

    It is built only if `folder` lacks an intact one from the same sources.
    """
    sources = _shared_sources()
    name = "PolicyBridge_" + hashlib.sha256("".join(sources.values()).encode()).hexdigest()[:16]
    (here,) = platforms_named([])
    extension = Extension(folder / "loops", name, {})
    paths, checksums = [extension.path, extension.library_path(here)], folder / "loops.sha256"
    # Loading a library that was cut short would crash the game.
    with contextlib.suppress(OSError):
        if checksums.read_bytes() == _checksums(paths):
            return extension.path
    folder.mkdir(parents=True, exist_ok=True)  # A read-only project is refused before the build.
    extension = replace(extension, libraries=_build_libraries("entry.c", sources, name, [here]))
    for path, data in extension.files().items():
        write_atomically(path, data)
    write_atomically(checksums, _checksums(paths))
    extension.remove_stale_libraries()
    return extension.path


def install(extensions: Sequence[Extension], project: Path) -> None:
    """Put `extensions` in a scratch project, and list them as Godot's editor would."""
    copies = [replace(e, script=project / f"native_{n}.gd") for n, e in enumerate(extensions)]
    files = {path: data for copy in copies for path, data in copy.files().items()}
    listed = "".join(f"res://{copy.path.name}\n" for copy in copies)
    for path, data in {**files, project / ".godot" / "extension_list.cfg": listed.encode()}.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)


def _shared_sources() -> dict[str, str]:
    names = ("entry.c", "agent_loops.c", "godot_interface.h")
    return {name: printing.fill(f"{name}.in", entry_symbol=_ENTRY_SYMBOL) for name in names}


def _build_libraries(
    main: str, sources: Mapping[str, str], class_name: str, platforms: Sequence[Platform]
) -> dict[Platform, bytes]:
    """`sources` are texts by file name, of which `main` includes the others."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            for name, text in sources.items():
                Path(folder, name).write_bytes(text.encode())
            source = Path(folder, main)
            return {p: build_library(source, p, _file_name(class_name, p)) for p in platforms}
    except OSError as error:
        raise BridgeError(
            f"the extension cannot be built in {tempfile.gettempdir()} ({error.strerror}). "
            "Make room there, or point the variable TMPDIR elsewhere."
        ) from None


def _checksums(paths: Sequence[Path]) -> bytes:
    lines = (f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in paths)
    return "".join(lines).encode()


def _file_name(class_name: str, platform: Platform) -> str:
    """Unique, since an export puts all libraries in one folder. Android needs the `lib`."""
    return f"lib{class_name.lower()}.{platform.tags}{platform.suffix}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
