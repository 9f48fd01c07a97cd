"""Scoring a policy in its real game, beside random and neutral play."""

from bridge.playing.playing import PlayOptions, open_game, play
from bridge.playing.report import Report

__all__ = ["PlayOptions", "Report", "open_game", "play"]
