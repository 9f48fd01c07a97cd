"""A robot policy's whole step, as Isaac Lab and mjlab take it, from the trainer's settings."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from bridge.errors import BridgeError, brief, listing, suggestion
from bridge.normalizers import observation_inputs
from bridge.readers.arguments import CONFIG, OBSERVATION_SPACE, describe
from bridge.spec import (
    Action,
    Box,
    EncodingStep,
    Feedback,
    History,
    NamedSpaces,
    Observation,
    ObservationInput,
    Part,
    Scale,
    Space,
    Spec,
)
from bridge.spec.labels import labels_of
from bridge.spec.steps import Numbers

TARGETS = "joint_targets"
LAST_ACTION_TERMS = ("last_action", "actions")
_ONE_RUN = "Use the model and the settings of one run."
_JOINT_TERMS = ("joint_pos", "joint_vel", "joint_pos_rel", "joint_vel_rel")


@dataclass(frozen=True)
class Term:
    """One term of an observation. `steps` clip and scale a frame; `width` is None if unrecorded."""

    name: str
    width: int | None = None
    steps: tuple[EncodingStep, ...] = ()
    frames: int = 1


@dataclass(frozen=True)
class Settings:
    """What a trainer recorded of the steps around its network.

    Attributes:
        source: The file or metadata that they came from, in words.
        terms: For each of the graph's inputs, its terms in order.
        by_frame: The inputs whose histories are joined frame by frame, and not term by term.
        limits: A clip on the joint targets.
        joints: Every joint's name, in the order of the terms that cover all joints.
    """

    source: str
    terms: Mapping[str, Sequence[Term]]
    scale: Numbers = 1.0
    offset: Numbers = 0.0
    limits: Box | None = None
    by_frame: Collection[str] = ()
    joints: tuple[str, ...] = ()
    seconds: float | None = None
    assumptions: Sequence[str] = ()


def scaling(factor: Numbers, offset: Numbers = 0.0) -> tuple[Scale, ...]:
    """The step, or none where it would change nothing."""
    factor, offset = (
        numbers[0] if isinstance(numbers, tuple) and len(set(numbers)) == 1 else numbers
        for numbers in (factor, offset)
    )
    return () if (factor, offset) == (1, 0) else (Scale(factor, offset),)


def with_settings(
    spec: Spec, settings: Settings, widths: Mapping[str, int], given: NamedSpaces | None
) -> Spec:
    """`spec`, which has one action of raw outputs, taking terms and giving joint targets.

    Args:
        widths: How many numbers each of the graph's observation inputs takes.
        given: The terms' spaces, for settings that do not record their widths.
    """
    (raw,) = spec.actions
    joints = settings.joints or labels_of(raw.space)
    if unknown := [name for name in settings.terms if name not in widths]:
        raise BridgeError(
            f"{CONFIG}: {settings.source} has terms for the input {listing(unknown)}, but the "
            f"graph's are {listing(widths)}. {_ONE_RUN}"
        )
    terms = [term for group in settings.terms.values() for term in group]
    spaces = _term_spaces(settings, widths, raw.space.size, given)
    spaces |= {name: labelled(spaces[name], joints) for name in _JOINT_TERMS if name in spaces}
    inputs = {n: _input_of_terms(n, settings, spaces, widths[n]) for n in settings.terms}
    fed_back = dict.fromkeys(term.name for term in terms if term.name in LAST_ACTION_TERMS)
    others = [port for name, port in observation_inputs(spec).items() if name not in inputs]
    kept = [part.observation for port in others for part in port.parts]
    _check_given(given, [*(name for name in spaces if name not in fed_back), *kept], settings)
    return spec.replace(
        observations=(
            *(Observation(name, space) for name, space in spaces.items() if name not in fed_back),
            *(observation for observation in spec.observations if observation.name in kept),
        ),
        inputs=tuple(inputs.get(port.name, port) for port in spec.inputs),
        actions=(_targets(raw, settings),),
        feedback=tuple(Feedback(name, (TARGETS,)) for name in fed_back),
        observation_groups=(),
        action_groups=(),
        decision_seconds=settings.seconds,
        assumptions=(
            "The game gives each term as its function returned it in training: joint positions "
            "are usually relative to their defaults.",
            "Training set no clip_actions, and no delay or modifier of a term; "
            f"{settings.source} would not record one.",
            *settings.assumptions,
        ),
    )


def _term_spaces(
    settings: Settings, widths: Mapping[str, int], actions: int, given: NamedSpaces | None
) -> dict[str, Space]:
    declared = given.leaves if given and not given.is_bare else {}
    spaces: dict[str, Space] = {}
    for name, terms in settings.terms.items():
        sizes = {term.name: _width(term, actions, declared.get(term.name)) for term in terms}
        missing = [term for term in terms if sizes[term.name] is None]
        left = widths[name] - sum((sizes[term.name] or 0) * term.frames for term in terms)
        if len(missing) == 1 and not declared and left > 0 and left % missing[0].frames == 0:
            sizes[missing[0].name] = left // missing[0].frames
        elif missing:
            hint = suggestion(missing[0].name, declared.keys() - sizes.keys())
            raise BridgeError(
                f"{settings.source} does not record how wide the terms "
                f"{listing(term.name for term in missing)} are. Give {OBSERVATION_SPACE}: a Dict "
                f"with a Box for one frame of each, in any order.{hint}"
            )
        for key, size in sizes.items():
            spaces[key] = declared.get(key) or Box((size or 0,))
    return spaces


def _width(term: Term, actions: int, declared: Space | None) -> int | None:
    recorded = actions if term.name in LAST_ACTION_TERMS else term.width
    if term.width not in (None, recorded):
        raise BridgeError(
            f"{CONFIG}: the term {term.name!r} has {term.width} numbers, but the policy gives "
            f"{actions} actions. {_ONE_RUN}"
        )
    if declared and (not isinstance(declared, Box) or recorded not in (None, declared.size)):
        raise BridgeError(
            f"{OBSERVATION_SPACE}: expected a Box for one frame of the term"
            f"{f', of {recorded} numbers' if recorded else ''}, got "
            f"{describe({term.name: declared})}. Correct it."
        )
    return declared.size if declared else recorded


def labelled(space: Space, joints: tuple[str, ...]) -> Space:
    """`space` with the joints' names, if it has a number for each."""
    fits = isinstance(space, Box) and space.size == len(joints)
    return replace(space, labels=joints) if fits else space


