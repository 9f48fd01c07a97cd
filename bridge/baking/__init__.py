"""One ONNX file that takes raw named observations and returns finished named actions."""

from bridge.baking.graph import Baked, bake
from bridge.baking.saving import refuse_overwriting, save_baked
from bridge.verifying import Agreement, DisagreementError
from bridge.verifying import verify as compare

__all__ = [
    "Agreement",
    "Baked",
    "DisagreementError",
    "bake",
    "compare",
    "refuse_overwriting",
    "save_baked",
]
