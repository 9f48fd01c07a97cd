"""RLlib's own exporter on its old API stack, which Godot RL Agents uses."""

import math
from collections.abc import Iterator

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel
from bridge.readers.arguments import OBSERVATION_SPACE, STATISTICS, required_actions
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import row_shape
from bridge.readers.rllib_spaces import distribution_inputs, sorted_keys, wire_flattened
from bridge.readers.structure import check_deterministic, weights_matching
from bridge.spec import Box, ConstantInput, Input, NamedSpaces, Output, Spec, StateInput

HEAD = r"(^|\.)(_logits|logits_layer|_logits_branch)\."
WHERE_TO_FIND_ACTIONS = "what the AIController's get_action_space() returns"
UNWRAPPED = f"No wrapper or filter normalised observations, other than one given as {STATISTICS}."
# RLlib traces an LSTM with this many sequences, and the graph then takes no other number.
_LSTM_BATCH = 4


def has_its_ports(model: OnnxModel) -> bool:
    return model.output_names[:2] == ["output", "state_outs"] and "state_ins" in model.input_names


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | None:
    if not (has_its_ports(model) and (head := weights_matching(model, HEAD))):
        return None
    evidence = f"the input 'state_ins' and the weight {head[0]!r}"
    return Claim("RLlib", evidence, _read, wraps=True)


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    state = _state_inputs(model)
    batch = _LSTM_BATCH if isinstance(state[0], StateInput) else None
    output = _measure_output(model, batch or 1)
    spaces = required_actions(given, "Godot RL Agents", WHERE_TO_FIND_ACTIONS)
    return assemble(
        "Godot RL Agents (RLlib)",
        wire_flattened(next(p for p in model.inputs if p.name == "obs"), given.observations),
        spaces,
        [distribution_inputs(output, spaces.leaves)],
        [*key_order(spaces), *_assumptions(spaces, given)],
        other_inputs=state,
        export_batch=batch,
    )


def _state_inputs(model: OnnxModel) -> tuple[Input, ...]:
    ports = {port.name: port for port in model.inputs}
    has_lstm = "LSTM" in model.op_types
    known = {"obs", "state_ins", "seq_lens"} if has_lstm else {"obs", "state_ins"}
    hidden = ports["state_ins"]
    if set(ports) == known and not has_lstm and len(hidden.shape) == 1:
        return (ConstantInput(hidden.name),)
    if set(ports) == known and has_lstm and len(hidden.shape) == 2 and len(model.outputs) == 3:
        # The exporter's names are off by one place: `seq_lens` is the cell state.
        return tuple(
            StateInput(name, row_shape(ports[name]), output.name)
            for name, output in zip(("state_ins", "seq_lens"), model.outputs[1:], strict=True)
        )
    raise BridgeError(
        f"expected RLlib's inputs {listing(sorted(known))}, with a placeholder or an LSTM's state "
        f"in 'state_ins', got {', '.join(map(str, model.inputs))}. Attention is not supported: "
        "train without it, and without previous actions or rewards as inputs."
    )


def _measure_output(model: OnnxModel, batch: int) -> Output:
    check_deterministic(model, ["output"], "Export it with RLlib's own exporter.")
    rows = next(iter(model.outputs[0].shape), None) or 1
    if rows == 1:
        shape = model.measure(["output"], batch=batch)["output"]
        if shape[:1] == (batch,):
            return Output("output", math.prod(shape[1:]))
        rows = math.prod(shape[:1])
    raise BridgeError(
        f"expected one row of 'output' for each agent, got a batch fixed at {rows}. "
        "RLlib's free_log_std does that: train without it."
    )


def key_order(spaces: NamedSpaces) -> Iterator[str]:
    """The assumption about a Godot game's heads, whose order depends on the trainer's version."""
    keys, in_sorted_order = list(spaces.leaves), sorted_keys(spaces)
    if len(keys) > 1:
        other = (
            "This is the sorted one. For the declared order, list the keys as the script does."
            if keys == in_sorted_order
            else f"For the sorted order, list the keys as {', '.join(in_sorted_order)}."
        )
        yield (
            f"Key order: the heads are read in the order given, {', '.join(keys)}. A wrong order "
            "has the same width, so nothing can detect it. Some versions of the trainer sort the "
            f'keys: see "Key order" in docs/exporters.md. {other}'
        )


def _assumptions(spaces: NamedSpaces, given: LoadArguments) -> Iterator[str]:
    boxes = [space for space in spaces.leaves.values() if isinstance(space, Box)]
    if any(box.is_bounded and (box.low, box.high) != (-1, 1) for box in boxes):
        yield "RLlib's normalize_actions was on, as by default: means are rescaled to the bounds."
    yield UNWRAPPED
    if given.observations is None:
        yield (
            "'obs' is the whole observation: if it had several keys, they are flattened and "
            f"joined in sorted order. To pass them by name, give {OBSERVATION_SPACE}."
        )
