"""Which of a module's results are its actions, and what their numbers mean."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.errors import BridgeError, brief, listing
from bridge.exporting.module_calls import LONE_RESULT, STATE_OUT, box_of, output_name
from bridge.exporting.options import Options
from bridge.exporting.torch_graphs import EXAMPLE_BATCH, Tensors
from bridge.readers.layout import BOX_RULES, Layout
from bridge.spec import Discrete, NamedSpaces

_KINDS = ("finished", "means-logits", "means-spreads-logits")
# By preference. Where an actor has `mean_action`, its `action` is a random draw.
_ACTOR_KEYS = ("mean_action", "action", "logits")
_CRITIC_KEYS = ("value", "state_value")


@dataclass(frozen=True)
class Selection:
    """The `actions` that a module gives, their `layout` in its outputs, and its extra results."""

    actions: NamedSpaces
    layout: Layout
    extras: list[str]


def choose_results(outputs: Tensors, options: Options, *, is_keyed: bool) -> Selection:
    """Decide from one batch of `outputs`, or refuse where they allow two readings."""
    results = {
        n.removeprefix(output_name("")): v
        for n, v in outputs.items()
        if not n.startswith(STATE_OUT)
    }
    given = options.given.actions
    names = _action_results(list(results), given, is_keyed=is_keyed)
    extras = [name for name in _CRITIC_KEYS if name in results and name not in names]
    for name in (*names, *extras):
        if results[name].shape[:1] != (EXAMPLE_BATCH,):
            raise BridgeError(
                f"model: expected {name!r} to have one row for each of {EXAMPLE_BATCH} agents, got "
                f"the shape {list(results[name].shape)}. Its first axis must be the batch."
            )
    kind = _keyword("layout", options.layout, _KINDS)
    if given is None:
        if kind not in (None, "finished") or options.box_rule or names == ["logits"]:
            raise BridgeError(
                "action_space: expected one, with a layout, to make actions of the module's means "
                "or logits, got none."
            )
        given = _unbounded({name: results[name] for name in names})
    elif kind is None and _floats_for_choices(given, {name: results[name] for name in names}):
        raise BridgeError(
            "layout: the module gives floats for choices, which may be logits or the choices "
            f"themselves. Say which: one of {listing(_KINDS)}."
        )
    box_rule = _keyword("box_rule", options.box_rule, list(BOX_RULES))
    layout = Layout(kind or "finished", box_rule, list(map(output_name, names)))
    return Selection(given, layout, extras)


def one_hot_results(outputs: Tensors, given: NamedSpaces | None) -> list[str]:
    """The results with a whole number for each choice of a Discrete action, as TorchRL gives."""
    return [
        name
        for name, space in (given.leaves if given else {}).items()
        if isinstance(space, Discrete)
        and (rows := outputs.get(output_name(name))) is not None
        and not rows.is_floating_point()
        and rows.shape[1:] == (space.n,) != (1,)
    ]


def _action_results(results: list[str], given: NamedSpaces | None, *, is_keyed: bool) -> list[str]:
    if given and not given.is_bare and given.leaves.keys() <= set(results):
        return list(given.leaves)
    if len(results) == 1:
        return results
    if results and not is_keyed and given is None:
        return [name for name in results if name not in _CRITIC_KEYS] or results
    for name in _ACTOR_KEYS:
        if name in results:
            return [name]
    if given is None and (values := [name for name in _CRITIC_KEYS if name in results]):
        return values[:1]
    raise BridgeError(
        f"model: expected one of {listing(_ACTOR_KEYS + _CRITIC_KEYS)} among its results, got "
        f"{listing(results)}. Name the actions with a Dict action_space that has their keys."
    )


def _floats_for_choices(actions: NamedSpaces, results: Tensors) -> bool:
    first = next(iter(results.values()))
    choices = (name for name, space in actions.leaves.items() if space.branches)
    return any(results.get(name, first).is_floating_point() for name in choices)


def _unbounded(results: Tensors) -> NamedSpaces:
    (first, batch), *others = results.items()
    if others:
        return NamedSpaces({name: box_of(batch) for name, batch in results.items()})
    return NamedSpaces.bare(LONE_RESULT if first == "mean_action" else first, box_of(batch))


def _keyword(argument: str, value: object, known: Sequence[str]) -> str | None:
    word = None if value is None else str(value).strip().lower().replace("_", "-")
    if word is not None and word not in known:
        raise BridgeError(f"{argument}: expected one of {listing(known)}, got {brief(value)}.")
    return word
