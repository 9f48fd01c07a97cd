"""A policy from skrl's model instantiators, in a wrapper of the user's."""

from functools import partial

from bridge.models import OnnxModel
from bridge.normalizers import normalizers_inside
from bridge.readers.actions import LOGITS
from bridge.readers.actors import WHERE_TO_FIND_ACTIONS, actor_spec, head_outputs, read_means
from bridge.readers.arguments import STATISTICS, required_actions
from bridge.readers.choices import read_choices
from bridge.readers.claims import Claim
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.structure import weights_matching
from bridge.spec import Spec, Unavailable

_NETWORK = r"(^|\.)net_container\.\d+\."
# A shared model ends in `policy_layer`. The value's model has the same names as the policy's.
_LAST_LAYER = r"^(?!.*(value|critic))(.*\.)?(\w+_container\.\d+|policy_layer|output_layer)\."
_UNKNOWN_SCORES = Unavailable("its scores may be Q-values; give the algorithm, such as 'ppo'")
_SCALER_CLIP = 5.0


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | None:
    if not (weights := weights_matching(model, _NETWORK)):
        return None
    read = partial(_read, model, given)
    return Claim("skrl", f"the weight {weights[0]!r}", read, normalizer_clip=_SCALER_CLIP)


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    spaces = required_actions(given, "skrl", WHERE_TO_FIND_ACTIONS)
    port = head_outputs(model, _LAST_LAYER)[0]
    if any(space.branches for space in spaces.leaves.values()):
        has_logits = given.algorithm is not None and "dqn" not in given.algorithm
        decoded = read_choices(
            model, port, spaces.leaves, LOGITS if has_logits else _UNKNOWN_SCORES
        )
        assumption = "The best score is the action."
    else:
        decoded = read_means(model, port, spaces.leaves, ())
        assumption = "The mean is not clipped to its bounds, as in skrl's own evaluation."
    spec = actor_spec(model, given, "skrl", spaces, [decoded], [assumption])
    if given.statistics or normalizers_inside(model, spec):
        return spec
    unscaled = (
        "Training used no RunningStandardScaler: the graph holds none. If it did, give the "
        f"scaler's running_mean and running_variance as mean and var in {STATISTICS}."
    )
    return spec.replace(assumptions=(*spec.assumptions, unscaled))
