"""sampled: the trace's actions were drawn at random around the policy's."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from bridge.arrays import Array, NamedArrays
from bridge.errors import listing
from bridge.lowering.evaluation import run_rules
from bridge.parity.causes import masks
from bridge.parity.causes.draws import DRAWS, fitted_draws, is_like_draws
from bridge.parity.causes.nearby_weights import WeightsFit, fit_weights
from bridge.parity.causes.one_number import follows_one_number
from bridge.parity.causes.rule_changes import before_rescale
from bridge.parity.evidence import is_shuffled, out_of_range
from bridge.parity.fitting import flat
from bridge.parity.replay import replay, standalone, tiled
from bridge.parity.search import CauseSearch, Finding, unless_refused
from bridge.parity.tolerance import is_continuous
from bridge.spec import Action, Box, Rule, Space

_ADVICE = (
    "Record deterministic actions: in the trainer, `predict(obs, deterministic=True)` or its "
    "like; in the game, pass no seed, and add no noise."
)
_MOST_STEPS = 512
_MOST_INPUTS = 1024
_FEWEST_DIFFERENCES = 8
_NUMBERS_AT_ONCE = 2**21
# Noise below this share of the action's own spread is too small to be exploration.
_SMALLEST_NOISE = 0.01


def sampled(search: CauseSearch) -> Iterator[Finding]:
    if not (search.comparison and has_enough_differences(search)):
        return
    may_be_masked = bool(masks.unrecorded(search))
    # Draws would have moved the continuous actions too; masks leave them alone.
    if may_be_masked and any(map(is_continuous, search.spec.actions)):
        return
    # Rows in another order look like draws. Only a trace that mostly matches rules that out.
    if is_shuffled(search.comparison) and search.differs.mean() > 0.4:
        return
    steps = SpacedSteps(search)
    fits = {action.name: steps.could_be_drawn(action) for action in search.differing}
    if False in fits.values() or not any(fits.values()):
        return
    # Noise of any spread fits loosely, so it must also fit better than other weights do.
    if not (steps.own_draws or search.has_only_choices):
        if follows_one_number(search, steps.trace):
            return
        fit = steps.weights_fit
        if fit is None or (fit.log_odds > 0 and (fit.change or 0) < 1):
            search.clues.append(
                "The differences could be random noise or other weights; this trace cannot tell "
                "which. Record a longer one."
            )
            return
    source = "the policy's own distribution" if steps.own_draws else "noise around the policy's"
    explanation = f"The recorded {listing(fits)} statistically fit random draws from {source}."
    if may_be_masked:
        explanation += " Masks that were used but not recorded would look the same."
    yield Finding("sampled", explanation, _ADVICE)


def has_enough_differences(search: CauseSearch) -> bool:
    """Whether enough steps differ, by more than any rounding, for a statistical claim."""
    wrong = search.differs & search.wrong_steps(search.trace.actions, search.actual)
    return bool(wrong.sum() >= _FEWEST_DIFFERENCES + search.forgiven(len(wrong)))


class SpacedSteps:
    """Steps from all over the trace, and what the policy might have drawn at them.

    Attributes:
        inputs: What the policy acts on at each step, flat.
    """

    def __init__(self, search: CauseSearch) -> None:
        rows = np.unique(np.linspace(0, len(search.trace) - 1, _MOST_STEPS).astype(int))
        self._search, self._random = search, np.random.default_rng(0)
        self.trace = standalone(search.policy, search.trace, rows)
        self.actual = replay(search.policy, self.trace)
        self.raw = search.raw.on(self.trace)
        inputs = np.hstack([flat(column) for column in self.trace.observations.values()])
        self.inputs = inputs[:, :: 1 + inputs.shape[1] // _MOST_INPUTS]

    @cached_property
    def own_draws(self) -> NamedArrays | None:
        """For each action, `[draws, steps, size]`; None if the policy cannot sample."""
        size = sum(column.size for column in self.trace.columns.values())
        copies = tiled(self.trace, max(1, min(DRAWS, _NUMBERS_AT_ONCE // size)))
        seeds = range(0, DRAWS * len(self.trace), len(copies))
        with unless_refused():
            batches = [replay(self._search.policy, copies, seed=seed) for seed in seeds]
            return {
                name: np.vstack([batch[name] for batch in batches]).reshape(-1, *values.shape)
                for name, values in self.actual.items()
            }
        return None

    @cached_property
    def weights_fit(self) -> WeightsFit | None:
        return fit_weights(self._search.policy, self.trace, self.actual, self.inputs)

    def could_be_drawn(self, action: Action) -> bool | None:
        """Whether the recorded action is like draws; None if that cannot be tested."""
        if self.own_draws:
            is_drawn = self.is_like(action, self.own_draws[action.name])
            if not is_drawn and self._is_noisy(action):
                self._search.clues.append(
                    f"Action {action.name!r} differs as if by random noise, but not by as much as "
                    "the policy's own distribution gives."
                )
            return is_drawn
        if is_continuous(action):
            is_usual = not out_of_range(self._search.spec, self.trace, self._search.normalizers)
            return is_usual and self._is_noisy(action)
        draws = self.softmax_draws(action)
        return None if draws is None else self.is_like(action, draws)

    def is_like(self, action: Action, draws: Array) -> bool:
        values = [self.trace.actions[action.name], self.actual[action.name], draws]
        if action.space.branches:
            values = [_one_hot(choices, action.space) for choices in values]
        return is_like_draws(values[0], values[1], values[2], self.inputs)

    def softmax_draws(self, action: Action, *, as_often_wrong: bool = False) -> Array | None:
        """Draws from the action's scores, taken as logits unless they add up to one.

        With `as_often_wrong`, the temperature is fitted so that they miss the policy's choice as
        often as the trace does.
        """
        scores = action.space.branches and self.raw.scores(action, self.actual[action.name])
        if not scores:
            return None
        if all(np.allclose(np.maximum(branch, 0).sum(axis=1), 1, atol=1e-4) for branch in scores):
            scores = [np.log(np.maximum(branch, 0)) for branch in scores]
        logits = np.hstack(scores)
        noise = self._random.gumbel(size=(DRAWS, *logits.shape))
        finish = partial(_finish_draws, logits, ("argmax",), action.space)
        if not as_often_wrong:
            return finish(noise)
        actual = self.actual[action.name]
        wanted = (self.trace.actions[action.name] != actual).mean()
        return fitted_draws(noise, finish, lambda draws: wanted / ((draws != actual).mean() + 1e-4))

    def _is_noisy(self, action: Action) -> bool:
        """Whether normal noise of some spread fits, at any place where a trainer adds it."""
        box = action.space
        recorded, actual = self.trace.actions[action.name], self.actual[action.name]
        smallest = max(3 * self._search.atol, _SMALLEST_NOISE * actual.std())
        if not (isinstance(box, Box) and np.abs(recorded - actual).mean() > smallest):
            return False
        noise = self._random.normal(size=(DRAWS, *actual.shape))
        for numbers, rules in self._noisy_places(action, box):
            finish = partial(_finish_draws, numbers, rules, box)
            shortfall = partial(_shortfall, recorded, finish(0 * noise[:1]))
            if self.is_like(action, fitted_draws(noise, finish, shortfall)):
                return True
        return False

    def _noisy_places(self, action: Action, box: Box) -> Iterator[tuple[Array, tuple[Rule, ...]]]:
        """Numbers to which noise may have been added, each with the rules that follow it."""
        actual = self.actual[action.name]
        if action.rules and (numbers := self.raw.before_rules(action)) is not None:
            yield from ((numbers, action.rules), (numbers, ()))
        yield from ((actual, ("clip",)), (actual, ()))
        if box.is_bounded:
            squashed = before_rescale(actual, box).clip(-1 + 1e-6, 1 - 1e-6)
            yield np.arctanh(squashed), ("tanh", "rescale")


def _finish_draws(numbers: Array, rules: tuple[Rule, ...], space: Space, noise: Array) -> Array:
    noisy = (numbers + noise).reshape(-1, numbers.shape[1])
    return run_rules(noisy, rules, space).reshape(len(noise), len(numbers), -1)


def _shortfall(recorded: Array, exact: Array, draws: Array) -> Array:
    """For each column, how many times larger the recorded errors are than those of the draws."""
    wanted, found = (np.abs(values - exact).mean(axis=(0, 1)) for values in (recorded, draws))
    return np.asarray(wanted / (found + 1e-9))


def _one_hot(choices: Array, space: Space) -> Array:
    entries = np.repeat(np.arange(space.size), space.branches)
    values = np.concatenate([np.arange(n) for n in space.branches]) + np.take(space.starts, entries)
    return np.asarray(choices[..., entries] == values, np.float32)
