"""The copier that every installer shares. It never overwrites a user's changes in silence.

A manifest in the destination holds the hash of each file as it was installed, which is how an
upgrade tells our old files from the user's edits.
"""

import hashlib
import itertools
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bridge._version import __version__
from bridge.errors import BridgeError, listing
from bridge.files import parse_json, read_text, reading, write_atomically

MANIFEST = ".policy-bridge-manifest.json"
# Godot neither imports nor exports a folder whose name begins with a dot.
_LOCAL_FOLDER = ".policy_bridge"
_BUILD_FOLDERS = frozenset({"__pycache__", ".godot", "bin", "build", "obj"})


@dataclass
class Installed:
    """What an installation did. File names are relative to `destination`.

    Attributes:
        kept: Files with the user's changes, left as they are.
        backups: Where `force` put the user's version of each file that it replaced.
        next_steps: What the user still has to do in the engine.
    """

    destination: Path
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    backups: list[str] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)


def files_under(folder: Path, prefix: str = "") -> dict[str, bytes]:
    """The contents of the files below `folder` by `prefix` plus path, less any build output."""
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return {
        prefix + path.as_posix(): (folder / path).read_bytes()
        for path in paths
        if _BUILD_FOLDERS.isdisjoint(path.parts[:-1])
    }


def copy_files(files: Mapping[str, bytes], destination: Path, *, force: bool = False) -> Installed:
    """Bring `destination` up to date with `files`, and remove our files of earlier releases.

    Raises:
        BridgeError: Before anything is written, if a file has both the user's changes and ours.
            With `force` it is replaced, and the user's version is saved beside it.
    """
    before = _read_manifest(destination)
    wanted = {name: _digest(content) for name, content in files.items()}
    present = {name: _digest_of_file(destination / name) for name in {**before, **wanted}}
    edited = [
        name
        for name, digest in present.items()
        if digest not in (None, before.get(name), wanted.get(name))
    ]
    conflicts = [name for name in edited if name in wanted and wanted[name] != before.get(name)]
    if conflicts and not force:
        raise BridgeError(
            f"{destination}: installing would overwrite your changes to {listing(conflicts)}, so "
            "nothing was written. Pass --force to replace them and keep your versions as *.orig."
        )
    result = Installed(destination)
    for name, digest in present.items():
        if name in edited and not (force and name in wanted):
            result.kept.append(name)
        elif name in wanted and digest != wanted[name]:
            if name in edited:
                result.backups.append(_back_up(destination, name))
            write_atomically(destination / name, files[name])
            result.written.append(name)
        elif name not in wanted and digest is not None:
            _remove(destination / name)
            result.removed.append(name)
    manifest = {"version": __version__, "files": wanted}
    write_atomically(destination / MANIFEST, json.dumps(manifest, indent=2) + "\n")
    return result


def record_interpreter(project: Path) -> None:
    """Tell an engine where this Python is: an editor started from an icon has no PATH to it."""
    folder = project / _LOCAL_FOLDER
    write_atomically(folder / ".gitignore", "# These settings hold for one machine.\n*\n")
    settings = json.dumps({"python": sys.executable}, ensure_ascii=False)
    write_atomically(folder / "settings.json", settings + "\n")


def _digest(content: bytes) -> str:
    # Git may have converted the line ends, which is not the user's edit.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _digest_of_file(path: Path) -> str | None:
    with reading(path):
        return _digest(path.read_bytes()) if path.exists() else None


def _read_manifest(destination: Path) -> dict[str, str]:
    """The last installation's hashes. Without them, any file that differs counts as the user's."""
    path = destination / MANIFEST
    try:
        hashes = parse_json(read_text(path), str(path))["files"]
        root = destination.resolve()
        # The manifest came with the project, so it may not point at files elsewhere.
        return {
            name: digest
            for name, digest in hashes.items()
            if root in (root / name).resolve().parents
        }
    except (BridgeError, AttributeError, KeyError, TypeError, ValueError):
        return {}


def _back_up(destination: Path, name: str) -> str:
    names = (f"{name}{f'.{count}' if count else ''}.orig" for count in itertools.count())
    backup = next(free for free in names if not (destination / free).exists())
    write_atomically(destination / backup, (destination / name).read_bytes())
    return backup


def _remove(path: Path) -> None:
    try:
        path.unlink()
    except OSError as error:
        raise BridgeError(f"{path}: cannot be removed ({error.strerror}). Delete it.") from None
