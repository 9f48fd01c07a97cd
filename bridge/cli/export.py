"""`policy-bridge export`."""

from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.options import Algorithm, AsJson
from bridge.cli.output import say, say_json, say_table
from bridge.errors import BridgeError


def export(
    checkpoint: Annotated[
        Path,
        typer.Argument(
            metavar="CHECKPOINT",
            help="The .zip that `model.save` wrote, or TorchScript.",
            show_default=False,
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="The .onnx file to write.")
    ],
    action_space: Annotated[
        str | None,
        typer.Option(
            metavar="SPACE",
            help="The game's own actions, in the order in which training merged them.",
        ),
    ] = None,
    observation_space: Annotated[
        str | None,
        typer.Option(
            metavar="SPACE",
            help="One frame as the game gives it, such as an image with its channels last.",
        ),
    ] = None,
    vec_normalize: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The pickle that `VecNormalize.save` wrote."),
    ] = None,
    no_vec_normalize: Annotated[
        bool,
        typer.Option("--no-vec-normalize", help="Training's VecNormalize left observations alone."),
    ] = False,
    frame_stack: Annotated[
        int | None, typer.Option(metavar="N", help="The n_stack of training's VecFrameStack.")
    ] = None,
    decision_period: Annotated[
        int | None,
        typer.Option(metavar="N", help="Physics ticks from one decision to the next in training."),
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(
            metavar="KIND", help="For TorchScript, what its numbers are; see docs/export.md."
        ),
    ] = None,
    box_rule: Annotated[
        str | None,
        typer.Option(metavar="RULE", help="For TorchScript, what finishes a Box, as in `init`."),
    ] = None,
    algorithm: Algorithm = None,
    as_json: AsJson = False,
) -> None:
    """Export a Stable-Baselines3 checkpoint or TorchScript as ONNX, with its sidecar.

    A checkpoint is a pickle, and so is a VecNormalize file. Loading one runs code, so it must be
    trusted, as must TorchScript: export only files that you would run as programs.

    The algorithm is read from the checkpoint. Nothing is written unless the export gives the same
    actions as the trainer.
    """
    from bridge.exporting.exporter import export_with
    from bridge.exporting.options import Options
    from bridge.loading import arguments_from_flags

    if vec_normalize and no_vec_normalize:
        raise BridgeError("expected --vec-normalize or --no-vec-normalize, got both. Keep one.")
    given = arguments_from_flags(action_space, observation_space, algorithm)
    normalizer = False if no_vec_normalize else vec_normalize
    options = Options(given, decision_period, normalizer, frame_stack, None, layout, box_rule)
    done = export_with(checkpoint, output, options)
    spec = done.spec
    if as_json:
        has_numbers = not all(action.space.branches for action in spec.actions)
        say_json(
            {
                "ok": True,
                "model": str(output),
                "sidecar": str(done.sidecar),
                "exporter": spec.exporter,
                "observations": [observation.name for observation in spec.observations],
                "actions": [action.name for action in spec.actions],
                "state_size": spec.state_size,
                "checked_steps": done.check.steps,
                "max_error": done.check.largest_difference if has_numbers else None,
                "assumptions": list(spec.assumptions),
            }
        )
        return
    say(f"Wrote {output} and {done.sidecar} ({spec.exporter}).")
    say_table(
        ("", "name", "space"),
        [("observation", entry.name, str(entry.space)) for entry in spec.observations]
        + [("action", entry.name, str(entry.space)) for entry in spec.actions],
    )
    steps, difference = done.check.steps, done.check.largest_difference
    say(f"Against the trainer, all {steps} steps match (largest error {difference:.2g}).")
    for assumption in spec.assumptions:
        say(f"note: {assumption}")
