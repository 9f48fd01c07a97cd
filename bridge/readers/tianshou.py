"""A Tianshou actor, given straight to `torch.onnx.export`."""

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel
from bridge.readers.actions import Decoded
from bridge.readers.actors import actor_spec, head_outputs, read_means
from bridge.readers.arguments import (
    ALGORITHM,
    TRAINED_BOUNDS,
    Leaves,
    has_choices,
    required_actions,
)
from bridge.readers.choices import read_choices
from bridge.readers.claims import Claim
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.structure import weights_matching, widths
from bridge.spec import Rule, Spec

_BODY = r"(^|\.)preprocess\.model\.model\.\d+\."
_MEAN, _LAST = r"(^|\.)mu\.model\.\d+\.", r"(^|\.)last\.model\.\d+\."
_RULES: dict[str, tuple[Rule, ...]] = {
    **dict.fromkeys(("ppo", "a2c", "npg", "trpo", "ddpg", "td3"), ("rescale", "clip")),
    **dict.fromkeys(("sac", "redq"), ("tanh", "rescale")),
}
_UNNORMALIZED = "Training did not normalise observations, as VectorEnvNormObs would."
_DEFAULT_SCALING = "action_scaling and action_bound_method had their defaults."
# An actor that is not `unbounded` ends in max_action * tanh(mean), before the policy's own rule.
_BOUNDING_OPS = ("Tanh", "Mul")


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | None:
    body, head = weights_matching(model, _BODY), weights_matching(model, f"{_MEAN}|{_LAST}")
    if not (body and head):
        return None
    evidence = f"the weights {body[0]!r} and {head[0]!r}"
    return Claim("Tianshou", evidence, _read)


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    spaces = required_actions(given, "Tianshou")
    assumptions = [] if given.statistics else [_UNNORMALIZED]
    if has_choices(spaces.leaves):
        decoded = read_choices(model, head_outputs(model, _LAST)[0], spaces.leaves)
    else:
        decoded = _means(model, spaces.leaves, given.algorithm)
        assumptions += [_DEFAULT_SCALING, TRAINED_BOUNDS]
    return actor_spec(model, given, "Tianshou", spaces, [decoded], assumptions)


def _means(model: OnnxModel, leaves: Leaves, algorithm: str | None) -> Decoded:
    if algorithm not in _RULES:
        raise BridgeError(
            f"{ALGORITHM}: expected one of {listing(_RULES)}, got {algorithm or 'none'}. A "
            "Tianshou actor does not show whether training clipped its mean, as PPO does, or took "
            "its tanh, as SAC does. Give the algorithm that trained it."
        )
    mean = head_outputs(model, f"{_MEAN}|{_LAST}")[0]
    decoded = read_means(model, mean, leaves, _RULES[algorithm], _BOUNDING_OPS)
    # The actor returns (mu, sigma), and sigma is the standard deviation itself.
    names = model.output_names[:2]
    has_sigma = weights_matching(model, _MEAN) and len(names) == 2 and names[0] == mean.name
    if not has_sigma or widths(model, names[1:]) != [decoded.output.width]:
        return decoded
    return decoded.with_spread(names[1], is_std=True)
