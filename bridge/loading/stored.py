"""Choosing between the sidecar beside a model and the one embedded in it."""

import contextlib
import functools
from pathlib import Path
from typing import NamedTuple

from bridge.errors import BridgeError, listing, warn_user
from bridge.models import Model, open_model
from bridge.readers import read_spec
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Spec, sidecar
from bridge.spec.slips import likely_slips


class Stored(NamedTuple):
    """A Spec, and in words where it came from."""

    spec: Spec
    source: str


def embedded_spec(model: Model) -> Stored | None:
    if not (text := model.metadata.get(sidecar.METADATA_KEY)):
        return None
    spec = sidecar.from_text(text, f"{model.path}, embedded sidecar")
    return Stored(spec, "the sidecar embedded in its metadata")


def stored_spec(model: Model) -> Stored | None:
    """The sidecar beside `model`, unless another export left it there and nobody edited it."""
    path = sidecar.sidecar_path(model.path)
    if not path.exists():
        return embedded_spec(model)
    spec, origin = sidecar.read_with_origin(path)
    try:
        embedded = embedded_spec(model)
    except BridgeError:
        embedded = None  # The sidecar beside it may be the user's cure for that.
    if embedded and (differing := _unconfirmed_differences(spec, origin, embedded)):
        problem = (
            f"{path} differs in {listing(differing)} from the sidecar inside {model.path.name}"
        )
        if origin == sidecar.fingerprint(spec):
            warn_user(
                f"{problem}. Another export left it there, so the one inside is used. "
                "`policy-bridge init MODEL --force` replaces it."
            )
            return embedded
        # `init --decision-period` has always been the way to add a period.
        if set(differing) - {"decision_period"}:
            warn_user(
                f"{problem}, and is used, but may be another export's. `policy-bridge init MODEL` "
                "confirms it for this model, and with --force replaces it."
            )
    elif origin and sidecar.METADATA_KEY not in model.metadata:
        warn_user(
            f"{path} was written for an export of ours, which {model.path.name} is not. It is "
            "used; `policy-bridge init MODEL` confirms it, and with --force replaces it."
        )
    for slip in _own_slips(model, spec, embedded):
        warn_user(f"{path}: {slip}")
    return Stored(spec, f"the sidecar {path}")


def lone_sidecar(path: Path) -> Spec:
    """A sidecar that is named alone, with a warning if another export has replaced its model."""
    model_path = path.with_name(path.name.removesuffix(sidecar.SUFFIX) + ".onnx")
    spec, origin = sidecar.read_with_origin(path)
    with contextlib.suppress(BridgeError, OSError):  # it may well have no model
        embedded = _embedded_at(model_path, model_path.stat().st_mtime_ns) if origin else None
        if embedded and (differing := _unconfirmed_differences(spec, origin, embedded)):
            warn_user(
                f"{path} was written for another export than {model_path.name}, and differs from "
                f"it in {listing(differing)}. `policy-bridge init MODEL --force` replaces it."
            )
    return spec


def warn_if_set_aside(model: Model, used: Spec) -> None:
    """Arguments win over a sidecar, which may hold a fix that the user has forgotten."""
    path = sidecar.sidecar_path(model.path)
    if not path.exists():
        return
    try:
        differing = sidecar.differences(sidecar.read_sidecar(path), used)
    except BridgeError:
        return
    if differing:
        warn_user(
            f"{path} was set aside, since arguments describe the model, but it differs from them "
            f"in {listing(differing)}. To use it, give no space, algorithm, config or statistics."
        )


@functools.lru_cache(maxsize=16)
def _embedded_at(path: Path, _modified_ns: int) -> Stored | None:
    """Cached, since a debug tool may decode on every frame."""
    return embedded_spec(open_model(path))


def _unconfirmed_differences(spec: Spec, origin: str | None, embedded: Stored) -> list[str]:
    """The fields that differ, or none if the sidecar was written for this very export."""
    is_confirmed = origin == sidecar.fingerprint(embedded.spec)
    return [] if is_confirmed else sidecar.differences(spec, embedded.spec)


def _own_slips(model: Model, spec: Spec, embedded: Stored | None) -> list[str]:
    """The slips that the export itself does not explain, such as an input that it dropped."""
    if not (slips := likely_slips(spec)):
        return []
    try:
        given = LoadArguments(spec.action_spaces)
        original = embedded.spec if embedded else read_spec(model, given)
    except BridgeError:
        original = None
    return [slip for slip in slips if not original or slip not in likely_slips(original)]
