"""The ports of a graph that runs in this process, and where each result lies in its outputs."""

import math
from typing import NamedTuple

import numpy as np

from bridge.arrays import Array, Shape
from bridge.checking import Batch
from bridge.lowering import Builder, Feeds, NoiseInputs, Results, Rows, Value
from bridge.lowering.values import flat, is_run
from bridge.noise import make_noise
from bridge.spec import Spec


class CallKind(NamedTuple):
    """A kind of call. Each has a graph of its own, without the nodes that it would not use."""

    masked: bool = False
    sampled: bool = False
    extras: tuple[str, ...] = ()


class InputLayout:
    """Declares a graph's inputs, and fills them from a batch."""

    def __init__(self, spec: Spec, kind: CallKind, builder: Builder) -> None:
        self.observations = [f"obs/{observation.name}" for observation in spec.observations]
        self._mask_sizes = spec.mask_sizes if kind.masked else {}
        self._state_size = spec.state_size
        self._is_plain = not (kind.masked or kind.sampled or spec.state_size)
        self.feeds = Feeds(
            {
                entry.name: builder.input(name, entry.space.array_dtype, entry.space.array_shape)
                for name, entry in zip(self.observations, spec.observations, strict=True)
            },
            {
                name: builder.input(f"mask/{name}", bool, (n,))
                for name, n in self._mask_sizes.items()
            },
            builder.input("state", np.float32, (spec.state_size,)) if spec.state_size else None,
            NoiseInputs(builder) if kind.sampled else None,
        )

    def fill(self, batch: Batch) -> dict[str, Array]:
        arrays = dict(zip(self.observations, batch.observations))  # noqa: B905 - strict is slow
        if self._is_plain:
            return arrays
        if self._state_size:
            arrays["state"] = batch.state_or_zeros(self._state_size)
        for name, size in self._mask_sizes.items():
            arrays[f"mask/{name}"] = batch.mask_or_all_allowed(name, size)
        if self.feeds.noise and batch.seed is not None:
            draws = self.feeds.noise.draws
            noise = make_noise(list(draws.values()), batch.seed, batch.agents)
            arrays.update(zip(draws, noise, strict=True))
        return arrays


class Slot(NamedTuple):
    """Where one result lies: `columns` of a flattened output, or with None all of it."""

    output: int
    columns: slice | None
    shape: Shape

    def read(self, outputs: list[Array]) -> Array:
        rows = outputs[self.output]
        if self.columns is not None:
            table = rows if rows.ndim == 2 else rows.reshape(len(rows), -1)
            rows = table[:, self.columns].copy()
        return rows if rows.shape[1:] == self.shape else rows.reshape(len(rows), *self.shape)


class OutputLayout:
    """Declares a graph's outputs.

    Actions that lie side by side in one tensor leave the graph together, since cutting them apart
    in numpy costs less than a node and an output for each.

    Attributes:
        tensors: Each output, whole.
        floats: The positions of the outputs that can hold NaN and decide an action or the state.
    """

    def __init__(self, results: Results, builder: Builder) -> None:
        self._builder = builder
        self.tensors: list[Rows] = []
        self.actions = {name: self._place(value) for name, value in results.actions.items()}
        self.state = None if results.state is None else self._place(results.state)
        for score in results.scores:
            if isinstance(score, Rows) and score.dtype.kind == "f":
                self._place(score.whole, shared=True)
        self.floats = [index for index, rows in enumerate(self.tensors) if rows.dtype.kind == "f"]
        self.extras = {name: self._place(value) for name, value in results.extras.items()}
        self.names = [f"out/{index}" for index in range(len(self.tensors))]
        for name, rows in zip(self.names, self.tensors, strict=True):
            builder.output(name, rows)

    def _place(self, value: Value, *, shared: bool = False) -> Slot:
        if not isinstance(value, Rows) or (value.picks is not None and not is_run(value.picks)):
            tensor = self._builder.tensor(flat(value), (value.size,))
            value = Rows(tensor, (value.size,), value.dtype, value.shape)
        known = [rows.tensor for rows in self.tensors]
        is_known = value.tensor in known
        if not is_known:
            self.tensors.append(value.whole)
        output = known.index(value.tensor) if is_known else len(known)
        if value.size == math.prod(value.stored) and (shared or not is_known):
            return Slot(output, None, value.shape)
        start = 0 if value.picks is None else int(value.picks[0])
        return Slot(output, slice(start, start + value.size), value.shape)
