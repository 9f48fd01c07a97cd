"""Google MLGO policies: a TFLite file with `output_spec.json` beside it."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from bridge.errors import BridgeError, listing
from bridge.files import parse_json, read_text
from bridge.models import Port, TfliteModel
from bridge.models.flatbuffer import Contents, read_contents
from bridge.readers.actions import Decoded, scored
from bridge.readers.arguments import NEEDS_NONE, Leaves, named_or, wrong_actions
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.observations import declared_space, wire_by_name
from bridge.readers.trainer_files import convert
from bridge.spec import Action, ConstantInput, Discrete, Extra, Output, Space, Spec, Unavailable

_OUTPUT_SPEC = "output_spec.json"
_INPUT = re.compile(r"action_(.+):0")
# LLVM clears every input once, and never sets these.
_PLACEHOLDERS = ("step_type", "reward", "discount")
_SAMPLING = {"MULTINOMIAL", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "CUSTOM"}
_C_TYPES = {"float": "float32", "double": "float64"} | {
    f"{kind}{bits}_t": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
_GREEDY = Unavailable("the export holds the greedy decision but not its probabilities")
_SAME_EXPORT = "Use the two files of one saved policy."
_PROBES = 16


class _TensorSpec(msgspec.Struct):
    name: str
    port: int
    type: str
    shape: tuple[int, ...]


class _Entry(msgspec.Struct):
    logging_name: str
    tensor_spec: _TensorSpec


def recognise(model: TfliteModel, given: LoadArguments) -> Claim | NearMiss:
    features = {found[1]: port for port in model.inputs if (found := _INPUT.fullmatch(port.name))}
    if len(features) != len(model.inputs) or not features.keys() >= set(_PLACEHOLDERS):
        return NearMiss(
            "For TFLite, expected an MLGO policy, whose inputs are all named 'action_<name>:0' "
            f"and include {listing(_PLACEHOLDERS)}, got {listing(p.name for p in model.inputs)}."
        )
    return Claim("MLGO", "the names of its inputs", partial(_read, features))


def _read(features: dict[str, Port], model: TfliteModel, given: LoadArguments) -> Spec:
    contents = read_contents(model.path, model.data)
    _check_greedy(contents)
    output_spec = model.path.with_name(_OUTPUT_SPEC)
    model.files += (output_spec,)
    entries = _read_entries(output_spec)
    ports = {entry.logging_name: _port_of(model, contents, entry) for entry in entries}
    name = entries[0].logging_name
    port = ports.pop(name)
    placeholders = tuple(ConstantInput(features.pop(key).name) for key in _PLACEHOLDERS)
    wiring = wire_by_name(dict(sorted(features.items())), given.observations)
    logits = _logits_behind(model, port, ports)
    spaces = named_or(given.actions, name, _space_of(port, logits))
    output = Output(port.name, declared_space(port).size)
    return assemble(
        "MLGO",
        wiring,
        spaces,
        [Decoded(output, (_action(spaces.leaves, port, logits),))],
        (
            f"The model and {_OUTPUT_SPEC} come from the same saved policy.",
            "The policy ignores step_type, reward and discount, which get zeros as in LLVM.",
        ),
        other_inputs=placeholders,
        extras=tuple(Extra(key, extra.name) for key, extra in ports.items()),
    )


def _check_greedy(contents: Contents) -> None:
    if "get_initial_state" in contents.signatures:
        raise BridgeError(
            "expected a feed-forward policy, got a recurrent one, whose state MLGO's files do not "
            "describe and LLVM wipes at every step. Train a feed-forward network."
        )
    if found := sorted({operator.kind for operator in contents.operators} & _SAMPLING):
        raise BridgeError(
            f"expected a greedy policy, got one that samples with {listing(found)}, and no input "
            "turns that off. Use the folder saved_policy, not saved_collect_policy; for evolution "
            "strategies, set create_actor_policy.greedy."
        )


def _read_entries(path: Path) -> Sequence[_Entry]:
    if not path.exists():
        raise BridgeError(
            f"it looks like an MLGO policy, but {_OUTPUT_SPEC}, which says where its action is, "
            "is missing. Copy that file beside the model, under that name.",
            "missing_file",
        )
    fix = "Copy it again from the saved policy."
    entries = convert(parse_json(read_text(path), str(path)), list[_Entry], _OUTPUT_SPEC, fix)
    names = [entry.logging_name for entry in entries]
    if not (names and all(names)) or len(set(names)) != len(names):
        raise BridgeError(
            f"{_OUTPUT_SPEC}: expected the action and then any other outputs, each with a "
            f"logging_name of its own, got {listing(names)}. {fix}"
        )
    return entries


def _port_of(model: TfliteModel, contents: Contents, entry: _Entry) -> Port:
    spec, where = entry.tensor_spec, f"{_OUTPUT_SPEC}: {entry.logging_name!r}"
    name = f"{spec.name}:{spec.port}"
    port = next((port for port in model.outputs if port.name == name), None)
    if port is None:
        raise BridgeError(
            f"{where}: expected one of the outputs {listing(p.name for p in model.outputs)}, "
            f"got {name!r}. {_SAME_EXPORT}"
        )
    if (_C_TYPES.get(spec.type), spec.shape) != (port.dtype.name, port.shape):
        raise BridgeError(
            f"{where}: expected the type and shape of {port}, got {spec.type}{list(spec.shape)}. "
            f"{_SAME_EXPORT}"
        )
    signed = contents.signatures.get("action", {}).get(entry.logging_name, name)
    if signed != name:
        raise BridgeError(
            f"{where}: expected {signed!r}, which the model's signature calls so, got {name!r}. "
            f"{_SAME_EXPORT}"
        )
    return port


def _logits_behind(model: TfliteModel, action: Port, others: Mapping[str, Port]) -> Port | None:
    """The logged logits, if on a few made-up inputs their argmax is always the action."""
    found = [
        port for key, port in others.items() if key.endswith("logits") and len(port.shape) == 2
    ]
    if len(found) != 1 or action.dtype.kind != "i" or action.shape != (1,):
        return None
    random = np.random.default_rng(0)
    for _ in range(_PROBES):
        # Zeros and ones are valid for every feature, be it a count, an index or a mask.
        feeds = {
            port.name: random.integers(0, 2, (1, *declared_space(port).shape)).astype(port.dtype)
            for port in model.inputs
        }
        choice, logits = model.run([action.name, found[0].name], feeds)
        if choice.item() != logits.argmax():
            return None
    return found[0]


def _space_of(port: Port, logits: Port | None) -> Space:
    return Discrete(declared_space(logits).size) if logits else declared_space(port)


def _action(leaves: Leaves, port: Port, logits: Port | None) -> Action:
    own = _space_of(port, logits)
    name, space = next(iter(leaves.items()))
    fits = space.size == own.size and (space.array_dtype.kind == "f") == (port.dtype.kind == "f")
    if len(leaves) != 1 or not fits or (logits and space != own):
        raise wrong_actions(f"one space that fits {own}", leaves, NEEDS_NONE)
    action = Action(name, space, port.name, tuple(range(space.size)), sampling=_GREEDY)
    return scored([action], logits.name)[0] if logits else action
