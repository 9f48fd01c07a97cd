"""Trying a Spec on its graph with a few made-up agents."""

from collections.abc import Mapping

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.lowering.bindings import InputBinding
from bridge.lowering.evaluation import encode_rows
from bridge.spec import Action, Columns, Reading, Spec
from bridge.spec.examples import example_mask, example_observation

# More than a small fixed batch, and a multiple of none, so that padding is tried too.
_AGENTS = 5


def columns_read(spec: Spec) -> list[Reading | Columns]:
    """Every place from which some kind of call reads numbers for an action."""
    places: list[Reading | Columns] = []
    for action in spec.actions:
        places += [action.reading, action.earliest]
        if action.spread_columns:
            places.append(action.spread_columns)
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


def example_inputs(spec: Spec, bindings: Mapping[str, InputBinding]) -> dict[str, Array]:
    """Rows for each of the network's inputs, encoded as real calls are."""
    random = np.random.default_rng(0)
    spaces = spec.action_spaces.leaves
    rows = [example_observation(entry, _AGENTS, random) for entry in spec.observations]
    masks = {name: example_mask(spaces[name], _AGENTS, random) for name in spec.graph_masked}
    # Remembered actions stay zeros, since a made-up one may be no valid choice.
    is_free = np.repeat(
        [bool(p.output) for p in spec.state_inputs], [p.size for p in spec.state_inputs]
    )
    state = np.zeros((_AGENTS, spec.state_size), np.float32)
    state[:, : is_free.size] = random.uniform(-0.5, 0.5, (_AGENTS, is_free.size)) * is_free
    return encode_rows(spec, bindings, rows, masks, state)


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
    """Where the graph itself outputs the choices of `action`, those that are outside its space."""
    if action.rules or not action.space.branches:
        return np.empty(0)
    choices = output.reshape(len(output), -1)[:, action.columns]
    offsets = choices.astype(float) - action.space.starts
    valid = (offsets == np.floor(offsets)) & (offsets >= 0) & (offsets < action.space.branches)
    return np.asarray(choices[~valid])
