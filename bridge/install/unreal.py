"""Installing the C++ core, alone or inside the Unreal plugin."""

from pathlib import Path

from bridge.assets import asset_path
from bridge.errors import BridgeError
from bridge.install.files import Installed, copy_files, files_under, record_interpreter

_CORE = "engine_adapters/cpp"
_PLUGIN = "PolicyBridge"
_COMPANION = "PolicyBridgeSchola"
# The plugin reads JSON with the engine's own module.
_CMAKE_ONLY = "json_nlohmann.cpp"


def install_cpp(project: Path, *, force: bool = False) -> Installed:
    """Copy the core's CMake project into `project`/policy_bridge."""
    if project.exists() and not project.is_dir():
        raise BridgeError(f"{project}: expected a folder, got a file. Name the project's folder.")
    installed = copy_files(files_under(asset_path(_CORE)), project / "policy_bridge", force=force)
    installed.next_steps += [
        "Install nlohmann/json 3.9 or later, for example Debian's nlohmann-json3-dev.",
        "In CMake: add_subdirectory(policy_bridge), and link policy_bridge::policy_bridge.",
    ]
    return installed


def install_unreal(project: Path, *, companion: bool = False, force: bool = False) -> Installed:
    """Copy the plugin into `project`, which is a project's folder or its .uproject file.

    Its companion plugin is copied on request, and brought up to date wherever it already is.
    """
    root = project.parent if _is_project_file(project) else project
    if not (root.is_dir() and any(map(_is_project_file, root.iterdir()))):
        raise BridgeError(
            f"{project}: expected an Unreal project, found no .uproject file there. "
            "Name the folder that holds it."
        )
    destination = root / "Plugins"
    files = _plugin_files(_PLUGIN) | _core_files(f"{_PLUGIN}/Source/{_PLUGIN}")
    if companion or (destination / _COMPANION).is_dir():
        files |= _plugin_files(_COMPANION)
    installed = copy_files(files, destination, force=force)
    record_interpreter(root)
    installed.next_steps += [
        "Open the project and let it build the plugin, which needs a C++ toolchain.",
        "Add a Policy Bridge component to an actor, and set its Model Path.",
        "Bind the component's On Observe and On Actions events.",
    ]
    return installed


def _is_project_file(path: Path) -> bool:
    return path.suffix.lower() == ".uproject" and path.is_file()


def _plugin_files(name: str) -> dict[str, bytes]:
    return files_under(asset_path(f"engine_adapters/unreal/{name}"), f"{name}/")


def _core_files(module: str) -> dict[str, bytes]:
    sources = files_under(asset_path(f"{_CORE}/src"), f"{module}/Private/Core/")
    del sources[f"{module}/Private/Core/{_CMAKE_ONLY}"]
    return sources | files_under(asset_path(f"{_CORE}/include"), f"{module}/Public/")
