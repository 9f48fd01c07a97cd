"""Readers: each recognises one exporter's files and describes them as a Spec.

A reader is a module with `read(model, given)`. It returns None for a file of another family, and
raises `BridgeError` for one of its own that it refuses. Only readers know trainers.
"""

from bridge.errors import BridgeError
from bridge.models import PRODUCER, Model, OnnxModel
from bridge.readers import godot_rl, ml_agents, mlgo, protomotions, rsl_rl, sb3, schola
from bridge.readers.load_arguments import LoadArguments
from bridge.spec import Spec

__all__ = ["LoadArguments", "read_spec"]

# The surest signs come first: files beside the model, then constants, then the names of ports.
# Godot RL and Schola wrap SB3's networks, and an old SB3 actor has weights named like Isaac Lab's.
_READERS = (
    mlgo.read,
    protomotions.read,
    ml_agents.read,
    godot_rl.read,
    schola.read,
    sb3.read,
    rsl_rl.read,
)


def read_spec(model: Model, given: LoadArguments) -> Spec | None:
    """The Spec from the first reader that knows `model`, or None if none does."""
    if isinstance(model, OnnxModel) and model.stored.producer_name == PRODUCER:
        return None
    try:
        return next(filter(None, (read(model, given) for read in _READERS)), None)
    except BridgeError as error:
        if str(error).startswith(str(model.path)):
            raise
        raise BridgeError(f"{model.path}: {error}", error.code) from None
