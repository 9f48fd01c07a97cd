"""Writing the baked graph, and the Spec that describes it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from bridge.baking.ports import Ports, observation_dtype
from bridge.errors import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.lowering import Builder, Feeds, NoiseInputs, Results, UnforeseenGraphError, lower
from bridge.models import TfliteModel
from bridge.noise import Draw
from bridge.spec import (
    Action,
    Columns,
    Input,
    MaskInput,
    Observation,
    ObservationInput,
    Output,
    Part,
    Spec,
    StateInput,
    Unavailable,
    sidecar,
)

_NO_SAMPLING = Unavailable("baking keeps only the deterministic action")
_OTHER_ROUTES = "`policy-bridge serve` and `bridge.load` run it as it is."


@dataclass(frozen=True)
class Baked:
    """A whole policy as one graph. `spec` describes that graph, and is embedded in it.

    Attributes:
        notes: What the user must know to set up the runtime.
        draws: For a sampled graph, the noise that each further input takes.
    """

    model: onnx.ModelProto
    spec: Spec
    notes: Sequence[str] = ()
    draws: dict[str, Draw] = field(default_factory=dict)

    @property
    def ports(self) -> Ports:
        """Only for a graph in which each observation and action has a port of its own."""
        return Ports.of_baked(self.spec)


def bake(policy: LocalPolicy, *, masks: bool = False, sampled: bool = False) -> Baked:
    """Lower `policy` with no extras, between ports that bear its own names.

    Args:
        masks: Add a mask input for every action that can take one, not only the graph's own.
        sampled: Add inputs of noise, which only a compiled policy can fill.
    """
    spec = policy.spec
    sizes, needed = spec.mask_sizes, {*spec.graph_masked, *spec.mask_needs}
    ports = Ports.choose(spec, [name for name in sizes if masks or name in needed])
    builder = Builder()
    feeds = Feeds(
        {
            name: builder.input(
                ports.observations[name], observation_dtype(space), space.array_shape
            )
            for name, space in spec.observation_spaces.leaves.items()
        },
        {
            name: builder.input(port, np.float32, (sizes[name],))
            for name, port in ports.masks.items()
        },
        builder.input(ports.state_in, np.float32, (spec.state_size,)) if spec.state_size else None,
        NoiseInputs(builder) if sampled else None,
    )
    results = lower_or_refuse(policy, builder, feeds)
    for action in spec.actions:
        dtype = np.float32 if action.dtype.kind == "f" else np.int64
        builder.output(
            ports.actions[action.name], builder.cast(results.actions[action.name], dtype)
        )
    if results.state is not None:
        builder.output(ports.state_out, results.state)
    baked = finish(builder.finish(), spec, *own_ports(spec, ports))
    return replace(baked, draws=feeds.noise.draws) if feeds.noise else baked


def lower_or_refuse(policy: LocalPolicy, builder: Builder, feeds: Feeds) -> Results:
    path = policy.model.path
    if isinstance(policy.model, TfliteModel):
        raise BridgeError(
            f"{path}: expected ONNX, got TFLite, whose graph cannot be rewritten with the encoding "
            f"and decoding inside. Export the policy as ONNX; {_OTHER_ROUTES}"
        )
    try:
        return lower(policy.runner.network, builder, feeds)
    except UnforeseenGraphError as error:
        raise BridgeError(
            f"{path} cannot be rewritten as one portable graph, because it has {error}. "
            f"Export it without that; {_OTHER_ROUTES}"
        ) from None


def check_counted_from_zero(entries: Iterable[Observation | Action], runtime: str) -> None:
    for entry in entries:
        if any(entry.space.starts):
            raise BridgeError(
                f"{entry.name!r}: expected choices counted from 0, as {runtime} counts them, got "
                f"{entry.space}. Remove its start from the sidecar, and add it in the game."
            )


def own_ports(spec: Spec, ports: Ports) -> tuple[list[Input], dict[str, Columns]]:
    """The inputs, and each action's place, where each name has a port of its own."""
    inputs: list[Input] = [
        *(ObservationInput(port, (Part(name),)) for name, port in ports.observations.items()),
        *(MaskInput(port, (name,)) for name, port in ports.masks.items()),
    ]
    if spec.state_size:
        inputs.append(StateInput(ports.state_in, (spec.state_size,), ports.state_out))
    places = {
        action.name: Columns(ports.actions[action.name], tuple(range(action.space.size)))
        for action in spec.actions
    }
    return inputs, places


def finish(
    model: onnx.ModelProto,
    source: Spec,
    inputs: Sequence[Input],
    places: Mapping[str, Columns],
    notes: Sequence[str] = (),
) -> Baked:
    """Embed the Spec by which `model` loads like any other. `places` hold finished actions."""
    masked = [name for port in inputs if isinstance(port, MaskInput) for name in port.actions]
    widths = {place.output: place.columns[-1] + 1 for place in places.values()}
    spec = source.replace(
        inputs=tuple(inputs),
        outputs=tuple(itertools.starmap(Output, widths.items())),
        actions=tuple(
            Action(
                action.name,
                action.space,
                places[action.name].output,
                places[action.name].columns,
                sampling=_NO_SAMPLING,
                masks=action.masks if action.name in masked else None,
            )
            for action in source.actions
        ),
        feedback=(),
        temperature=None,
        extras=(),
        edits=(),
        export_batch=None,
    )
    model.metadata_props.add(key=sidecar.METADATA_KEY, value=sidecar.to_text(spec))
    return Baked(model, spec, notes)
