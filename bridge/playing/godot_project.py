"""A scratch copy of a Godot project, imported and with our driver in it."""

import os
import shutil
import subprocess
from importlib import resources
from pathlib import Path

from bridge.errors import BridgeError

DRIVER = "policy_bridge_play.gd"
_IMPORT_SECONDS = 1800
_SETTINGS = f"""
[autoload]
PolicyBridgePlay="*res://{DRIVER}"

[debug]
file_logging/enable_file_logging.pc=false
gdscript/warnings/enable=false
"""


def prepare_copy(godot: str, project: Path, copy: Path) -> None:
    """Make `copy` ready to run. Importing writes many files, which `project` is thus spared."""
    try:
        shutil.copytree(
            project,
            copy,
            ignore=_unneeded,
            copy_function=_copy_writable,
            ignore_dangling_symlinks=True,
        )
    except OSError as error:
        raise BridgeError(f"{project} cannot be copied to {copy}: {error}"[:600]) from None
    # A copy of a read-only folder is read-only too.
    for folder, _, _ in os.walk(copy):
        Path(folder).chmod(0o700)
    try:
        subprocess.run(
            [godot, "--headless", "--path", str(copy), "--import"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_IMPORT_SECONDS,
            check=False,  # It may fail over a file that the scene does not use.
        )
    except subprocess.TimeoutExpired:
        raise BridgeError(
            f"{project}: Godot did not finish importing it in {_IMPORT_SECONDS // 60} minutes. "
            "Open it in the editor once."
        ) from None
    (copy / DRIVER).write_bytes((resources.files(__package__) / "driver.gd").read_bytes())
    with (copy / "override.cfg").open("a", encoding="utf-8") as settings:
        settings.write(_SETTINGS)


def models_in(project: Path) -> list[Path]:
    found = []
    for folder, folders, files in os.walk(project):
        folders[:] = [name for name in folders if name not in _unneeded(folder, folders)]
        found += [Path(folder, name) for name in files if name.endswith((".onnx", ".tflite"))]
    return sorted(found)


def _unneeded(folder: str, names: list[str]) -> list[str]:
    """Hidden folders such as .git, apart from Godot's own cache, and Python environments."""
    return [
        name
        for name in names
        if (name.startswith(".") and name != ".godot" and Path(folder, name).is_dir())
        or os.path.exists(Path(folder, name, "pyvenv.cfg"))  # noqa: PTH110 - it never raises
    ]


def _copy_writable(source: str, target: str) -> None:
    """Never a link, through which the game could write into the project."""
    copy = Path(shutil.copy2(source, target))
    copy.chmod(copy.stat().st_mode | 0o600)
