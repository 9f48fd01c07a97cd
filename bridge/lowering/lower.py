"""One graph from a Spec and its model: encoding, the network, state, masks, noise and decoding."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bridge.lowering.actions import decode_actions, reading_for
from bridge.lowering.builder import Builder
from bridge.lowering.encoding import Feeds, encode
from bridge.lowering.values import Value, flat
from bridge.lowering.verified_network import VerifiedNetwork
from bridge.spec import Columns, Normal, Spec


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
    inputs = encode(network.spec, network.original.bindings, builder, feeds)
    needed = needed_outputs(network.spec, feeds.masks, extras, sampled=feeds.noise is not None)
    outputs = network.emit(builder, inputs, needed, feeds.noise)
    return lower_tail(network, builder, outputs, feeds, extras)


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
) -> Results:
    """Write what follows the network, given its `needed_outputs`."""
    spec = network.spec
    actions = decode_actions(builder, spec.actions, outputs, feeds.masks, feeds.noise)
    remembered = [
        flat(builder.cast(value, np.float32))
        for port in spec.state_inputs
        for value in ([outputs[port.output]] if port.output else [actions[a] for a in port.actions])
    ]
    scored = _action_outputs(spec, feeds.masks, sampled=feeds.noise is not None)
    return Results(
        actions,
        builder.concat(remembered) if remembered else None,
        {
            extra.name: outputs[extra.output].reshape(network.examples[extra.output].shape[1:])
            for extra in spec.extras
            if extra.name in extras
        },
        [outputs[name] for name in dict.fromkeys(scored)],
    )


def _action_outputs(spec: Spec, masked: Collection[str], *, sampled: bool) -> list[str]:
    names = []
    for action in spec.actions:
        names.append(reading_for(action, masked=action.name in masked, sampled=sampled).output)
        sampling = action.sampling
        if sampled and isinstance(sampling, Normal) and isinstance(sampling.log_std, Columns):
            names.append(sampling.log_std.output)
    return names
