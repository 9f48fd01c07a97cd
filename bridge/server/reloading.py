"""Swapping in a new checkpoint while games play."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bridge.errors import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.server.scheduler import Scheduler
from bridge.spec import Spec, sidecar
from bridge.spec.examples import example_observation
from bridge.wire.replies import error_text

# A model and its sidecar land one after the other, so both must have been still for this long.
_SETTLE_SECONDS = 0.6
_LONGEST_PAUSE_SECONDS = 60

_Stamp = tuple[tuple[str, int, int, int, int], ...]


class Source:
    """The files of one policy, and how they stood when they were last read."""

    def __init__(self, path: Path, load: Callable[[Path], LocalPolicy]) -> None:
        self._path, self._load = path, load
        self._weights: tuple[Path, ...] = ()
        self.read_at: _Stamp = ()

    def load(self) -> LocalPolicy:
        self.read_at = self.stamp()
        policy = self._load(self._path)
        # A weights file that was not watched before changes the stamp, which causes a second load
        # once that file too has stopped changing.
        self._weights = policy.model.files[1:]
        return policy

    def stamp(self) -> _Stamp:
        """A value that changes whenever one of the files does."""
        stamps = []
        for file in self._files():
            with contextlib.suppress(OSError):
                s = file.stat()
                stamps.append((file.name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns))
        return tuple(stamps)

    def _files(self) -> list[Path]:
        try:
            if self._path.is_dir():
                return sorted(self._path.iterdir())
            return [self._path, sidecar.sidecar_path(self._path), *self._weights]
        except OSError:
            return []


class Reloader:
    """Call `poll` a few times a second. The scheduler's policy changes only for one that is fit."""

    def __init__(self, source: Source, scheduler: Scheduler, log: Callable[[str], None]) -> None:
        self._source, self._scheduler, self._log = source, scheduler, log
        self._seen = source.read_at
        self._due, self._pause = math.inf, _SETTLE_SECONDS
        self._had_sidecar = _has_sidecar(scheduler.served.policy)

    def poll(self) -> None:
        stamp, now = self._source.stamp(), time.monotonic()
        if stamp != self._seen:
            self._seen, self._pause, self._due = stamp, _SETTLE_SECONDS, now + _SETTLE_SECONDS
        elif now >= self._due:
            self._due = math.inf
            try:
                self._reload()
            except Exception as error:  # no file, however broken, may end the watching
                self._report(error)
                # Try again later: the fault may lie in a file that is not watched, or in a lock.
                self._pause = min(4 * self._pause, _LONGEST_PAUSE_SECONDS)
                self._due = now + self._pause

    def _reload(self) -> None:
        scheduler, old = self._scheduler, self._scheduler.served.policy
        if self._had_sidecar and old.model.path.exists() and not _has_sidecar(old):
            beside = sidecar.sidecar_path(old.model.path)
            raise BridgeError(f"{beside} has gone. Put it back, or restart the server.")
        new = self._source.load()
        _check_compatible(new.model.path, old.spec, new.spec)
        _check_sidecar_is_fresh(old, new)
        _check_answers(old, new)
        if self._source.stamp() != self._source.read_at:
            self._seen = self._source.read_at  # written again as we read: wait for it to settle
            return
        scheduler.reload_error, self._had_sidecar = None, _has_sidecar(new)
        if new.revision != old.revision:
            scheduler.replace(new)
            self._log(f"{scheduler.name}: reloaded, revision {old.revision} -> {new.revision}")

    def _report(self, error: Exception) -> None:
        scheduler = self._scheduler
        problem = error_text(error)
        if problem != scheduler.reload_error:
            scheduler.reload_error = problem
            self._log(
                f"{scheduler.name}: kept revision {scheduler.served.policy.revision}. {problem}"
            )


def _check_sidecar_is_fresh(old: LocalPolicy, new: LocalPolicy) -> None:
    """Refuse a new export whose embedded settings changed while the sidecar beside it did not."""
    before, after, in_use = _embedded(old), _embedded(new), _settings(new.spec)
    if before and after and after not in (before, in_use) and in_use == _settings(old.spec):
        changed = ", ".join(key for key in after if after[key] != before[key])
        raise BridgeError(
            f"{new.model.path} was exported with other settings ({changed}), but the sidecar "
            "beside it still has the old ones. Copy the new sidecar too."
        )


def _check_answers(old: LocalPolicy, new: LocalPolicy) -> None:
    """A run that diverged saves a well-formed file, whose every answer is NaN."""
    random = np.random.default_rng(0)
    obs = {o.name: example_observation(o, 1, random) for o in new.spec.observations}
    try:
        old.step(obs)
    except BridgeError:
        return  # the made-up observation may be at fault
    try:
        new.step(obs)
    except BridgeError as error:
        raise BridgeError(
            f"It fails on an observation that the running policy answers: {error}"
        ) from None


def _has_sidecar(policy: LocalPolicy) -> bool:
    return sidecar.sidecar_path(policy.model.path).exists()


def _embedded(policy: LocalPolicy) -> dict[str, Any] | None:
    text = policy.model.metadata.get(sidecar.METADATA_KEY)
    return None if text is None else _settings(sidecar.from_text(text, str(policy.model.path)))


def _settings(spec: Spec) -> dict[str, Any]:
    """The fields that bear on an action; notes and statistics do not."""
    fields = msgspec.structs.asdict(spec)
    del fields["exporter"], fields["assumptions"]
    fields["observations"] = [(o.name, o.space) for o in spec.observations]
    return fields


def _check_compatible(path: Path, old: Spec, new: Spec) -> None:
    """Games that are playing must be able to go on sending and reading what they do now."""
    before, after = _interface(old), _interface(new)
    differences = [
        f"expected {what} to be {before.get(what, 'absent')}, got {after.get(what, 'none')}"
        for what in {**before, **after}
        if before.get(what) != after.get(what)
    ]
    differences += [
        f"action {name!r} no longer takes a mask"
        for name in old.mask_sizes
        if name not in new.mask_sizes
    ]
    if new.state_size and not old.state_size:
        differences.append("it has memory, for which they carry no state")
    if differences:
        raise BridgeError(
            f"{path} does not fit the games that are playing: {'; '.join(differences[:4])}. "
            "Restart the server to serve it."
        )


def _interface(spec: Spec) -> dict[str, str]:
    """Each name's type, shape and choices. A Box's bounds may change: no client relies on them."""
    leaves = {f"observation {o.name!r}": o.space for o in spec.observations}
    leaves |= {f"action {action.name!r}": action.space for action in spec.actions}
    return {
        what: f"{space.array_dtype}{list(space.array_shape)}"
        + (f" with choices {list(space.branches)} from {list(space.starts)}" * bool(space.branches))
        for what, space in leaves.items()
    }
