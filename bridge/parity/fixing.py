"""Writing a corrected sidecar, without losing the one that was there."""

import itertools
from pathlib import Path

from bridge.files import read_bytes, write_atomically
from bridge.limits import MAX_SIDECAR_BYTES
from bridge.parity.search import Finding
from bridge.spec import Spec
from bridge.spec.sidecar import sidecar_path, write_sidecar


def write_fix(model: Path, fix: Spec, finding: Finding) -> tuple[Path, Path | None]:
    """Write `fix` beside `model`. Returns its path, and that of the old sidecar's copy, if any."""
    path, backup = sidecar_path(model), None
    if path.exists():
        names = (f"{path.name}.bak{number if number > 1 else ''}" for number in itertools.count(1))
        backup = next(copy for copy in map(path.with_name, names) if not copy.exists())
        write_atomically(backup, read_bytes(path, limit=MAX_SIDECAR_BYTES))
    note = (
        f"parity --fix took a trace as the truth, for {finding.cause}. {finding.explanation} "
        "This overrides any line below that says otherwise."
    )
    write_sidecar(path, fix.replace(assumptions=(note, *fix.assumptions)))
    return path, backup
