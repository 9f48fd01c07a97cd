"""One mistake, such as sorted keys, that reorders both the observations and the actions."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bridge.arrays import Array
from bridge.parity.causes import action_order, observation_order
from bridge.parity.causes.orders import equal_blocks, swaps_of
from bridge.parity.guessing import GuessRunner, climb, float_vectors
from bridge.parity.rewiring import rewired_spec, rewired_trace
from bridge.parity.search import CauseSearch, Finding
from bridge.parity.tolerance import is_continuous

_KEYS_ADVICE = (
    "Give both spaces with their keys in the order of training. RLlib sorts the keys of both; "
    "`policy-bridge inspect` shows the orders in use."
)
_JOINTS_ADVICE = (
    "List the joints in the order of training, in the observations and in the actions. "
    "Simulators number the same robot's joints differently."
)
_MOST_KEY_ORDERS = 5
_MOST_JOINTS = 40
_STEPS = 48
_MOST_STARTS = 4


class _JointOrder(NamedTuple):
    """The policy's joint behind each recorded one, and where blocks of joints begin."""

    order: Array
    starts: tuple[int, ...]


def keys(search: CauseSearch) -> Iterator[Finding]:
    """Both Dicts in another order."""
    if min(len(search.spec.observations), len(search.spec.actions)) < 2:
        return
    for words, build in itertools.islice(observation_order.other_joins(search), _MOST_KEY_ORDERS):
        if search.has_time() and (rejoined := search.policy_with(build)):
            for actions in action_order.keys_or_columns(search.on(search.trace, rejoined)):
                yield _combined_finding(words, actions, _KEYS_ADVICE)
    runner = GuessRunner(search, search.spaces)
    for order in itertools.islice(observation_order.other_cuts(runner), 2 * _MOST_KEY_ORDERS):
        yield from _with_observations_in(runner, order, _KEYS_ADVICE)


def joints(search: CauseSearch) -> Iterator[Finding]:
    """Joints in another order, alike in an action and in each per-joint block of observations."""
    names = float_vectors(search)
    if not names or len(search.differing) != 1:
        return
    (action,), runner = search.differing, GuessRunner(search, names)
    size, excerpt = action.space.size, runner.excerpt(_STEPS)
    shares = [places.tolist() for places in runner.places.values() if len(places) >= size]
    if not (is_continuous(action) and 1 < size <= _MOST_JOINTS and shares):
        return
    offsets = [start for share in shares for start in share[: len(share) - size + 1]]

    def observed_order(guess: _JointOrder) -> Array:
        order, inverse = np.arange(runner.size), np.argsort(guess.order)
        for start in guess.starts:
            order[start : start + size] = start + inverse
        return order

    def losses(guesses: list[_JointOrder]) -> Array:
        orders = np.array([observed_order(guess) for guess in guesses])
        moves = {action.name: np.array([guess.order for guess in guesses])}
        return np.asarray(runner.errors(excerpt, orders, action_orders=moves).sum(axis=1))

    def neighbours(guess: _JointOrder) -> Iterator[_JointOrder]:
        yield from (_JointOrder(order, guess.starts) for order in swaps_of(guess.order))
        for start in offsets:
            clear = tuple(other for other in guess.starts if abs(other - start) >= size)
            yield _JointOrder(guess.order, clear if start in guess.starts else (*clear, start))

    # Hill climbing can get stuck, so it starts several times: from the unchanged order, and from
    # common reorderings. An observation with one number for each joint is a likely block.
    named = tuple(start for share in shares if len(share) % size == 0 for start in share[::size])
    plain = np.arange(size)
    usual = [
        _JointOrder(order, b) for order in (plain[::-1], *equal_blocks(plain)) for b in ((), named)
    ]
    promising = [usual[index] for index in np.argsort(losses(usual))[:_MOST_STARTS]]
    for start in (_JointOrder(plain, ()), _JointOrder(plain, named), *promising):
        best, loss = climb(search, start, neighbours, losses)
        if loss == 0:
            yield from _with_observations_in(runner, observed_order(best), _JOINTS_ADVICE)
            return


def _with_observations_in(runner: GuessRunner, order: Array, advice: str) -> Iterator[Finding]:
    """The finding, if only the actions' order is wrong once the observations are in `order`."""
    search = runner.search
    rewiring, words = observation_order.rewiring_for(runner, order)
    if rewiring and (rest := search.on(rewired_trace(search, rewiring))).comparison:
        for actions in action_order.keys_or_columns(rest):
            both_fixed = partial(rewired_spec, search, rewiring, actions.fix)
            fix = actions.fix and search.verified(both_fixed)
            yield _combined_finding(words, replace(actions, fix=fix), advice)


def _combined_finding(words: str, actions: Finding, advice: str) -> Finding:
    explanation = (
        f"Observations and actions are both in another order. {words} {actions.explanation}"
    )
    return Finding("observation_order", explanation, advice, actions.fix)
