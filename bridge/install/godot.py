"""Installing the Godot add-on, and recording which Python it should start."""

from pathlib import Path

from bridge.assets import asset_path
from bridge.errors import BridgeError
from bridge.install.files import Installed, copy_files, files_under, record_interpreter

_ADD_ON = "addons/policy_bridge"
_PROJECT_FILE = "project.godot"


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
        record_interpreter(root)
        return Installed(destination)
    installed = copy_files(files_under(source), destination, force=force)
    record_interpreter(root)
    installed.next_steps += [
        "Enable Policy Bridge under Project > Project Settings > Plugins.",
        "Add a PolicyBridge node to the scene and set its Model Path.",
    ]
    return installed
