"""Readers: each recognises one exporter's files and describes them as a Spec.

A reader is a module with `recognise(model, given)`, which returns a `Claim` or None and never
raises. Only the one claim to a file is read, and that may refuse it. Only readers know trainers.
"""

from bridge.errors import BridgeError
from bridge.models import PRODUCER, Model, OnnxModel
from bridge.readers import godot_rl, ml_agents, mlgo, protomotions, rllib_old, rsl_rl, sb3, schola
from bridge.readers.claims import Claim
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Spec

__all__ = ["LoadArguments", "read_spec"]

ONNX_READERS = (godot_rl, ml_agents, protomotions, rllib_old, rsl_rl, sb3, schola)


def claims_to(model: Model, given: LoadArguments) -> list[Claim]:
    if not isinstance(model, OnnxModel):
        return [mlgo.recognise(model, given)]
    if model.stored.producer_name == PRODUCER:
        return []
    claims = [claim for reader in ONNX_READERS if (claim := reader.recognise(model, given))]
    return [claim for claim in claims if claim.wraps] or claims


def read_spec(model: Model, given: LoadArguments) -> Spec | None:
    """The Spec from the one reader that claims `model`, or None if none does."""
    claims = claims_to(model, given)
    if len(claims) > 1:
        rivals = " and ".join(sorted(f"{claim.exporter} ({claim.evidence})" for claim in claims))
        raise BridgeError(
            f"{model.path}: expected the marks of one exporter, got those of {rivals}. "
            "Say what its outputs hold with `policy-bridge init --layout`."
        )
    try:
        return claims[0].read() if claims else None
    except BridgeError as error:
        if str(error).startswith(str(model.path)):
            raise
        raise BridgeError(f"{model.path}: {error}", error.code) from None
