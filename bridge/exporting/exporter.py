"""`bridge.export`: draft the graph and the Spec, check them, and only then write them."""

import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import onnx

from bridge.errors import BridgeError, brief, warn_user
from bridge.exporting.destination import check_destination, write_export
from bridge.exporting.libraries import is_instance, quietly, require_sb3
from bridge.exporting.options import Options
from bridge.exporting.self_check import check_against_trainer
from bridge.extras import import_extra
from bridge.files import StrPath, as_path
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
        model: A Stable-Baselines3 model or its checkpoint's path, an RLlib Algorithm or RLModule,
            an skrl agent, a TensorDict module, a torch module, or TorchScript or its path. Both
            kinds of file run code as they load: they must be trusted.
        path: Where to write, ending in `.onnx`.
        vec_normalize: A VecNormalize or its pickle's path, to fold into the graph. By default the
            one in the model's environment; False for none.
        action_space: The game's own actions, in the order in which training merged them. By
            default those that Godot RL or Schola left with the model.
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
    actions = observations = None
    if action_space is not None:
        actions = from_gym(action_space, "action_space", "action")
    if observation_space is not None:
        observations = from_gym(observation_space, "observation_space", "obs")
    given = LoadArguments(actions, observations, algorithm)
    options = Options(
        given, decision_period, vec_normalize, frame_stack, example, layout, box_rule, state_size
    )
    return export_with(model, as_path(path, "path"), options).spec


def export_with(model: object, path: Path, options: Options) -> Exported:
    """`export`, for callers that have the options ready and want the self-check's figures."""
    check_destination(path)
    draft_it = _drafter(model)
    with quietly():
        draft = draft_it(model, options)
        embedded = {sidecar.METADATA_KEY: sidecar.to_text(draft.spec)}
        onnx.helper.set_model_props(draft.graph, embedded)
        content = draft.graph.SerializeToString()
        check = check_against_trainer(path, content, draft)
    for warning in draft.warnings:
        warn_user(warning)
    write_export(path, content, draft.spec)
    return Exported(sidecar.sidecar_path(path), draft.spec, check)


def _drafter(model: object) -> "Callable[[Any, Options], Draft]":
    if isinstance(model, str | os.PathLike) and _is_torchscript(as_path(model, "checkpoint")):
        import_extra("torch", extra="export", purpose="Exporting TorchScript")
        from bridge.exporting.modules import draft_torchscript

        return draft_torchscript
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
    if is_instance(model, "ray.rllib.algorithms.algorithm", "Algorithm"):
        from bridge.exporting.rllib import draft_algorithm

        return draft_algorithm
    if is_instance(model, "ray.rllib.core.rl_module.torch.torch_rl_module", "TorchRLModule"):
        from bridge.exporting.rllib import draft_rl_module

        return draft_rl_module
    if is_instance(model, "skrl.agents.torch.base", "Agent"):
        from bridge.exporting.skrl import draft_skrl

        return draft_skrl
    if is_instance(model, "skrl.models.torch.base", "Model"):
        raise BridgeError(
            "model: expected the whole skrl agent, which holds the observations' scaler, got one "
            "of its models. Give `agent`, not `agent.policy`."
        )
    if is_instance(model, "torch.nn", "Module"):
        from bridge.exporting.modules import draft_module

        return draft_module
    raise BridgeError(
        "model: expected a Stable-Baselines3 model or checkpoint, an RLlib Algorithm or RLModule, "
        f"an skrl agent, TorchScript, a TensorDict module or a torch module, got {brief(model)}."
    )


def _is_torchscript(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except Exception:  # loading it as a checkpoint will say what is wrong
        return False
