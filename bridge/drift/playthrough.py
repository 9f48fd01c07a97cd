"""A trace, checked against the policy and laid out for comparison."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bridge.arrays import Array
from bridge.drift.motion import Motion, choose_steps
from bridge.drift.numbering import Numbering
from bridge.parity.fitting import check_names, flat, shaped
from bridge.spec import Observation, Spec
from bridge.traces import Trace
from bridge.traces.episodes import Runs

LEAST_STEPS = 20
_MOST_STEPS = 4000  # more do not improve the fit
_MANY_NUMBERS = 250
_MOST_STARTS = 200
_LARGEST = 1e15  # the square of any difference still fits a float32


@dataclass(frozen=True, eq=False)
class Playthrough:
    """What one game showed its policy.

    Attributes:
        values: `[steps, numbers]`, agent by agent and in time.
        actions: `[action rows, steps]`, in the same order.
        ages: How many steps of its episode came before each.
        starts: The steps that are known to begin an episode.
        images: By name, as they were recorded.
        surplus: By name, 1 for an observation with one number too many and -1 for one too few.
            `values` has it cut or padded at the end.
    """

    numbering: Numbering
    values: Array
    actions: Array
    ages: Array
    starts: Array
    images: dict[str, Array]
    surplus: dict[str, int]

    @classmethod
    def of(cls, trace: Trace, spec: Spec, *, exact: bool) -> "Playthrough":
        """Refuse a trace of another policy. Unless `exact`, a vector may be off by one number."""
        trace, numbering = check_names(trace, spec), Numbering(spec)
        moved_by = trace.actions | trace.applied
        actions = {
            name: flat(shaped(f"action/{name}", moved_by[name], space.array_shape))
            for name, space in numbering.actions.items()
        }
        runs = Runs.of_episodes(trace)
        values = np.zeros((len(trace), len(numbering.numbers)), np.float32)
        images, surplus = {}, {}
        for observation in spec.observations:
            name, size = observation.name, observation.space.size
            rows = flat(trace.observations[name])
            if name in numbering.images and rows.shape[1] == size:
                images[name] = trace.observations[name]
                if exact:  # the game's own layout is for the diagnosis to judge
                    shaped(f"obs/{name}", images[name], observation.space.array_shape)
                continue
            if not exact and name in numbering.places and abs(rows.shape[1] - size) == 1 < size:
                surplus[name] = rows.shape[1] - size
            elif not _is_partial(observation, rows):
                shaped(f"obs/{name}", trace.observations[name], observation.space.array_shape)
            start, width = numbering.places[name].start, min(size, rows.shape[1])
            values[:, start : start + width] = rows[runs.order, :width]
        values.clip(-_LARGEST, _LARGEST, out=values)
        acted = numbering.action_rows({name: rows[runs.order] for name, rows in actions.items()})
        ages, starts = runs.time[runs.order], _episode_starts(trace, runs)
        return cls(numbering, values, acted, ages, starts, images, surplus)

    @property
    def steps(self) -> int:
        return len(self.values)

    @cached_property
    def lowest(self) -> Array:
        # Adding zero turns -0 into 0, for the messages.
        return np.asarray(self.values.min(axis=0) + 0.0)

    @cached_property
    def highest(self) -> Array:
        return np.asarray(self.values.max(axis=0) + 0.0)

    @property
    def constants(self) -> list[int]:
        """The numbers that never change, if there are enough steps to tell."""
        rows: list[int] = np.flatnonzero(self.lowest == self.highest).tolist()
        return rows if self.steps >= LEAST_STEPS else []

    @cached_property
    def outside(self) -> Array:
        """For each number, the share of steps at which it was outside its space."""
        lows, highs = self.numbering.lows, self.numbering.highs
        slack = 1e-5 * (1 + np.nan_to_num(np.abs([lows, highs]), posinf=0))
        is_outside = (self.values < lows - slack[0]) | (self.values > highs + slack[1])
        return np.asarray(is_outside.mean(axis=0))

    def motion(self, stride: int = 1) -> Motion:
        """From each step to the one `stride` later, with the mean of the actions in between."""
        steps = np.flatnonzero(self.ages[stride:] >= stride)
        # Without resets, an age only counts from where the recording began.
        ages = self.ages[steps] if len(self.starts) else np.zeros(len(steps), int)
        most = _MOST_STEPS // (2 if self.values.shape[1] > _MANY_NUMBERS else 1)
        chosen = choose_steps(ages, most)
        steps = steps[chosen]
        starts = self.starts[choose_steps(self.ages[self.starts], _MOST_STARTS)]
        motion = Motion(
            self.values[steps].T.copy(),
            self.values[steps + stride].T.copy(),
            np.mean([self.actions[:, steps + later] for later in range(stride)], axis=0),
            ages[chosen],
            self.values[starts].T.copy(),
        )
        return motion.take(_active_steps(motion)) if motion.change.size else motion


def _active_steps(motion: Motion) -> Array:
    """Leave out the steps at rest. They show nothing, and may be most of a trace."""
    squares = motion.change**2
    activity = np.sqrt((squares / (squares.mean(axis=1, keepdims=True) + 1e-30)).mean(axis=0))
    high, highest = np.quantile(activity, [0.85, 0.98])
    return np.flatnonzero(activity >= min(highest / 10, high))


def _is_partial(observation: Observation, rows: Array) -> bool:
    """Whether it is a list of entities with fewer rows than it may have."""
    space, width = observation.space, rows.shape[1]
    return observation.variable_length and width < space.size and not width % space.array_shape[1]


def _episode_starts(trace: Trace, runs: Runs) -> Array:
    """Places in `runs.order`. Only `reset` tells them, since a recording may begin anywhere."""
    if trace.reset is None:
        return np.zeros(0, int)
    is_start = trace.reset[runs.order].astype(bool)
    if trace.applied:
        # `trace_callback` keeps the end of training, and marks its oldest step as a reset.
        is_start &= ~Runs.of_agents(trace).begins
    return np.flatnonzero(is_start)
