"""Godot RL Agents' exports of Stable-Baselines3 and CleanRL, which copy RLlib's ports."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel
from bridge.readers import rllib_old
from bridge.readers.actions import (
    LOGITS,
    NO_SPREAD,
    Q_VALUES,
    Decoded,
    finished_actions,
    raw_actions,
)
from bridge.readers.arguments import (
    ACTION_SPACE,
    TRAINED_SPACE,
    Leaves,
    check_bounded,
    describe,
    is_categorical,
    is_continuous,
    required_actions,
    wrong_actions,
)
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import Wiring, wire_by_key
from bridge.readers.structure import check_deterministic, measured, weights_matching
from bridge.spec import (
    Action,
    ConstantInput,
    Discrete,
    MultiDiscrete,
    NamedSpaces,
    Output,
    Rule,
    Space,
    Spec,
)

_OUTPUT, _PLACEHOLDER = "output", "state_ins"
# The layouts of `output`, and the heads that each can hold. "merged" is one Box for all heads.
_HEADS_OF = {
    "logits": "discrete heads only",
    "q_values": "one discrete head",
    "merged": "continuous heads, and discrete heads of size 2",
}


@dataclass(frozen=True)
class _Trainer:
    name: str
    weights: str
    layouts: tuple[str, ...]
    box_rules: tuple[Rule, ...] = ()


_SB3_PPO = _Trainer("Stable-Baselines3 PPO", r"^action_net\.", ("logits", "merged"), ("clip",))
_TRAINERS = (
    _SB3_PPO,
    _Trainer("Stable-Baselines3 SAC", r"^actor\.mu\.", ("merged",), ("rescale", "clip")),
    _Trainer("CleanRL PPO", r"^actor_mean\.", ("merged",)),
    _Trainer("CleanRL PQN", r"^network\.", ("q_values",)),
)


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    if not rllib_old.has_its_ports(model):
        return None
    if not (found := [each for each in _TRAINERS if weights_matching(model, each.weights)]):
        return NearMiss(
            "It has the ports of a Godot RL Agents export, but its weights are not those of an "
            "action head of Stable-Baselines3, CleanRL or RLlib. RLlib's DQN and SAC leave the "
            "head out of the file: train with PPO."
        )
    evidence = f"the input {_PLACEHOLDER!r} and the head of {listing(t.name for t in found)}"
    return Claim("Godot RL Agents", evidence, partial(_read, found), wraps=True)


def _read(trainers: list[_Trainer], model: OnnxModel, given: LoadArguments) -> Spec:
    trainer, *others = trainers
    if others:
        raise BridgeError(
            f"expected one action head, got those of {listing(each.name for each in trainers)}. "
            "Say what its output holds with `policy-bridge init --layout`."
        )
    check_deterministic(model, [_OUTPUT], "Export it with Godot RL Agents' own exporter.")
    wiring = _wire(model, given.observations)
    spaces = required_actions(given, "Godot RL Agents", rllib_old.WHERE_TO_FIND_ACTIONS)
    decoded = _decode(trainer, spaces.leaves, measured(model, _OUTPUT))
    return assemble(
        f"Godot RL Agents ({trainer.name})",
        wiring,
        spaces,
        [decoded],
        [*rllib_old.key_order(spaces), *_assumptions(trainer, spaces, wiring)],
        other_inputs=[ConstantInput(_PLACEHOLDER)],
    )


def _decode(trainer: _Trainer, leaves: Leaves, output: Output) -> Decoded:
    heads = list(leaves.values())
    widths = {layout: width for layout in trainer.layouts if (width := _width(layout, heads))}
    if not widths:
        possible = "; or ".join(_HEADS_OF[layout] for layout in trainer.layouts)
        raise wrong_actions(f"what {trainer.name} can train ({possible})", leaves)
    layout = next((layout for layout in widths if widths[layout] == output.width), None)
    if layout is None:
        needed = " or ".join(map(str, widths.values()))
        raise BridgeError(
            f"{ACTION_SPACE}: {describe(leaves)} would take {needed} numbers from {trainer.name}, "
            f"but {_OUTPUT!r} has {output.width}. {TRAINED_SPACE}"
        )
    if layout != "merged":
        return raw_actions(output, leaves, scores=Q_VALUES if layout == "q_values" else LOGITS)
    if "rescale" in trainer.box_rules:
        check_bounded(leaves)
    actions = finished_actions(output, leaves).actions
    return Decoded(output, tuple(_merged(action, trainer) for action in actions))


def _width(layout: str, heads: list[Space]) -> int | None:
    """How many numbers `heads` take in `layout`; None if it cannot hold them."""
    choices = [size for head in heads for size in head.branches]
    if not all(is_categorical(h) or (layout == "merged" and is_continuous(h)) for h in heads):
        return None
    if layout == "merged":
        return sum(head.size for head in heads) if max(choices, default=0) <= 2 else None
    return sum(choices) if layout == "logits" or len(choices) == 1 else None


def _merged(action: Action, trainer: _Trainer) -> Action:
    """A head that was trained as part of one Box, in which a two-way choice is one number."""
    space = action.space
    if 1 in space.branches:
        # A head of size 1 is trained as a switch too, and the game gets 0 or 1.
        space = MultiDiscrete((2,) * space.size) if space.array_shape else Discrete(2)
    rules = ("threshold",) if space.branches else trainer.box_rules
    return replace(action, space=space, rules=rules, sampling=NO_SPREAD)


def _wire(model: OnnxModel, given: NamedSpaces | None) -> Wiring:
    ports = {port.name: port for port in model.inputs}
    if len((placeholder := ports.pop(_PLACEHOLDER)).shape) != 1:
        raise BridgeError(
            f"expected {_PLACEHOLDER!r} to be a placeholder of one axis, got {placeholder}. If it "
            "is a second observation key, which godot-rl 0.8.2 misnames so, export with a later "
            "godot-rl and obs_keys in sorted order."
        )
    return wire_by_key(ports, given)


def _assumptions(trainer: _Trainer, spaces: NamedSpaces, wiring: Wiring) -> Iterator[str]:
    if trainer is _SB3_PPO and any(n > 2 for head in spaces.leaves.values() for n in head.branches):
        yield (
            "It was not trained with godot-rl from 0.6.0 until 0.8.0, "
            "which sent the game 1 for every choice above 1."
        )
    yield rllib_old.UNWRAPPED
    if len(wiring.inputs) > 1:
        yield "It was exported with obs_keys in sorted order; any other order swaps the inputs."
