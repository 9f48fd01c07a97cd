"""Which model plays which of a game's roles."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bridge.compiler import is_compiled, open_compiled
from bridge.errors import BridgeError, listing
from bridge.loading import open_policy
from bridge.models import Model, open_model
from bridge.playing.game import Game, Role
from bridge.policy import Policy
from bridge.readers.arguments import describe
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import NamedSpaces, Space
from bridge.spec.sidecar import METADATA_KEY, sidecar_path


def scored_roles(roles: Sequence[Role], wanted: str | None) -> list[Role]:
    """All roles, or the one whose name is `wanted` or holds it."""
    if wanted is None:
        return list(roles)
    found = [role for role in roles if role.name == wanted]
    found = found or [role for role in roles if wanted in role.name]
    if len(found) != 1:
        raise BridgeError(
            f"--agents: expected one of {listing(role.name for role in roles)}, or a part that "
            f"only one of them has, got {wanted!r}."
        )
    return found


def own_model(game: Game, role: Role) -> Path:
    """The model that the game names for `role`, or else the only one that it has."""
    if role.model:
        return role.model
    if len(game.models) != 1:
        present = f" It holds {listing(map(str, game.models))}." if game.models else ""
        whose = f" for the agents of {role.name!r}" if role.name else ""
        other = " or pick a --scene that names its models" if len(game.models) > 1 else ""
        raise BridgeError(
            f"{game.name} names no model{whose}.{present} Give one with --model{other}."
        )
    return game.models[0]


def open_for(role: Role, model: Path, given: LoadArguments) -> Policy:
    """`model` as a policy for `role`. The game's spaces serve where it cannot describe itself."""
    policy = open_compiled(model) if is_compiled(model) else _open(role, model, given)
    try:
        _check_fit(role, model, policy.spec.action_spaces)
    except BridgeError:
        policy.close()
        raise
    return policy


def has_sidecar(model: Model) -> bool:
    return sidecar_path(model.path).exists() or METADATA_KEY in model.metadata


def _open(role: Role, model: Path, given: LoadArguments) -> Policy:
    if has_sidecar(open_model(model)):
        return open_policy(model, given)
    actions, observations = given.actions or role.actions, given.observations or role.observations
    return open_policy(model, replace(given, actions=actions, observations=observations))


def _check_fit(role: Role, model: Path, actions: NamedSpaces) -> None:
    def layout(space: Space) -> tuple[int, tuple[int, ...]]:
        return space.size, space.branches

    if role.actions is None:
        return
    declared, found = (
        {"" if role.actions.is_bare else name: layout(space) for name, space in each.leaves.items()}
        for each in (role.actions, actions)
    )
    if declared != found or len(actions.leaves) != len(declared):
        raise BridgeError(
            f"{model}: expected the game's actions, {describe(role.actions.leaves)}, got "
            f"{describe(actions.leaves)}. Check that the model was trained on this game."
        )
