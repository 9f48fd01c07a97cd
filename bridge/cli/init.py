"""`policy-bridge init`."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.inspect import say_assumptions
from bridge.cli.options import AsJson, ModelArgument, ModelFlags, with_model_flags
from bridge.cli.output import say, say_json
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.spec import Spec


class LayoutKind(str, Enum):
    MEANS_LOGITS = "means-logits"
    MEANS_SPREADS_LOGITS = "means-spreads-logits"
    FINISHED = "finished"


class BoxRule(str, Enum):
    CLIP = "clip"
    TANH = "tanh"
    RESCALE = "rescale"
    NONE = "none"


@with_model_flags
def init(
    model: ModelArgument,
    *,
    flags: ModelFlags,
    decision_period: Annotated[
        int | None,
        typer.Option(min=1, max=10**6, help="Physics ticks from one decision to the next."),
    ] = None,
    layout: Annotated[
        LayoutKind | None,
        typer.Option(case_sensitive=False, help="What the outputs of an unknown exporter hold."),
    ] = None,
    box_rule: Annotated[
        BoxRule | None,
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
    force: Annotated[bool, typer.Option("--force", help="Replace an existing sidecar.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write MODEL's sidecar, so that it loads with no arguments from then on."""
    from bridge.loading import Resolved, resolve
    from bridge.models import open_model
    from bridge.readers.layout import Layout, read_layout
    from bridge.spec.sidecar import sidecar_path, write_sidecar

    given = flags.read()
    if layout:
        said = Layout(layout.value, box_rule and box_rule.value, output or (), _pairs(state or []))
        opened = open_model(model)
        resolved = Resolved(opened, read_layout(opened, given, said), f"--layout {layout.value}")
    elif box_rule or output or state:
        raise BridgeError(
            "--box-rule, --output and --state go with --layout. Add it, or drop them."
        )
    else:
        resolved = resolve(model, given, afresh=force)
    resolved.open()
    target = sidecar_path(resolved.model.path)
    old = _replaceable(target, resolved.spec, force=force)
    period = decision_period or resolved.spec.decision_period or (old and old.decision_period)
    spec = resolved.spec.replace(decision_period=period)
    if spec != old:
        write_sidecar(target, spec)
    names = list(spec.action_spaces.leaves)
    if as_json:
        facts = {"exporter": spec.exporter, "actions": names, "assumptions": spec.assumptions}
        say_json({"sidecar": str(target), "written": spec != old, **facts})
    else:
        say(f"{'Wrote' if spec != old else 'Kept'} {target}, with the actions {', '.join(names)}.")
        say_assumptions(spec)


def _pairs(texts: list[str]) -> list[tuple[str, str]]:
    for text in texts:
        if "=" not in text:
            raise BridgeError(f"--state: expected INPUT=OUTPUT, such as h_in=h_out, got {text!r}.")
    return [text.partition("=")[::2] for text in texts]


def _replaceable(target: Path, new: "Spec", *, force: bool) -> "Spec | None":
    """The Spec at `target`, if there is one. It may hold hand edits, so only `force` drops it."""
    from bridge.spec.sidecar import read_sidecar

    if not target.exists():
        return None
    try:
        old = read_sidecar(target)
    except BridgeError:
        old = None
    if not force and (old is None or old.replace(decision_period=new.decision_period) != new):
        raise BridgeError(f"{target} exists and says something else. Add --force to replace it.")
    return old
