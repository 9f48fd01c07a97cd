"""Building a test program once in a run, whichever worker of pytest-xdist asks first."""

import os

from filelock import FileLock


def built_once(base_temp, name, build):
    """The folder called `name`, after `build(folder)` has filled it."""
    # The workers share the folder above their own.
    folder = (base_temp.parent if os.environ.get("PYTEST_XDIST_WORKER") else base_temp) / name
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "done").exists():
            build(folder)
            (folder / "done").touch()
    return folder
