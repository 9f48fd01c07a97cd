"""Writing an export over whatever is there, with no loss of a user's own work."""

from pathlib import Path

from bridge.errors import BridgeError, warn_user
from bridge.files import back_up, is_folder, replacing
from bridge.models import PRODUCER, OnnxModel, open_model
from bridge.spec import Spec, sidecar


def check_destination(path: Path) -> None:
    if path.suffix.lower() != ".onnx":
        raise BridgeError(f"{path}: expected a name that ends in .onnx, such as policy.onnx.")
    for file in (path, sidecar.sidecar_path(path)):
        if is_folder(file):
            raise BridgeError(f"{file}: expected a file's path, got a folder. Choose another name.")


def write_export(path: Path, content: bytes, spec: Spec) -> None:
    """An export for the same game is replaced. Any other model, or a changed sidecar, is kept."""
    sidecar_path, earlier = sidecar.sidecar_path(path), _earlier_export(path)
    # Both are whole before either moves, so a full disk cannot leave a mismatched pair.
    with replacing(path) as model_file, replacing(sidecar_path) as sidecar_file:
        model_file.write_bytes(content)
        sidecar.write_sidecar(sidecar_file, spec, sidecar.to_text(spec))
        if earlier is None:
            keep_a_copy(path, "was not an export of ours")
        elif _sizes(earlier) != _sizes(spec):
            keep_a_copy(path, "was exported with other numbers of observations or actions")
        if _has_own_changes(sidecar_path, [spec, *filter(None, [earlier])]):
            keep_a_copy(sidecar_path, "had settings that no export wrote")


def keep_a_copy(path: Path, reason: str) -> None:
    """Back up a file that is about to be replaced, unless it is empty, and warn with `reason`."""
    if path.is_file() and path.stat().st_size and (copy := back_up(path)):
        warn_user(f"{path} {reason}, and is kept as {copy.name}.")


def _earlier_export(path: Path) -> Spec | None:
    try:
        model = open_model(path)
        if isinstance(model, OnnxModel) and model.stored.producer_name == PRODUCER:
            return sidecar.from_text(model.metadata.get(sidecar.METADATA_KEY, ""), str(path))
    except BridgeError:
        pass
    return None


def _sizes(spec: Spec) -> list[int]:
    """Not the spaces themselves, since naming their parts is a usual reason to export again."""
    return [sum(entry.space.size for entry in side) for side in (spec.observations, spec.actions)]


def _has_own_changes(path: Path, exported: list[Spec]) -> bool:
    try:
        found = sidecar.read_sidecar(path)
    except BridgeError:
        return path.exists()
    # Labels and notes bear on no action, but are the user's work too.
    return found not in (sidecar.from_text(sidecar.to_text(spec), str(path)) for spec in exported)
