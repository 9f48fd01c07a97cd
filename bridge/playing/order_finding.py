"""`--find-order`: a race to find promising orders, then a final among them on fresh seeds."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.errors import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.parity.reordering import Order, order_of, reorder
from bridge.playing.game import Role
from bridge.playing.matches import Match, MatchRunner
from bridge.playing.players import Player, PolicyPlayer
from bridge.playing.scores import Score
from bridge.playing.successive_halving import MOST_KEYS, SuccessiveHalving

# In a race, an order is played for this share of a match's ticks.
_TRY_SHARE = 1 / 4
_MOST_FINALS = 4
# Enough to try every order of six keys.
_MOST_RACES = 12


@dataclass(frozen=True)
class Standings:
    """The finalists of a search, best first.

    Attributes:
        before: The order that the search started from. Without a winner, it has a score.
        winner: The policy with the best order, if that clearly beat the others and random play.
        played: How many of the `possible` orders were played.
    """

    scores: dict[Order, Score]
    before: Order
    winner: LocalPolicy | None
    played: int
    possible: int


class OrderFinder:
    """Plays the orders of `policy`'s actions in a game that has `agents` scored agents."""

    def __init__(
        self,
        runner: MatchRunner,
        policy: LocalPolicy,
        agents: int,
        ticks: int,
        seed: int,
        samples: bool,
    ) -> None:
        if len(policy.spec.actions) > MOST_KEYS:
            raise BridgeError(
                f"--find-order: expected at most {MOST_KEYS} actions, got "
                f"{len(policy.spec.actions)}, which have too many orders to play."
            )
        self._runner = runner
        self._policy = policy
        self._agents = agents
        self._ticks = ticks
        self._samples = samples
        self._seeds = itertools.count(seed + 1)
        self._seen: set[object] = set()
        self._search = SuccessiveHalving(order_of(policy.spec), self._is_new, seed)
        self._reordered = functools.lru_cache(maxsize=128)(self._open)

    def find(self, random: Score) -> Standings:
        search, before = self._search, order_of(self._policy.spec)
        for _ in range(_MOST_RACES):
            promising = search.race(self._try) if len(search.orders) > 1 else [before]
            scores = self._final(promising, random)
            best, *others = scores.values()
            # If only the right order earns anything, a race may miss it, so try further ones.
            if best.beats(random) or not search.untried or len(promising) == 1:
                break
        is_clear = all(map(best.beats, [*others, random]))
        winner = self._reordered(next(iter(scores))) if is_clear else None
        if winner is None and before not in scores:
            scores |= self._final([before], random)
        played = len({*search.rewards, before})
        return Standings(scores, before, winner, played, len(search.orders))

    def _is_new(self, order: Order) -> bool:
        """Whether `order` fits the model, and reads it differently from every earlier one."""
        try:
            reading = frozenset(reorder(self._policy.spec, order).actions)
        except BridgeError:
            return False
        is_new = reading not in self._seen
        self._seen.add(reading)
        return is_new

    def _open(self, order: Order) -> LocalPolicy:
        return LocalPolicy(self._policy.model, reorder(self._policy.spec, order))

    def _try(self, orders: Sequence[Order]) -> list[tuple[Order, float]]:
        agents = self._agents
        supply = itertools.cycle(orders)
        lineups = [list(itertools.islice(supply, agents)) for _ in range(0, len(orders), agents)]
        ticks = math.ceil(self._ticks * _TRY_SHARE)
        title = f"trying {len(set(orders))} orders"
        results = self._runner.play(title, [self._match(lineup, ticks) for lineup in lineups])
        return [
            (lineup[agent % agents], float(reward))
            for lineup, earnings in zip(lineups, results, strict=True)
            for agent, reward in enumerate(earnings.totals)
        ]

    def _final(self, finalists: Sequence[Order], random: Score) -> dict[Order, Score]:
        """Play each order with all agents, and again while the best is not clearly ahead of it."""
        scores: dict[Order, Score] = {}
        close = list(finalists)
        for _ in range(_MOST_FINALS):
            matches = [self._match([order], self._ticks) for order in close]
            for order, earnings in zip(close, self._runner.play("final", matches), strict=True):
                score = earnings.score
                scores[order] = scores[order] + score if order in scores else score
            scores = dict(sorted(scores.items(), key=lambda entry: -entry[1].mean))
            best = next(iter(scores.values()))
            close = [order for order, score in scores.items() if not best.beats(score)]
            if len(close) == 1 or not best.beats(random):
                break
        return scores

    def _match(self, orders: Sequence[Order], ticks: int) -> Match:
        seed = next(self._seeds)

        @functools.cache
        def player(order: Order) -> Player:
            return PolicyPlayer(self._reordered(order), seed if self._samples else None)

        def player_for(agent: int, _: Role) -> Player:
            return player(orders[agent % len(orders)])

        return Match(player_for, seed, ticks)
