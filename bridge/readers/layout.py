"""A Spec for an ONNX file from any exporter, from the user's word on what its outputs mean."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from bridge.arrays import Shape
from bridge.errors import BridgeError, listing, suggestion, warn_user
from bridge.models import PRODUCER, Model, OnnxModel, Port
from bridge.models.graphs import SHAPE_OPS, dependencies, upstream
from bridge.readers.actions import LOGITS, Decoded, raw_width
from bridge.readers.arguments import ACTION_SPACE, CONFIG, Leaves, describe, is_categorical
from bridge.readers.assembly import assemble
from bridge.readers.choices import is_one_hot, read_choices
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.memory import cell_inputs, frozen_memory
from bridge.readers.observations import (
    Steps,
    Wiring,
    check_fractions_fit,
    plain_steps,
    row_shape,
    wire_by_name,
    wire_joined,
    wire_lone,
)
from bridge.readers.statistics import with_statistics
from bridge.readers.structure import batched_inputs, check_deterministic, source, widths
from bridge.spec import (
    Action,
    Box,
    Columns,
    ConstantInput,
    MultiBinary,
    NamedSpaces,
    Normal,
    Output,
    Rule,
    Sampling,
    Space,
    Spec,
    StateInput,
)

BOX_RULES: dict[str, tuple[Rule, ...]] = {
    "clip": ("clip",),
    "tanh": ("tanh", "rescale"),
    "rescale": ("rescale", "clip"),
    "none": (),
}
_MEANINGS = {
    "means-logits": "each Box has its means, each choice its logits and each switch one logit",
    "means-spreads-logits": "each Box has its means and then the logarithms of their standard "
    "deviations, each choice its logits and each switch one logit",
    "means-stds-logits": "each Box has its means and then their standard deviations, each choice "
    "its logits and each switch one logit",
    "finished": "each action has its finished numbers",
}
_TRAINERS_RULES = """\
  clip     Stable-Baselines3's PPO, A2C and TRPO; CleanRL's PPO
  rescale  RLlib's PPO; rl_games; Tianshou's PPO; a mean that the graph has squashed
  tanh     SAC in Stable-Baselines3, RLlib and Tianshou
  none     skrl; Sample Factory; rsl_rl; TorchRL"""


@dataclass(frozen=True)
class Layout:
    """What the user says of the outputs.

    Attributes:
        kind: A key of `_MEANINGS`.
        box_rule: A key of `BOX_RULES`; None clips means and leaves finished actions alone.
        outputs: The outputs that hold the actions, in order; empty where only one fits.
        state: For each input that carries memory, the output that has its next value.
    """

    kind: str
    box_rule: str | None = None
    outputs: Sequence[str] = ()
    state: Sequence[tuple[str, str]] = ()

    def width(self, space: Space) -> int:
        if isinstance(space, Box) and self.kind in ("means-spreads-logits", "means-stds-logits"):
            return 2 * space.size
        return space.size if self.kind == "finished" else raw_width(space)

    @property
    def box_rules(self) -> tuple[Rule, ...]:
        return BOX_RULES[self.box_rule or ("none" if self.kind == "finished" else "clip")]


def read_layout(model: Model, given: LoadArguments, layout: Layout) -> Spec:
    """Describe `model` as `layout` says, refusing whatever that leaves open."""
    if not isinstance(model, OnnxModel):
        raise BridgeError(f"{model.path}: --layout describes ONNX files, and this one is TFLite.")
    if given.actions is None:
        raise BridgeError(f"--layout needs {ACTION_SPACE}, to name the actions and size them.")
    if given.config:
        raise BridgeError(f"--layout describes the outputs by itself, so leave out {CONFIG}.")
    leaves = given.actions.leaves
    state = tuple(_state_input(model, *pair) for pair in layout.state)
    _check_memory_is_declared(model, dict(layout.state))
    outputs = _action_outputs(model, leaves, layout, [port.output for port in state])
    results = [*(output.name for output in outputs), *(port.output or "" for port in state)]
    check_deterministic(model, results, "Export the deterministic action.")
    used = dependencies(model.proto.graph, results)
    if model.stored.producer_name != PRODUCER:
        _check_foreign_file(model, leaves, layout, results)
    others = [port for port in batched_inputs(model) if port.name not in dict(layout.state)]
    wiring = _wire({port.name: port for port in others if port.name in used}, given.observations)
    placeholders = (ConstantInput(port.name) for port in others if port.name not in used)
    actions = list(_actions(model, leaves, outputs, layout))
    spec = assemble(
        f"an unknown exporter, with the layout {layout.kind}",
        wiring,
        given.actions,
        [_decoded(model, output, actions) for output in outputs],
        (
            f"The outputs hold the actions in the order {', '.join(leaves)}: "
            f"{_MEANINGS[layout.kind]}. Another order of the same width cannot be detected.",
            *_box_assumption(leaves, layout),
            "Observations go in as they are, joined in the order given where there is one input: "
            "any normalisation is inside the graph, or in the statistics that were given.",
        ),
        other_inputs=(*state, *placeholders),
    )
    if given.statistics:
        spec = with_statistics(spec, given.statistics, model)
        check_fractions_fit(spec, model.inputs)
    return spec


def _check_foreign_file(
    model: OnnxModel, leaves: Leaves, layout: Layout, results: Sequence[str]
) -> None:
    """Checks that our own exports skip, since those were checked against their modules."""
    if frozen := frozen_memory(model, results):
        raise BridgeError(f"{model.path}: {frozen}")
    bounded = [
        n for n, s in leaves.items() if isinstance(s, Box) and (s.low, s.high) != (None, None)
    ]
    if bounded and layout.box_rule is None and layout.kind != "finished":
        warn_user(
            f"no --box-rule was given, so the means of {listing(bounded)} are clipped to their "
            "bounds. That is the wrong action on most steps unless training did the same. Add "
            f"--box-rule with your trainer's rule:\n{_TRAINERS_RULES}"
        )


def _decoded(model: OnnxModel, output: Output, actions: Sequence[Action]) -> Decoded:
    """The actions in `output`. One-hot marks and probabilities are not taken for logits."""
    own = tuple(action for action in actions if action.output == output.name)
    (port,) = (port for port in model.outputs if port.name == output.name)
    only_scores = own and all(is_categorical(a.space) and a.rules for a in own)
    if only_scores and (is_one_hot(model, port) or source(model, port.name).op_type == "Softmax"):
        return read_choices(model, port, {action.name: action.space for action in own})
    return Decoded(output, own)


def _is_std(model: OnnxModel, tensor: str, column: int) -> bool:
    """Whether the graph shows that a spread is no logarithm, by making it positive."""
    node = source(model, tensor, through=frozenset({"Identity", "Cast"}))
    if node.op_type == "Concat":
        for piece, width in zip(node.input, widths(model, list(node.input)), strict=True):
            if column < width:
                return _is_std(model, piece, column)
            column -= width
    nodes = upstream(model.proto.graph, [tensor], stop_at={"Gemm", "MatMul", "Log", *SHAPE_OPS})
    return any(node.op_type in ("Exp", "Softplus") for node in nodes)


def _port(ports: Sequence[Port], name: str, flag: str, side: Literal["inputs", "outputs"]) -> Port:
    known = {port.name: port for port in ports}
    if name not in known:
        raise BridgeError(
            f"{flag}: expected one of the graph's {side} ({listing(known)}), got {name!r}."
            f"{suggestion(name, known)}"
        )
    return known[name]


def _state_input(model: OnnxModel, input_name: str, output_name: str) -> StateInput:
    port = _port(model.inputs, input_name, "--state", "inputs")
    _port(model.outputs, output_name, "--state", "outputs")
    match port.shape:
        # As torch's LSTM and GRU hold it.
        case (int(layers), batch, int(size)) if batch in (None, 1) or port.name in cell_inputs(
            model
        ):
            return StateInput(port.name, (layers, size), output_name, batch_axis=1)
    (whole,) = (each for each in batched_inputs(model) if each.name == port.name)
    return StateInput(port.name, row_shape(whole), output_name)


def _check_memory_is_declared(model: OnnxModel, declared: Mapping[str, str]) -> None:
    if missing := [name for name in cell_inputs(model) if name not in declared]:
        raise BridgeError(
            f"{model.path}: the policy takes memory in {listing(missing)}, so expected --state for "
            f"each. Add --state {missing[0]}=OUTPUT, with the output that holds its next value: "
            f"one of {listing(model.output_names)}."
        )


def _action_outputs(
    model: OnnxModel, leaves: Leaves, layout: Layout, taken: Sequence[str | None]
) -> tuple[Output, ...]:
    free = [name for name in model.output_names if name not in taken]
    names = [_port(model.outputs, name, "--output", "outputs").name for name in layout.outputs]
    names = names or (list(leaves) if set(leaves) <= set(free) else [])
    found = tuple(map(Output, names or free, widths(model, names or free)))
    needed = sum(map(layout.width, leaves.values()))
    fitting = [output for output in found if output.width == needed]
    if names and sum(output.width for output in found) == needed:
        return found
    if not names and len(fitting) == 1:
        return tuple(fitting)
    offered = ", ".join(f"{output.name!r} has {output.width}" for output in found)
    alternatives = ", ".join(
        f"{kind} {sum(map(Layout(kind).width, leaves.values()))}" for kind in _MEANINGS
    )
    raise BridgeError(
        f"{model.path}: as {layout.kind}, {describe(leaves)} takes {needed} numbers, and "
        f"{offered}. Say which outputs hold the actions with --output, or correct the space or "
        f"the layout (the layouts take: {alternatives})."
    )


def _actions(
    model: OnnxModel, leaves: Leaves, outputs: Sequence[Output], layout: Layout
) -> Iterator[Action]:
    places = ((output.name, column) for output in outputs for column in range(output.width))
    for name, space in leaves.items():
        own = list(islice(places, layout.width(space)))
        rules: tuple[Rule, ...] = ()
        sampling: Sampling | None = None
        if isinstance(space, Box):
            own, spreads = own[: space.size], own[space.size :]
            if spreads:
                spread = Columns(*_in_one_output(name, spreads))
                is_std = layout.kind == "means-stds-logits" or _is_std(model, *spreads[0])
                sampling = Normal(std=spread) if is_std else Normal(spread)
            if layout.box_rules != ("clip",) or (space.low, space.high) != (None, None):
                rules = layout.box_rules
        elif layout.kind != "finished":
            rules, sampling = ("threshold" if isinstance(space, MultiBinary) else "argmax",), LOGITS
        yield Action(name, space, *_in_one_output(name, own), rules, sampling=sampling)


def _in_one_output(action: str, places: Sequence[tuple[str, int]]) -> tuple[str, tuple[int, ...]]:
    names = list(dict.fromkeys(name for name, _ in places))
    if len(names) > 1:
        raise BridgeError(
            f"action {action!r}: expected its numbers in one output, but they span "
            f"{listing(names)}. Give --output in the order of the actions."
        )
    return names[0], tuple(column for _, column in places)


def _wire(ports: Mapping[str, Port], spaces: NamedSpaces | None) -> Wiring:
    if spaces and len(ports) == 1 and not ports.keys() <= spaces.leaves.keys():
        (port,) = ports.values()
        if len(spaces.leaves) == 1:
            return wire_lone(port, spaces, _steps)
        return wire_joined(port, port.width or 0, spaces, spaces.leaves)
    return wire_by_name(ports, spaces, _steps)


def _steps(space: Space, shape: Shape) -> Steps | None:
    """A recurrent network's input may have a time axis of one step, which the space lacks."""
    steps = plain_steps(space, shape)
    return plain_steps(space, shape[1:]) if steps is None and shape[:1] == (1,) else steps


def _box_assumption(leaves: Leaves, layout: Layout) -> Iterator[str]:
    if any(isinstance(space, Box) for space in leaves.values()):
        yield (
            f"Training finished each Box by: {', '.join(layout.box_rules) or 'nothing'}. "
            f"--box-rule chooses among {', '.join(BOX_RULES)}."
        )
