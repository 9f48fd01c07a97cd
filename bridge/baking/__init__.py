"""One ONNX file that takes raw named observations and returns finished named actions."""

from bridge.baking.graph import Baked, bake
from bridge.baking.ml_agents import bake_for_ml_agents
from bridge.baking.saving import refuse_overwriting, save_baked
from bridge.baking.schola import bake_for_schola

__all__ = ["TARGETS", "Baked", "bake", "refuse_overwriting", "save_baked"]

# For each runtime that wants ports of its own.
TARGETS = {"ml-agents": bake_for_ml_agents, "schola": bake_for_schola}
