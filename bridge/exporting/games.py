"""What Godot RL Agents and Schola know of a game, and leave on a Stable-Baselines3 model."""

import re
from dataclasses import dataclass
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnvWrapper

from bridge.errors import BridgeError
from bridge.spec import NamedSpaces
from bridge.spec.gym_spaces import from_gym

_UNKNOWN_REPEAT = (
    "Training used the action_repeat of the scene's Sync node, which Godot does not report. "
    "Unless that was 8, give it as decision_period."
)


@dataclass(frozen=True)
class GameFacts:
    """The game's own actions, in the order in which training merged them, and its period."""

    actions: NamedSpaces | None = None
    decision_period: int | None = None
    period_assumption: str | None = None


def read_game(model: BaseAlgorithm) -> GameFacts:
    env: Any = model.get_env()
    # Schola stores this on the model before it saves it.
    unmerged = vars(model).get("__unmerged_action_space")
    while isinstance(env, VecEnvWrapper):
        unmerged, env = vars(env).get("unmerged_action_space", unmerged), env.venv
    if unmerged is not None:
        return GameFacts(_named(unmerged))
    for game in getattr(env, "envs", [])[:1]:
        if any(kind.__module__ == "godot_rl.core.godot_env" for kind in type(game).__mro__):
            return _read_godot(game)
    return GameFacts()


def _named(space: Any) -> NamedSpaces | None:
    """A space that we cannot read leaves the actions unnamed, and does not stop the export."""
    try:
        return from_gym(space, "the game's action space", "action")
    except BridgeError:
        return None


def _read_godot(game: Any) -> GameFacts:
    # The trainer's own Dict has the order of training, which Gymnasium may have sorted.
    spaces = getattr(game, "action_spaces", None)
    actions = _named(spaces[0]) if spaces else None
    # godot-rl keeps its action_repeat only in the command with which it started the game.
    command = " ".join(game.proc.args) if game.proc else ""
    if repeat := re.search(r"--action_repeat=([1-9]\d*)", command):
        return GameFacts(actions, int(repeat[1]))
    return GameFacts(actions, period_assumption=_UNKNOWN_REPEAT)
