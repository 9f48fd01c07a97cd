"""The fast path for one agent: buffers that stay bound to the session from call to call."""

import math
import struct
from collections.abc import Sequence
from math import inf, isnan
from typing import Any

import numpy as np
from numpy import ndarray

from bridge.arrays import Array, Shape
from bridge.checking import Batch, Checker, all_finite
from bridge.checking.numbers import vdot
from bridge.models.sessions import Hardware, direct_bound_run
from bridge.policy import Actions, Step
from bridge.runtimes.batch_session import BatchSession
from bridge.runtimes.layout import Slot
from bridge.spec import Box, Spec

# One agent's observations and actions, flat. A memoryview copies in half of numpy's time, but
# cannot convert, so an action that is wanted in another type than the Spec's is an array.
CallersRows = tuple[Sequence[memoryview], Sequence[Any]]

_FLOAT32 = np.dtype(np.float32)
# An observation's name, buffer, type and shape, and what copies a list into it.
_Input = tuple[str, Array, np.dtype[Any], Shape, Any]


def can_bind(plain: BatchSession, hardware: Hardware) -> bool:
    """Only on the CPU: other providers copy a bound buffer once, and miss later changes to it."""
    floats = {rows.dtype for rows in plain.outputs.tensors if rows.dtype.kind == "f"}
    return bool(plain.session) and hardware.provider == Hardware().provider and floats <= {_FLOAT32}


class BoundSession:
    """One set of buffers, for one thread at a time.

    Its methods return None for input that needs converting and for any fault,
    and the caller then takes the checked path, which words the refusal.
    """

    def __init__(self, plain: BatchSession, spec: Spec, checker: Checker) -> None:
        session, layout, feeds = plain.session, plain.outputs, plain.inputs.feeds
        assert session is not None
        self._revision = plain.revision
        ports = dict(zip(plain.inputs.observations, feeds.observations.values(), strict=True))
        ports |= {} if feeds.state is None else {"state": feeds.state}
        ports |= dict(zip(layout.names, layout.tensors, strict=True))
        # All floats share one block, so that a single pass finds a NaN going in or coming out.
        self._floats, arrays = _allocate([(v.dtype, v.shape) for v in ports.values()])
        self._buffers = buffers = dict(zip(ports, arrays, strict=True))
        self._binding = session.io_binding()  # it holds bare pointers into the buffers
        for name, buffer in buffers.items():
            bind = self._binding.bind_output if name in layout.names else self._binding.bind_input
            bind(name, "cpu", 0, buffer.dtype.type, buffer.shape, buffer.ctypes.data)
        self._run_session = direct_bound_run(session, self._binding)
        self._observations = [buffers[name] for name in plain.inputs.observations]
        self._state_in = buffers.get("state")
        outputs = [buffers[name] for name in layout.names]
        self._actions = [(name, _view(slot, outputs)) for name, slot in layout.actions.items()]
        self._state_out = None if layout.state is None else _view(layout.state, outputs)
        self._readers = [(name, _reader(rows)) for name, rows in self._actions]
        self._observation_memory = [rows.ravel().data for rows in self._observations]
        self._action_memory = [rows.ravel().data for _, rows in self._actions]
        exposed = [*self._observations, self._state_out, *(rows for _, rows in self._actions)]
        self._never_infinite = [a for a in exposed if a is not None and a.dtype == _FLOAT32]
        named = list(zip(spec.observation_spaces.leaves, self._observations, strict=True))
        self._batched_inputs = [(name, rows, rows.dtype, rows.shape, None) for name, rows in named]
        self._unbatched_inputs = [
            (name, rows[0, ...], rows.dtype, rows.shape[1:], _packer(rows)) for name, rows in named
        ]
        fields = zip(checker.observations.values(), self._observations, strict=True)
        self._images = [(field, buffer) for field, buffer in fields if field.max_mean_square < inf]
        # A larger sum of squares may mean an image of 0 to 255 where fractions belong.
        self._squares_limit = sum(buffer.size for _, buffer in self._images) or inf
        self._checker = checker
        # A choice needs its range checked, and memory needs an `Agent`.
        self._takes_unchecked = not spec.state_size and all(
            isinstance(observation.space, Box) for observation in spec.observations
        )

    def act(self, obs: Any) -> Actions | None:
        """Answer arrays of the right type and shape, or flat lists of the right length."""
        if not (self._take(obs, self._unbatched_inputs) and self._run()):
            return None
        actions = {}
        for name, read in self._readers:  # a comprehension costs a call before Python 3.12
            actions[name] = read()
        return actions

    def step(self, obs: Any) -> Step | None:
        """Answer arrays of the right type and shape that have one row."""
        return self._result() if self._take(obs, self._batched_inputs) and self._run() else None

    def act_into(self, rows: CallersRows) -> bool:
        """Read the observations' rows, and fill in those of the actions."""
        if not self._takes_unchecked or self._checker.mask_needs:
            return False
        observations, actions = rows
        index = 0  # a counter costs less than zip or enumerate
        for memory in self._observation_memory:
            memory[:] = observations[index]
            index += 1  # noqa: SIM113
        if not self._run():
            return False
        index = 0
        for memory in self._action_memory:
            actions[index][:] = memory
            index += 1  # noqa: SIM113
        return True

    def run(self, batch: Batch) -> Step | None:
        """Answer a checked batch of one agent."""
        for buffer, value in zip(self._observations, batch.observations):  # noqa: B905
            buffer[...] = value
        if self._state_in is not None:
            self._state_in[...] = 0 if batch.state is None else batch.state
        return self._result() if self._run() else None

    def _take(self, obs: Any, inputs: list[_Input]) -> bool:
        """Copy in observations that need no converting. `_run` looks at their numbers."""
        if type(obs) is not dict:
            obs = {inputs[0][0]: obs}
        if len(obs) != len(inputs) or not self._takes_unchecked or self._checker.mask_needs:
            return False
        for name, buffer, dtype, shape, pack in inputs:
            value = obs.get(name)
            if type(value) is ndarray and value.dtype is dtype and value.shape == shape:
                buffer[...] = value
            elif not (type(value) is list and pack and pack(value)):
                return False
        return True

    def _result(self) -> Step:
        actions = {}
        for name, rows in self._actions:
            actions[name] = rows.copy()
        state = None if self._state_out is None else self._state_out.copy()
        return Step(actions, state, {}, self._revision)

    def _run(self) -> bool:
        try:
            self._run_session()
        except Exception:  # onnxruntime's errors share no narrower base
            return False
        squares = float(vdot(self._floats, self._floats))
        if squares < self._squares_limit:
            return True
        # A logit may be huge or infinite, as masked ones are. Nothing else may be infinite.
        if isnan(squares) or (squares == inf and not all(map(all_finite, self._never_infinite))):
            return False
        for field, image in self._images:
            if vdot(image, image) > field.max_mean_square * image.size:
                field.check(image, unbatched=False)  # warns of pixels up to 255
        return True


