"""Turning a Spec and its model into one ONNX graph with a free batch axis.

network = VerifiedNetwork(model, spec)
builder = Builder()
results = lower(network, builder, Feeds({"obs": builder.input("obs", np.float32, (8,))}))
builder.output("jump", results.actions["jump"])
graph = builder.finish()
"""

from bridge.lowering.builder import Builder
from bridge.lowering.encoding import Feeds, NoiseInputs
from bridge.lowering.lower import Results, lower
from bridge.lowering.operators import UnforeseenGraphError
from bridge.lowering.values import Rows, Value
from bridge.lowering.verified_network import MismatchError, VerifiedNetwork

__all__ = [
    "Builder",
    "Feeds",
    "MismatchError",
    "NoiseInputs",
    "Results",
    "Rows",
    "UnforeseenGraphError",
    "Value",
    "VerifiedNetwork",
    "lower",
]
