"""What makes a Spec consistent with itself, before any graph is seen."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from bridge.arrays import Shape
from bridge.errors import BridgeError, listing, suggestion
from bridge.spec.actions import Action, Categorical, Columns, EpsilonGreedy, Normal, Reading
from bridge.spec.chains import Chain, action_chain, joined_chain
from bridge.spec.inputs import MaskInput, ObservationInput, Part, StateInput
from bridge.spec.rules import width_read
from bridge.spec.spaces import Box, NamedSpaces, Space
from bridge.spec.steps import check_numbers

if TYPE_CHECKING:
    from bridge.spec.spec import Spec


def check_spec(spec: "Spec") -> None:
    """Refuse a Spec whose parts do not fit each other."""
    for field in ("observations", "inputs", "outputs", "actions", "feedback", "extras"):
        counts = Counter(entry.name for entry in getattr(spec, field))
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise BridgeError(f"{field}: expected unique names, got {listing(repeated)} twice.")
    _check_groups("observation_groups", spec.observation_spaces)
    _check_groups("action_groups", spec.action_spaces)
    _check_observations(spec)
    _check_feedback(spec)
    _check_inputs(spec)
    widths = {output.name: output.width for output in spec.outputs}
    for action in spec.actions:
        where = f"action {action.name!r}"
        _known(f"{where}: output", action.output, widths)
        _check_reading(where, action.reading, action.space, widths)
        if action.inner:
            _check_reading(f"{where}: inner", action.inner, action.space, widths)
        _check_sampling(f"{where}: sampling", action, widths)
        _check_limits(f"{where}: limits", action)
        _check_steps(where, action)
        if action.masks and action.name not in spec.mask_sizes:
            raise BridgeError(f"{where}: masks: this action cannot take a mask. Remove the field.")


def encoded_shape(part: Part, space: Space) -> Shape:
    """One agent's shape after the steps of `part`."""
    return Chain(part.steps, space, f"observation {part.observation!r}").spaces[-1].array_shape


def _known(where: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise BridgeError(
            f"{where}: expected one of {listing(known)}, got {name!r}.{suggestion(name, known)}"
        )


def _check_groups(field: str, spaces: NamedSpaces) -> None:
    for group in spaces.groups:
        inside = [name for name in spaces.leaves if name.startswith(f"{group.name}/")]
        if group.type == "bare":
            fits = not group.name and len(spaces.leaves) == len(spaces.groups) == 1
        else:
            fits = group.name not in spaces.leaves and bool(inside or not group.name)
        if not fits:
            raise BridgeError(
                f"{field}: the {group.type} group {group.name!r} does not fit the names "
                f"{listing(spaces.leaves)}. Remove it, or rename it with its members."
            )


def _check_observations(spec: "Spec") -> None:
    for observation in spec.observations:
        where, space = f"observation {observation.name!r}", observation.space
        if observation.statistics:
            check_numbers(f"{where}: statistics.mean", observation.statistics.mean, space.size)
            check_numbers(f"{where}: statistics.std", observation.statistics.std, space.size)
        if observation.variable_length and not (isinstance(space, Box) and len(space.shape) == 2):
            raise BridgeError(f"{where}: variable_length needs a Box of two axes, got {space}.")


def _check_feedback(spec: "Spec") -> None:
    actions = {action.name: action for action in spec.actions}
    for feedback in spec.feedback:
        where = f"feedback {feedback.name!r}"
        if feedback.name in spec.observation_spaces.leaves:
            raise BridgeError(f"{where}: an observation has the same name. Rename one.")
        for name in feedback.actions:
            _known(f"{where}: action", name, actions)
            if feedback.after > len(actions[name].steps):
                raise BridgeError(
                    f"{where}: after: expected at most {len(actions[name].steps)}, the number of "
                    f"steps of {name!r}, got {feedback.after}."
                )


def _check_inputs(spec: "Spec") -> None:
    sources, actions = spec.source_spaces, spec.action_spaces.leaves
    choices = [name for name, space in actions.items() if space.branches]
    if not any(isinstance(port, ObservationInput) for port in spec.inputs):
        raise BridgeError('inputs: expected at least one of type "observations", got none.')
    for port in spec.inputs:
        where = f"input {port.name!r}"
        if isinstance(port, ObservationInput):
            for part in port.parts:
                _known(f"{where}: observation", part.observation, sources)
            _ = joined_chain(spec, port).spaces
        elif isinstance(port, MaskInput):
            for name in port.actions:
                _known(f"{where}: masked action", name, choices)
        elif isinstance(port, StateInput):
            if (port.output is None) == (not port.actions):
                raise BridgeError(f"{where}: expected either 'output' or 'actions', not both.")
            if port.batch_axis > len(port.shape):
                raise BridgeError(f"{where}: batch_axis 1 needs a shape with an axis.")
            for name in port.actions:
                _known(f"{where}: remembered action", name, actions)
            size = sum(actions[name].size for name in port.actions)
            if port.actions and size != port.size:
                raise BridgeError(f"{where}: its actions have {size} numbers, not {port.size}.")


def _check_reading(where: str, reading: Reading, space: Space, widths: Mapping[str, int]) -> None:
    try:
        needed = width_read(reading.rules, space)
    except BridgeError as error:
        raise BridgeError(f"{where}: {error}") from None
    _check_columns(where, reading.columns, needed, widths.get(reading.output))


def _check_limits(where: str, action: Action) -> None:
    limits = action.limits
    if limits and not (
        action.dtype.kind == limits.array_dtype.kind == "f" and limits.size == action.space.size
    ):
        raise BridgeError(
            f"{where}: expected float Boxes of one size, got {limits} for {action.space}. "
            "Copy the action's space and narrow its bounds."
        )


def _check_steps(where: str, action: Action) -> None:
    sizes = {space.size for space in action_chain(action).spaces}
    if action.steps and (action.dtype.kind != "f" or len(sizes) > 1):
        raise BridgeError(
            f"{where}: steps: expected a float Box whose size they keep, got {action.space} and "
            f"the sizes {sorted(sizes)}. Remove them."
        )


def _check_columns(where: str, columns: Sequence[int], needed: int, width: int | None) -> None:
    if len(columns) != needed:
        raise BridgeError(f"{where}: expected {needed} columns, got {len(columns)}.")
    if width is not None and max(columns) >= width:
        raise BridgeError(
            f"{where}: expected columns below the output's width, {width}, got {max(columns)}."
        )


def _check_sampling(where: str, action: Action, widths: Mapping[str, int]) -> None:
    reading = action.earliest
    match action.sampling:
        case Categorical() | EpsilonGreedy() if not reading.has_scores:
            raise BridgeError(
                f"{where}: needs scores, read by 'argmax' or 'threshold', got {action.space} "
                f"with the rules {listing(reading.rules)}."
            )
        case Normal() if action.dtype.kind != "f" and reading.rules != ("threshold",):
            raise BridgeError(f"{where}: normal noise needs a float Box or a threshold.")
        case Normal(log_std, std) if log_std and std:
            raise BridgeError(f"{where}: expected 'log_std' or 'std', got both. Keep one.")
        case Normal(Columns(output, columns)) | Normal(std=Columns(output, columns)):
            _check_columns(f"{where}: log_std", columns, len(reading.columns), widths.get(output))
        case Normal(tuple(log_std)):
            check_numbers(f"{where}: log_std", log_std, len(reading.columns))
