"""Readers: each recognises one exporter's files and describes them as a Spec.

A reader is a module with `recognise(model, given)`, which returns a `Claim`, a `NearMiss` or None,
and never raises. Only the one claim to a file is read, which may still refuse it. Only readers know
trainers.
"""

from bridge.errors import BridgeError
from bridge.models import PRODUCER, Model, OnnxModel
from bridge.readers import godot_rl, ml_agents, mlgo, protomotions, rllib_old, rsl_rl, sb3, schola
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Spec

__all__ = ["LoadArguments", "read_spec", "unknown_exporter"]

ONNX_READERS = (godot_rl, ml_agents, protomotions, rllib_old, rsl_rl, sb3, schola)


def claims_to(model: Model, given: LoadArguments) -> list[Claim]:
    claims = [answer for answer in _answers(model, given) if isinstance(answer, Claim)]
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


def unknown_exporter(model: Model) -> BridgeError:
    """The refusal of a file that no reader claims and no sidecar describes."""
    answers = _answers(model, LoadArguments())
    inputs, outputs = (", ".join(map(str, ports)) for ports in (model.inputs, model.outputs))
    reasons = sorted(answer.reason for answer in answers if isinstance(answer, NearMiss)) or [
        f"No exporter that we know writes the inputs {inputs} with the outputs {outputs} and "
        "these weights."
    ]
    return BridgeError(
        f"{model.path}: no sidecar describes it, and its exporter is unknown. {' '.join(reasons)} "
        "Say what its outputs mean with `policy-bridge init MODEL --layout LAYOUT --action-space "
        "SPACE`. For a Box, add how training brought the mean within its bounds: `--box-rule "
        "clip`, `rescale`, `tanh` or `none`. docs/exporters.md has the rule of each trainer.",
        "unknown_exporter",
    )


def _answers(model: Model, given: LoadArguments) -> list[Claim | NearMiss | None]:
    if not isinstance(model, OnnxModel):
        return [mlgo.recognise(model, given)]
    if model.stored.producer_name == PRODUCER:
        return []
    return [reader.recognise(model, given) for reader in ONNX_READERS]
