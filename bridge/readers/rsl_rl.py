"""Actors from rsl_rl's exporter, and from those of Isaac Lab, mjlab and their motion trackers."""

from collections.abc import Iterator
from pathlib import Path

from bridge.errors import BridgeError, warn_user
from bridge.models import OnnxModel, Port
from bridge.readers import mjlab, unitree
from bridge.readers.actions import NO_SPREAD, check_continuous, continuous_actions
from bridge.readers.arguments import ACTION_SPACE, CONFIG, has_choices, named_or
from bridge.readers.assembly import assemble
from bridge.readers.claims import Claim, NearMiss
from bridge.readers.load_arguments import LoadArguments
from bridge.readers.memory import state_inputs
from bridge.readers.observations import Wiring, declared_space, row_shape, wire_by_name, wire_joined
from bridge.readers.rename import split_actions
from bridge.readers.robots import TARGETS, with_settings
from bridge.readers.sb3_networks import find_heads
from bridge.readers.structure import (
    check_deterministic,
    measured,
    ops_after_layer,
    weights_matching,
)
from bridge.spec import Box, Extra, NamedSpaces, Rule, Spec
from bridge.spec.labels import labels_of

_OBS, _ACTIONS, _TIME_STEP = "obs", "actions", "time_step"
_STATES = {"h_in": "h_out", "c_in": "c_out"}
_LAYER = r"(mlp|actor)\.\d+\.(weight|bias)$"
_CHOOSING_OPS = {"ArgMax", "Softmax", "LogSoftmax", "Multinomial"}


def recognise(model: OnnxModel, given: LoadArguments) -> Claim | NearMiss | None:
    # The older recipe for Stable-Baselines3's SAC has a layer `actor.1` too.
    is_older_sac = find_heads(model) and not weights_matching(model, r"^mlp\.\d+\.")
    if is_older_sac or not _has_its_ports(model):
        return None
    is_tracker = _TIME_STEP in model.input_names
    # A tracker's exporter keeps the actor as a member, beside the reference motion.
    pattern = rf"(^|\.){_LAYER}" if is_tracker else f"^{_LAYER}"
    signs = [f"the weight {name!r}" for name in weights_matching(model, pattern)]
    if mjlab.has_settings(model.metadata):
        signs.insert(0, "mjlab's metadata")
    if not signs:
        return NearMiss(
            "It has the ports of rsl_rl's export, but rsl_rl names its layers 'mlp.N' or "
            "'actor.N', and this file has other weights."
        )
    is_discrete = given.actions and has_choices(given.actions.leaves)
    is_float = model.outputs[0].dtype.kind == "f"
    if is_discrete or not is_float or _CHOOSING_OPS & ops_after_layer(model, _ACTIONS):
        return NearMiss(
            "It has the names of rsl_rl's export, but rsl_rl trains no choices. For logits, the "
            "layout is means-logits."
        )
    evidence = f"the ports {_OBS!r} and {_ACTIONS!r} and {signs[0]}"
    return Claim("rsl_rl", evidence, _read, takes_config=True)


def settings_hint(model: OnnxModel) -> str | None:
    """What deployment settings there are for `model`, and how to use them."""
    gain = f"then give one frame of each term and get {TARGETS!r}."
    if not _has_its_ports(model):
        return None
    if path := unitree.file_near(model.path):
        return f"{path} may hold this policy's settings. Pass it as {CONFIG}: you {gain}"
    if mjlab.has_settings(model.metadata):
        terms = ", ".join(mjlab.names(model.metadata, "observation_names"))
        return (
            f"Its metadata holds mjlab's settings, with the terms {terms}. Pass 'embedded' as "
            f"{CONFIG}, and the terms' widths as the observation space: you {gain}"
        )
    return None


def _has_its_ports(model: OnnxModel) -> bool:
    side = {port.name for port in _side_inputs(model)}
    inputs = [name for name in model.input_names if name not in side]
    if inputs not in ([_OBS], [_OBS, "h_in"], [_OBS, "h_in", "c_in"]):
        return False
    expected = [_ACTIONS, *(_STATES[name] for name in inputs[1:])]
    # A tracker adds its reference motion as further outputs.
    return expected == model.output_names[: len(expected) if _TIME_STEP in side else None]


def _side_inputs(model: OnnxModel) -> list[Port]:
    """A CNN actor takes each group of images by name, and a tracker the frame of its motion."""
    has_cnn = weights_matching(model, r"^cnns\.\d+\.")
    return [p for p in model.inputs if p.name == _TIME_STEP or (has_cnn and len(p.shape) == 4)]