def _check_given(given: NamedSpaces | None, names: Sequence[str], settings: Settings) -> None:
    leaves = given.leaves if given else {}
    if strangers := [name for name in leaves if name not in (*names, *LAST_ACTION_TERMS)]:
        raise BridgeError(
            f"{OBSERVATION_SPACE}: expected a Dict of the terms that {settings.source} lists, "
            f"{listing(names)}, got {listing(strangers)} too.{suggestion(strangers[0], names)} "
            "Take it out."
        )


def _input_of_terms(
    name: str, settings: Settings, spaces: Mapping[str, Space], width: int
) -> ObservationInput:
    terms = settings.terms[name]
    if (total := sum(spaces[term.name].size * term.frames for term in terms)) != width:
        shares = ", ".join(f"{t.name} {spaces[t.name].size} x {t.frames}" for t in terms)
        raise BridgeError(
            f"{CONFIG}: the input {name!r} takes {width} numbers, but the terms of "
            f"{settings.source} make {total} (width x frames: {shares}). Check the widths, and "
            "that the model and the settings come from one run."
        )
    if name not in settings.by_frame:
        parts = (Part(term.name, (*term.steps, *_history(term.frames))) for term in terms)
        return ObservationInput(name, tuple(parts))
    if len(lengths := {term.frames for term in terms}) > 1:
        raise BridgeError(
            f"{CONFIG}: {settings.source} joins whole frames, so expected one history_length for "
            f"all terms, got {listing(sorted(lengths))}. Correct it there."
        )
    parts = (Part(term.name, term.steps) for term in terms)
    return ObservationInput(name, tuple(parts), _history(terms[0].frames))


def _history(frames: int) -> tuple[History, ...]:
    return (History(frames),) if frames > 1 else ()


def _targets(raw: Action, settings: Settings) -> Action:
    size, limits = raw.space.size, settings.limits
    counts = {
        "scale": len(settings.scale) if isinstance(settings.scale, tuple) else size,
        "offset": len(settings.offset) if isinstance(settings.offset, tuple) else size,
        "clip": limits.size if limits else size,
    }
    for name, count in counts.items():
        if count != size:
            raise BridgeError(
                f"{CONFIG}: the policy gives {size} actions, but their {name} in {settings.source} "
                f"is for {count}. {_ONE_RUN}"
            )
    steps = scaling(settings.scale, settings.offset)
    return replace(raw, name=TARGETS, steps=steps, limits=limits)


def bounds(pair: Sequence[float], where: str) -> tuple[float | None, float | None]:
    """A clip's two bounds as a Spec writes them, with None for an infinite one."""
    if len(pair) != 2 or not pair[0] <= pair[1] or math.inf in (pair[0], -pair[1]):
        raise BridgeError(f"{where}: expected a low and a high bound, got {brief(list(pair))}.")
    return (None if math.isinf(pair[0]) else pair[0], None if math.isinf(pair[1]) else pair[1])
