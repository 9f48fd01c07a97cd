"""Checks on what callers pass. They import no runtime, so a socket client uses them too."""

from bridge.checking.checker import Batch, Checker
from bridge.checking.numbers import CheckedField, all_finite

__all__ = ["Batch", "CheckedField", "Checker", "all_finite"]
