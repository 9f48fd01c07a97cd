"""A compiled file as a Policy, run by its language's real tools."""

from pathlib import Path

import numpy as np

from bridge.checking import Batch
from bridge.compiler.driver import Driver
from bridge.compiler.languages import language_of
from bridge.compiler.record import read_record
from bridge.errors import BridgeError
from bridge.files import read_text
from bridge.models.onnx_model import MAX_MODEL_BYTES
from bridge.policy import Policy, Step
from bridge.spec import Spec


class CompiledPolicy(Policy):
    """Policy number `index` of a driver. Closing it ends the driver."""

    def __init__(self, spec: Spec, revision: str, driver: Driver, index: int = 0) -> None:
        super().__init__(spec, revision)
        self._driver = driver
        self._index = index

    def run(self, batch: Batch) -> Step:
        spec, agents = self.spec, batch.agents
        parts = [
            *batch.observations,
            *(batch.mask_or_all_allowed(name, size) for name, size in spec.mask_sizes.items()),
            batch.state_or_zeros(spec.state_size),
        ]
        rows = np.hstack([part.reshape(agents, part.size // agents) for part in parts])
        ends = np.cumsum([action.space.size for action in spec.actions])
        *shares, state = np.split(self._driver.step(self._index, rows, batch.seed), ends, axis=1)
        actions = {
            action.name: share.astype(action.dtype).reshape(agents, *action.space.array_shape)
            for action, share in zip(spec.actions, shares, strict=True)
        }
        return Step(actions, state.copy() if spec.state_size else None, {}, self.revision)

    def close(self) -> None:
        self._driver.close()


def is_compiled(path: Path) -> bool:
    """Whether `path` has the extension of a language that we compile to."""
    return language_of(path) is not None


def open_compiled(path: Path) -> Policy:
    """Build and start a file that `compile` wrote. This runs the code in it. Close it after use.

    Raises:
        BridgeError: It is no such file, or its language's tools are missing or refuse it.
    """
    source, language = read_text(path, limit=MAX_MODEL_BYTES), language_of(path)
    record = read_record(source if language else "", path)
    assert language is not None
    try:
        return CompiledPolicy(record.spec, record.revision, Driver(language, [source]))
    except BridgeError as error:
        raise BridgeError(f"{path} cannot be run: {error}", error.code) from None
