"""`bridge.export`: draft the graph and the Spec, check them, and only then write them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import onnx

from bridge.errors import BridgeError, brief
from bridge.exporting.libraries import is_instance, quietly, require_sb3
from bridge.exporting.options import Options
from bridge.exporting.self_check import check_against_trainer
from bridge.files import StrPath, as_path, is_folder, replacing
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Spec, sidecar
from bridge.spec.gym_spaces import from_gym
from bridge.verifying import Agreement

if TYPE_CHECKING:
    from gymnasium import Space
    from stable_baselines3.common.vec_env import VecEnv

    from bridge.exporting.torch_graphs import Draft


@dataclass(frozen=True)
class Exported:
    """What was written, and how it compared with the trainer."""

    sidecar: Path
    spec: Spec
    check: Agreement


def export(
    model: object,
    path: StrPath,
    vec_normalize: "VecEnv | StrPath | Literal[False] | None" = None,
    *,
    action_space: "Space[Any] | None" = None,
    observation_space: "Space[Any] | None" = None,
    frame_stack: int | None = None,
    decision_period: int | None = None,
    algorithm: str | None = None,
    example: object = None,
    layout: str | None = None,
    box_rule: str | None = None,
    state_size: int | None = None,
) -> Spec:
    """Write `model` as an ONNX file with a free batch axis, and its sidecar beside it.

    Nothing is written unless the export gives the trainer's actions. `model` is left as it was.

    Args:
        model: A Stable-Baselines3 model or its checkpoint's path, a TensorDict module or a torch
            module. A checkpoint is a pickle, which runs code as it loads: it must be trusted.
        path: Where to write, ending in `.onnx`.
        vec_normalize: A VecNormalize or its pickle's path, to fold into the graph. By default the
            one in the model's environment; False for none.
        action_space: The game's own actions, in the order in which training merged them.
        observation_space: One frame as the game gives it. By default the environment's.
        frame_stack: The `n_stack` of a VecFrameStack, for a model that has no environment.
        decision_period: Physics ticks from one decision to the next in training.
        algorithm: Never needed; if given, it is checked against the model.
        example: For a module, a batch of observations, in place of `observation_space`.
        layout: For a module, what its numbers are, as in `policy-bridge init --layout`.
        box_rule: For a module, what finishes a Box, as in `policy-bridge init --box-rule`.
        state_size: For a plain module that takes its memory last, and returns it last.

    Returns:
        The Spec that was written. Its `assumptions` say what could not be confirmed.

    Raises:
        BridgeError: The arguments do not fit the model, or the export differs from the trainer.
    """
    given = LoadArguments(
        None if action_space is None else from_gym(action_space, "action_space", "action"),
        None
        if observation_space is None
        else from_gym(observation_space, "observation_space", "obs"),
        algorithm,
    )
    options = Options(
        given, decision_period, vec_normalize, frame_stack, example, layout, box_rule, state_size
    )
    return export_with(model, as_path(path, "path"), options).spec


def export_with(model: object, path: Path, options: Options) -> Exported:
    """`export`, for callers that have the options ready and want the self-check's figures."""
    sidecar_path = _check_destination(path)
    draft_it = _drafter(model)
    with quietly():
        draft = draft_it(model, options)
        text = sidecar.to_text(draft.spec)
        onnx.helper.set_model_props(draft.graph, {sidecar.METADATA_KEY: text})
        content = draft.graph.SerializeToString()
        check = check_against_trainer(path, content, draft)
    # Both are whole before either moves, so a full disk cannot leave a mismatched pair.
    with replacing(path) as model_file, replacing(sidecar_path) as sidecar_file:
        model_file.write_bytes(content)
        sidecar_file.write_bytes(text.encode())
    return Exported(sidecar_path, draft.spec, check)


def _check_destination(path: Path) -> Path:
    if path.suffix.lower() != ".onnx":
        raise BridgeError(f"{path}: expected a name that ends in .onnx, such as policy.onnx.")
    sidecar_path = sidecar.sidecar_path(path)
    for file in (path, sidecar_path):
        if is_folder(file):
            raise BridgeError(f"{file}: expected a file's path, got a folder. Choose another name.")
    return sidecar_path


def _drafter(model: object) -> "Callable[[Any, Options], Draft]":
    if isinstance(model, str | os.PathLike):
        require_sb3("Exporting a checkpoint")
        from bridge.exporting.sb3 import draft_checkpoint

        return draft_checkpoint
    if is_instance(model, "stable_baselines3.common.base_class", "BaseAlgorithm"):
        require_sb3("Exporting a Stable-Baselines3 model")
        from bridge.exporting.sb3 import draft_sb3

        return draft_sb3
    if is_instance(model, "stable_baselines3.common.policies", "BasePolicy"):
        raise BridgeError(
            f"model: expected the whole Stable-Baselines3 model, got its {type(model).__name__}. "
            "Give `model`, not `model.policy`."
        )
    if is_instance(model, "torch.jit", "ScriptModule"):
        raise BridgeError(
            "model: expected a Python module, got TorchScript, which cannot be traced again. Give "
            "its source, or run torch.onnx.export and then `policy-bridge init --layout`."
        )
    if is_instance(model, "torch.nn", "Module"):
        from bridge.exporting.modules import draft_module

        return draft_module
    raise BridgeError(
        "model: expected a Stable-Baselines3 model or checkpoint, a TensorDict module or a torch "
        f"module, got {brief(model)}."
    )
