"""Naming what a game does differently from a healthy one, with no trainer at hand."""

from bridge.drift.diagnosis import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]
