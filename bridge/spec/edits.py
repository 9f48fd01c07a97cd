"""Repairs made to a copy of the graph in order. Each finds its target by structure."""

from typing import Literal

from bridge.spec.spaces import Index, Name, Record


class Expose(Record, frozen=True, tag="expose"):
    """Make inner tensors into a new output, `name`.

    Walk back from the output `before`, through each node's inputs in order but never through a
    Shape, and stop at every node of type `op`. Without `before`, take all nodes of that type.
    The `ports` on one `side` of those nodes are flattened and joined, agent by agent.
    """

    name: Name
    op: Name
    side: Literal["input", "output"]
    before: Name | None = None
    ports: tuple[Index, ...] = (0,)


class ExposeWeight(Record, frozen=True, tag="expose_weight"):
    """Make the initializer `weight`, which all agents share, into a new output, `name`."""

    name: Name
    weight: Name


class RemoveSampling(Record, frozen=True, tag="remove_sampling"):
    """Each RandomNormalLike gives zeros, or our seeded noise; each Multinomial gives its argmax."""


Edit = Expose | ExposeWeight | RemoveSampling
