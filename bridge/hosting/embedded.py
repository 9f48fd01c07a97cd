"""What the C# `PythonPolicy` calls, once it has started this interpreter."""

import sys
from collections.abc import Sequence

from bridge.errors import BridgeError
from bridge.files import as_path
from bridge.hosting.host import Host
from bridge.loading import arguments_from_flags, open_policy


def open_host(site_folders: Sequence[str], model: str, flags: Sequence[str | None]) -> Host:
    """Load `model`, if this is the environment whose packages lie in `site_folders`.

    `flags` are the action space, the observation space and the algorithm, as on the command line.
    """
    if absent := [folder for folder in site_folders if folder not in sys.path]:
        raise BridgeError(
            f"expected the Python whose packages are in {absent[0]}, but this process already runs "
            f"{sys.executable}, and can hold only one. Use that, or restart the program or editor."
        )
    path = as_path(model, "model")
    action_space, observation_space, algorithm = flags
    given = arguments_from_flags(action_space, observation_space, algorithm)
    return Host(open_policy(path, given), path.stem)
