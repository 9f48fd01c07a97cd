"""Bringing in torch and Stable-Baselines3, and keeping them quiet."""

import contextlib
import os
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


@contextlib.contextmanager
def without_native_output() -> Iterator[None]:
    """Discard what is written to the process's standard output meanwhile, also by C++."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a windowed program has none
            print(end="", flush=True)
            stack.callback(os.close, original := os.dup(1))
            stack.callback(os.close, nowhere := os.open(os.devnull, os.O_WRONLY))
            stack.callback(os.dup2, original, 1)
            os.dup2(nowhere, 1)
        yield
