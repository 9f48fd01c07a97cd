"""`policy-bridge init`."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.inspect import say_assumptions
from bridge.cli.options import AsJson, ModelArgument, ModelFlags, with_model_flags
from bridge.cli.output import say, say_json, warn
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.spec import Spec


class LayoutKind(str, Enum):
    MEANS_LOGITS = "means-logits"
    MEANS_SPREADS_LOGITS = "means-spreads-logits"
    MEANS_STDS_LOGITS = "means-stds-logits"
    FINISHED = "finished"


class BoxRuleChoice(str, Enum):
    CLIP = "clip"
    TANH = "tanh"
    RESCALE = "rescale"
    NONE = "none"


def _positive(value: float | None) -> float | None:
    if value is not None and not 1e-6 <= value <= 1e6:
        raise typer.BadParameter(f"expected a number from 0.000001 to 1000000, got {value:g}.")
    return value


@with_model_flags
def init(
    model: ModelArgument,
    *,
    flags: ModelFlags,
    decision_period: Annotated[
        int | None,
        typer.Option(min=1, max=10**6, help="Physics ticks from one decision to the next."),
    ] = None,
    decision_seconds: Annotated[
        float | None,
        typer.Option(metavar="S", callback=_positive, help="The same in seconds of game time."),
    ] = None,
    temperature: Annotated[
        float | None,
        typer.Option(
            metavar="T",
            callback=_positive,
            help="With a seed: sharper draws below 1, flatter above.",
        ),
    ] = None,
    noise: Annotated[
        float | None,
        typer.Option(
            metavar="STD", callback=_positive, help="With a seed: the spread about each mean."
        ),
    ] = None,
    joint_order: Annotated[
        str | None,
        typer.Option(metavar="A,B,...", help="The game's own order of a Box's labelled entries."),
    ] = None,
    require_masks: Annotated[
        bool | None,
        typer.Option(
            "--require-masks/--optional-masks",
            help="Refuse a call without masks, or take one with no warning.",
            show_default=False,
        ),
    ] = None,
    trace: Annotated[
        Path | None,
        typer.Option(
            "--trace",
            metavar="TRACE",
            help="Work out an unknown file's layout, rule, state and order from recorded actions.",
        ),
    ] = None,
    layout: Annotated[
        LayoutKind | None,
        typer.Option(case_sensitive=False, help="What the outputs of an unknown exporter hold."),
    ] = None,
    box_rule: Annotated[
        BoxRuleChoice | None,
        typer.Option(case_sensitive=False, help="With --layout: how means reach their bounds."),
    ] = None,
    output: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="With --layout: an output that holds actions. Repeatable."
        ),
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT=OUTPUT", help="With --layout: memory to carry. Repeatable."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace an existing sidecar, and keep a copy of it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write MODEL's sidecar, so that it loads with no arguments from then on."""
    from bridge.files import back_up
    from bridge.loading import Resolved, described_by, resolve
    from bridge.models import open_model
    from bridge.readers.layout import Layout, read_layout
    from bridge.spec import sidecar
    from bridge.spec.labels import in_label_order
    from bridge.spec.variety import with_noise, with_temperature

    given = flags.read()
    if trace:
        from bridge.parity.layout_search import KnownLayout, resolve_by_trace

        rule, pairs = box_rule and box_rule.value, _pairs(state or [])
        known = KnownLayout(layout and layout.value, rule, output or (), pairs)
        resolved = resolve_by_trace(model, given, trace, known)
    elif layout:
        said = Layout(layout.value, box_rule and box_rule.value, output or (), _pairs(state or []))
        opened, source = open_model(model), f"--layout {layout.value}"
        resolved = described_by(
            lambda g: Resolved(opened, read_layout(opened, g, said), source), given
        )
    elif box_rule or output or state:
        raise BridgeError(
            "--box-rule, --output and --state go with --layout or --trace. Add one, or drop them."
        )
    else:
        resolved = resolve(model, given, afresh=force, to_replace=True)
    target, spec = sidecar.sidecar_path(resolved.model.path), resolved.spec
    old = _readable(target)
    spec = _with_timing(spec, old, decision_period, decision_seconds)
    if joint_order is not None:
        spec = in_label_order(spec, [n.strip() for n in joint_order.split(",")], "--joint-order")
    if noise:
        spec = with_noise(spec, noise)
    if temperature:
        spec = with_temperature(spec, temperature)
    if require_masks is not None:
        spec = _with_masks(spec, required=require_masks)
    Resolved(resolved.model, spec, resolved.source).open()
    # The old one may hold hand edits. It is safe to replace only if the new one was made from it.
    is_lost = target.exists() and not (old and _is_same_policy(old, resolved.spec, spec))
    if is_lost and not force:
        raise BridgeError(f"{target} exists and says something else. Add --force to replace it.")
    backup = back_up(target) if is_lost or (old and _loses_detail(old, spec)) else None
    embedded = resolved.model.metadata.get(sidecar.METADATA_KEY)
    is_new = spec != old or sidecar.read_with_origin(target)[1] != sidecar.origin_of(embedded)
    if is_new:
        sidecar.write_sidecar(target, spec, embedded)
    names = list(spec.action_spaces.leaves)
    if as_json:
        facts = {"exporter": spec.exporter, "actions": names, "assumptions": spec.assumptions}
        files = {"sidecar": str(target), "backup": backup and str(backup)}
        say_json({**files, "written": is_new, **facts})
    else:
        say(f"{'Wrote' if is_new else 'Kept'} {target}, with the actions {', '.join(names)}.")
        if backup:
            say(f"The sidecar that it replaced is kept as {backup}.")
        say_assumptions(spec)
    if (temperature or noise) and spec.sampling_obstacle:
        warn(
            f"warning: a seed is still refused, since {spec.sampling_obstacle}. Means need "
            "--noise, and scores need --temperature."
        )


