"""Moved to `bridge.normalizers`."""

from bridge.normalizers import Normalizers, normalizer

__all__ = ["Normalizers", "normalizer"]
