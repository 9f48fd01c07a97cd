"""A policy from skrl's model instantiators, in a wrapper of the user's."""

from bridge.models import OnnxModel
from bridge.normalizers import normalizers_inside
from bridge.readers.actions import LOGITS
from bridge.readers.actors import actor_spec, head_outputs, read_means
from bridge.readers.arguments import STATISTICS, has_choices, required_actions
from bridge.readers.choices import read_choices
from bridge.readers.claims import Claim
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.structure import weights_matching
from bridge.spec import Spec, Unavailable

_NETWORK = r"(^|\.)net_container\.\d+\."
# A shared model ends in `policy_layer`. The value's model has the same names as the policy's.
_LAST_LAYER = r"^(?!.*(value|critic))(.*\.)?(\w+_container\.\d+|policy_layer|output_layer)\."
_UNKNOWN_SCORES = Unavailable("its scores may be Q-values; give the algorithm, such as 'ppo'")


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | None:
    if not (weights := weights_matching(model, _NETWORK)):
        return None
    return Claim("skrl", f"the weight {weights[0]!r}", _read, normalizer_clip=5.0)


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    spaces = required_actions(given, "skrl")
    port = head_outputs(model, _LAST_LAYER)[0]
    if has_choices(spaces.leaves):
        has_logits = given.algorithm is not None and "dqn" not in given.algorithm
        sampling = LOGITS if has_logits else _UNKNOWN_SCORES
        decoded = read_choices(model, port, spaces.leaves, sampling)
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
