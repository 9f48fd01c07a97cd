"""The platforms that an extension can be built for, and building a library for one."""

import importlib.util
import os
import platform as host
import shutil
import struct
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bridge.compiler.processes import build, output_of
from bridge.errors import BridgeError, brief, listing, suggestion

_OPTIONS = (
    "-std=c99 -O2 -g0 -shared -ffreestanding -fno-math-errno -fno-stack-protector "
    "-fvisibility=hidden"
)
# A library that needs no C library loads on any version of its system. Android wants large pages.
_ELF = "-fPIC -nostdlib -s -Wl,-z,defs -Wl,-z,max-page-size=16384"
_SYSTEM_OPTIONS = {
    "linux": _ELF,
    "android": _ELF,
    "windows": "-nostdlib -s -Wl,--entry=_DllMainCRTStartup",
    # Its loader refuses a library that does not link libSystem. Signing needs room in the header.
    "macos": "-fPIC -nostdlib -lSystem -Wl,-headerpad_max_install_names",
}
_SUFFIXES = {"linux": ".so", "android": ".so", "windows": ".dll", "macos": ".dylib"}


@dataclass(frozen=True)
class Platform:
    """A system and a processor, by Godot's feature tags. macOS has both processors in one file.

    Attributes:
        targets: The same in zig's words.
    """

    system: str
    processor: str
    targets: tuple[str, ...]

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.system, self.processor)))

    @property
    def tags(self) -> str:
        return self.name.replace("-", ".")

    @property
    def suffix(self) -> str:
        return _SUFFIXES[self.system]


PLATFORMS = (
    Platform("linux", "x86_64", ("x86_64-linux-gnu",)),
    Platform("linux", "arm64", ("aarch64-linux-gnu",)),
    Platform("windows", "x86_64", ("x86_64-windows-gnu",)),
    Platform("windows", "arm64", ("aarch64-windows-gnu",)),
    Platform("macos", "", ("x86_64-macos.11.0", "aarch64-macos.11.0")),
    Platform("android", "arm64", ("aarch64-linux-android",)),
    Platform("android", "x86_64", ("x86_64-linux-android",)),
)


def host_platform() -> Platform | None:
    system = {"linux": "linux", "win32": "windows", "darwin": "macos"}.get(sys.platform)
    machine = host.machine().lower()
    processor = {"amd64": "x86_64", "aarch64": "arm64"}.get(machine, machine)
    fitting = (p for p in PLATFORMS if p.system == system and p.processor in (processor, ""))
    return next(fitting, None)


def platforms_named(flags: Iterable[str]) -> list[Platform]:
    """The platforms that the values of `--platform` stand for; without any, this machine's."""
    known = {
        **{platform.name: [platform] for platform in PLATFORMS},
        **{system: [p for p in PLATFORMS if p.system == system] for system in _SUFFIXES},
        "all": list(PLATFORMS),
    }
    if here := host_platform():
        known["host"] = [here]
    names = [name.strip().lower() for flag in flags for name in flag.split(",")] or ["host"]
    for name in names:
        if name not in known:
            raise BridgeError(
                f"--platform: expected one of {listing(known)}, got {brief(name)}."
                f"{suggestion(name, known)}"
            )
    return [platform for platform in PLATFORMS if any(platform in known[name] for name in names)]


def build_library(source: Path, platform: Platform, file_name: str) -> bytes:
    """`source` as a shared library that calls itself `file_name`."""
    options = [*_OPTIONS.split(), *_SYSTEM_OPTIONS[platform.system].split()]
    if platform.suffix == ".so":
        options.append(f"-Wl,-soname,{file_name}")
    elif platform.system == "macos":
        options.append(f"-Wl,-install_name,@rpath/{file_name}")
    slices = []
    for compiler in _compilers(platform):
        build([*compiler, *options, source.name, "-o", file_name], source.parent)
        slices.append((source.parent / file_name).read_bytes())
    return _universal(slices) if len(slices) > 1 else slices[0]


def _compilers(platform: Platform) -> list[list[str]]:
    """A command for each slice of the library. zig comes first, unless CC names another."""
    is_host, chosen = platform == host_platform(), os.environ.get("CC")
    if importlib.util.find_spec("ziglang") and not (is_host and chosen):
        # zig's own `cc` would add checks for undefined behaviour, which need its runtime.
        zig = [sys.executable, "-m", "ziglang", "cc", "-fno-sanitize=undefined"]
        return [[*zig, "-target", target] for target in platform.targets]
    names = [chosen] if chosen else ["cc", "gcc", "clang"]
    # Until its tools are installed, macOS has stubs of these names that open a dialog.
    if sys.platform == "darwin" and not chosen and not output_of(["xcode-select", "-p"]):
        names = []
    if is_host and (found := next(filter(None, map(shutil.which, names)), None)):
        both = ["-arch", "x86_64", "-arch", "arm64"] * (platform.system == "macos")
        return [[str(Path(found).absolute()), *both]]
    if is_host and chosen:
        raise BridgeError(f"CC names {brief(chosen)}, which was not found. Unset it.")
    raise BridgeError(
        f"Building for {platform.name} needs {'gcc, clang or ' * is_host}the 'native' extra, which "
        'brings a C compiler. In a clone of policy-bridge, run: pip install ".[native]"',
        "missing_extra",
    )


def _universal(slices: Sequence[bytes]) -> bytes:
    """Mach-O files joined as `lipo` would: a big-endian table, then each from a new page."""
    page_bits = 14
    table, body, page = struct.pack(">II", 0xCAFEBABE, len(slices)), b"", 1 << page_bits
    for data in slices:
        body += bytes(-len(body) % page)
        processor = struct.unpack_from("<II", data, 4)
        table += struct.pack(">5I", *processor, page + len(body), len(data), page_bits)
        body += data
    return table.ljust(page, b"\0") + body
