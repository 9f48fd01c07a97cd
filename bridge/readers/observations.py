"""Wiring named observations to a graph's inputs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from bridge.arrays import Shape
from bridge.errors import BridgeError, listing, suggestion
from bridge.models import Port
from bridge.normalizers import observation_inputs
from bridge.readers.arguments import OBSERVATION_SPACE, TRAINED_SPACE, describe, is_categorical
from bridge.spec import (
    Box,
    EncodingStep,
    NamedSpaces,
    Normalize,
    ObservationInput,
    OneHot,
    Part,
    Scale,
    Space,
    Spec,
)
from bridge.spec.documents import to_record

Steps = tuple[EncodingStep, ...]
# The steps that take a space to an input of some shape, or None if nothing does.
Encoder = Callable[[Space, Shape], Steps | None]


@dataclass(frozen=True)
class Wiring:
    """The observations of a Spec, and the inputs that they feed."""

    spaces: NamedSpaces
    inputs: tuple[ObservationInput, ...]

    @property
    def assumptions(self) -> tuple[str, ...]:
        used = {part.observation for port in self.inputs for part in port.parts}
        unused = [name for name in self.spaces.leaves if name not in used]
        if not unused:
            return ()
        return (f"The graph has no input for {listing(unused)}, so the actions ignore it.",)


def row_shape(port: Port) -> Shape:
    """An input's shape for one agent."""
    if port.row_shape is None:
        raise BridgeError(
            f"input {port}: expected a fixed size on every axis after the batch. "
            "Export it again with only the first axis free."
        )
    return port.row_shape


def declared_space(port: Port) -> Box:
    """All that a graph says of an observation: its shape and type."""
    form = {"shape": row_shape(port), "dtype": port.dtype.name}
    return to_record(form, Box, f"input {port.name!r}")


def plain_steps(space: Space, shape: Shape) -> Steps | None:
    """Values as they are; choices as indices or one-hot blocks, whichever fits."""
    if space.array_shape == shape:
        return ()
    if is_categorical(space):
        return (OneHot(),) if shape == (sum(space.branches),) else None
    return () if shape == (space.size,) else None


def flat_steps(space: Space) -> Steps:
    """What Gymnasium's `flatten` does to a space."""
    return (OneHot(),) if is_categorical(space) else ()


def wire_by_name(
    ports: Mapping[str, Port], given: NamedSpaces | None, encode: Encoder = plain_steps
) -> Wiring:
    """One observation for each input; `ports` maps the observations' names to them.

    A bare space feeds a lone input under its own name. Members that no input takes are ignored.
    """
    if not ports:
        raise BridgeError("expected an input that takes observations, got none. Export it again.")
    spaces = given or NamedSpaces({name: declared_space(port) for name, port in ports.items()})
    if spaces.is_bare and len(ports) == 1:
        ports = dict(zip(spaces.leaves, ports.values(), strict=True))
    inputs = []
    for name, port in ports.items():
        if name not in spaces.leaves:
            raise BridgeError(
                f"{OBSERVATION_SPACE}: expected a Dict with the keys {listing(ports)}, got "
                f"{listing(spaces.leaves)}, so nothing feeds the input {port}."
                f"{suggestion(name, spaces.leaves)} Name its members after the inputs."
            )
        steps = encode(spaces.leaves[name], row_shape(port))
        if steps is None:
            raise BridgeError(
                f"{OBSERVATION_SPACE}: {name!r}: expected a space that fits the input {port}, got "
                f"{spaces.leaves[name]}. {TRAINED_SPACE}"
            )
        inputs.append(ObservationInput(port.name, (Part(name, steps),)))
    return Wiring(spaces, tuple(inputs))


def wire_lone(port: Port, given: NamedSpaces | None, encode: Encoder = plain_steps) -> Wiring:
    """One input for one observation, whatever either is called."""
    return wire_by_name({next(iter(given.leaves)) if given else "obs": port}, given, encode)


def wire_by_key(ports: Mapping[str, Port], given: NamedSpaces | None) -> Wiring:
    """As `wire_by_name`, for exporters that call a lone input `obs` whatever the game's key is."""
    if given and len(given.leaves) == 1 and list(ports) == ["obs"]:
        return wire_lone(ports["obs"], given)
    return wire_by_name(ports, given)


def wire_in_order(ports: Sequence[Port], given: NamedSpaces | None) -> Wiring:
    """Several inputs by name. A lone one takes the members of a Dict side by side."""
    if len(ports) != 1 or (given is None and ports[0].name.isidentifier()):
        return wire_by_name({port.name: port for port in ports}, given)
    if given is None or len(given.leaves) == 1:
        return wire_lone(ports[0], given)
    return wire_joined(ports[0], math.prod(row_shape(ports[0])), given, given.leaves)


def wire_joined(
    port: Port,
    width: int,
    spaces: NamedSpaces,
    order: Iterable[str],
    encode: Callable[[Space], Steps] = flat_steps,
) -> Wiring:
    """Every observation flattened, and joined in `order` into one input of `width` numbers."""
    leaves = spaces.leaves
    total = sum(sum(s.branches) if is_categorical(s) else s.size for s in leaves.values())
    if total != width:
        raise BridgeError(
            f"{OBSERVATION_SPACE}: expected {width} numbers in all for the input {port}, with "
            f"choices one-hot, got {total} from {describe(leaves)}. {TRAINED_SPACE}"
        )
    parts = tuple(Part(name, encode(leaves[name])) for name in order)
    return Wiring(spaces, (ObservationInput(port.name, parts),))


def check_fractions_fit(spec: Spec, ports: Sequence[Port]) -> None:
    """Refuse to scale or normalise what an input of integers would then round away."""
    for port in ports:
        if port.dtype.kind != "f" and (fed := observation_inputs(spec).get(port.name)):
            steps = [*fed.steps, *(step for part in fed.parts for step in part.steps)]
            if any(isinstance(step, Scale | Normalize) for step in steps):
                raise BridgeError(
                    f"input {port}: expected floats, since the observation must be "
                    "divided or normalised before it, and integers cannot hold the result. "
                    "Export the model again with a float32 example of that input."
                )
