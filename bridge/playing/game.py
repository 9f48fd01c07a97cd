"""What `play` needs of a game, whether Godot or Gymnasium runs it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from bridge.arrays import Array
from bridge.spec import NamedSpaces

Actions = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Role:
    """What a game says about the agents that share a policy.

    Attributes:
        name: The model's path as the game gives it, else the policy's name, else "".
        actions: As the agents declare them, in the order in which the game would read a model.
        period: Ticks between decisions, where the game insists on a number.
        usual_period: The same, where neither the game nor the sidecar gives one.
        samples: Whether the game draws its actions.
        fixes_order: Whether the game has a setting of its own for the order of the actions.
    """

    name: str
    model: Path | None
    actions: NamedSpaces | None
    observations: NamedSpaces | None
    period: int | None = None
    usual_period: int = 1
    samples: bool = False
    fixes_order: bool = False


@dataclass(frozen=True)
class GodotImage:
    """A Godot `Image`.

    Attributes:
        pixels: Its bytes as grey, RGB and RGBA, each `[height, width, channels]`.
    """

    pixels: Sequence[Array]


@dataclass(frozen=True)
class Turn:
    """One agent at a decision.

    Attributes:
        seat: Counts from 0. An agent that joins takes the seat of one that has left.
        reward: What it earned since its last turn.
        observations: By name, and flat unless the game knows their shapes; a bare one has the
            name "". None once it has left the game.
        is_first: Whether this turn opens an episode.
        neutral: Its own idea of doing nothing, if it has one.
    """

    seat: int
    role: Role
    reward: float
    observations: Mapping[str, Array | GodotImage] | None
    is_first: bool
    masks: Mapping[str, Array] = field(default_factory=dict)
    neutral: Mapping[str, Array] = field(default_factory=dict)


class GameSession(Protocol):
    """One run of a game."""

    def advance(self, actions: Mapping[int, Actions], ticks: int) -> Sequence[Turn] | None:
        """Give each seat its actions, and run on to the next decision. None if the game is over."""


class Game(Protocol):
    """A game that several threads may start at once.

    Attributes:
        is_episodic: Whether each agent plays one episode, and not a fixed time.
        models: The models that lie in its folder.
    """

    name: str
    is_episodic: bool
    models: Sequence[Path]

    def start(self, seed: int) -> AbstractContextManager[GameSession]: ...
