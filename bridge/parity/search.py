"""The search for a cause: what each cause is given to work with, and what it hands back."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from bridge.arrays import Array, NamedArrays
from bridge.errors import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.normalizers import Normalizers
from bridge.parity.comparison import Comparison, compare
from bridge.parity.fitting import MISMATCH, check_names, fit, fit_inputs, flat
from bridge.parity.precision import rounding_effect
from bridge.parity.raw_outputs import RawOutputs
from bridge.parity.replay import Progress, replay
from bridge.parity.tolerance import is_continuous, misses
from bridge.policy import Policy
from bridge.spec import Action, Spec
from bridge.traces import Trace

Cause = Literal[
    "action_order", "observation_order", "clip", "tanh", "rescale", "normalization",
    "image_layout", "image_scale", "state_reset", "step_offset", "action_repeat", "sampled",
    "scale", "offset", "sign", "history", "rounding", "other_weights",
]  # fmt: skip
# A guess at a Spec. It is built only when tried, since an invalid one raises BridgeError.
SpecBuilder = Callable[[], Spec]

SEARCH_SECONDS = 20
# Codes with which a policy refuses a guess. Any other, such as a timeout, is a real failure.
_REFUSALS = frozenset(
    {MISMATCH, "bad_observation", "bad_mask", "bad_state", "bad_output", "cannot_sample"}
)
_FIRST_LOOK = 64
_STEPS_PER_TIE = 500
_ODDS_AGAINST_LUCK = 20
_FEWEST_GUESSES = 12


@dataclass(frozen=True)
class Finding:
    """A fault that reproduces the trace.

    Attributes:
        explanation: How the trace's side differs from the policy.
        advice: What to change where no sidecar is written.
        fix: A Spec with which the policy has been seen to match the trace.
        fields: The numbers at fault, as `NAME[flat index]`, where the cause has any.
    """

    cause: Cause
    explanation: str
    advice: str
    fix: Spec | None = None
    fields: tuple[str, ...] = ()


class CauseSearch:
    """A trace that a policy fails to match, and the means to test a guess about why.

    Attributes:
        spaces: The space of each observation, by name.
        trace: Fitted to the policy's inputs if it can be. Its actions are `[steps, size]`.
        actual: The policy's actions, or none if it cannot take the trace's observations.
        comparison: None if the trace does not fit.
        normalizers: Training's statistics, keyed by a phrase that says where they were found.
        rounding: What the trace's precision can explain; None if it has full precision.
        atol: How far a guess may be off: the user's tolerance, and more for `rounding`.
        clues: What was found on the way that names no cause.
    """

    def __init__(
        self,
        policy: Policy,
        trace: Trace,
        atol: float,
        comparison: Comparison | None,
        normalizers: Mapping[str, Normalizers],
    ) -> None:
        self.policy, self.spec, self._given_atol = policy, policy.spec, atol
        self.spaces = self.spec.observation_spaces.leaves
        self.comparison, self.normalizers = comparison, normalizers
        self.clues: list[str] = []
        self.actual: NamedArrays = {}
        # CPU time, so that a busy machine gives the same answer.
        self._deadline = time.process_time() + SEARCH_SECONDS
        if comparison:
            self.trace = comparison.trace
            self.actual = {result.action.name: result.actual for result in comparison.actions}
        else:
            self.trace = check_names(trace, self.spec)
            with unless_refused():
                self.trace = fit_inputs(self.trace, policy.checker, self.spec)
                self.actual = replay(policy, self.trace)
        self.rounding = rounding_effect(policy, comparison) if comparison else None
        self.atol = atol + (self.rounding.slack if self.rounding else 0)

    def on(self, trace: Trace, policy: Policy | None = None) -> "CauseSearch":
        """A search on another trace, or with another policy, and the same deadline."""
        policy, comparison = policy or self.policy, None
        with unless_refused():
            comparison = compare(policy, trace, self._given_atol)
        other = CauseSearch(policy, trace, self._given_atol, comparison, self.normalizers)
        other._deadline = self._deadline
        return other

    @cached_property
    def raw(self) -> RawOutputs:
        return RawOutputs(self.policy, self.trace)

    @cached_property
    def differing(self) -> list[Action]:
        """The actions that differ at some step."""
        results = self.comparison.actions if self.comparison else ()
        return [result.action for result in results if result.differs.any()]

    @cached_property
    def differs(self) -> Array:
        """For each step, whether it differs. If the trace does not fit, all do."""
        return self.comparison.differs if self.comparison else np.ones(len(self.trace), bool)

    @cached_property
    def actions_fit(self) -> bool:
        return all(self.trace.actions[a.name].shape[1] == a.space.size for a in self.spec.actions)

    @cached_property
    def has_only_choices(self) -> bool:
        """Whether only choices differ. They carry far less evidence than numbers do."""
        return bool(self.differing) and not any(map(is_continuous, self.differing))

    @cached_property
    def has_only_numbers(self) -> bool:
        """Whether only continuous actions differ."""
        return bool(self.differing) and all(map(is_continuous, self.differing))

    @cached_property
    def guess_limit(self) -> int:
        """How many guesses may be tried before one could fit by luck.

        When only a few choices differ, some wrong guess among many will change exactly those.
        """
        if not self.has_only_choices:
            return 10**9
        steps = min(len(self.trace), 256)
        patterns = math.comb(steps, min(int(self.differs.sum()), steps // 2))
        return min(10**9, max(_FEWEST_GUESSES, patterns // _ODDS_AGAINST_LUCK))

    def has_time(self) -> bool:
        """Whether an open-ended search may go on. If not, the evidence will say so."""
        clue = f"The search for a cause was cut short after {SEARCH_SECONDS} seconds of CPU time."
        if time.process_time() > self._deadline and clue not in self.clues:
            self.clues.append(clue)
        return clue not in self.clues

    def wrong_steps(self, expected: NamedArrays, predicted: NamedArrays) -> Array:
        """For each row, whether any of the predicted actions is not the expected one."""
        wrong = [
            misses(action, expected[action.name], flat(predicted[action.name]), self.atol).any(1)
            for action in self.spec.actions
            if action.name in predicted
        ]
        any_action: Array = np.any(wrong, axis=0)
        return any_action

    def forgiven(self, steps: int) -> int:
        """How many of so many steps a right guess may miss, because rounding flips their choice."""
        return self.rounding.flips_among(steps) if self.rounding else 0

    def is_match(self, wrong: Array) -> Array:
        """Whether few enough steps are marked `wrong`, along the first axis."""
        return np.asarray(wrong.sum(axis=0) <= self.forgiven(len(wrong)))

    def reproduces(
        self, trace: Trace, policy: Policy | None = None, progress: Progress | None = None
    ) -> bool:
        """Whether a changed trace, or a changed policy, gives the recorded action at every step."""
        policy = policy or self.policy
        # A wrong guess can flatten the scores until every step is a near-tie, so allow only a few.
        ties = len(trace) // _STEPS_PER_TIE + (self.comparison.near_ties if self.comparison else 0)
        flips = self.forgiven(len(trace))
        with unless_refused():
            start = fit(trace.take(slice(_FIRST_LOOK)), policy.checker, policy.spec)
            if self.wrong_steps(start.actions, replay(policy, start)).sum() <= ties + flips:
                comparison = compare(policy, trace, self.atol, progress=progress)
                missed = comparison.differs.sum()
                if any(r.differs.any() for r in comparison.actions if is_continuous(r.action)):
                    return False
                return bool(missed <= flips and missed + comparison.near_ties <= ties + flips)
        return False

    def policy_with(self, build: SpecBuilder) -> LocalPolicy | None:
        """The model under another Spec. None if that is invalid or unchanged, or for a server."""
        with contextlib.suppress(BridgeError):
            if isinstance(self.policy, LocalPolicy) and (spec := build()) != self.spec:
                return LocalPolicy(self.policy.model, spec)
        return None

    def verified(self, *guesses: SpecBuilder) -> Spec | None:
        """The first of these Specs with which the model reproduces the trace."""
        policies = filter(None, map(self.policy_with, guesses))
        return next((p.spec for p in policies if self.reproduces(self.trace, p)), None)


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """A wrong guess may overflow, or draw a warning that says nothing of the user's input."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextlib.contextmanager
def unless_refused() -> Iterator[None]:
    """Leave the block if the policy refuses a guess."""
    try:
        yield
    except BridgeError as error:
        if error.code not in _REFUSALS:
            raise
