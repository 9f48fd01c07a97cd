"""A file that Schola's own NNE policy runs, as `Source/ScholaNNE` of Schola 2.1 binds it."""

from typing import Any

import numpy as np

from bridge.baking.graph import Baked, check_counted_from_zero, finish, lower_or_refuse, own_ports
from bridge.baking.ports import Ports
from bridge.errors import BridgeError, listing, warn_user
from bridge.local_policy import LocalPolicy
from bridge.lowering import Builder, Feeds, Results, Value
from bridge.lowering.values import flat
from bridge.spec import Box, MultiBinary, Space, Spec

_STATE_PREFIXES = ("state_in", "state_out")


def bake_for_schola(policy: LocalPolicy, *, masks: bool = False) -> Baked:
    spec, builder = policy.spec, Builder()
    required = [name for name, need in spec.mask_needs.items() if need == "required"]
    if masks or required:
        asker = "--masks" if masks else "the sidecar"
        raise BridgeError(
            f"Schola's NNE policy has no buffer for masks, but {asker} asks for them. "
            "Leave that out, or use the PolicyBridge plugin, which takes masks."
        )
    check_counted_from_zero([*spec.observations, *spec.actions], "Schola")
    if nested := [g.name for g in (*spec.observation_groups, *spec.action_groups) if g.name]:
        raise BridgeError(
            f"expected one flat Dict on each side, since Schola finds tensors by their keys, got "
            f"members inside {listing(nested)}. Flatten the Dict in the game, and remove its group "
            "from the sidecar."
        )
    ports = _ports(spec)
    # A space that is no Dict is bound to the first tensor, so the state comes last.
    observations = {
        name: builder.input(ports.observations[name], _buffer_type(space), space.array_shape)
        for name, space in spec.observation_spaces.leaves.items()
    }
    state = (
        builder.input(ports.state_in, np.float32, (spec.state_size,)) if spec.state_size else None
    )
    results = lower_or_refuse(policy, builder, Feeds(observations, state=state))
    for action in spec.actions:
        value = builder.cast(results.actions[action.name], _buffer_type(action.space))
        builder.output(ports.actions[action.name], value)
    if results.state is not None:
        builder.output(ports.state_out, _written_last(builder, results.state, results))
    notes = ["Schola keeps the memory in the policy object: give each agent its own."] * bool(state)
    if spec.mask_needs:
        warn_user(
            f"{listing(spec.mask_needs)} was trained with masks, but Schola's NNE policy sends "
            "none, so every choice is allowed. Where that matters, use the PolicyBridge plugin."
        )
    return finish(builder.finish(), spec, *own_ports(spec, ports), notes=notes)


def _buffer_type(space: Space) -> np.dtype[Any]:
    if isinstance(space, MultiBinary):
        return np.dtype(bool)
    return np.dtype(np.float32 if isinstance(space, Box) else np.int64)


def _ports(spec: Spec) -> Ports:
    """Schola finds a Dict's tensors by key, ignoring case, so only a bare space can be renamed."""
    observations = {name: name for name in spec.observation_spaces.leaves}
    actions = {name: name for name in spec.action_spaces.leaves}
    taken: set[str] = set()
    sides = [(spec.observation_spaces.is_bare, observations), (spec.action_spaces.is_bare, actions)]
    for is_bare, ports in sorted(sides, key=lambda side: side[0]):
        for name in ports:
            while ports[name].lower() in taken or ports[name].lower().startswith(_STATE_PREFIXES):
                if not is_bare:
                    raise BridgeError(
                        f"{name!r}: expected a name that no other observation or action has in "
                        f"any case, and that begins with neither of {listing(_STATE_PREFIXES)}, "
                        "since Schola binds tensors by name. Rename it in the sidecar and the game."
                    )
                ports[name] = f"_{ports[name]}"
            taken.add(ports[name].lower())
    return Ports(observations, {}, actions, *_STATE_PREFIXES)


def _written_last(builder: Builder, state: Value, results: Results) -> Value:
    """Schola binds `state_in` and `state_out` to one buffer, so all else must read it first."""
    actions = [flat(builder.cast(value, np.float32)) for value in results.actions.values()]
    after_actions = builder.reduce("ReduceMax", builder.concat(actions), [0])
    zero = builder.elementwise("Mul", after_actions, np.zeros((), np.float32))
    return builder.elementwise("Add", state, zero)
