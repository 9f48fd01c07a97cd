"""Faults planted in a trace, as a game or a recorder would commit them.

Each planter takes a policy and its clean trace, and uses nothing of bridge.parity.
"""

from dataclasses import replace

import numpy as np

PLANTERS = {}


def plants(cause, **variants):
    """Register a planter, or one for each named value of its last argument."""

    def register(planter):
        for name, value in variants.items():
            PLANTERS[name] = (cause, lambda policy, trace, v=value: planter(policy, trace, v))
        if not variants:
            PLANTERS[planter.__name__] = (cause, planter)
        return planter

    return register


def played(policy, trace, *, seed=None):
    """The actions of one agent that steps through the trace."""
    agent, rows = policy.agent(seed=seed), []
    for t in range(len(trace)):
        if trace.reset is not None and trace.reset[t]:
            agent.reset()
        masks = {name: mask[t] for name, mask in trace.masks.items()}
        rows.append(
            agent.act({k: v[t] for k, v in trace.observations.items()}, masks=masks or None)
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def acting_on(policy, trace, **changes):
    """The trace of a game that recorded one thing and showed the policy another."""
    return replace(trace, actions=played(policy, replace(trace, **changes)))


def _boxes(policy, trace, change, *, bounded=False):
    actions = dict(trace.actions)
    for action in policy.spec.actions:
        box = action.space
        if action.dtype.kind == "f" and (box.is_bounded or not bounded):
            low, high = box.lows.reshape(box.shape), box.highs.reshape(box.shape)
            actions[action.name] = change(actions[action.name], low, high).astype(np.float32)
    return replace(trace, actions=actions)


def _cut(joined, like):
    ends = np.cumsum([column[0].size for column in like.values()])
    pieces = zip(like.items(), np.split(joined, ends[:-1], axis=1), strict=True)
    return {name: piece.reshape(column.shape) for (name, column), piece in pieces}


def _joined(columns):
    return np.hstack([column.reshape(len(column), -1) for column in columns])


def _swap_first_pair(columns, fits):
    pairs = [(a, b) for a in columns for b in columns if a < b and fits(columns[a], columns[b])]
    return {**columns, **{a: columns[b] for pair in pairs[:1] for a, b in (pair, pair[::-1])}}


def _both_sides(cause, **changes):
    """Register each change to the observations twice: in the record, and in what was acted on."""
    for name, change in changes.items():
        plants(cause, **{f"recorded_{name}": change})(
            lambda policy, trace, c: replace(trace, observations=c(trace.observations))
        )
        plants(cause, **{f"acted_on_{name}": change})(
            lambda policy, trace, c: acting_on(policy, trace, observations=c(trace.observations))
        )


def _in_vector(order):
    def change(observations):
        vectors = [name for name, v in observations.items() if v.ndim == 2 and v.shape[1] > 2]
        floats = [name for name in vectors if observations[name].dtype.kind == "f"][:1]
        changed = {n: observations[n][:, order(observations[n].shape[1])] for n in floats}
        return {**observations, **changed}

    return change


def _in_images(change):
    return lambda observations: {
        k: change(v) if v.ndim == 4 else v for k, v in observations.items()
    }


def _channel_axis(images):
    return 1 if images.shape[1] < images.shape[3] else 3


def _other_layout(images):
    return np.moveaxis(images, 1, 3) if _channel_axis(images) == 1 else np.moveaxis(images, 3, 1)


def _floats_joined_backwards(observations):
    floats = {k: v for k, v in observations.items() if v.dtype.kind == "f" and v.ndim < 4}
    if len(floats) < len(observations):
        return observations
    return _cut(_joined(reversed(floats.values())), floats)


_both_sides(
    "observation_order",
    swapped_observations=lambda o: _swap_first_pair(
        o, lambda a, b: (a.shape, a.dtype) == (b.shape, b.dtype)
    ),
    keys_joined_backwards=_floats_joined_backwards,
    reversed_vector=_in_vector(lambda n: np.arange(n)[::-1]),
    rotated_vector=_in_vector(lambda n: np.roll(np.arange(n), 2)),
    swapped_numbers=_in_vector(lambda n: np.r_[2, 1, 0, 3:n]),
    moved_block=_in_vector(lambda n: np.r_[0, n // 2 : n - 1, 1 : n // 2, n - 1]),
    scrambled_vector=_in_vector(lambda n: np.random.default_rng(2).permutation(n)),
)
_both_sides(
    "image_layout",
    transposed_bytes=_in_images(lambda v: _other_layout(v).reshape(v.shape)),
    upside_down=_in_images(lambda v: np.flip(v, 2 if _channel_axis(v) == 1 else 1)),
    bgr=_in_images(lambda v: np.flip(v, _channel_axis(v))),
    bgr_upside_down=_in_images(lambda v: np.flip(v, (1, 2) if _channel_axis(v) == 1 else (1, 3))),
)


@plants("image_layout", other_shape=_other_layout, width_for_height=lambda v: v.swapaxes(1, 2))
@plants("image_scale", fractions=lambda v: v / np.float32(255), times_255=lambda v: v * 255.0)
def recorded_images(policy, trace, change):
    return replace(trace, observations=_in_images(change)(trace.observations))


@plants("observation_order")
def swapped_unequal_observations(policy, trace):
    swapped = _swap_first_pair(trace.observations, lambda a, b: a.size != b.size)
    return replace(trace, observations=swapped)


@plants(
    "action_order",
    swapped_keys=lambda a, b: (a.shape, a.dtype) == (b.shape, b.dtype),
    swapped_unlike_keys=lambda a, b: (a.shape, a.dtype) != (b.shape, b.dtype),
)
def swapped_actions(policy, trace, fits):
    return replace(trace, actions=_swap_first_pair(trace.actions, fits))


@plants("action_order")
def actions_cut_backwards(policy, trace):
    return replace(trace, actions=_cut(_joined(reversed(trace.actions.values())), trace.actions))


@plants("action_order")
def permuted_joints(policy, trace):
    rolled = {k: np.roll(v, 1, axis=-1) if v.ndim > 1 else v for k, v in trace.actions.items()}
    return replace(trace, actions=rolled)


@plants(
    "clip",
    narrower_clip=lambda a, *_: np.clip(a, -0.5, 0.5),
    one_sided_clip=lambda a, *_: np.maximum(a, np.median(a, axis=0).round(1)),
    unit_clip=lambda a, *_: np.clip(a, -1, 1),
)
@plants("tanh", extra_tanh=lambda a, *_: np.tanh(a))
@plants("rescale", doubled=lambda a, *_: a * 2, other_bounds=lambda a, *_: a * 2.5 + 2.5)
@plants("offset", biased=lambda a, *_: a + 0.02)
@plants("sign", negated=lambda a, *_: -a)
@plants("unknown", cubed=lambda a, *_: a**3)
def changed_boxes(policy, trace, change):
    return _boxes(policy, trace, change)


def _unit(values, low, high):
    return (values - low) / (high - low) * 2 - 1


def _stretched(values, low, high):
    return low + (values + 1) * (high - low) / 2


@plants("rescale", no_rescale=_unit, second_rescale=_stretched)
@plants("tanh", second_tanh=lambda a, *b: _stretched(np.tanh(_unit(a, *b)), *b))
def changed_bounded_boxes(policy, trace, change):
    return _boxes(policy, trace, change, bounded=True)


@plants("tanh")
def no_tanh(policy, trace):
    def undo(values, *bounds):
        unit = _unit(values.astype(float), *bounds)
        return _stretched(np.arctanh(unit), *bounds) if np.abs(unit).max() < 1 else values

    return _boxes(policy, trace, undo, bounded=True)


@plants(
    "state_reset",
    never_carried=np.ones_like,
    never_cleared=np.zeros_like,
    cleared_late=lambda reset: np.roll(reset, 1),
    cleared_every_16=lambda reset: np.arange(len(reset)) % 16 == 0,
)
def other_resets(policy, trace, change):
    return trace if trace.reset is None else acting_on(policy, trace, reset=change(trace.reset))


@plants("state_reset")
def resets_not_recorded(policy, trace):
    return replace(trace, reset=None)


@plants(
    "step_offset",
    late_actions=lambda v: np.concatenate([np.zeros_like(v[:1]), v[:-1]]),
    early_actions=lambda v: np.roll(v, -1, axis=0),
    much_later_actions=lambda v: np.roll(v, 3, axis=0),
)
def shifted_actions(policy, trace, shift):
    return replace(trace, actions={k: shift(v) for k, v in trace.actions.items()})


@plants("step_offset")
def next_observation_recorded(policy, trace):
    later = {name: column[1:] for name, column in trace.observations.items()}
    return replace(trace.take(slice(-1)), observations=later)


@plants("step_offset")
def stale_observation_used(policy, trace):
    stale = {k: np.concatenate([v[:1], v[:-1]]) for k, v in trace.observations.items()}
    return acting_on(policy, trace, observations=stale)


@plants("action_repeat", every_2=(2, 0), every_4=(4, 0), every_5_from_3=(5, 3))
def held_actions(policy, trace, schedule):
    period, phase = schedule
    steps = np.arange(len(trace))
    decided = np.maximum(steps - (steps - phase) % period, 0)
    return replace(trace, actions={k: v[decided] for k, v in trace.actions.items()})


@plants("action_repeat")
def asked_every_3(policy, trace):
    asked = trace.take(slice(None, None, 3))
    if trace.reset is not None:
        episodes = np.cumsum(trace.reset)[::3]
        asked = replace(asked, reset=np.diff(episodes, prepend=0) > 0)
    held = {k: v.repeat(3, axis=0)[: len(trace)] for k, v in played(policy, asked).items()}
    return replace(trace, actions=held)


@plants("sampled")
def seeded(policy, trace):
    if policy.spec.sampling_obstacle:
        return trace
    return replace(trace, actions=played(policy, trace, seed=7))


@plants("sampled", noisy=False, noisy_then_clipped=True)
def exploration_noise(policy, trace, clip):
    random = np.random.default_rng(3)

    def add(values, low, high):
        noisy = values + random.normal(0, 0.3, values.shape)
        return np.clip(noisy, low, high) if clip else noisy

    return _boxes(policy, trace, add)


@plants("unknown")
def shuffled(policy, trace):
    order = np.random.default_rng(0).permutation(len(trace))
    return replace(trace, actions={k: v[order] for k, v in trace.actions.items()})


@plants("unknown")
def one_wrong_step(policy, trace):
    actions = {name: column.copy() for name, column in trace.actions.items()}
    column = next(iter(actions.values()))
    column[9] = next((row for row in column if not np.array_equal(row, column[9])), column[9])
    return replace(trace, actions=actions)


@plants("scale")
def degrees(policy, trace):
    def change(observations):
        name = next((k for k, v in observations.items() if v.dtype.kind == "f" and v.ndim == 2), "")
        scaled = {
            k: v * np.r_[57.3, np.ones(v.shape[1] - 1)]
            for k, v in observations.items()
            if k == name
        }
        return {**observations, **scaled}

    return replace(trace, observations=change(trace.observations))
