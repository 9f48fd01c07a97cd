"""ProtoMotions' unified pipeline: one graph from the robot's state to its joint targets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel
from bridge.normalizers import observation_inputs
from bridge.readers.actions import check_continuous, continuous_actions
from bridge.readers.arguments import ACTION_SPACE, CONFIG, NEEDS_NONE, OBSERVATION_SPACE, named_or
from bridge.readers.assembly import assemble
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import wire_by_name
from bridge.readers.protomotions_files import COPY_AGAIN, EXPORT_THE_MEAN, SAME_EXPORT
from bridge.readers.rename import split_actions
from bridge.readers.robots import TARGETS, labelled
from bridge.readers.structure import check_deterministic, widths
from bridge.readers.trainer_files import convert
from bridge.spec import (
    Box,
    Extra,
    Feedback,
    History,
    Input,
    NamedSpaces,
    Observation,
    ObservationInput,
    Output,
    Part,
    Smooth,
    Spec,
    Unavailable,
)

OUTPUTS = ("actions", "joint_pos_targets", "stiffness_targets", "damping_targets")
_NO_NOISE = Unavailable("the pipeline computes its targets from the mean, inside the graph")
# For each kind of `historical` input, the kind of observation whose past it holds.
_PRESENT = {"historical": "current", "noisy_historical": "noisy"}
# For each `historical.*` input of past actions, the action whose history it holds.
_PAST_ACTIONS = {"actions": "actions", "processed_actions": TARGETS}
_UNPREFIXED = ("ground_heights", "body_contacts")
_BY_JOINT = ("dof_pos", "dof_vel")


class _Control(msgspec.Struct):
    pd_target_max_accel: float | None = None
    action_ema_alpha: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None


def is_described_by(notes: Mapping[str, Any]) -> bool:
    return isinstance(runtime := notes.get("_runtime"), dict) and "onnx_name_to_in_key" in runtime


def read_pipeline(path: Path, notes: Any, model: OnnxModel, given: LoadArguments) -> Spec:
    model.files += (path,)
    if given.config is None:
        return _as_exported(model, path, notes, given)
    spec = _whole_step(_as_exported(model, path, notes, LoadArguments()), path, notes)
    sizes = {name: space.size for name, space in spec.observation_spaces.leaves.items()}
    for name, space in (given.observations.leaves if given.observations else {}).items():
        if sizes.get(name) != space.size:
            raise BridgeError(
                f"{OBSERVATION_SPACE}: expected one frame of {listing(sizes)}, got {name!r} "
                f"{space}. Leave it out: this file needs none."
            )
    if given.actions is None:
        return spec
    spaces = named_or(given.actions, TARGETS, spec.actions[0].space)
    raw = {action.name: action.space for action in spec.actions[1:]}
    groups = () if raw and spaces.is_bare else spaces.groups
    check_continuous(spaces.leaves, spec.outputs[0])
    return split_actions(spec, NamedSpaces({**spaces.leaves, **raw}, groups))


def _as_exported(model: OnnxModel, path: Path, notes: Any, given: LoadArguments) -> Spec:
    keys = convert(notes["_runtime"]["onnx_name_to_in_key"], dict[str, str], path.name, COPY_AGAIN)
    inputs, names = model.input_names, model.output_names
    if set(keys) != set(inputs) or len(set(keys.values())) != len(keys):
        raise BridgeError(
            f"{path.name}: _runtime.onnx_name_to_in_key: expected a key of its own for each of "
            f"the inputs {listing(inputs)}, got keys for {listing(keys)}. {SAME_EXPORT}"
        )
    if set(names) != set(OUTPUTS):
        raise BridgeError(
            f"expected a unified pipeline's outputs, {listing(OUTPUTS)}, "
            f"got {listing(names)}. {SAME_EXPORT}"
        )
    check_deterministic(model, names, EXPORT_THE_MEAN)
    outputs = tuple(map(Output, names, widths(model, names)))
    spaces = given.actions or NamedSpaces({o.name: Box((o.width,)) for o in outputs})
    if set(spaces.leaves) != set(names):
        raise BridgeError(
            f"{ACTION_SPACE}: expected a Dict with the keys {listing(names)}, got "
            f"{listing(spaces.leaves)}. {NEEDS_NONE}"
        )
    period = _control_period(notes)
    return assemble(
        "ProtoMotions (unified pipeline)",
        wire_by_name({keys[port.name]: port for port in model.inputs}, given.observations),
        spaces,
        [continuous_actions({o.name: spaces.leaves[o.name]}, o, _NO_NOISE) for o in outputs],
        (
            "The model and its .yaml file come from the same export.",
            "The game keeps the 'historical' observations, newest first, and gives quaternions "
            "as x, y, z, w.",
            "The game applies pd_target_max_accel and action_ema_alpha, which the graph lacks.",
            f"The game decides {f'every {period:g} s' if period else 'as often as in training'}.",
        ),
    )


def _whole_step(spec: Spec, path: Path, notes: Any) -> Spec:
    """The same policy, keeping its own history and smoothing its own targets."""
    control = convert(notes.get("control") or {}, _Control, path.name, COPY_AGAIN)
    if control.pd_target_max_accel is not None:
        raise BridgeError(
            f"{CONFIG}: {path.name} sets pd_target_max_accel, a limit on the targets' acceleration "
            "that is not applied here. Leave the config out, and keep that limit, the smoothing "
            "and the history in the game."
        )
    alpha, joints = control.action_ema_alpha or 1, _joint_names(notes)
    smoothing = (Smooth(alpha),) if alpha < 1 else ()
    spaces, feedback = spec.observation_spaces.leaves, {}
    frames = {key: space for key, space in spaces.items() if key.split(".")[0] not in _PRESENT}
    inputs: list[Input] = []
    for port in observation_inputs(spec).values():
        key = port.parts[0].observation
        view, _, field = key.partition(".")
        if view not in _PRESENT or not spaces[key].array_shape:
            frames.setdefault(key, spaces[key])
            inputs.append(port)
            continue
        length, *shape = spaces[key].array_shape
        if field in _PAST_ACTIONS:
            source = f"last_{_PAST_ACTIONS[field]}"
            after = len(smoothing) if _PAST_ACTIONS[field] == TARGETS else 0
            feedback[source] = Feedback(source, (_PAST_ACTIONS[field],), after)
            steps = (History(length, newest_first=True, fill="zeros"),) if length > 1 else ()
        else:
            source = field if field in _UNPREFIXED else f"{_PRESENT[view]}.{field}"
            frames.setdefault(source, replace(spaces[key], shape=tuple(shape)))
            steps = (History(length, newest_first=True, lag=1),)
        inputs.append(ObservationInput(port.name, (Part(source, steps),)))
    own = {action.name: action for action in spec.actions}
    targets = own.pop("joint_pos_targets")
    space = labelled(targets.space, joints)
    actions = [replace(targets, name=TARGETS, space=space, steps=smoothing)]
    if "last_actions" in feedback:
        actions.append(own.pop("actions"))
    outputs = {output.name: output for output in spec.outputs}
    return spec.replace(
        observations=tuple(
            Observation(key, labelled(space, joints) if key.endswith(_BY_JOINT) else space)
            for key, space in frames.items()
        ),
        inputs=tuple(inputs),
        outputs=tuple(outputs[action.output] for action in actions),
        actions=tuple(actions),
        feedback=tuple(feedback.values()),
        extras=tuple(Extra(name, name) for name in own),
        decision_seconds=_control_period(notes),
        assumptions=(
            f"The model and {path.name} come from the same export.",
            "The game gives quaternions as x, y, z, w, and a reference motion's joints in the "
            "trained order.",
            "The newest past action is that of the last step, as in ProtoMotions' deployment loop. "
            "An episode starts with no past actions, and its first state in place of past ones.",
        ),
    )


def _joint_names(notes: Mapping[str, Any]) -> tuple[str, ...]:
    names = notes.get("joint_names") or _field(notes, "robot", "joint_names")
    if not (isinstance(names, list) and all(isinstance(name, str) and name for name in names)):
        return ()
    return tuple(names) if len(set(names)) == len(names) else ()


def _control_period(notes: Mapping[str, Any]) -> float | None:
    period = notes.get("dt") or _field(notes, "timing", "control_dt")
    return period if isinstance(period, float) and 0 < period < 1e6 else None


def _field(notes: Mapping[str, Any], section: str, key: str) -> Any:
    return fields.get(key) if isinstance(fields := notes.get(section), dict) else None
