"""`policy-bridge play`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli.options import AsJson, ModelFlags, with_model_flags
from bridge.cli.output import say, say_json, say_table
from bridge.cli.progress import progress_bars

if TYPE_CHECKING:
    from bridge.playing import PlayReport


@with_model_flags
def play(
    game: Annotated[
        str,
        typer.Argument(
            metavar="PROJECT|ENV_ID",
            help="A Godot project's folder, or a Gymnasium environment's id.",
            show_default=False,
        ),
    ],
    *,
    models: Annotated[
        list[Path] | None,
        typer.Option(
            "--model", metavar="MODEL", help="In place of the game's own. Repeat it to compare."
        ),
    ] = None,
    ticks: Annotated[
        int,
        typer.Option(min=1, max=10**8, help="Physics ticks to play, or the most for an episode."),
    ] = 2400,
    episodes: Annotated[
        int | None,
        typer.Option(min=8, max=10**4, help="For Gymnasium, how many to play; 20 by default."),
    ] = None,
    scene: Annotated[
        str | None, typer.Option(metavar="PATH", help="In place of the main scene.")
    ] = None,
    agents: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Score only the agents whose model's path holds this."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="For the game and for chance.")] = 0,
    sample: Annotated[
        bool, typer.Option("--sample", help="Draw the actions, as in training.")
    ] = False,
    window: Annotated[
        bool, typer.Option("--window", help="Show the game. Camera sensors need this.")
    ] = False,
    min_score: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Fail if a model earns less.")
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="TRACE", help="Write the model's steps to a new trace.")
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="TRACE", help="Run drift against this healthy trace.")
    ] = None,
    find_order: Annotated[
        bool,
        typer.Option(
            "--find-order", help="Play the orders of the actions; write the best to the sidecar."
        ),
    ] = False,
    flags: ModelFlags,
    as_json: AsJson = False,
) -> None:
    """Play a game at full speed, and score its policy beside random and neutral play.

    The exit code is 0 if the policy clearly beats random play, and else 1.
    """
    from bridge import playing

    options = playing.PlayOptions(
        ticks=ticks,
        models=models or (),
        given=flags.read(),
        agents=agents,
        seed=seed,
        sample=sample,
        min_score=min_score,
        record=record,
        reference=reference,
        find_order=find_order,
    )
    with progress_bars() as start_stage:
        start_stage("preparing", None)
        with playing.open_game(game, scene=scene, window=window, episodes=episodes) as opened:
            report = playing.play(opened, options, start_stage)
    if as_json:
        say_json(report.to_document())
    else:
        _say_report(report)
    raise typer.Exit(0 if report.ok else 1)


def _say_report(report: "PlayReport") -> None:
    heading = f"Reward {report.unit}"
    if standings := report.standings:
        say(f"Played {standings.played} of {standings.possible} orders. The finalists:")
        rows = [
            (", ".join(order), str(score), "before" if order == standings.before else "")
            for order, score in standings.scores.items()
        ]
        say_table(("Order", heading, ""), rows)
        say()
    say(f"{report.summary}, with 95% intervals:")
    say_table(("Player", heading), report.table)
    for line in report.verdicts:
        say(line)
    if report.trace:
        say(f"Wrote {report.trace}.")
