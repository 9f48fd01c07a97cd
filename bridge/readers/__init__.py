"""Readers: each recognises one exporter's files and describes them as a Spec.

A reader is a module with `recognise(model, given)`, which returns a `Claim`, a `NearMiss` or None,
and never raises. Only the one claim to a file is read, which may still refuse it. Only readers know
trainers.
"""

from bridge.errors import BridgeError
from bridge.models import PRODUCER, Model, OnnxModel
from bridge.readers import (
    cleanrl,
    godot_rl,
    ml_agents,
    mlgo,
    playground,
    protomotions,
    rl_games,
    rllib,
    rllib_old,
    rsl_rl,
    sample_factory,
    sb3,
    schola,
    schola_rllib,
    skrl,
    tianshou,
    torchrl,
)
from bridge.readers.arguments import CONFIG
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.memory import frozen_memory
from bridge.readers.observations import check_fractions_fit
from bridge.readers.robots import TARGETS
from bridge.readers.statistics import with_statistics
from bridge.spec import Spec

__all__ = ["LoadArguments", "read_spec", "settings_hint", "unknown_exporter"]

ONNX_READERS = (
    cleanrl, godot_rl, ml_agents, playground, protomotions, rl_games, rllib, rllib_old, rsl_rl,
    sample_factory, sb3, schola, schola_rllib, skrl, tianshou, torchrl,
)  # fmt: skip
_ASK_FOR_LAYOUT = (
    "Say what its outputs mean with `policy-bridge init MODEL --layout LAYOUT --action-space "
    "SPACE`. For a Box, add how training brought the mean within its bounds: `--box-rule clip`, "
    "`rescale`, `tanh` or `none`. docs/exporters.md has the rule of each trainer."
)
_ASK_FOR_SIDECAR = "For another TFLite file, write a sidecar: docs/sidecar.md shows how."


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
        return _read(claims[0], model, given) if claims else None
    except BridgeError as error:
        if str(error).startswith(str(model.path)):
            raise
        raise BridgeError(f"{model.path}: {error}", error.code) from None


def _read(claim: Claim, model: Model, given: LoadArguments) -> Spec:
    if given.config and not claim.takes_config:
        raise BridgeError(
            f"{CONFIG}: expected none for this export of {claim.exporter}. Settings are read for "
            "rsl_rl, Isaac Lab, mjlab and ProtoMotions' unified pipeline. Leave it out."
        )
    if frozen := _frozen_memory(model):
        raise BridgeError(frozen)
    spec = claim.read(model, given)
    if given.statistics:
        spec = with_statistics(spec, given.statistics, model, claim.normalizer_clip)
    check_fractions_fit(spec, model.inputs)
    return spec


def settings_hint(model: Model, spec: Spec) -> str | None:
    """What deployment settings were found that `spec` does not follow, and how to use them."""
    is_used = spec.feedback or any(a.steps or a.name == TARGETS for a in spec.actions)
    if is_used or not isinstance(model, OnnxModel):
        return None
    return rsl_rl.settings_hint(model) or protomotions.settings_hint(model)


def unknown_exporter(model: Model, given: LoadArguments | None = None) -> BridgeError:
    """The refusal of a file that no reader claims and no sidecar describes."""
    if frozen := _frozen_memory(model):
        return BridgeError(f"{model.path}: {frozen}")
    answers = _answers(model, given or LoadArguments())
    inputs, outputs = (", ".join(map(str, ports)) for ports in (model.inputs, model.outputs))
    reasons = sorted(answer.reason for answer in answers if isinstance(answer, NearMiss)) or [
        f"No exporter that we know writes the inputs {inputs} with the outputs {outputs} and "
        "these weights."
    ]
    cure = _ASK_FOR_LAYOUT if isinstance(model, OnnxModel) else _ASK_FOR_SIDECAR
    return BridgeError(
        f"{model.path}: no sidecar describes it, and its exporter is unknown. "
        f"{' '.join(reasons)} {cure}",
        "unknown_exporter",
    )


def _frozen_memory(model: Model) -> str | None:
    if not isinstance(model, OnnxModel):
        return None
    # Only the first output: a wrapper may leave the critic's memory unconnected.
    return frozen_memory(model, model.output_names[:1])


def _answers(model: Model, given: LoadArguments) -> list[Claim | NearMiss | None]:
    if not isinstance(model, OnnxModel):
        return [mlgo.recognise(model, given)]
    if model.stored.producer_name == PRODUCER:
        return []
    return [reader.recognise(model, given) for reader in ONNX_READERS]
