"""Scoring a policy in its real game, beside random and neutral play."""

from bridge.playing.playing import PlayOptions, open_game, play
from bridge.playing.report import PlayReport

__all__ = ["PlayOptions", "PlayReport", "open_game", "play"]
