"""The files of a served policy: noticing that they changed, and loading them."""

import contextlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bridge.checking import Batch
from bridge.errors import warn_user
from bridge.local_policy import LocalPolicy
from bridge.policy import Policy, Step
from bridge.server.child import ChildProcess
from bridge.spec import sidecar

# Loading holds the GIL for some 10 ms a megabyte at a stretch, during which no reply can be sent.
_MOST_BYTES_IN_PROCESS = 2 * 2**20

Loader = Callable[[Path], LocalPolicy]
_Stamp = tuple[tuple[str, int, int, int, int], ...]


class LoadedPolicy(NamedTuple):
    """A policy, and what a reload needs to know of its model.

    Attributes:
        files: The model, then the other files that were read with it.
        embedded: The sidecar in the model's metadata.
    """

    policy: Policy
    files: tuple[Path, ...]
    digest: bytes
    embedded: str | None

    @property
    def has_died(self) -> bool:
        """Whether the policy lived in a child process that has ended."""
        return isinstance(self.policy, _PolicyInChild) and self.policy.child.has_ended


class PolicyFiles:
    """The files of one policy.

    Args:
        watched: Whether they will be loaded again while the server answers. A large model then
            lives in a child process, so that its loading delays nobody and its memory is returned.

    Attributes:
        read_at: The stamp that they had when they were last read.
    """

    def __init__(self, path: Path, load: Loader, *, watched: bool) -> None:
        self._path, self._load, self._watched = path, load, watched
        self._weights: tuple[Path, ...] = ()
        self.read_at: _Stamp = ()

    def load(self) -> LoadedPolicy:
        before, self.read_at = self.read_at, self.stamp()
        size = max(sum(entry[1] for entry in stamp) for stamp in (before, self.read_at))
        if self._watched and size > _MOST_BYTES_IN_PROCESS:
            loaded = _load_in_child(self._load, self._path)
        else:
            loaded = _load_here(self._load, self._path)
        # A weights file that was not watched before changes the stamp, which causes a second load
        # once that file too has stopped changing.
        self._weights = loaded.files[1:]
        return loaded

    def stamp(self) -> _Stamp:
        """A value that changes whenever one of the files does."""
        stamps = []
        for file in self._files():
            with contextlib.suppress(OSError):
                s = file.stat()
                stamps.append((file.name, s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns))
        return tuple(stamps)

    def _files(self) -> list[Path]:
        try:
            if self._path.is_dir():
                return sorted(self._path.iterdir())
            return [self._path, sidecar.sidecar_path(self._path), *self._weights]
        except OSError:
            return []


def _load_here(load: Loader, path: Path) -> LoadedPolicy:
    policy = load(path)
    model = policy.model
    return LoadedPolicy(policy, model.files, model.digest, model.metadata.get(sidecar.METADATA_KEY))


def _load_in_child(load: Loader, path: Path) -> LoadedPolicy:
    child = ChildProcess(path)
    policy_fields, model_fields, warned = child.call(_load_and_keep, load, path)
    for message in warned:
        warn_user(message)
    return LoadedPolicy(_PolicyInChild(child, *policy_fields), *model_fields)


class _PolicyInChild(Policy):
    def __init__(
        self, child: ChildProcess, spec: str, revision: str, normalized: list[str]
    ) -> None:
        super().__init__(sidecar.from_text(spec, "the child process"), revision)
        self.child, self._normalized = child, normalized

    @property
    def normalized(self) -> list[str]:
        return self._normalized

    def run(self, batch: Batch) -> Step:
        step: Step = self.child.call(_run_kept, batch)
        return step


# The rest runs in the child.
_kept: list[Policy] = []


def _load_and_keep(load: Loader, path: Path) -> object:
    with warnings.catch_warnings(record=True) as warned:
        policy, *model_fields = _load_here(load, path)
    _kept.append(policy)
    warnings.simplefilter("ignore", UserWarning)  # the server warns as it checks each request
    policy_fields = sidecar.to_text(policy.spec), policy.revision, policy.normalized
    return policy_fields, model_fields, [str(warning.message) for warning in warned]


def _run_kept(batch: Batch) -> Step:
    return _kept[0].run(batch)
