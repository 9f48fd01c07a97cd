"""The JSON and YAML files that ProtoMotions writes beside a model."""

import re
from pathlib import Path
from typing import Any

import msgspec

from bridge.errors import BridgeError, listing
from bridge.files import parse_json, read_text
from bridge.models import OnnxModel
from bridge.readers.trainer_files import read_yaml
from bridge.spec.spaces import Count

SAME_EXPORT = "Use the two files of one export."
COPY_AGAIN = "Copy it again from the export."
EXPORT_THE_MEAN = "Export a module that gives 'mean_action'."


class ModuleNotes(msgspec.Struct):
    """The fields of the JSON file that can be trusted."""

    in_keys: list[str]
    in_shapes: list[list[Count]]
    input_mapping: dict[str, str]
    output_mapping: dict[str, str]
    onnx_input_names: list[str] = []
    action_processing_baked: bool = False


def beside(model: OnnxModel, suffix: str) -> Path:
    spellings = [model.path.with_suffix(spelling) for spelling in (suffix, suffix.upper())]
    return next(filter(Path.is_file, spellings), spellings[0])


def read_notes(path: Path, *, required: bool = False) -> dict[str, Any]:
    """A file's top-level fields. Unless `required`, an unreadable one is someone else's."""
    if not path.is_file():
        return {}
    try:
        is_json = path.suffix.lower() == ".json"
        document = parse_json(read_text(path), str(path)) if is_json else read_yaml(path)
    except BridgeError:
        if required:
            raise
        return {}
    return document if isinstance(document, dict) else {}


def check_module(model: OnnxModel, path: Path, notes: ModuleNotes) -> None:
    """Refuse notes that do not describe `model`, or that the exporter is known to get wrong."""
    if notes.action_processing_baked:
        raise BridgeError(
            f"{path.name} has action_processing_baked, and that exporter mislabels its outputs. "
            "Export a plain module, or the unified pipeline."
        )
    if set(outputs := model.output_names) != set(notes.output_mapping):
        raise BridgeError(
            f"{path.name}: output_mapping: expected the graph's outputs, {listing(outputs)}, "
            f"got {listing(notes.output_mapping)}. {SAME_EXPORT}"
        )
    if not notes.in_keys or len(notes.in_keys) != len(notes.in_shapes) or [] in notes.in_shapes:
        raise BridgeError(f"{path.name}: expected a shape for each of in_keys. {SAME_EXPORT}")
    shapes = dict(zip(notes.in_keys, notes.in_shapes, strict=True))
    keys = [notes.input_mapping.get(port.name) for port in model.inputs]
    for port, key in zip(model.inputs, keys, strict=True):
        if key is None or key not in shapes:
            raise BridgeError(
                f"{path.name}: input_mapping: expected one of in_keys for the input {port}, "
                f"got {key!r}. {SAME_EXPORT}"
            )
        if keys.count(key) > 1 or not (is_numbered(notes) or _same_name(port.name, key)):
            raise BridgeError(
                f"{path.name}: input_mapping pairs the input {port.name!r} with the key {key!r}, "
                "which is not its own. A key listed twice in in_keys, or one tensor given for two "
                "keys of the sample, does that: correct it and export again."
            )
        if port.row_shape != tuple(shapes[key][1:]):
            raise BridgeError(
                f"{path.name}: in_shapes: expected the shape of the input {port} for {key!r}, "
                f"got {shapes[key]}. {SAME_EXPORT}"
            )


def is_numbered(notes: ModuleNotes) -> bool:
    """Whether the newer exporter wrote it, whose mapping is always right."""
    names = notes.onnx_input_names
    return bool(names) and names == [f"input_{index}" for index in range(len(names))]


def _same_name(tensor: str, key: str) -> bool:
    first, second = (
        re.sub(r"[\W_]", "", n.lower()) for n in (tensor.removeprefix("l_kwargs_"), key)
    )
    return first == second