def _read(model: OnnxModel, given: LoadArguments) -> Spec:
    check_deterministic(model, [_ACTIONS], "Export it with the runner's own exporter.")
    spec = _raw_spec(model, given)
    if given.config is None:
        _warn_if_unconfirmed(model, given)
    else:
        spec = _with_config(model, spec, given)
    if given.actions is None:
        return spec
    (action,) = spec.actions
    spaces = named_or(given.actions, action.name, action.space)
    check_continuous(spaces.leaves, spec.outputs[0])
    return split_actions(spec, spaces)


def _raw_spec(model: OnnxModel, given: LoadArguments) -> Spec:
    """The network alone. With a config, the given spaces describe the terms and the targets."""
    is_clipped = given.actions is not None and given.config is None
    states = [port for port in model.inputs if port.name in _STATES]
    if wrong := [port for port in states if len(port.shape) != 3 or None in port.shape[::2]]:
        raise BridgeError(
            f"expected a state of the shape [layers, batch, hidden], got {wrong[0]}. "
            "Export it with the runner's own exporter."
        )
    output = measured(model, _ACTIONS)
    named = given.actions.leaves if given.actions else ()
    labels = mjlab.driven_joints(model.metadata, output.width, named)
    spaces = NamedSpaces({_ACTIONS: Box((output.width,), labels=labels)})
    rules: tuple[Rule, ...] = ("clip",) if is_clipped else ()
    references = model.output_names[1 + len(states) :]
    return assemble(
        "rsl_rl",
        _wire(model, None if given.config else given.observations),
        spaces,
        [continuous_actions(spaces.leaves, output, NO_SPREAD, rules)],
        _assumptions(is_clipped=is_clipped),
        other_inputs=state_inputs(states, _STATES, layers_first=True),
        extras=tuple(Extra(name, name) for name in references),
    )


def _with_config(model: OnnxModel, spec: Spec, given: LoadArguments) -> Spec:
    if isinstance(given.config, Path):
        model.files += (given.config,)
        settings = unitree.read_settings(given.config)
    else:
        raw = spec.actions[0].space
        settings = mjlab.read_settings(model.metadata, raw.size, labels_of(raw))
    widths = {p.name: p.width for p in model.inputs if p.width and p.name not in _STATES}
    return with_settings(spec, settings, widths, given.observations)


def _wire(model: OnnxModel, given: NamedSpaces | None) -> Wiring:
    (port,) = (port for port in model.inputs if port.name == _OBS)
    side = {each.name: each for each in _side_inputs(model)}
    if given is None or len(row_shape(port)) != 1 or side.keys() - {_TIME_STEP}:
        return wire_by_name({_OBS: port, **side}, given)
    joined = NamedSpaces({k: v for k, v in given.leaves.items() if k not in side}, given.groups)
    # The file's own names beat the order of a Dict, which Gymnasium may have sorted.
    terms = mjlab.names(model.metadata, "observation_names")
    order = terms if set(terms) == set(joined.leaves) else joined.leaves
    wiring = wire_joined(port, row_shape(port)[0], joined, order)
    if not side:
        return wiring
    step = given.leaves.get(_TIME_STEP) or declared_space(side[_TIME_STEP])
    spaces = NamedSpaces({**joined.leaves, _TIME_STEP: step}, () if given.is_bare else given.groups)
    return Wiring(spaces, (*wiring.inputs, *wire_by_name(side, spaces).inputs))


def _warn_if_unconfirmed(model: OnnxModel, given: LoadArguments) -> None:
    """Many a hand-written network has these names, and its logits look just like means."""
    has_marks = (
        len(model.inputs) > 1
        or weights_matching(model, r"normalizer|^mlp\.")
        or settings_hint(model)
    )
    if given.actions is None and not has_marks:
        warn_user(
            f"{model.path}: only its names suggest Isaac Lab's export, so {_ACTIONS!r} is taken "
            f"as continuous actions that need no rule. Give {ACTION_SPACE} or {CONFIG} to confirm "
            "that. If they are logits or another trainer's means, use `init --layout`."
        )


def _assumptions(*, is_clipped: bool) -> Iterator[str]:
    yield "The observation is the actor's groups side by side, in the configured order."
    if is_clipped:
        yield "Training clipped the actions to the given bounds."
    else:
        yield f"Training set no clip_actions. If it did, give its bounds in {ACTION_SPACE}."
    yield "The game turns actions into joint targets itself, as the environment did."
