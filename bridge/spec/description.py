"""What a game needs to know of a policy, and the hash that identifies it."""

import hashlib
from collections.abc import Collection
from typing import Any

import msgspec

from bridge.spec.documents import to_record
from bridge.spec.spec import Spec


def revision_of(model_digest: bytes, spec: Spec) -> str:
    """A hash of model and Spec, on which replicas agree."""
    # Read back first, so that a Spec and its sidecar, where 1.0 is 1, are spelt alike.
    canonical = msgspec.json.encode(to_record(_plain(spec), Spec, "the Spec"))
    return hashlib.sha256(model_digest + canonical).hexdigest()[:16]


def describe(
    spec: Spec, name: str, revision: str, normalized: Collection[str] = ()
) -> dict[str, Any]:
    """The `policy` object of a describe reply; compiled policies carry it too.

    Args:
        normalized: The observations that the policy normalises itself, so that games must not.
    """
    mask_sizes, mask_needs = spec.mask_sizes, spec.mask_needs
    return {
        "name": name,
        "revision": revision,
        "state_size": spec.state_size,
        "decision_period": spec.decision_period,
        **_those_set(decision_seconds=spec.decision_seconds),
        "can_sample": spec.sampling_obstacle is None,
        "observations": [
            {
                "name": observation.name,
                "dtype": observation.space.array_dtype.name,
                "shape": list(observation.space.array_shape),
                "space": _plain(observation.space),
                **_those_set(
                    variable_length=observation.variable_length,
                    unit_pixels=observation.has_unit_pixels,
                    send_raw=observation.name in normalized,
                ),
            }
            for observation in spec.observations
        ],
        "actions": [
            {
                "name": action.name,
                "dtype": action.dtype.name,
                "shape": list(action.space.array_shape),
                "mask_size": mask_sizes.get(action.name, 0),
                "space": _plain(action.space),
                **_those_set(masks=mask_needs.get(action.name)),
            }
            for action in spec.actions
        ],
        "extras": [extra.name for extra in spec.extras],
    }


def _those_set(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}


def _plain(record: msgspec.Struct) -> Any:
    return msgspec.json.decode(msgspec.json.encode(record))
