"""NVIDIA ProtoMotions exports: a module with its JSON file, or a pipeline with its YAML file."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bridge.errors import BridgeError, listing
from bridge.models import OnnxModel
from bridge.readers.actions import Decoded, continuous_actions
from bridge.readers.arguments import CONFIG, named_or
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import declared_space, wire_by_name
from bridge.readers.protomotions_files import (
    COPY_AGAIN,
    EXPORT_THE_MEAN,
    ModuleNotes,
    beside,
    check_module,
    is_numbered,
    read_notes,
)
from bridge.readers.protomotions_pipeline import OUTPUTS, is_described_by, read_pipeline
from bridge.readers.robots import TARGETS
from bridge.readers.structure import check_deterministic, measured, weights_matching
from bridge.readers.trainer_files import convert
from bridge.spec import Box, ExposeWeight, Extra, NamedSpaces, Space, Spec, Unavailable

_MODULE_FIELDS = ("in_keys", "out_keys", "input_mapping", "output_mapping")
_MODULE_WEIGHTS = r"^module\.(mu|_actor\.mu|mlp|_critic\.mlp)\."
_LOG_STD = "exposed_log_std"
_NO_SPREAD = Unavailable("the export holds no spread (logstd) for it")


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | None:
    claim = partial(Claim, "ProtoMotions", wraps=True, takes_config=True)
    json, yaml = beside(model, ".json"), beside(model, ".yaml")
    if (notes := read_notes(json)).keys() >= set(_MODULE_FIELDS):
        read = partial(_read_module, json, notes)
        return claim(f"the file {json.name}", read, takes_config=False)
    is_pipeline = set(model.output_names) == set(OUTPUTS)
    if is_pipeline and isinstance(given.config, Path):
        yaml = given.config
    if is_described_by(notes := read_notes(yaml)):
        return claim(f"the file {yaml.name}", partial(read_pipeline, yaml, notes))
    if is_pipeline:
        return claim("its four outputs", partial(_refuse, yaml, ["_runtime.onnx_name_to_in_key"]))
    if _looks_like_a_module(model):
        return claim("its weights", partial(_refuse, json, _MODULE_FIELDS))
    return None


def settings_hint(model: OnnxModel) -> str | None:
    if not is_described_by(read_notes(path := beside(model, ".yaml"))):
        return None
    return (
        f"{path} holds this pipeline's settings. Pass it as {CONFIG}: the policy then keeps the "
        f"'historical' observations, applies action_ema_alpha and gives {TARGETS!r}."
    )


def _refuse(path: Path, fields: Sequence[str], *_: object) -> Spec:
    read_notes(path, required=True)
    raise BridgeError(
        f"it looks like a ProtoMotions export, whose tensors only {path.name} can name, but that "
        + (f"file lacks some of {listing(fields)}" if path.exists() else "file is missing")
        + ". Put the file that the exporter wrote beside the model, under the model's own stem.",
        "bad_input" if path.exists() else "missing_file",
    )


def _looks_like_a_module(model: OnnxModel) -> bool:
    domains = [entry.domain for entry in model.stored.opset_import]
    in_domain = any(domain.startswith("pkg.protomotions") for domain in domains)
    return in_domain or bool(weights_matching(model, _MODULE_WEIGHTS))


def _read_module(path: Path, document: Any, model: OnnxModel, given: LoadArguments) -> Spec:
    model.files += (path,)
    notes = convert(document, ModuleNotes, path.name, COPY_AGAIN)
    check_module(model, path, notes)
    ports = {notes.input_mapping[port.name]: port for port in model.inputs}
    own: dict[str, Space] = {
        key: declared_space(ports[key]) if key in ports else Box(tuple(shape[1:]))
        for key, shape in zip(notes.in_keys, notes.in_shapes, strict=True)
    }
    wiring = wire_by_name(ports, given.observations or NamedSpaces(own))
    tensors = {key: tensor for tensor, key in notes.output_mapping.items()}
    key = _returned_key(tensors)
    check_deterministic(model, [tensors[key]], EXPORT_THE_MEAN)
    batch = notes.in_shapes[0][0]
    output = measured(model, tensors[key], batch=batch)
    spaces = named_or(given.actions, "value" if key == "value" else "action", Box((output.width,)))
    decoded = continuous_actions(spaces.leaves, output, _NO_SPREAD)
    return assemble(
        f"ProtoMotions ({'critic' if key == 'value' else 'actor'})",
        wiring,
        spaces,
        [_with_spread(model, decoded) if key == "mean_action" else decoded],
        _module_assumptions(path, notes, key),
        extras=tuple(
            Extra(name, tensor)
            for name, tensor in tensors.items()
            if name != key and not model.random_ops_before([tensor])
        ),
        export_batch=None if _runs(model, output.name, batch + 1) else batch,
    )


def _returned_key(keys: Mapping[str, str]) -> str:
    # An actor's own `action` is a random draw about `mean_action`.
    for key in ("mean_action", "action"):
        if key in keys:
            return key
    if list(keys) == ["value"]:
        return "value"
    raise BridgeError(
        f"output_mapping: expected 'mean_action', 'action' or 'value' alone, got {listing(keys)}. "
        "Export an actor or a critic."
    )


def _with_spread(model: OnnxModel, decoded: Decoded) -> Decoded:
    shape = [decoded.output.width]
    for name in ("module.logstd", "module._actor.logstd"):
        if name in model.initializers and list(model.initializers[name].dims) == shape:
            return decoded.with_spread(_LOG_STD, ExposeWeight(_LOG_STD, name))
    return decoded


def _runs(model: OnnxModel, output: str, batch: int) -> bool:
    """Whether it runs `batch` agents; a Reshape can fix a batch that is declared free."""
    if all(port.shape[0] for port in model.inputs):
        return True
    try:
        return model.measure([output], batch=batch)[output][:1] == (batch,)
    except BridgeError:
        return False


def _module_assumptions(path: Path, notes: ModuleNotes, key: str) -> list[str]:
    found = [f"The model and its {path.suffix} file come from the same export."]
    if not is_numbered(notes):
        found.append("The sample that it was exported with had a tensor of its own for each key.")
    if key == "value":
        found.append("The value is in units of normalised reward, if training normalised it.")
    else:
        found.append("The game clamps and scales actions into joint targets, as training did.")
    if "vae_noise" in notes.in_keys:
        found.append("The game draws 'vae_noise' once an episode, as the trainer does.")
    return found
