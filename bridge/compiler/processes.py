"""Finding and running other people's programs."""

import errno
import os
import re
import shutil
import subprocess
from pathlib import Path

from bridge.errors import BridgeError

_BUILD_SECONDS = 900
_FULL_DISK = re.compile(r"No space left|not enough space|quota exceeded", re.IGNORECASE)


class MissingToolError(BridgeError):
    """A language's tools are not on this machine."""


def find_tool(wanted: str, variable: str, *names: str) -> str:
    """The program that `variable` names, or else the first of `names` on the PATH."""
    chosen = os.environ.get(variable)
    for name in [chosen] if chosen else names:
        if found := shutil.which(name):
            return str(Path(found).absolute())
    where = f"at {chosen}" if chosen else "on the PATH"
    raise MissingToolError(f"{wanted} was not found {where}. Set the variable {variable} to it.")


def output_of(command: list[str]) -> str:
    """What `command` prints, or nothing if it fails."""
    try:
        done = _run(command, None)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout


def build(command: list[str], folder: Path) -> None:
    """Run a compiler in `folder`.

    Raises:
        OSError: The disk is full.
        BridgeError: It failed in another way.
    """
    try:
        done = _run(command, folder)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BridgeError(f"{command[0]} could not build the generated code: {error}") from None
    if done.returncode:
        raise_if_disk_is_full(done.stdout)
        lines = done.stdout.strip().splitlines()
        gist = next((line for line in lines if "error" in line), " ".join(lines[-3:]))
        raise BridgeError(f"{command[0]} could not build the generated code: {gist[:400]}")


def raise_if_disk_is_full(output: str) -> None:
    """Report a full disk as that, and not as a fault in the compiled policy."""
    if _FULL_DISK.search(output):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _run(command: list[str], folder: Path | None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=folder,
        # A compiler that is stopped leaves its own files, which then go with our folder.
        env={**os.environ, "TMPDIR": str(folder.absolute())} if folder else None,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=_BUILD_SECONDS,
        check=False,
    )
