"""Bringing in torch and Stable-Baselines3, and keeping them quiet."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

from bridge.extras import import_extra


def require_sb3(purpose: str) -> None:
    for module in ("torch", "stable_baselines3", "sb3_contrib"):
        import_extra(module, extra="export", purpose=purpose)


def is_instance(value: object, module: str, class_name: str) -> bool:
    """`isinstance` that imports nothing: whoever holds such a value has imported its module."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide warnings, since the self-check judges the result, and restore torch's random state."""
    import torch

    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        yield
