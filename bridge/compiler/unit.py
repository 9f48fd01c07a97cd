"""A policy made ready for any language's printer."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bridge._version import __version__
from bridge.baking import Baked, bake
from bridge.baking.saving import check_baked
from bridge.compiler.record import CompileRecord, fingerprint
from bridge.compiler.tensors.program import Program
from bridge.compiler.tensors.translation import translate
from bridge.errors import BridgeError, warn_user
from bridge.files import reading
from bridge.local_policy import LocalPolicy
from bridge.spec import Action, InGraph, Spec, sidecar
from bridge.spec.description import describe


@dataclass(frozen=True)
class Unit:
    """All that one generated file holds.

    Attributes:
        stem: The file's name without its extension, from which its class is named.
        description: The `policy` object of a describe reply, as JSON in ASCII.
        source_hashes: The SHA-256 of each file that it was made from, by its path from the
            model's folder. The model is first.
        flags: Those that the model was loaded with, such as --action-space.
    """

    program: Program
    record: CompileRecord
    stem: str
    description: str
    source_hashes: Mapping[str, str]
    flags: tuple[str, ...] = ()

    @property
    def spec(self) -> Spec:
        return self.record.spec

    @property
    def revision(self) -> str:
        return self.record.revision


def make_unit(
    policy: LocalPolicy, stem: str, folder: Path | None = None, settings: Sequence[Path] = ()
) -> Unit:
    """`policy` for a file whose name has `stem`, in `folder` or else beside the model.

    `settings` are the files that it was loaded with, as by --config and --statistics.
    """
    model, baked, spec = policy.model, bake(policy, masks=True), policy.spec
    program = translate(spec, baked, _with_noise(policy), str(model.path))
    check_baked(policy, baked)

    def as_compiled(action: Action) -> Action:
        # The noise is inside the file, and so is a mask for every choice, needed or not.
        sampling = InGraph() if program.sampled else action.sampling
        is_optional = action.name in spec.mask_sizes.keys() - spec.mask_needs.keys()
        masks = "optional" if is_optional else action.masks
        return msgspec.structs.replace(action, sampling=sampling, masks=masks)

    interface = baked.spec.replace(actions=tuple(map(as_compiled, baked.spec.actions)))
    files = [*model.files, sidecar.sidecar_path(model.path), *filter(Path.is_file, settings)]
    sources = {_path_from(folder or model.path.parent, file): fingerprint(file) for file in files}
    hashes = {_path_from(model.path.parent, file): _sha256(file) for file in files if file.exists()}
    description = describe(spec, model.path.stem, policy.revision)
    return Unit(
        program,
        CompileRecord(interface, policy.revision, sources),
        stem,
        json.dumps(description | {"can_sample": program.sampled is not None, "extras": []}),
        hashes,
    )


def common_slots(unit: Unit) -> dict[str, object]:
    """The slots that every language's template has."""
    program = unit.program
    return {
        "version": __version__,
        "sources": ", ".join(map(json.dumps, unit.source_hashes)),
        "sidecar": str(unit.record),
        "observation_size": program.observation_size,
        "mask_size": program.mask_size,
        "state_size": program.state_size,
        "action_size": program.action_size,
        "memory_size": program.memory_size,
        "state_start": program.state_start,
        "block": program.block,
    }


def _with_noise(policy: LocalPolicy) -> Baked | str:
    """The graph that samples, or the reason why there is none."""
    try:
        return policy.spec.sampling_obstacle or bake(policy, masks=True, sampled=True)
    except BridgeError as error:
        warn_user(f"the compiled policy gives only the deterministic action: {error}")
        return "the part of the model that sampling needs could not be compiled"


def _path_from(folder: Path, file: Path) -> str:
    target = file.parent.resolve() / file.name
    try:
        return Path(os.path.relpath(target, folder.resolve())).as_posix()
    except ValueError:  # another drive, on Windows
        return target.as_posix()


def _sha256(file: Path) -> str:
    with reading(file):
        return hashlib.sha256(file.read_bytes()).hexdigest()
