"""Writing a corrected sidecar, without losing the one that was there."""

from pathlib import Path

from bridge.files import back_up
from bridge.models import Model
from bridge.spec import Spec
from bridge.spec.sidecar import METADATA_KEY, sidecar_path, write_sidecar

OVERRIDES = "This overrides any line below that says otherwise."


def write_fix(model: Model, fix: Spec, reason: str) -> tuple[Path, Path | None]:
    """Write `fix` beside `model`. Returns its path, and that of the old sidecar's copy, if any."""
    path = sidecar_path(model.path)
    backup = back_up(path)
    noted = fix.replace(assumptions=(f"{reason} {OVERRIDES}", *fix.assumptions))
    write_sidecar(path, noted, model.metadata.get(METADATA_KEY))
    return path, backup
