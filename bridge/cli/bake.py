"""`policy-bridge bake`."""

import contextlib
import dataclasses
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.options import AsJson, ModelFlags, OnnxArgument, with_model_flags
from bridge.cli.output import say, say_json, say_table, warn
from bridge.errors import listing

_CHECK_FAILED = 1


class Target(str, Enum):
    ML_AGENTS = "ml-agents"
    SCHOLA = "schola"


@with_model_flags
def bake(
    model: OnnxArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="The file to write; by default NAME.baked.onnx, or with --for NAME.TARGET.onnx.",
        ),
    ] = None,
    target: Annotated[
        Target | None,
        typer.Option(
            "--for", case_sensitive=False, help="Write the ports of this engine's runtime."
        ),
    ] = None,
    masks: Annotated[
        bool, typer.Option("--masks", help="Add a mask input for each action that can take one.")
    ] = False,
    *,
    flags: ModelFlags,
    as_json: AsJson = False,
) -> None:
    """Make one ONNX file that turns raw named observations into finished named actions."""
    from bridge import baking
    from bridge.loading import open_policy
    from bridge.models import OnnxModel

    policy = open_policy(model, flags.read())
    output = output or policy.model.path.with_suffix(f".{target.value if target else 'baked'}.onnx")
    baked = (baking.TARGETS[target.value] if target else baking.bake)(policy, masks=masks)
    with reporting_disagreement(output, as_json):
        agreement = baking.save_baked(policy, baked, output)
    written = OnnxModel(output, baked.model)
    opset = baked.model.opset_import[0].version
    sides = {"inputs": written.inputs, "outputs": written.outputs}
    ports = {
        side: [{"name": p.name, "dtype": p.dtype.name, "shape": list(p.shape)} for p in ports]
        for side, ports in sides.items()
    }
    if as_json:
        say_json(
            {
                "ok": True,
                "output": str(output),
                "opset": opset,
                "notes": baked.notes,
                **ports,
                "check": dataclasses.asdict(agreement),
            }
        )
    else:
        say(f"Wrote {output}, in opset {opset}. Checked with onnxruntime: {agreement}.")
        rows = [
            (side[:-1], port.name, port.dtype.name, str(list(port.shape)).replace("None", "agents"))
            for side, ports in sides.items()
            for port in ports
        ]
        say_table(("port", "name", "type", "shape"), rows)
        for note in baked.notes:
            say(f"note: {note}")
    choices = [action.name for action in policy.spec.actions if action.space.branches]
    unmasked = [name for name in choices if name not in policy.spec.mask_sizes]
    if masks and unmasked and not target:
        warn(
            f"warning: no mask input for {listing(unmasked)}: the model gives only the finished "
            "choice. Export it with its scores, as `policy-bridge export` does."
        )


@contextlib.contextmanager
def reporting_disagreement(output: Path, as_json: bool) -> Iterator[None]:
    """Turn a failed comparison with the source policy into a message and exit code 1."""
    from bridge.verifying import DisagreementError

    try:
        yield
    except DisagreementError as error:
        if as_json:
            say_json({"ok": False, "output": str(output), "error": str(error)})
        warn(
            f"error: {output} was not written, because it failed its check: "
            f"{str(error).rstrip('.')}. `policy-bridge serve` runs the model as it is."
        )
        raise typer.Exit(_CHECK_FAILED) from None
