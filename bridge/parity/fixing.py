"""Writing a corrected sidecar, without losing the one that was there."""

from pathlib import Path

from bridge.files import back_up
from bridge.models import Model
from bridge.parity.search import Finding
from bridge.spec import Spec
from bridge.spec.sidecar import METADATA_KEY, sidecar_path, write_sidecar


def write_fix(model: Model, fix: Spec, finding: Finding) -> tuple[Path, Path | None]:
    """Write `fix` beside `model`. Returns its path, and that of the old sidecar's copy, if any."""
    path = sidecar_path(model.path)
    backup = back_up(path)
    note = (
        f"parity --fix took a trace as the truth, for {finding.cause}. {finding.explanation} "
        "This overrides any line below that says otherwise."
    )
    noted = fix.replace(assumptions=(note, *fix.assumptions))
    write_sidecar(path, noted, model.metadata.get(METADATA_KEY))
    return path, backup
