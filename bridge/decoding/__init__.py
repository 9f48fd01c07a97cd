"""Decoding for debug tools: named actions from raw outputs, without running the model."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge.arrays import Array
from bridge.decoding.decoder import Decoder
from bridge.errors import BridgeError, warn_user
from bridge.files import StrPath, as_path
from bridge.loading import open_policy, unlabelled
from bridge.loading.stored import lone_sidecar
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.rename import rename_actions
from bridge.spec import Spec
from bridge.spec.labels import labelled
from bridge.spec.slips import action_slips

_decoder = functools.lru_cache(maxsize=16)(Decoder)


def decode(
    spec: Spec | StrPath, outputs: Any, *, masks: Mapping[str, Any] | None = None
) -> dict[str, Array]:
    """The deterministic actions for raw outputs that the model gave somewhere else.

    Args:
        spec: A policy's `spec`, or the path of a sidecar or of a model that has one.
        outputs: Arrays of n rows by the graph's output names; a lone one may be bare.
        masks: As in `Policy.step`.

    Returns:
        Arrays of n rows, by action name.

    Raises:
        BridgeError: The outputs do not fit, or an action needs more than the file outputs.
    """
    if not isinstance(spec, Spec):
        spec = spec_at(as_path(spec, "spec"), LoadArguments())
    return _decoder(spec).decode(outputs, masks)


def spec_at(path: Path, given: LoadArguments) -> Spec:
    """The Spec in a sidecar on its own, or that of a model."""
    if path.suffix.lower() != ".json":
        return open_policy(path, given).spec
    spec = lone_sidecar(path)
    for slip in action_slips(spec):
        warn_user(f"{path}: {slip}")
    try:
        renamed = rename_actions(spec, unlabelled(given), "a sidecar")
        return labelled(renamed, given.observations, given.actions)
    except BridgeError as error:
        raise BridgeError(f"{path}: {error}") from None
