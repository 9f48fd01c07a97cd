"""Running a game with given players, several runs at a time."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.playing.game import Actions, Game, Role, Turn
from bridge.playing.players import Player
from bridge.playing.scores import Score

_MOST_RUNS_AT_ONCE = 8


class Progress(Protocol):
    def begin(self, title: str, ticks: int) -> None: ...

    def advance(self, ticks: int) -> None: ...


@dataclass(frozen=True)
class Match:
    """One run of the game.

    Attributes:
        cast: The player of the nth scored agent to appear, given n and its role.
    """

    cast: Callable[[int, Role], Player]
    seed: int
    ticks: int


@dataclass(frozen=True, eq=False)
class Earnings:
    """What the scored agents earned, in their order of appearance.

    Attributes:
        rewards: `[agents, decisions]`.
        episodes: How many episodes each agent began.
    """

    rewards: Array
    episodes: Array

    @property
    def totals(self) -> Array:
        return np.asarray(self.rewards.sum(axis=1))

    @property
    def score(self) -> Score:
        return Score.of_rewards(self.rewards)

    def per_episode(self) -> "Earnings":
        return Earnings(self.rewards / self.episodes[:, None], self.episodes)


@dataclass(frozen=True)
class Arena:
    """A game, and all that its matches share.

    Attributes:
        bystander: Given a role and a seed, its player if it is not scored, and else None.
        per_episode: Whether rewards are divided by the number of episodes.
    """

    game: Game
    period: int
    bystander: Callable[[Role, int], Player | None]
    progress: Progress
    per_episode: bool = False

    def play(self, title: str, matches: Sequence[Match]) -> list[Earnings]:
        self.progress.begin(title, sum(match.ticks for match in matches))
        stop = threading.Event()
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_RUNS_AT_ONCE)) as pool:
            try:
                return list(pool.map(lambda match: self._play(match, stop), matches))
            finally:
                # After an error or Ctrl+C, the pool would otherwise wait for every match.
                stop.set()

    def _play(self, match: Match, stop: threading.Event) -> Earnings:
        decisions = -(-match.ticks // self.period)
        ledger = _Ledger(self, match, decisions)
        with self.game.start(match.seed) as session:
            turns = session.advance({}, 0)
            for decision in range(decisions):
                if turns is None or stop.is_set():
                    break
                try:
                    actions = ledger.decide(turns)
                except BridgeError as error:
                    when = f"{self.game.name}, tick {decision * self.period}"
                    raise BridgeError(f"{when}: {error}", error.code) from None
                turns = session.advance(actions, self.period)
                ledger.credit(turns or ())
                self.progress.advance(self.period)
        return ledger.earnings().per_episode() if self.per_episode else ledger.earnings()


class _Ledger:
    """Who plays each seat in one match, and what the scored seats have earned."""

    def __init__(self, arena: Arena, match: Match, decisions: int) -> None:
        self._arena = arena
        self._match = match
        self._players: dict[tuple[int, Role], Player] = {}
        self._bystanders: dict[Role, Player | None] = {}
        self._rewards: dict[tuple[int, Role], Array] = {}
        self._episodes: dict[tuple[int, Role], int] = defaultdict(int)
        self._decisions = decisions
        self._played = 0

    def decide(self, turns: Sequence[Turn]) -> dict[int, Actions]:
        teams: dict[Player, list[Turn]] = defaultdict(list)
        for turn in turns:
            if turn.observations is not None:
                teams[self._player(turn)].append(turn)
                self._episodes[turn.seat, turn.role] += turn.is_first
        return {
            turn.seat: actions
            for player, team in teams.items()
            for turn, actions in zip(team, player.act(team), strict=True)
        }

    def credit(self, turns: Sequence[Turn]) -> None:
        for turn in turns:
            if (rewards := self._rewards.get((turn.seat, turn.role))) is not None:
                rewards[self._played] = turn.reward
        self._played += 1

    def earnings(self) -> Earnings:
        if not self._rewards:
            raise BridgeError(
                f"{self._arena.game.name}: expected agents to score in every run, got none in one "
                f"with the seed {self._match.seed}. Make the game start with the same agents each "
                "time, or pick a --scene that does."
            )
        episodes = [self._episodes[place] for place in self._rewards]
        rewards = [each[: self._played] for each in self._rewards.values()]
        return Earnings(np.array(rewards), np.array(episodes))

    def _player(self, turn: Turn) -> Player:
        place, role = (turn.seat, turn.role), turn.role
        if role not in self._bystanders:
            self._bystanders[role] = self._arena.bystander(role, self._match.seed)
        if bystander := self._bystanders[role]:
            return bystander
        if place not in self._players:
            self._players[place] = self._match.cast(len(self._players), role)
            self._rewards[place] = np.zeros(self._decisions)
        return self._players[place]
