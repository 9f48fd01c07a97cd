"""Writing the baked graph, and the Spec that describes it."""

from dataclasses import dataclass, field

import numpy as np
import onnx

from bridge.baking.ports import Ports, observation_dtype
from bridge.errors import BridgeError
from bridge.local_policy import LocalPolicy
from bridge.lowering import Builder, Feeds, NoiseInputs, UnforeseenGraphError, lower
from bridge.models import TfliteModel
from bridge.noise import Draw
from bridge.spec import (
    Action,
    Input,
    MaskInput,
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
        draws: For a sampled graph, the noise that each further input takes.
    """

    model: onnx.ModelProto
    spec: Spec
    ports: Ports
    draws: dict[str, Draw] = field(default_factory=dict)


def bake(policy: LocalPolicy, *, masks: bool = False, sampled: bool = False) -> Baked:
    """Lower `policy` with no extras.

    Args:
        masks: Add a mask input for every action that can take one, not only the graph's own.
        sampled: Add inputs of noise, which only a compiled policy can fill.
    """
    spec, path = policy.spec, policy.model.path
    if isinstance(policy.model, TfliteModel):
        raise BridgeError(
            f"{path}: expected ONNX, got TFLite, whose graph cannot be rewritten with the encoding "
            f"and decoding inside. Export the policy as ONNX; {_OTHER_ROUTES}"
        )
    sizes, needed = spec.mask_sizes, {*spec.graph_masked, *spec.mask_needs}
    ports = Ports.name(spec, [name for name in sizes if masks or name in needed])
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
    try:
        results = lower(policy.runner.network, builder, feeds)
    except UnforeseenGraphError as error:
        raise BridgeError(
            f"{path} cannot be rewritten as one portable graph, because it has {error}. "
            f"Export it without that; {_OTHER_ROUTES}"
        ) from None
    for action in spec.actions:
        dtype = np.float32 if action.dtype.kind == "f" else np.int64
        builder.output(
            ports.actions[action.name], builder.cast(results.actions[action.name], dtype)
        )
    if results.state is not None:
        builder.output(ports.state_out, results.state)
    model, baked_spec = builder.finish(), _baked_spec(spec, ports)
    model.metadata_props.add(key=sidecar.METADATA_KEY, value=sidecar.to_text(baked_spec))
    return Baked(model, baked_spec, ports, feeds.noise.draws if feeds.noise else {})


def _baked_spec(spec: Spec, ports: Ports) -> Spec:
    inputs: list[Input] = [
        *(ObservationInput(port, (Part(name),)) for name, port in ports.observations.items()),
        *(MaskInput(port, (name,)) for name, port in ports.masks.items()),
    ]
    if spec.state_size:
        inputs.append(StateInput(ports.state_in, (spec.state_size,), ports.state_out))
    spaces = spec.action_spaces.leaves
    needs = {a.name: a.masks if a.name in ports.masks else None for a in spec.actions}
    return spec.replace(
        inputs=tuple(inputs),
        outputs=tuple(Output(port, spaces[name].size) for name, port in ports.actions.items()),
        actions=tuple(
            Action(
                name,
                spaces[name],
                port,
                tuple(range(spaces[name].size)),
                sampling=_NO_SAMPLING,
                masks=needs[name],
            )
            for name, port in ports.actions.items()
        ),
        feedback=(),
        temperature=None,
        extras=(),
        edits=(),
        export_batch=None,
    )
