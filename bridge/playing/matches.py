"""Running a game with given players, several runs at a time."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.parity.replay import Progress, StartStage
from bridge.playing.game import Actions, Game, Role, Turn
from bridge.playing.players import Player
from bridge.playing.scores import Score

_MOST_RUNS_AT_ONCE = 8


@dataclass(frozen=True)
class Match:
    """One run of the game.

    Attributes:
        player_for: The player of the nth scored agent to appear, given n and its role.
    """

    player_for: Callable[[int, Role], Player]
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
class MatchRunner:
    """A game, and all that its matches share.

    Attributes:
        unscored_player: Given a role and a seed, its player; None for a role that is scored.
        per_episode: Whether rewards are divided by the number of episodes.
    """

    game: Game
    period: int
    unscored_player: Callable[[Role, int], Player | None]
    start_stage: StartStage
    per_episode: bool = False

    def play(self, title: str, matches: Sequence[Match]) -> list[Earnings]:
        progress = self.start_stage(title, sum(match.ticks for match in matches))
        stop = threading.Event()
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_RUNS_AT_ONCE)) as pool:
            try:
                return list(pool.map(lambda match: self._play(match, progress, stop), matches))
            finally:
                # After an error or Ctrl+C, the pool would otherwise wait for every match.
                stop.set()

    def _play(self, match: Match, progress: Progress, stop: threading.Event) -> Earnings:
        decisions = -(-match.ticks // self.period)
        seats = _Seats(self, match, decisions)
        with self.game.start(match.seed) as session:
            turns = session.advance({}, 0)
            for decision in range(decisions):
                if turns is None or stop.is_set():
                    break
                try:
                    actions = seats.decide(turns)
                except BridgeError as error:
                    when = f"{self.game.name}, tick {decision * self.period}"
                    raise BridgeError(f"{when}: {error}", error.code) from None
                turns = session.advance(actions, self.period)
                seats.credit(turns or ())
                progress(self.period)
        return seats.earnings().per_episode() if self.per_episode else seats.earnings()


class _Seats:
    """Who plays each seat in one match, and what the scored seats have earned."""

    def __init__(self, runner: MatchRunner, match: Match, decisions: int) -> None:
        self._runner = runner
        self._match = match
        self._players: dict[tuple[int, Role], Player] = {}
        self._unscored: dict[Role, Player | None] = {}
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
                f"{self._runner.game.name}: expected agents to score in every run, got none in one "
                f"with the seed {self._match.seed}. Make the game start with the same agents each "
                "time, or pick a --scene that does."
            )
        episodes = [self._episodes[place] for place in self._rewards]
        rewards = [each[: self._played] for each in self._rewards.values()]
        return Earnings(np.array(rewards), np.array(episodes))

    def _player(self, turn: Turn) -> Player:
        place, role = (turn.seat, turn.role), turn.role
        if role not in self._unscored:
            self._unscored[role] = self._runner.unscored_player(role, self._match.seed)
        if player := self._unscored[role]:
            return player
        if place not in self._players:
            self._players[place] = self._match.player_for(len(self._players), role)
            self._rewards[place] = np.zeros(self._decisions)
        return self._players[place]
