"""`policy-bridge decode`."""

import contextlib
import io
import json
import sys
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from bridge.cli.options import AsJson, ModelFlags, with_model_flags
from bridge.cli.output import say, say_json, warn
from bridge.errors import BridgeError, listing
from bridge.files import parse_json, reading

if TYPE_CHECKING:
    from bridge.decoding.logs import Row


class Style(str, Enum):
    GODOT = "godot"
    UNREAL = "unreal"


@with_model_flags
def decode(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A model, or its sidecar alone.", show_default=False),
    ],
    log: Annotated[
        Path | None,
        typer.Argument(
            metavar="LOG",
            help="Logged outputs, a row each: JSON Lines, CSV or .npy. Standard input if left out.",
            show_default=False,
        ),
    ] = None,
    logits: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="One row of outputs, several rows, or outputs by name."),
    ] = None,
    style: Annotated[
        Style, typer.Option(case_sensitive=False, help="Whose way of writing actions to use.")
    ] = Style.GODOT,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Also show each choice's probability.")
    ] = False,
    *,
    flags: ModelFlags,
    as_json: AsJson = False,
) -> None:
    """Turn a model's raw outputs into named actions, one line for each row."""
    from msgspec.structs import replace

    from bridge.arrays import to_plain
    from bridge.decoding import spec_at, styles
    from bridge.decoding.decoder import Decoder

    spec = spec_at(model, flags.read())
    if required := [name for name, need in spec.mask_needs.items() if need == "required"]:
        warn(f"warning: {listing(required)} is decoded without the masks that it requires.")
    decoder = Decoder(spec.replace(actions=tuple(replace(a, masks=None) for a in spec.actions)))
    restyle = styles.godot_style if style is Style.GODOT else styles.unreal_style
    if probabilities and not decoder.with_logits:
        warn("note: no action of this model is read from logits, so there are no probabilities.")
    for place, outputs in _rows(log, logits):
        try:
            actions = decoder.decode(outputs)
            chances = decoder.probabilities(outputs) if probabilities else None
        except BridgeError as error:
            raise BridgeError(f"{place}: {error}") from None
        for agent in range(len(next(iter(actions.values())))):
            styled = restyle(decoder.spec, {name: rows[agent] for name, rows in actions.items()})
            own = None if chances is None else {k: to_plain(v[agent]) for k, v in chances.items()}
            _say_row(styled, own, None if as_json else style)


def _rows(log: Path | None, logits: str | None) -> Iterator["Row"]:
    from bridge.decoding.logs import Row, read_rows

    if logits is not None:
        if log is not None:
            raise BridgeError(f"expected --logits or a log, got both. Drop --logits or {log}.")
        yield Row("--logits", parse_json(logits, "--logits"))
    elif log is not None and str(log) != "-":
        with contextlib.ExitStack() as stack:
            with reading(log):
                file = stack.enter_context(log.open("rb"))
            yield from read_rows(file, str(log))
    elif log is None and sys.stdin.isatty():
        raise BridgeError("expected outputs to decode. Give --logits '[...]', a log, or a pipe.")
    else:
        yield from read_rows(cast("io.BufferedReader[Any]", sys.stdin.buffer), "standard input")


def _say_row(actions: dict[str, Any], chances: dict[str, Any] | None, text: Style | None) -> None:
    from bridge.decoding.styles import unreal_text

    if text is None:
        say_json(actions if chances is None else {"actions": actions, "probabilities": chances})
        return
    # Godot writes a Dictionary as JSON does.
    say(unreal_text(actions) if text is Style.UNREAL else json.dumps(actions, ensure_ascii=False))
    for name, shares in (chances or {}).items():
        say(f"  {name}: {' '.join(f'{share:.1%}' for share in shares)}")
