"""The actions of a Unity ML-Agents export: continuous numbers, and branches of choices."""

from collections.abc import Mapping

import numpy as np

from bridge.errors import BridgeError
from bridge.models import OnnxModel
from bridge.models.graphs import SHAPE_OPS, upstream
from bridge.readers.actions import Decoded, finished_actions, raw_actions
from bridge.readers.arguments import (
    ACTION_SPACE,
    NEEDS_NONE,
    Leaves,
    check_counted_from_zero,
    is_continuous,
    wrong_actions,
)
from bridge.readers.structure import measured, nearest, source, widths
from bridge.spec import Box, Expose, InGraph, MultiDiscrete, NamedSpaces, Output, Space, Unavailable

_LOG_PROBS = "branch_log_probs"
_NO_NOISE = Unavailable("the export's own noise was taken out of it")


def bare_name(tensor: str) -> str:
    """A name without the port that TensorFlow adds."""
    return tensor.removesuffix(":0")


def find_constant(model: OnnxModel, name: str) -> tuple[int, ...]:
    """A constant that describes the model, read from the graph: a runtime drops unused ones."""
    for value in map(model.constant, (name, f"{name}:0")):
        if value is not None and value.dtype.kind in "fiu" and np.isfinite(value).all():
            return tuple(int(number) for number in value.ravel())
    return ()


def constant(model: OnnxModel, *names: str) -> tuple[int, ...]:
    """The first of these constants that the file has."""
    for name in names:
        if found := find_constant(model, name):
            return found
    raise BridgeError(f"expected ML-Agents' constant {names[0]!r}, got none. Export it again.")


def read_actions(
    model: OnnxModel, outputs: Mapping[str, str], given: NamedSpaces | None
) -> tuple[NamedSpaces, list[Decoded]]:
    """`outputs` maps bare names to the file's own."""
    continuous, discrete = outputs.get("continuous_actions"), outputs.get("discrete_actions")
    if not continuous and not discrete:
        if sum(constant(model, "is_continuous_control")):
            continuous = outputs["action"]
        else:
            discrete = outputs["action"]
    has_indices = sum(constant(model, "version_number")) == 3
    size = _continuous_size(model, continuous) if continuous else 0
    branches = _branch_sizes(model, discrete, has_indices) if discrete else ()
    leaves = _named(model, continuous, size, branches, given)
    boxes = {name: space for name, space in leaves.items() if not space.branches}
    choices = {name: space for name, space in leaves.items() if space.branches}
    heads = [_continuous(model, Output(continuous, size), boxes)] if continuous else []
    if discrete and has_indices:
        heads.append(_indices(model, Output(discrete, len(branches)), choices))
    elif discrete:
        heads.append(raw_actions(Output(discrete, sum(branches)), choices, switches="argmax"))
    return given or NamedSpaces(leaves), heads


def _continuous_size(model: OnnxModel, output: str) -> int:
    size = sum(constant(model, "continuous_action_output_shape", "action_output_shape"))
    _check_agrees(output, size, measured(model, output).width)
    return size


def _branch_sizes(model: OnnxModel, output: str, has_indices: bool) -> tuple[int, ...]:
    declared = constant(model, "discrete_action_output_shape", "action_output_shape")
    if has_indices:
        _check_agrees(output, len(declared), measured(model, output).width)
        return declared
    # Version 2 notes only the sum of the sizes.
    last = source(model, output, through=frozenset({"Identity"}))
    sizes = widths(model, list(last.input) if last.op_type == "Concat" else [output])
    _check_agrees(output, sum(declared), sum(sizes))
    return tuple(sizes)


def _check_agrees(output: str, declared: int, found: int) -> None:
    if declared != found:
        raise BridgeError(
            f"expected {declared} numbers in {output!r}, as the file's constants say, got {found}. "
            "Export it again."
        )


def _named(
    model: OnnxModel,
    continuous: str | None,
    size: int,
    branches: tuple[int, ...],
    given: NamedSpaces | None,
) -> dict[str, Space]:
    own: dict[str, Space] = {}
    if continuous:
        own["continuous"] = Box((size,), -1, 1) if _is_bounded(model, continuous) else Box((size,))
    if branches:
        own["discrete"] = MultiDiscrete(branches)
    if given is None:
        return own
    check_counted_from_zero(given, ACTION_SPACE)
    spaces = given.leaves.values()
    if not (
        all(space.branches or is_continuous(space) for space in spaces)
        and sum(space.size for space in spaces if not space.branches) == size
        and tuple(choices for space in spaces for choices in space.branches) == branches
    ):
        choices = f"choices of the sizes {list(branches)} in that order"
        expected = f"float Boxes of {size} numbers in all, and {choices}"
        raise wrong_actions(expected, given.leaves, NEEDS_NONE)
    return given.leaves


def _is_bounded(model: OnnxModel, output: str) -> bool:
    """Whether a clip or a tanh follows the noise, which the first PyTorch releases lacked."""
    after_noise = upstream(model.proto.graph, [output], stop_at={"Add", "Gemm", *SHAPE_OPS})
    return any(node.op_type in ("Clip", "Min", "Tanh") for node in after_noise)


def _continuous(model: OnnxModel, output: Output, leaves: Leaves) -> Decoded:
    has_noise = nearest(model, "RandomNormalLike", output.name)
    return raw_actions(output, leaves, spread=InGraph() if has_noise else _NO_NOISE)


def _indices(model: OnnxModel, output: Output, leaves: Leaves) -> Decoded:
    draws = len(nearest(model, "Multinomial", output.name)) == output.width
    scores = Expose(_LOG_PROBS, "Multinomial", "input", output.name) if draws else None
    return finished_actions(output, leaves).with_scores(scores)