def _allocate(ports: Sequence[tuple[np.dtype[Any], Shape]]) -> tuple[Array, list[Array]]:
    """The block of floats, and a buffer `[1, *shape]` for each port."""
    block = np.zeros(sum(math.prod(shape) for dtype, shape in ports if dtype == _FLOAT32), _FLOAT32)
    buffers, start = [], 0
    for dtype, shape in ports:
        if dtype == _FLOAT32:
            buffers.append(block[start : start + math.prod(shape)].reshape(1, *shape))
            start += math.prod(shape)
        else:
            buffers.append(np.zeros((1, *shape), dtype))
    return block, buffers


def _view(slot: Slot, outputs: Sequence[Array]) -> Array:
    return outputs[slot.output].ravel()[slot.columns or slice(None)].reshape(1, *slot.shape)


def _reader(rows: Array) -> Any:
    """A function that returns a copy of the one agent's value."""
    return rows.item if rows.ndim == 1 and rows.dtype.kind == "i" else rows[0, ...].copy


def _packer(buffer: Array) -> Any:
    """For a vector of floats, a function that copies a list in, three times as fast as numpy."""
    if buffer.ndim != 2 or buffer.dtype != _FLOAT32:
        return None
    memory, to_bytes = buffer.data.cast("B"), struct.Struct(f"{buffer.size}f").pack

    def pack(numbers: list[Any]) -> bool:
        try:
            memory[:] = to_bytes(*numbers)
        except (struct.error, OverflowError):
            return False
        return True

    return pack
