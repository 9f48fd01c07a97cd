"""Installing the Godot add-on, and recording which Python it should start."""

import json
import sys
from pathlib import Path

from bridge.assets import asset_path
from bridge.errors import BridgeError
from bridge.files import write_atomically
from bridge.install.files import Installed, copy_files, files_under

_ADD_ON = "addons/policy_bridge"
_PROJECT_FILE = "project.godot"
# Godot neither imports nor exports a folder whose name begins with a dot.
_LOCAL_FOLDER = ".policy_bridge"


def install_godot(project: Path, *, force: bool = False) -> Installed:
    """Copy the add-on into `project`, which is a project's folder or its project.godot."""
    root = project.parent if project.name.lower() == _PROJECT_FILE else project
    if not (root / _PROJECT_FILE).is_file():
        raise BridgeError(
            f"{project}: expected a Godot project, found no {_PROJECT_FILE} there. "
            "Name the folder that holds it."
        )
    source, destination = asset_path(f"engine_adapters/godot/{_ADD_ON}"), root / _ADD_ON
    if destination.resolve() == source.resolve():  # The demo, which holds the original.
        _record_interpreter(root)
        return Installed(destination)
    installed = copy_files(files_under(source), destination, force=force)
    _record_interpreter(root)
    installed.next_steps += [
        "Enable Policy Bridge under Project > Project Settings > Plugins.",
        "Add a PolicyBridge node to the scene and set its Model Path.",
    ]
    return installed


def _record_interpreter(project: Path) -> None:
    """Tell the add-on where this Python is: a game started from an icon has no PATH to it."""
    folder = project / _LOCAL_FOLDER
    write_atomically(folder / ".gitignore", "# These settings hold for one machine.\n*\n")
    settings = json.dumps({"python": sys.executable}, ensure_ascii=False)
    write_atomically(folder / "settings.json", settings + "\n")
