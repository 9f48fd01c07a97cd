"""Stable-Baselines3's files: which algorithm wrote one, and loading it with no environment."""

import json
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecNormalize

from bridge.errors import BridgeError, brief, first_line, suggestion
from bridge.files import reading
from bridge.readers.arguments import algorithm_key

# Subclasses come first, since the first match wins.
ALGORITHMS: dict[str, type[BaseAlgorithm]] = {
    "RecurrentPPO": RecurrentPPO,
    "MaskablePPO": MaskablePPO,
    "PPO": PPO,
    "TRPO": TRPO,
    "A2C": A2C,
    "ARS": ARS,
    "CrossQ": CrossQ,
    "TQC": TQC,
    "SAC": SAC,
    "DDPG": DDPG,
    "TD3": TD3,
    "QR-DQN": QRDQN,
    "DQN": DQN,
}

# What only training needs. A replay buffer may not fit in memory, a pickled schedule may crash
# another version of Python, and a seed would reset the caller's random generators.
_NOT_LOADED: dict[str, Any] = {
    **dict.fromkeys(["learning_rate", "lr_schedule", "clip_range", "exploration_schedule"], 0.0),
    **dict.fromkeys(["clip_range_vf", "seed", "action_noise", "replay_buffer_class"]),
    "replay_buffer_kwargs": {},
    "delta_std": 0.0,
    "delta_std_schedule": 0.0,
    "buffer_size": 1,
    "optimize_memory_usage": False,
}


def algorithm_name(model: BaseAlgorithm) -> str:
    """The name of the supported algorithm that `model` is, or derives from."""
    for name, algorithm in ALGORITHMS.items():
        if isinstance(model, algorithm):
            return name
    raise _unsupported("model", type(model))


def check_algorithm(claimed: object, found: str) -> None:
    """Refuse a user's name for the algorithm unless it trains the same kind of policy."""
    if claimed is None:
        return
    by_key = {algorithm_key(name): name for name in ALGORITHMS}
    name = by_key.get(algorithm_key(str(claimed)))
    if name is None:
        raise BridgeError(
            f"algorithm: expected one of {', '.join(ALGORITHMS)}, got {brief(claimed)}."
            f"{suggestion(claimed, ALGORITHMS)}"
        )
    if _policy_class(name) is not _policy_class(found):
        raise BridgeError(
            f"algorithm: expected {found}, which trained this policy, got {brief(claimed)}. "
            "Leave it out, or check that this is the right checkpoint."
        )


def load_checkpoint(path: Path) -> BaseAlgorithm:
    """The model that `model.save` wrote to `path`. This runs the code in the file's pickles."""
    zipped = Path(f"{path}.zip")
    if not path.is_file() and zipped.is_file():
        path = zipped  # as `model.save` adds the extension
    with reading(path), path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                settings = json.loads(archive.read("data"))
            pickled_class = json.dumps({"policy_class": settings["policy_class"]})
        except Exception:  # zipfile and its codecs share no narrower base
            raise BridgeError(
                f"{path}: expected the .zip that Stable-Baselines3's `model.save` writes, got "
                "another kind of file, or one that is cut short. For a torch module, call "
                "`bridge.export` from Python."
            ) from None
        try:
            algorithm = _detect(path, json_to_data(pickled_class)["policy_class"], settings)
            return algorithm.load(file, device="cpu", custom_objects=_NOT_LOADED)
        except BridgeError:
            raise
        except Exception as error:  # a pickle may raise anything
            raise _unloadable(path, error) from None


def load_normalizer(path: Path) -> VecNormalize:
    """The wrapper that `VecNormalize.save` wrote to `path`. This runs the code in the pickle."""
    expected = f"{path}: expected the pickle that `VecNormalize.save` writes"
    with reading(path), path.open("rb") as file:
        try:
            normalizer = pickle.load(file)
        except ImportError as error:
            raise _unloadable(path, error) from None
        except Exception:
            raise BridgeError(f"{expected}, got another kind of file, or one cut short.") from None
    if not isinstance(normalizer, VecNormalize):
        raise BridgeError(f"{expected}, got one of the type {type(normalizer).__name__}.")
    # Through `vars`, since a wrapper with no environment recurses on any attribute that it lacks.
    fields = vars(normalizer)
    fields["observation_space"] = _gymnasium_space(fields["observation_space"])
    if isinstance(fields.get("obs_rms"), dict) and fields.get("norm_obs_keys") is None:
        fields["norm_obs_keys"] = list(fields["obs_rms"])  # early releases normalised every key
    return normalizer


def _gymnasium_space(space: Any) -> Any:
    """A space of the old `gym`, as Gymnasium's. Its earliest pickles have no usable `shape`."""
    if isinstance(space, spaces.Space):
        return space
    if members := vars(space).get("spaces"):
        return spaces.Dict([(key, _gymnasium_space(member)) for key, member in members.items()])
    if hasattr(space, "low"):
        return spaces.Box(space.low, space.high, dtype=space.low.dtype.type)
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    return getattr(spaces, type(space).__name__)(space.n)


def _policy_class(name: str) -> type:
    aliases = ALGORITHMS[name].policy_aliases
    return aliases.get("MlpPolicy") or aliases["MlpLstmPolicy"]


def _detect(path: Path, policy_class: type, settings: dict[str, Any]) -> type[BaseAlgorithm]:
    """A checkpoint names its policy's class only; algorithms that share one differ in settings."""
    has_its_settings = {
        "PPO": "clip_range" in settings,
        "TRPO": "cg_max_steps" in settings,
        "DDPG": settings.get("policy_delay") == 1 and settings.get("target_noise_clip") == 0,
    }
    for name, algorithm in ALGORITHMS.items():
        if issubclass(policy_class, _policy_class(name)) and has_its_settings.get(name, True):
            return algorithm
    raise _unsupported(str(path), policy_class)


def _unsupported(where: str, found: type) -> BridgeError:
    return BridgeError(
        f"{where}: expected a policy of {', '.join(ALGORITHMS)}, got {found.__name__}. "
        "Give its actor to `bridge.export` as a torch module."
    )


def _unloadable(path: Path, error: Exception) -> BridgeError:
    fix = "Use the Python environment that trained it, with your own modules on PYTHONPATH."
    if re.search(r"'gym'|shimmy", str(error)):
        fix = "It was saved with the old gym: run `pip install gym shimmy`."
    return BridgeError(
        f"{path}: Stable-Baselines3 cannot load it ({type(error).__name__}: {first_line(error)}). "
        f"{fix}"
    )
