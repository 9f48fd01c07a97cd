"""`policy-bridge drift`."""

from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.options import AsJson, ModelArgument, ModelFlags, with_model_flags
from bridge.cli.output import say, say_json


@with_model_flags
def drift(
    model: ModelArgument,
    trace: Annotated[
        Path, typer.Argument(metavar="TRACE", help="The game's .npz or JSON Lines trace.")
    ],
    *,
    reference: Annotated[
        Path | None, typer.Option(metavar="GOOD", help="The trace of a healthy game.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with plots.")
    ] = None,
    flags: ModelFlags,
    as_json: AsJson = False,
) -> None:
    """Compare how a game moves with how a healthy one did, and name the cause of any difference.

    With no reference, only constants and numbers far from training's statistics can show.
    """
    from bridge.drift import diagnose
    from bridge.loading import open_policy
    from bridge.parity.page import check_page_path
    from bridge.traces import read_trace

    if report:
        check_page_path(report)
    policy = open_policy(model, flags.read())
    diagnosis = diagnose(policy, read_trace(trace), read_trace(reference) if reference else None)
    if report:
        from bridge.drift.report import write_report

        write_report(report, f"{trace.name}, played by {model.name}", diagnosis)
    if as_json:
        say_json({**diagnosis.to_document(), "report": report and str(report)})
    else:
        say("\n".join([*diagnosis.lines, *([f"Wrote {report}."] if report else [])]))
    if not diagnosis.ok:
        raise typer.Exit(1)
