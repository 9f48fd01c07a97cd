"""Finding the order of a model's actions by playing the possible ones.

Successive halving: in each round the agents try different orders, and the worse half drops out.
Orders that put a key in the same place tend to earn alike, so a Gaussian process shares the
evidence among them, and most of six keys' 720 orders never need playing.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bridge.arrays import Array
from bridge.parity.reordering import Order

MOST_KEYS = 8
_FIRST_ROUND = 64
_TRIES_A_ROUND = 32
_FINALISTS = 4

# Lets one agent try each order listed, and maybe a few more; returns who earned what.
TryOrders = Callable[[Sequence[Order]], Sequence[tuple[Order, float]]]


class SuccessiveHalving:
    """The orders of `start`'s keys that `is_possible` allows, and what each has earned so far."""

    def __init__(self, start: Order, is_possible: Callable[[Order], bool], seed: int) -> None:
        self.orders = [order for order in itertools.permutations(start) if is_possible(order)]
        self.rewards: dict[Order, list[float]] = defaultdict(list)
        self._places = np.array([[order.index(key) for key in start] for order in self.orders])
        self._rows = {order: row for row, order in enumerate(self.orders)}
        shuffled = np.random.default_rng(seed).permutation(len(self.orders))
        likely = [order for order in (start, tuple(sorted(start))) if order in self._rows]
        self._queue = list(dict.fromkeys([*likely, *(self.orders[row] for row in shuffled)]))

    @property
    def untried(self) -> list[Order]:
        return [order for order in self._queue if order not in self.rewards]

    def race(self, try_orders: TryOrders) -> list[Order]:
        """The most promising orders, best first, after a race that brings in untried ones."""
        orders = self.untried[:_FIRST_ROUND]
        size = len(orders)
        while True:
            repeats = max(1, _TRIES_A_ROUND // len(orders))
            for order, reward in try_orders(orders * repeats):
                self.rewards[order].append(reward)
            mean, deviation = self._estimates()
            if size <= _FINALISTS:
                played = sorted(self.rewards, key=lambda order: -mean[self._rows[order]])
                best = self._rows[played[0]]
                is_close = mean + 2 * deviation >= mean[best] - 2 * deviation[best]
                return played[:2] + [o for o in played[2:_FINALISTS] if is_close[self._rows[o]]]
            # If the first round could not hold every order, more rounds give the others a chance.
            size = size * 2 // 3 if len(self.orders) > _FIRST_ROUND else size // 2
            orders = [self.orders[row] for row in np.argsort(-(mean + deviation))[:size]]

    def _estimates(self) -> tuple[Array, Array]:
        """The mean and deviation of what each order earns, in units of the spread of rewards."""
        played = self._places[[self._rows[order] for order in self.rewards]]
        means = np.array([np.mean(rewards) for rewards in self.rewards.values()])
        counts = np.array([len(rewards) for rewards in self.rewards.values()])
        spread = np.concatenate(list(self.rewards.values())).std() or 1.0
        noise = max(_noise(self.rewards, spread**2 / 2) / spread**2, 0.01)
        inverse = np.linalg.inv(_kernel(played, played) + np.diag(noise / counts))
        cross = _kernel(self._places, played)
        mean = cross @ inverse @ ((means - means.mean()) / spread)
        variance = 1 - ((cross @ inverse) * cross).sum(axis=1)
        return mean, np.sqrt(variance.clip(0))


def _kernel(first: Array, second: Array) -> Array:
    """The covariance of two orders' rewards, which grows with the keys in the same place."""
    keys = first.shape[1]
    in_place = sum(first[:, key, None] == second[None, :, key] for key in range(keys))
    share = np.arange(keys + 1) / keys
    return np.asarray((0.4 * share + 0.4 * share**3 + 0.2 * (share == 1))[in_place])


def _noise(rewards: Mapping[Order, Sequence[float]], default: float) -> float:
    """The variance between tries of the same order."""
    freedom = sum(len(tries) - 1 for tries in rewards.values())
    squares = sum(float(np.var(tries)) * len(tries) for tries in rewards.values())
    return squares / freedom if freedom else default
