"""Changing how a policy samples, for `init --temperature` and `init --noise`."""

import math

from msgspec.structs import replace

from bridge.errors import BridgeError
from bridge.spec.actions import Action, Categorical, InGraph, Normal
from bridge.spec.spaces import Box
from bridge.spec.spec import Spec


def with_temperature(spec: Spec, temperature: float) -> Spec:
    """Scores that are not logits, such as Q-values, are then sampled through a softmax too."""

    def softened(action: Action) -> Action:
        is_drawn = isinstance(action.sampling, Normal | InGraph)
        takes_softmax = action.earliest.has_scores and not is_drawn
        return replace(action, sampling=Categorical()) if takes_softmax else action

    actions = tuple(map(softened, spec.actions))
    return spec.replace(actions=actions, temperature=None if temperature == 1 else temperature)


def with_noise(spec: Spec, std: float) -> Spec:
    """Normal noise of `std` on every mean, before its rules, in the place of any other."""

    def noisy(action: Action) -> Action:
        reading = action.earliest
        is_mean = action.dtype.kind == "f" or reading.rules == ("threshold",)
        if not is_mean or isinstance(action.sampling, Categorical | InGraph):
            return action
        inner, space = action.inner, action.space
        has_bounds = isinstance(space, Box) and (space.low, space.high) != (None, None)
        if has_bounds and not (action.steps or {"clip", "tanh"} & set(reading.rules)):
            # Only the graph kept this action within its bounds, and the noise comes after it.
            inner = replace(reading, rules=(*reading.rules, "clip"))
        log_std = (math.log(std),) * len(reading.columns)
        return replace(action, inner=inner, sampling=Normal(log_std))

    if not any(noisy(action) is not action for action in spec.actions):
        raise BridgeError(
            "--noise: expected a continuous action without noise in its graph, got none. "
            "For more or less variety in this policy, give --temperature."
        )
    return spec.replace(actions=tuple(map(noisy, spec.actions)))
