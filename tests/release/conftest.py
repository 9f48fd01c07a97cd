import io
import json
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.tools import missing, require_program

COMMIT = "36f7445"
HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Release:
    """The release's own tree, and a folder of what its code has written."""

    tree: Path
    stored: Path

    def run(self, script, *arguments):
        """What one of this folder's scripts prints as JSON, when `bridge` is the release."""
        done = subprocess.run(
            [sys.executable, HERE / script, *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": str(self.tree)},
            cwd=self.tree,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        answer = json.loads(done.stdout.splitlines()[-1])
        assert Path(answer.pop("package")).is_relative_to(self.tree.resolve())
        return answer


@pytest.fixture(scope="session")
def release(tmp_path_factory, worker_id):
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "release"
    release = Release(folder / "tree", folder / "stored")
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            command = [require_program("git"), "-C", HERE.parents[1], "archive", COMMIT]
            archived = subprocess.run(command, capture_output=True, check=False)
            if archived.returncode:
                missing(f"the history lacks the release {COMMIT}")
            with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
                trusted = {"filter": "data"} if hasattr(tarfile, "data_filter") else {}
                archive.extractall(release.tree, **trusted)
            release.run("store_files.py", release.stored)
            (folder / "ready").touch()
    return release
