"""The trainer's own actions on a trace, for `parity --against CHECKPOINT`."""

from pathlib import Path
from typing import TYPE_CHECKING

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.exporting.libraries import quietly, require_sb3
from bridge.exporting.options import Options
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Box, NamedSpaces, ObservationInput, Space, Spec
from bridge.spec.gym_spaces import from_gym
from bridge.traces import Trace

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm


def trainer_actions(
    checkpoint: Path,
    trace: Trace,
    spec: Spec,
    *,
    vec_normalize: Path | None = None,
    frame_stack: int | None = None,
    algorithm: str | None = None,
) -> dict[str, Array]:
    """What a Stable-Baselines3 checkpoint's `predict` gives on the trace's observations.

    Only names and spaces are taken from `spec`, which may describe any exporter's file. Its
    actions are taken to be listed in the order in which training merged them.
    """
    require_sb3("Comparing with a checkpoint")
    from bridge.exporting.checkpoints import load_checkpoint
    from bridge.exporting.trainer import Trainer

    with quietly():
        model = load_checkpoint(checkpoint)
        normalizer: object = vec_normalize
        if vec_normalize is None and any(entry.statistics for entry in spec.observations):
            raise BridgeError(
                f"the model normalises its observations, but {checkpoint} holds no statistics. "
                "Give the file that `VecNormalize.save` wrote, with --vec-normalize."
            )
        if vec_normalize is None and _is_our_export(spec):
            normalizer = False  # `export` drops no statistics unless it is told to
        given = LoadArguments(spec.action_spaces, _game_spaces(spec, model), algorithm)
        options = Options(given, vec_normalize=normalizer, frame_stack=frame_stack)
        return Trainer(model, options).replay(trace)


def _is_our_export(spec: Spec) -> bool:
    """Whether it has the ports that `export` gives a Stable-Baselines3 model."""
    from bridge.exporting.torch_graphs import input_name

    ports = (port for port in spec.inputs if isinstance(port, ObservationInput))
    outputs = {output.name for output in spec.outputs}
    return outputs <= {"mean", "logits", "q_values"} and all(
        port.name == input_name(part.observation) for port in ports for part in port.parts
    )


def _game_spaces(spec: Spec, model: "BaseAlgorithm") -> NamedSpaces:
    """The Spec's observations. A reader sees only floats where training had images or choices."""
    from stable_baselines3.common.preprocessing import is_image_space

    from bridge.exporting.stages import members
    from bridge.exporting.trainer import match_keys

    spaces, trained = spec.observation_spaces.leaves, members(model.observation_space)

    def true_space(space: Space, key: str) -> Space:
        seen = from_gym(trained[key], "the checkpoint's observations", key).leaves[key]
        if is_image_space(trained[key]):
            shape = space.array_shape if len(space.array_shape) == 3 else seen.array_shape
            return Box(shape, 0, 255, "uint8")
        return space if isinstance(seen, Box) else seen

    keys = match_keys(spaces, model)
    return NamedSpaces({name: true_space(space, keys[name]) for name, space in spaces.items()})
