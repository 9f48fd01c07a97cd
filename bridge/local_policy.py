"""A policy that runs in this process."""

import contextlib
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from bridge.arrays import Array
from bridge.checking import Batch
from bridge.errors import BridgeError, warn_user
from bridge.files import StrPath, as_path, back_up, is_folder, replacing
from bridge.models import Model, OnnxModel, TfliteModel
from bridge.models.sessions import Hardware
from bridge.normalizers import normalizers_inside
from bridge.policy import Actions, Masks, Policy, Step
from bridge.runtimes.runner import Runner
from bridge.spec import Spec
from bridge.spec.sidecar import (
    METADATA_KEY,
    differences,
    from_text,
    is_sidecar,
    read_sidecar,
    sidecar_path,
    to_text,
    write_sidecar,
)


class LocalPolicy(Policy):
    """What `bridge.load` returns: a `Policy` whose weights can also be read and replaced."""

    def __init__(self, model: Model, spec: Spec, hardware: Hardware | None = None) -> None:
        super().__init__(spec, revision="")
        self._run_with(model, hardware or Hardware())

    @property
    def model(self) -> Model:
        return self.runner.network.original.model

    @property
    def normalized(self) -> Collection[str]:
        return list(normalizers_inside(self.model, self.spec))

    def act(self, obs: Any, *, masks: Masks | None = None, seed: int | None = None) -> Actions:
        actions = self.runner.act(obs) if masks is None and seed is None else None
        return actions or super().act(obs, masks=masks, seed=seed)

    def step(
        self,
        obs: Any,
        *,
        state: Any = None,
        masks: Masks | None = None,
        seed: int | None = None,
        extras: Sequence[str] = (),
    ) -> Step:
        is_plain = state is None and masks is None and seed is None
        step = self.runner.step(obs) if is_plain and type(extras) is tuple and not extras else None
        return step or self.run(self.checker.batch(obs, state, masks, seed, extras))

    def run(self, batch: Batch) -> Step:
        return self.runner.run(batch)

    def get_weights(self) -> Array:
        """The model's parameters as one flat float32 vector, which is the caller's to change."""
        from bridge.weights import read_weights

        return read_weights(self.model)

    def set_weights(self, weights: ArrayLike) -> None:
        """Act with these parameters from now on. The file stays as it is, and agents start afresh.

        Raises:
            BridgeError: The vector has the wrong length or is not finite; nothing has changed.
        """
        from bridge.weights import with_weights

        self._run_with(with_weights(self.model, weights), self.runner.hardware)

    def save(self, path: StrPath) -> None:
        """Write the model, with its present weights and in one file, and its sidecar beside it."""
        from bridge.weights import model_bytes

        target, source = as_path(path, "path"), self.model.path
        if is_folder(target) or is_sidecar(target):
            found = "a folder" if is_folder(target) else "a sidecar's"
            raise BridgeError(
                f"{target}: expected a name for the model, got {found}. "
                f"Give one that ends in {source.suffix or '.onnx'}."
            )
        if os.path.exists(target) and source.exists() and target.samefile(source):  # noqa: PTH110
            raise BridgeError(
                f"{target} is the file that this policy came from, and saving would lose its "
                "weights. Choose a new name."
            )
        self._back_up_another_policy(target)
        with replacing(target) as scratch:
            scratch.write_bytes(model_bytes(self.model))
            write_sidecar(sidecar_path(target), self.spec, self.model.metadata.get(METADATA_KEY))

    def _back_up_another_policy(self, target: Path) -> None:
        """A model with this policy's sidecar beside it is an earlier save, and is replaced."""
        beside = sidecar_path(target)
        with contextlib.suppress(BridgeError):
            if not differences(read_sidecar(beside), self.spec):
                return
        if kept := [back_up(file) for file in (target, beside) if os.path.isfile(file)]:  # noqa: PTH113
            names = " and ".join(copy.name for copy in kept if copy)
            warn_user(f"{target} was another policy's name. Its files are kept as {names}.")

    def _run_with(self, model: Model, hardware: Hardware) -> None:
        self.runner = Runner(model, self.spec, hardware, self.checker)
        self.revision = self.runner.revision

    def __reduce__(self) -> tuple[Any, ...]:
        """The pickle holds the present weights, so it needs no file."""
        from bridge.weights import model_bytes

        model = self.model
        parse = OnnxModel.parse if isinstance(model, OnnxModel) else TfliteModel
        spec = to_text(self.spec)  # a pickled Spec spells out its defaults, and so hashes otherwise
        return _unpickle, (parse, model.path, model_bytes(model), spec, self.runner.hardware)

    def __repr__(self) -> str:
        return f"<Policy {self.model.path.name}: {', '.join(self.spec.action_spaces.leaves)}>"


def _unpickle(
    parse: Callable[[Path, bytes], Model], path: Path, data: bytes, spec: str, hardware: Hardware
) -> LocalPolicy:
    return LocalPolicy(parse(path, data), from_text(spec, "the pickle"), hardware)
