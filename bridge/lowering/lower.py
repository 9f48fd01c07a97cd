"""One graph from a Spec and its model: encoding, the network, state, masks, noise and decoding."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bridge.lowering.actions import decode_actions, reading_for
from bridge.lowering.builder import Builder
from bridge.lowering.encoding import Feeds, Noise, encode
from bridge.lowering.memory import Memory
from bridge.lowering.values import Value, flat
from bridge.lowering.verified_network import VerifiedNetwork
from bridge.spec import Spec


@dataclass(frozen=True)
class Results:
    """What a lowered graph computes; the caller decides which of it become outputs.

    Attributes:
        scores: The raw outputs behind the actions, where NaN shows before an argmax hides it.
    """

    actions: dict[str, Value]
    state: Value | None
    extras: dict[str, Value]
    scores: list[Value]


def lower(
    network: VerifiedNetwork, builder: Builder, feeds: Feeds, extras: Sequence[str] = ()
) -> Results:
    """Write the whole policy between ports that the caller declares.

    Raises:
        UnforeseenGraphError: The network cannot be written with a free batch axis.
    """
    spec, memory = network.spec, Memory(network.spec, feeds.state)
    inputs = encode(spec, network.original.bindings, builder, feeds, memory)
    needed = needed_outputs(spec, feeds.masks, extras, sampled=feeds.noise is not None)
    outputs = network.emit(builder, inputs, needed, _noise(spec, feeds))
    return lower_tail(network, builder, outputs, feeds, extras, memory)


def needed_outputs(
    spec: Spec, masked: Collection[str], extras: Collection[str], *, sampled: bool
) -> list[str]:
    """The network's outputs that one kind of call reads."""
    names = _action_outputs(spec, masked, sampled=sampled)
    names += [port.output for port in spec.state_inputs if port.output]
    names += [extra.output for extra in spec.extras if extra.name in extras]
    return list(dict.fromkeys(names))


def lower_tail(
    network: VerifiedNetwork,
    builder: Builder,
    outputs: Mapping[str, Value],
    feeds: Feeds,
    extras: Sequence[str],
    memory: Memory | None = None,
) -> Results:
    """Write what follows the network, given its `needed_outputs`."""
    spec = network.spec
    if memory is None:  # The network has its own session, but histories advance in this graph.
        memory = Memory(spec, feeds.state)
        encode(spec, network.original.bindings, builder, feeds, memory)
    actions = decode_actions(builder, spec, outputs, feeds.masks, _noise(spec, feeds), memory)
    for port in spec.state_inputs:
        values = [outputs[port.output]] if port.output else [actions[a] for a in port.actions]
        shares = [flat(builder.cast(value, np.float32)) for value in values]
        memory.next[port.name, "input"] = builder.concat(shares)
    scored = _action_outputs(spec, feeds.masks, sampled=feeds.noise is not None)
    return Results(
        actions,
        memory.next_state(builder),
        {
            extra.name: outputs[extra.output].reshape(network.examples[extra.output].shape[1:])
            for extra in spec.extras
            if extra.name in extras
        },
        [outputs[name] for name in dict.fromkeys(scored)],
    )


def _noise(spec: Spec, feeds: Feeds) -> Noise | None:
    return feeds.noise.at(spec.temperature) if feeds.noise else None


def _action_outputs(spec: Spec, masked: Collection[str], *, sampled: bool) -> list[str]:
    names = []
    for action in spec.actions:
        names.append(reading_for(action, masked=action.name in masked, sampled=sampled).output)
        if sampled and action.spread_columns:
            names.append(action.spread_columns.output)
    return names
