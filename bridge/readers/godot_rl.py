"""Godot RL Agents' exports of Stable-Baselines3 and CleanRL, which copy RLlib's ports."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel
from bridge.readers import rllib_old
from bridge.readers.actions import LOGITS, NO_SPREAD, Q_VALUES, Decoded, Leaves, cut
from bridge.readers.arguments import (
    ACTION_SPACE,
    check_bounded,
    describe,
    is_continuous,
    required_actions,
)
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import Wiring, is_categorical, wire_by_key
from bridge.readers.structure import check_deterministic, measured, weights_matching
from bridge.spec import (
    Action,
    ConstantInput,
    Discrete,
    MultiDiscrete,
    NamedSpaces,
    Output,
    Rule,
    Sampling,
    Space,
    Spec,
)

_OUTPUT, _PLACEHOLDER = "output", "state_ins"


@dataclass(frozen=True)
class _Arrangement:
    """One way in which a trainer lays heads out in `output`."""

    needs: str
    accepts: Callable[[list[Space]], bool]
    width: Callable[[Space], int]
    action: Callable[[str, Space, tuple[int, ...]], Action]


@dataclass(frozen=True)
class _Trainer:
    name: str
    weights: str
    arrangements: tuple[_Arrangement, ...]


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
    return Claim("Godot RL Agents", evidence, partial(_read, model, given, found), wraps=True)


def _read(model: OnnxModel, given: LoadArguments, trainers: list[_Trainer]) -> Spec:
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
    known = all(is_continuous(head) or is_categorical(head) for head in heads)
    possible = [each for each in trainer.arrangements if known and each.accepts(heads)]
    if not possible:
        raise BridgeError(
            f"{ACTION_SPACE}: expected what {trainer.name} can train "
            f"({'; or '.join(each.needs for each in trainer.arrangements)}), got "
            f"{describe(leaves)}. Give the space that this model was trained on."
        )
    for arrangement in possible:
        sizes = [arrangement.width(head) for head in heads]
        if sum(sizes) == output.width:
            return Decoded(output, tuple(map(arrangement.action, leaves, heads, cut(sizes))))
    fitting = " or ".join(str(sum(map(each.width, heads))) for each in possible)
    raise BridgeError(
        f"{ACTION_SPACE}: {describe(leaves)} would take {fitting} numbers from {trainer.name}, "
        f"but {_OUTPUT!r} has {output.width}. Give the space that this model was trained on."
    )


def _scores(needs: str, accepts: Callable[[list[Space]], bool], sampling: Sampling) -> _Arrangement:
    def action(name: str, space: Space, columns: tuple[int, ...]) -> Action:
        return Action(name, space, _OUTPUT, columns, ("argmax",), sampling=sampling)

    return _Arrangement(needs, accepts, lambda head: sum(head.branches), action)


def _merged(*box_rules: Rule) -> _Arrangement:
    """Heads trained as one Box, in which a two-way choice is one number."""

    def action(name: str, space: Space, columns: tuple[int, ...]) -> Action:
        rules: tuple[Rule, ...] = ("threshold",) if space.branches else box_rules
        if "rescale" in rules:
            check_bounded({name: space})
        if 1 in space.branches:
            # A head of size 1 is trained as a switch too, and the game gets 0 or 1.
            space = MultiDiscrete((2,) * space.size) if space.array_shape else Discrete(2)
        return Action(name, space, _OUTPUT, columns, rules, sampling=NO_SPREAD)

    return _Arrangement(
        "continuous heads, and discrete heads of size 2",
        lambda heads: all(size <= 2 for head in heads for size in head.branches),
        lambda head: head.size,
        action,
    )


_LOGITS = _scores("discrete heads only", lambda heads: all(h.branches for h in heads), LOGITS)
_VALUES = _scores("one discrete head", lambda hs: [len(h.branches) for h in hs] == [1], Q_VALUES)
_SB3_PPO = _Trainer("Stable-Baselines3 PPO", r"^action_net\.", (_LOGITS, _merged("clip")))
_TRAINERS = (
    _SB3_PPO,
    _Trainer("Stable-Baselines3 SAC", r"^actor\.mu\.", (_merged("rescale", "clip"),)),
    _Trainer("CleanRL PPO", r"^actor_mean\.", (_merged(),)),
    _Trainer("CleanRL PQN", r"^network\.", (_VALUES,)),
)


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
