"""The actor of CleanRL's `ppo_continuous_action.py`, in a wrapper of the user's."""

from bridge.errors import warn_user
from bridge.models import OnnxModel
from bridge.normalizers import normalizers_inside
from bridge.readers.actors import actor_spec, head_outputs, read_means
from bridge.readers.arguments import STATISTICS, TRAINED_BOUNDS, required_actions
from bridge.readers.claims import Claim
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.structure import weights_matching
from bridge.spec import Spec

_LAYER = r"(^|\.)actor_mean\.\d+\."
_UNNORMALIZED = (
    "CleanRL's script normalises observations in a wrapper, and this graph has no normaliser. "
    f"Unless the game normalises them, give that wrapper's mean and var in {STATISTICS}."
)


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | None:
    if not (weights := weights_matching(model, _LAYER)):
        return None
    return Claim("CleanRL", f"the weight {weights[0]!r}", _read)


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    spaces = required_actions(given, "CleanRL")
    decoded = read_means(model, head_outputs(model, _LAYER)[0], spaces.leaves, ("clip",))
    assumptions = ("Training clipped the actions, as the script's ClipAction does.", TRAINED_BOUNDS)
    spec = actor_spec(model, given, "CleanRL", spaces, [decoded], assumptions)
    if given.statistics or normalizers_inside(model, spec):
        return spec
    warn_user(f"{model.path}: {_UNNORMALIZED}")
    return spec.replace(assumptions=(*spec.assumptions, _UNNORMALIZED))
