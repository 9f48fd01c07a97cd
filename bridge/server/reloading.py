"""Swapping in a new checkpoint while games play."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bridge.checking import Batch
from bridge.errors import BridgeError
from bridge.policy import Policy
from bridge.server.scheduler import Scheduler
from bridge.server.sources import LoadedPolicy, PolicyFiles
from bridge.spec import Spec, sidecar
from bridge.spec.examples import example_observation
from bridge.spec.sidecar import differences
from bridge.wire.replies import error_text

# A model and its sidecar land one after the other, so both must have been still for this long.
_SETTLE_SECONDS = 0.6
_LONGEST_PAUSE_SECONDS = 60


class Reloader:
    """Call `poll` a few times a second. The served policy changes only for one that is fit."""

    def __init__(
        self,
        source: PolicyFiles,
        loaded: LoadedPolicy,
        scheduler: Scheduler,
        log: Callable[[str], None],
    ) -> None:
        self._source, self._loaded, self._scheduler, self._log = source, loaded, scheduler, log
        self._seen = source.read_at
        self._due, self._pause = math.inf, _SETTLE_SECONDS
        self._had_sidecar = _has_sidecar(loaded)

    def poll(self) -> None:
        stamp, now = self._source.stamp(), time.monotonic()
        if stamp != self._seen:
            self._seen, self._pause, self._due = stamp, _SETTLE_SECONDS, now + _SETTLE_SECONDS
        elif self._due == math.inf and self._loaded.has_died:
            self._pause, self._due = _SETTLE_SECONDS, now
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
        scheduler, old = self._scheduler, self._loaded
        if self._had_sidecar and old.files[0].exists() and not _has_sidecar(old):
            beside = sidecar.sidecar_path(old.files[0])
            raise BridgeError(f"{beside} has gone. Put it back, or restart the server.")
        new = self._source.load()
        before, after = old.policy, new.policy
        _check_compatible(new.files[0], before.spec, after.spec)
        _check_sidecar_is_fresh(old, new)
        _check_answers(before, after)
        if self._source.stamp() != self._source.read_at:
            self._seen = self._source.read_at  # written again as we read: wait for it to settle
            return
        scheduler.reload_error, self._had_sidecar = None, _has_sidecar(new)
        # A swap wipes every agent's memory, which an edit of the notes is no reason for.
        if old.has_died or new.digest != old.digest or differences(after.spec, before.spec):
            self._loaded = new
            scheduler.replace(after)
            event = "its process had ended; reloaded" if old.has_died else "reloaded"
            self._log(f"{scheduler.name}: {event}, revision {before.revision} -> {after.revision}")

    def _report(self, error: Exception) -> None:
        scheduler, problem = self._scheduler, error_text(error)
        if problem != scheduler.reload_error:
            scheduler.reload_error = problem
            kept = f"kept revision {self._loaded.policy.revision}"
            event = "its process has ended, and it cannot reload" if self._loaded.has_died else kept
            self._log(f"{scheduler.name}: {event}. {problem}")


def _check_sidecar_is_fresh(old: LoadedPolicy, new: LoadedPolicy) -> None:
    """Refuse a new export whose embedded settings changed while the sidecar beside it did not."""
    if not (old.embedded and new.embedded):
        return
    before, after = (sidecar.from_text(x.embedded or "", str(x.files[0])) for x in (old, new))
    in_use, changed = new.policy.spec, ", ".join(differences(before, after))
    if changed and differences(after, in_use) and not differences(in_use, old.policy.spec):
        raise BridgeError(
            f"{new.files[0]} was exported with other settings ({changed}), but the sidecar "
            "beside it still has the old ones. Copy the new sidecar too."
        )


def _check_answers(old: Policy, new: Policy) -> None:
    """A run that diverged saves a well-formed file, whose every answer is NaN."""
    random = np.random.default_rng(0)
    obs = {o.name: example_observation(o, 1, random) for o in new.spec.observations}

    def try_on(policy: Policy) -> None:
        policy.run(Batch(1, [obs[name] for name in policy.checker.observations]))

    try:
        try_on(old)
    except BridgeError:
        return  # the made-up observation may be at fault
    try:
        try_on(new)
    except BridgeError as error:
        raise BridgeError(
            f"It fails on an observation that the running policy answers: {error}"
        ) from None


def _has_sidecar(loaded: LoadedPolicy) -> bool:
    return sidecar.sidecar_path(loaded.files[0]).exists()


def _check_compatible(path: Path, old: Spec, new: Spec) -> None:
    """Games that are playing must be able to go on sending and reading what they do now."""
    before, after = _interface(old), _interface(new)
    changes = [
        f"expected {what} to be {before.get(what, 'absent')}, got {after.get(what, 'none')}"
        for what in {**before, **after}
        if before.get(what) != after.get(what)
    ]
    changes += [
        f"action {name!r} no longer takes a mask"
        for name in old.mask_sizes
        if name not in new.mask_sizes
    ]
    changes += [
        f"action {name!r} now requires a mask"
        for name, need in new.mask_needs.items()
        if need == "required" != old.mask_needs.get(name)
    ]
    if new.state_size and not old.state_size:
        changes.append("it has memory, for which they carry no state")
    if changes:
        raise BridgeError(
            f"{path} does not fit the games that are playing: {'; '.join(changes[:4])}. "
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
