"""Exports of Godot RL Agents (Stable-Baselines3, CleanRL, RLlib), and RLlib's own."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from bridge.errors import BridgeError, listing
from bridge.models import Model, OnnxModel
from bridge.readers.arguments import (
    ACTION_SPACE,
    OBSERVATION_SPACE,
    check_bounded,
    cut,
    describe,
    is_continuous,
    required_actions,
)
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import Wiring, row_shape, wire_by_name, wire_joined
from bridge.readers.structure import check_deterministic, weights_matching
from bridge.spec import (
    Action,
    Box,
    Categorical,
    Columns,
    ConstantInput,
    Group,
    Input,
    MultiBinary,
    NamedSpaces,
    Normal,
    Output,
    Rule,
    Space,
    Spec,
    StateInput,
    Unavailable,
)

_OUTPUT = "output"
# RLlib traces an LSTM with this many sequences, and the graph then takes no other number.
_LSTM_BATCH = 4
_NO_SPREAD = Unavailable("the export holds the means but not their spread")
_Q_VALUES = Unavailable("the export holds Q-values, which are not probabilities")
_UNWRAPPED = "Training used no wrapper or filter that normalises observations."


@dataclass(frozen=True)
class _Layout:
    """One way in which a trainer lays heads out in `output`."""

    needs: str
    accepts: Callable[[list[Space]], bool]
    width: Callable[[Space], int]
    action: Callable[[str, Space, tuple[int, ...]], Action]


@dataclass(frozen=True)
class _Trainer:
    name: str
    weights: str
    layouts: tuple[_Layout, ...]


def read(model: Model, given: LoadArguments) -> Spec | None:
    if not (
        isinstance(model, OnnxModel)
        and any(port.name == "state_ins" for port in model.inputs)
        and [port.name for port in model.outputs[:2]] == [_OUTPUT, "state_outs"]
    ):
        return None
    trainer = _trainer_of(model)
    state = _state_inputs(model, trainer)
    batch = _LSTM_BATCH if isinstance(state[0], StateInput) else None
    output = _measure_output(model, batch or 1)
    spaces = required_actions(
        given, "Godot RL Agents", "what the AIController's get_action_space() returns"
    )
    actions = _actions(trainer, spaces, output.width)
    wire = _wire_rllib if trainer is _RLLIB else _wire_by_key
    wiring = wire(model, given.observations)
    return Spec(
        exporter=f"Godot RL Agents ({trainer.name})",
        observations=wiring.observations,
        inputs=(*wiring.inputs, *state),
        outputs=(output,),
        actions=actions,
        observation_groups=wiring.groups,
        action_groups=spaces.groups,
        export_batch=batch,
        assumptions=(
            *_key_order(spaces),
            *_action_assumptions(trainer, actions),
            *_observation_assumptions(trainer, wiring, given),
        ),
    )


def _trainer_of(model: OnnxModel) -> _Trainer:
    found = [trainer for trainer in _TRAINERS if weights_matching(model, trainer.weights)]
    if len(found) != 1:
        raise BridgeError(
            "it has the ports of a Godot RL Agents export, so expected the action head of one of "
            f"{listing(trainer.name for trainer in _TRAINERS)}, got "
            f"{listing(trainer.name for trainer in found)}. RLlib's DQN and SAC leave the head out "
            "of the file: train with PPO. For a network of your own, say what its output holds "
            "with `policy-bridge init --layout`."
        )
    return found[0]


def _state_inputs(model: OnnxModel, trainer: _Trainer) -> tuple[Input, ...]:
    ports = {port.name: port for port in model.inputs}
    has_lstm = trainer is _RLLIB and "LSTM" in model.op_types
    known = {"obs", "state_ins", "seq_lens"} if has_lstm else {"obs", "state_ins"}
    if trainer is _RLLIB and set(ports) != known:
        raise BridgeError(
            f"expected RLlib's inputs {listing(sorted(known))}, got {listing(ports)}. "
            "Train without attention, and without previous actions or rewards as inputs."
        )
    hidden = ports["state_ins"]
    if not has_lstm and len(hidden.shape) == 1:
        return (ConstantInput(hidden.name),)
    if has_lstm and len(hidden.shape) == 2 and len(model.outputs) == 3:
        # The exporter's names slipped by one place: `seq_lens` is the cell state.
        return tuple(
            StateInput(name, row_shape(ports[name]), output.name)
            for name, output in zip(("state_ins", "seq_lens"), model.outputs[1:], strict=True)
        )
    raise BridgeError(
        f"expected 'state_ins' to be a placeholder of one axis or an LSTM's state, got {hidden}. "
        "Attention networks are not supported. If it is a second observation key, which godot-rl "
        "0.8.2 misnames so, export with a later godot-rl and obs_keys in sorted order."
    )


def _measure_output(model: OnnxModel, batch: int) -> Output:
    check_deterministic(model, [_OUTPUT], "Export it with Godot RL Agents' own exporter.")
    rows = next(iter(model.outputs[0].shape), None) or 1
    if rows == 1:
        shape = model.measure([_OUTPUT], batch=batch)[_OUTPUT]
        if shape[:1] == (batch,):
            return Output(_OUTPUT, math.prod(shape[1:]))
        rows = math.prod(shape[:1])
    raise BridgeError(
        f"expected one row of {_OUTPUT!r} for each agent, got a batch fixed at {rows}. "
        "RLlib's free_log_std does that: train without it."
    )


def _actions(trainer: _Trainer, spaces: NamedSpaces, width: int) -> tuple[Action, ...]:
    heads = list(spaces.leaves.values())
    known = all(is_continuous(s) or (s.branches and not isinstance(s, MultiBinary)) for s in heads)
    layouts = [layout for layout in trainer.layouts if known and layout.accepts(heads)]
    if not layouts:
        raise BridgeError(
            f"{ACTION_SPACE}: expected what {trainer.name} can train "
            f"({'; or '.join(layout.needs for layout in trainer.layouts)}), got "
            f"{describe(spaces.leaves)}. Give the space that this model was trained on."
        )
    for layout in layouts:
        sizes = [layout.width(head) for head in heads]
        if sum(sizes) == width:
            return tuple(map(layout.action, spaces.leaves, heads, cut(sizes)))
    fitting = " or ".join(str(sum(map(layout.width, heads))) for layout in layouts)
    raise BridgeError(
        f"{ACTION_SPACE}: {describe(spaces.leaves)} would take {fitting} numbers from "
        f"{trainer.name}, but {_OUTPUT!r} has {width}. "
        "Give the space that this model was trained on."
    )


def _logits(name: str, space: Space, columns: tuple[int, ...]) -> Action:
    return Action(name, space, _OUTPUT, columns, ("argmax",), sampling=Categorical())


def _q_values(name: str, space: Space, columns: tuple[int, ...]) -> Action:
    return Action(name, space, _OUTPUT, columns, ("argmax",), sampling=_Q_VALUES)


def _merged(*box_rules: Rule) -> _Layout:
    """Heads trained as one Box, in which a two-way choice is one number."""

    def action(name: str, space: Space, columns: tuple[int, ...]) -> Action:
        rules: tuple[Rule, ...] = ("threshold",) if space.branches else box_rules
        if "rescale" in rules:
            check_bounded(name, space)
        return Action(name, space, _OUTPUT, columns, rules, sampling=_NO_SPREAD)

    return _Layout(
        "continuous heads, and discrete heads of size 2",
        lambda heads: all(size == 2 for head in heads for size in head.branches),
        lambda head: head.size,
        action,
    )


def _distribution(name: str, space: Space, columns: tuple[int, ...]) -> Action:
    if not isinstance(space, Box):
        return _logits(name, space, columns)
    means, log_std = columns[: space.size], Columns(_OUTPUT, columns[space.size :])
    rules: tuple[Rule, ...] = ("rescale", "clip") if space.is_bounded else ()
    return Action(name, space, _OUTPUT, means, rules, sampling=Normal(log_std))


def _score_count(head: Space) -> int:
    return sum(head.branches)


_ALL_DISCRETE = _Layout(
    "discrete heads only", lambda heads: all(h.branches for h in heads), _score_count, _logits
)
_ONE_DISCRETE = _Layout(
    "one discrete head",
    lambda heads: [len(head.branches) for head in heads] == [1],
    _score_count,
    _q_values,
)
_DISTRIBUTIONS = _Layout(
    "float Box, Discrete and MultiDiscrete heads",
    lambda _: True,
    lambda head: _score_count(head) or 2 * head.size,
    _distribution,
)
_SB3_PPO = _Trainer("Stable-Baselines3 PPO", r"^action_net\.", (_ALL_DISCRETE, _merged("clip")))
_RLLIB = _Trainer("RLlib", r"^(_logits|logits_layer|_logits_branch)\.", (_DISTRIBUTIONS,))
_TRAINERS = (
    _SB3_PPO,
    _Trainer("Stable-Baselines3 SAC", r"^actor\.mu\.", (_merged("rescale", "clip"),)),
    _Trainer("CleanRL PPO", r"^actor_mean\.", (_merged(),)),
    _Trainer("CleanRL PQN", r"^network\.", (_ONE_DISCRETE,)),
    _RLLIB,
)


def _wire_by_key(model: OnnxModel, given: NamedSpaces | None) -> Wiring:
    ports = {port.name: port for port in model.inputs if port.name != "state_ins"}
    if given and len(given.leaves) == 1 and list(ports) == ["obs"]:
        # The exporter calls a lone input `obs`, whatever the game calls its key.
        ports = {next(iter(given.leaves)): ports["obs"]}
    return wire_by_name(ports, given)


def _wire_rllib(model: OnnxModel, given: NamedSpaces | None) -> Wiring:
    (port,) = (port for port in model.inputs if port.name == "obs")
    if given is None or (len(given.leaves) == 1 and len(row_shape(port)) != 1):
        return wire_by_name({next(iter(given.leaves)) if given else "obs": port}, given)
    return wire_joined(port, math.prod(row_shape(port)), given, _sorted_keys(given))


def _sorted_keys(spaces: NamedSpaces) -> list[str]:
    """The leaves with every Dict's keys sorted; a Tuple's members stay in place."""

    def place(name: str) -> list[str]:
        keys = name.split("/")
        return [
            key.zfill(9) if Group("/".join(keys[:depth]), "tuple") in spaces.groups else key
            for depth, key in enumerate(keys)
        ]

    return sorted(spaces.leaves, key=place)


def _key_order(spaces: NamedSpaces) -> tuple[str, ...]:
    keys, in_sorted_order = list(spaces.leaves), _sorted_keys(spaces)
    if len(keys) == 1:
        return ()
    in_use = (
        f"Key order: the heads are read in the order given, {', '.join(keys)}. "
        "A wrong order has the same width, so nothing can detect it."
    )
    when_sorted = (
        "Training sorted the keys with Gymnasium 1.0.0 (which pip picks for godot-rl 0.8.2), with "
        "godot-rl before 0.7.0, with a plugin from before December 2023, and in RLlib outside "
        "Godot; otherwise it kept the order that get_action_space() declares."
    )
    if keys == in_sorted_order:
        other = (
            "The order given is the sorted one. For the declared order, list the keys in "
            f"{ACTION_SPACE} as the script does; in Python, build the Dict from a list of pairs."
        )
    else:
        other = (
            "The order given is taken as the declared one. For the sorted order, list the keys "
            f"in {ACTION_SPACE} as {', '.join(in_sorted_order)}."
        )
    return (f"{in_use} {when_sorted} {other}",)


def _action_assumptions(trainer: _Trainer, actions: tuple[Action, ...]) -> list[str]:
    found = []
    if trainer is _SB3_PPO and any(size > 2 for a in actions for size in a.space.branches):
        found.append(
            "It was not trained with godot-rl from 0.6.0 until 0.8.0, "
            "which sent the game 1 for every choice above 1."
        )
    boxes = [action.space for action in actions if isinstance(action.space, Box)]
    if trainer is _RLLIB and any(b.is_bounded and (b.low, b.high) != (-1, 1) for b in boxes):
        found.append(
            "RLlib's normalize_actions was on, as by default, "
            "so means are rescaled from -1 to 1 to the bounds."
        )
    return found


def _observation_assumptions(trainer: _Trainer, wiring: Wiring, given: LoadArguments) -> list[str]:
    found = [_UNWRAPPED, *wiring.assumptions]
    if len(wiring.inputs) > 1:
        found.append("It was exported with obs_keys in sorted order; another crosses the inputs.")
    if trainer is _RLLIB and given.observations is None:
        found.append(
            "'obs' is the whole observation: if it had several keys, they are flattened and "
            f"joined in sorted order. To pass them by name, give {OBSERVATION_SPACE}."
        )
    return found