def _pairs(texts: list[str]) -> list[tuple[str, str]]:
    for text in texts:
        if "=" not in text:
            raise BridgeError(f"--state: expected INPUT=OUTPUT, such as h_in=h_out, got {text!r}.")
    return [text.partition("=")[::2] for text in texts]


def _readable(path: Path) -> "Spec | None":
    from bridge.spec.sidecar import read_sidecar

    try:
        return read_sidecar(path)
    except BridgeError:
        return None


def _with_timing(
    spec: "Spec", old: "Spec | None", period: int | None, seconds: float | None
) -> "Spec":
    """The flags, else the Spec, else the old sidecar. A new period stretches the seconds."""
    known_period = spec.decision_period or (old.decision_period if old else None)
    known_seconds = spec.decision_seconds or (old.decision_seconds if old else None)
    if period and known_period and known_seconds:
        known_seconds *= period / known_period
    return spec.replace(
        decision_period=period or known_period, decision_seconds=seconds or known_seconds
    )


def _loses_detail(old: "Spec", new: "Spec") -> bool:
    """A note, a trained spread or training's statistics may stand nowhere but in the sidecar."""
    actions = zip(old.actions, new.actions, strict=True)
    observations = zip(old.observations, new.observations, strict=True)
    return (
        old.assumptions != new.assumptions
        or any(was.sampling not in (None, now.sampling) for was, now in actions)
        or any(was.statistics not in (None, now.statistics) for was, now in observations)
    )


def _is_same_policy(old: "Spec", *others: "Spec") -> bool:
    """Notes do not count, since each release words them in its own way."""
    from bridge.spec.sidecar import differences

    timing = {"decision_period", "decision_seconds"}
    return any(timing.issuperset(differences(old, other)) for other in others)


def _with_masks(spec: "Spec", *, required: bool) -> "Spec":
    """Those that the network was trained with, if any, else all that can be given."""
    from msgspec.structs import replace

    if not (names := spec.graph_masked or tuple(spec.mask_sizes)):
        raise BridgeError("expected an action that can take a mask, got none. Leave out the flag.")
    need = "required" if required else "optional"
    return spec.replace(
        actions=tuple(replace(a, masks=need) if a.name in names else a for a in spec.actions)
    )
