"""Asking for, and checking, what the user must tell a reader."""

import re
from collections.abc import Mapping

from bridge.errors import BridgeError, listing
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Box, Discrete, MultiDiscrete, NamedSpaces, Space

ACTION_SPACE = "action_space (--action-space)"
OBSERVATION_SPACE = "observation_space (--observation-space)"
ALGORITHM = "algorithm (--algorithm)"
CONFIG = "config (--config)"
STATISTICS = "statistics (--statistics)"

TRAINED_SPACE = "Give the space that the policy was trained on."
NEEDS_NONE = "Correct it, or leave it out: this file needs none."
TRAINED_BOUNDS = "The given bounds of the actions are those of training."

Leaves = Mapping[str, Space]


def wrong_actions(expected: str, leaves: Leaves, fix: str = TRAINED_SPACE) -> BridgeError:
    """The refusal of an action space that does not fit the file."""
    return BridgeError(f"{ACTION_SPACE}: expected {expected}, got {describe(leaves)}. {fix}")


def required_actions(
    given: LoadArguments,
    exporter: str,
    hint: str = "the environment's action_space, with its bounds",
) -> NamedSpaces:
    """The given action space, for a file that holds none. `hint` says where to find it."""
    if given.actions is None:
        raise BridgeError(
            f"this {exporter} export does not hold the names, kinds or bounds of its actions. "
            f"Give {ACTION_SPACE}: {hint}."
        )
    check_counted_from_zero(given.actions, ACTION_SPACE)
    return given.actions


def check_counted_from_zero(spaces: NamedSpaces, argument: str) -> None:
    """Refuse a `start` that the trainer would have ignored."""
    for name, space in spaces.leaves.items():
        if any(space.starts):
            raise BridgeError(
                f"{argument}: {name!r}: expected choices counted from 0, as the trainer counted "
                f"them, got a start of {listing(space.starts)}. Leave the start out."
            )


def is_continuous(space: Space) -> bool:
    return isinstance(space, Box) and space.array_dtype.kind == "f"


def is_categorical(space: Space) -> bool:
    """Whether trainers make it one-hot. They pass a MultiBinary as it is."""
    return isinstance(space, Discrete | MultiDiscrete)


def has_choices(leaves: Leaves) -> bool:
    return any(space.branches for space in leaves.values())


def check_bounded(leaves: Leaves) -> None:
    """Refuse a Box that a squashed action cannot be stretched over."""
    for name, space in leaves.items():
        if isinstance(space, Box) and not space.is_bounded:
            raise BridgeError(
                f"{ACTION_SPACE}: {name!r}: expected finite bounds, since the policy's -1 to 1 is "
                f"rescaled to them, got {space}. Give the bounds that it was trained with."
            )


def describe(leaves: Leaves) -> str:
    """Spaces as a message shows them."""
    return ", ".join(f"{name!r} {space}" for name, space in leaves.items())


def named_or(given: NamedSpaces | None, name: str, default: Space) -> NamedSpaces:
    """The actions of a file that names its only one. A bare space keeps that name."""
    if given is None:
        return NamedSpaces({name: default})
    return NamedSpaces.bare(name, *given.leaves.values()) if given.is_bare else given


def algorithm_key(name: str) -> str:
    """An algorithm's name without the case and the separators in which spellings differ."""
    return re.sub(r"[-_ ]", "", name.lower())
