"""Trying a Spec on its graph with a few made-up agents."""

from collections.abc import Mapping

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.lowering.bindings import InputBinding
from bridge.lowering.builder import Builder
from bridge.lowering.encoding import Feeds, encode
from bridge.lowering.values import Value
from bridge.models.sessions import open_session, run_session
from bridge.spec import Action, Box, Columns, Normal, Observation, Reading, Space, Spec

# More than a small fixed batch, and a multiple of none, so that padding is tried too.
_AGENTS = 5


def columns_read(spec: Spec) -> list[Reading | Columns]:
    """Every place from which some kind of call reads numbers for an action."""
    places: list[Reading | Columns] = []
    for action in spec.actions:
        places += [action.reading, action.earliest]
        if isinstance(action.sampling, Normal) and isinstance(action.sampling.log_std, Columns):
            places.append(action.sampling.log_std)
    return places


def outputs_read(spec: Spec) -> list[str]:
    """Every output that the Spec names."""
    names = [
        *(output.name for output in spec.outputs),
        *(place.output for place in columns_read(spec)),
        *(port.output for port in spec.state_inputs if port.output),
        *(extra.output for extra in spec.extras),
    ]
    return list(dict.fromkeys(names))


def example_observation(
    observation: Observation, agents: int, random: np.random.Generator
) -> Array:
    """Valid values of a usual size, for warming up and for comparing two graphs."""
    space = observation.space
    values: Array
    if not isinstance(space, Box):
        values = random.integers(space.branches, size=(agents, space.size)) + space.starts
    elif space.array_dtype.kind == "f":
        values = random.normal(size=(agents, space.size))
        if observation.statistics:
            values = values * observation.statistics.std + observation.statistics.mean
        values = np.clip(values, space.lows, space.highs)
    else:
        # An unbounded whole number may index a table, where only the smallest are sure to fit.
        values = random.integers(256 if space.dtype == "uint8" else 2, size=(agents, space.size))
        values = np.clip(values, space.lows, space.highs)
    return np.asarray(values, space.array_dtype).reshape(agents, *space.array_shape)


def example_inputs(spec: Spec, bindings: Mapping[str, InputBinding]) -> dict[str, Array]:
    """Rows for each of the network's inputs, encoded as real calls are."""
    random = np.random.default_rng(0)
    builder = Builder()
    arrays: dict[str, Array] = {}

    def feed(array: Array) -> Value:
        arrays[name := f"in/{len(arrays)}"] = array
        return builder.input(name, array.dtype, array.shape[1:])

    observations = {
        o.name: feed(example_observation(o, _AGENTS, random)) for o in spec.observations
    }
    spaces = spec.action_spaces.leaves
    masks = {name: feed(example_mask(spaces[name], _AGENTS, random)) for name in spec.graph_masked}
    shares = [
        random.uniform(-0.5, 0.5, (_AGENTS, port.size)) * bool(port.output)
        for port in spec.state_inputs
    ]
    state = feed(np.concatenate(shares, axis=1, dtype=np.float32)) if shares else None
    inputs = encode(spec, bindings, builder, Feeds(observations, masks, state))
    for index, value in enumerate(inputs.values()):
        builder.output(f"out/{index}", value)
    results = run_session(open_session(builder.finish(), optimize=False), None, arrays)
    return dict(zip(inputs, results, strict=True))


def check_outputs(spec: Spec, examples: Mapping[str, Array]) -> None:
    """Refuse outputs that are not what the Spec says, such as new weights by an old sidecar."""
    widths = {name: rows[0].size for name, rows in examples.items()}
    expected = [(output.name, output.width) for output in spec.outputs]
    expected += [(port.output, port.size) for port in spec.state_inputs if port.output]
    for name, width in expected:
        if widths[name] != width:
            raise BridgeError(
                f"expected {width} numbers for each agent in output {name!r}, "
                f"but the graph gives {widths[name]}"
            )
    for place in columns_read(spec):
        if max(place.columns) >= widths[place.output]:
            raise BridgeError(
                f"column {max(place.columns)} of {place.output!r} is read, "
                f"but the graph gives only {widths[place.output]} numbers there"
            )
    for action in spec.actions:
        if (bad := invalid_choices(action, examples[action.output])).size:
            raise BridgeError(
                f"action {action.name!r}: expected finished choices within {action.space} in "
                f"output {action.output!r}, but the graph gives {bad[0]}"
            )


def invalid_choices(action: Action, output: Array) -> Array:
    """The numbers that are taken as finished choices of `action`, and are none."""
    if action.rules or not action.space.branches:
        return np.empty(0)
    choices = output.reshape(len(output), -1)[:, action.columns]
    offsets = choices.astype(float) - action.space.starts
    valid = (offsets == np.floor(offsets)) & (offsets >= 0) & (offsets < action.space.branches)
    return np.asarray(choices[~valid])


def example_mask(space: Space, agents: int, random: np.random.Generator) -> Array:
    """Masks that allow something in every branch."""
    branches = [random.random((agents, n)) < 0.7 for n in space.branches]
    for branch in branches:
        branch[np.arange(agents), random.integers(branch.shape[1], size=agents)] = True
    return np.concatenate(branches, axis=1)
