"""The arithmetic behind `play`: scores, and the search among orders."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

from bridge.errors import BridgeError
from bridge.playing.matches import Earnings, Match, MatchRunner
from bridge.playing.playing import _pays_only_for_time
from bridge.playing.scores import Score
from bridge.playing.successive_halving import SuccessiveHalving


@pytest.mark.parametrize("turns", [[], None], ids=["nobody joins", "it quits at once"])
def test_a_run_without_a_scored_agent_is_refused(turns):
    session = SimpleNamespace(advance=lambda *_: turns)
    game = SimpleNamespace(name="arena", start=lambda _: contextlib.nullcontext(session))
    runner = MatchRunner(game, 1, unscored_player=None, start_stage=lambda *_: lambda done: None)
    with pytest.raises(BridgeError, match=r"arena: expected agents to score.*seed 7"):
        runner.play("", [Match(None, seed=7, ticks=3)])


def test_the_margin_is_students():
    # A table gives t = 2.365 for seven degrees of freedom; the standard error is 0.866.
    score = Score(np.arange(8.0))
    assert (score.mean, score.margin) == (3.5, pytest.approx(2.365 * 0.866, rel=2e-3))
    assert str(score) == "3.5 ± 2.0"


def test_equal_players_almost_never_clearly_beat_each_other():
    random = np.random.default_rng(0)
    pairs = random.normal(size=(2000, 2, 1, 80))
    assert sum(Score.of_rewards(a).beats(Score.of_rewards(b)) for a, b in pairs) <= 6
    assert sum(Score.of_rewards(a + 1).beats(Score.of_rewards(b)) for a, b in pairs[:100]) >= 90


@pytest.mark.parametrize(("pay", "is_alike"), [(1, True), (-1, True), (0, False)])
def test_a_game_that_pays_chance_nothing_is_not_one_that_pays_for_staying_alive(pay, is_alike):
    chance = Earnings(np.full((4, 10), pay), episodes=np.full(4, 3))
    assert _pays_only_for_time([chance, chance]) == is_alike


@pytest.mark.parametrize("power", [1, 4], ids=["each key pays", "keys pay in concert"])
def test_the_search_finds_one_of_720_noisy_orders_in_few_tries(power):
    found = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        right = random.permutation(list("abcdef"))

        def trial(orders, random=random, right=right):
            return [(o, np.mean(right == o) ** power + random.normal(0, 0.1)) for o in orders]

        search = SuccessiveHalving(tuple("abcdef"), lambda _: True, seed)
        found.append(tuple(right) in search.race(trial))
        assert sum(map(len, search.rewards.values())) < 400
    assert sum(found) >= 9
