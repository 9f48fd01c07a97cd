"""What a rule sees of one node of the user's graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from bridge.arrays import Array
from bridge.errors import BridgeError, brief
from bridge.lowering.builder import Builder
from bridge.lowering.values import Value
from bridge.models.graphs import attributes


class UnforeseenGraphError(BridgeError):
    """The batch axis cannot be freed inside this graph. The message says what is in the way."""


@dataclass(frozen=True)
class Call:
    """A node of which at least one input differs from agent to agent.

    Attributes:
        operands: Its inputs, with None for an optional one that is left out.
        examples: Its outputs in a run for one agent, which settle their shapes and types.
        places: Gives the source index of each number that a Slice, Gather or the like outputs.
    """

    builder: Builder
    node: onnx.NodeProto
    opset: int
    operands: list[Value | None]
    examples: list[Array]
    places: Callable[[], Mapping[str, Array]]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes(self.node)

    @property
    def values(self) -> list[Value]:
        return [operand for operand in self.operands if operand is not None]

    def optional(self, position: int) -> Value | None:
        return self.operands[position] if position < len(self.operands) else None

    def fixed(self, position: int, attribute: str = "", default: Any = None) -> Any:
        """A setting that is a constant input or, in older opsets, an attribute."""
        operand = self.optional(position)
        if operand is None:
            return self.attributes.get(attribute, default)
        if not isinstance(operand, np.ndarray):
            raise self.unforeseen(f"whose input {position} depends on the observations")
        return operand

    def unforeseen(self, detail: str = "") -> UnforeseenGraphError:
        node = brief(self.node.name or self.node.output[0])
        return UnforeseenGraphError(
            f"the operator {self.node.op_type} (node {node}) {detail}".rstrip()
        )


# Gives the node's outputs, each with the right numbers in the right order but in any shape.
OperatorRule = Callable[[Call], list[Value]]
