"""`policy-bridge parity`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bridge.cli import options
from bridge.cli.output import say, say_json, say_table, warn
from bridge.cli.progress import progress_bars
from bridge.errors import BridgeError, listing

if TYPE_CHECKING:
    from bridge.normalizers import Normalizers
    from bridge.parity.verdict import Verdict
    from bridge.policy import Policy
    from bridge.readers.load_arguments import LoadArguments

_LONG_TRACE = 2000


@options.with_model_flags
def parity(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A model, a baked or compiled file, or a server's tcp://HOST:PORT.",
        ),
    ],
    trace: Annotated[Path, typer.Argument(metavar="TRACE", help="An .npz or JSON Lines trace.")],
    atol: Annotated[
        float, typer.Option(metavar="NUMBER", help="How far a continuous action may be off.")
    ] = 1e-4,
    fix: Annotated[
        bool, typer.Option("--fix", help="Take the trace as the truth, and correct the sidecar.")
    ] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with plots.")
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="CHECKPOINT", help="Expect this trainer's actions, not the trace's."),
    ] = None,
    vec_normalize: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The pickle that `VecNormalize.save` wrote.")
    ] = None,
    frame_stack: Annotated[
        int | None, typer.Option(metavar="N", help="With --against, training's n_stack.")
    ] = None,
    *,
    flags: options.ModelFlags,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of a server's policies.")
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(metavar="SECRET", help="The server's token, else POLICY_BRIDGE_TOKEN."),
    ] = None,
    server_key: options.ServerKey = None,
    client_key: options.ClientKey = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for each of its replies.")
    ] = 5.0,
    as_json: options.AsJson = False,
) -> None:
    """Compare a policy with recorded actions, and name the cause of any difference.

    With --against, the checkpoint and its VecNormalize file are unpickled, and a compiled policy
    is a program. Each runs code when it is opened, so it must be trusted.
    """
    from bridge.parity.page import check_page_path
    from bridge.parity.tolerance import checked_atol
    from bridge.parity.verdict import judge
    from bridge.traces import read_trace

    atol, given = checked_atol(atol), flags.read()
    if frame_stack is not None and against is None:
        raise BridgeError("--frame-stack describes a checkpoint. Give one with --against.")
    if report:
        check_page_path(report)
    recorded = read_trace(trace)
    server = {"policy": policy, "token": token, "server_key": server_key, "client_key": client_key}
    with _open(model, given, server, timeout, to_fix=fix) as opened:
        if against:
            from bridge.exporting.reference import trainer_actions

            settings: dict[str, Any] = {"vec_normalize": vec_normalize, "frame_stack": frame_stack}
            expected = trainer_actions(
                against, recorded, opened.spec, algorithm=flags.algorithm, **settings
            )
            recorded = replace(recorded, actions=expected, source="trainer")
        normalizers = _statistics(vec_normalize, opened, needed=against is None)
        with progress_bars(even_if_piped=len(recorded) >= _LONG_TRACE) as start_stage:
            verdict = judge(
                opened, recorded, atol, normalizers=normalizers, start_stage=start_stage
            )
        if stale := _staleness(model):
            verdict.warnings.insert(0, stale)
        if report:
            from bridge.parity.report import write_report

            name = model if _is_address(model) else Path(model).name
            write_report(report, f"{name} against {(against or trace).name}", opened, verdict)
        written = _fix(opened, verdict) if fix else {}
    ok = verdict.ok or bool(written)
    if as_json:
        files = {"sidecar": None, "backup": None, "report": report and str(report), **written}
        say_json({**verdict.to_document(), "ok": ok, "stale": bool(stale), **files})
    else:
        _tell(verdict, written, asked_to_fix=fix, has_arguments=bool(given))
        if report:
            say(f"Wrote {report}.")
    for warning in verdict.warnings:
        warn(f"warning: {warning}")
    if not ok:
        raise typer.Exit(1)


def _is_address(model: str) -> bool:
    return "://" in model


def _open(
    model: str, given: "LoadArguments", server: dict[str, Any], timeout: float, *, to_fix: bool
) -> "Policy":
    from bridge.compiler import is_compiled, open_compiled
    from bridge.files import as_path
    from bridge.loading import open_policy

    path = as_path(model, "MODEL")
    if not _is_address(model) and (unused := [key for key, value in server.items() if value]):
        raise BridgeError(
            f"--{unused[0].replace('_', '-')} is for a server, but {model} is a file. "
            "Leave it out, or give an address such as tcp://127.0.0.1:5577."
        )
    if not (_is_address(model) or is_compiled(path)):
        return open_policy(path, given)
    if to_fix or given.actions or given.observations or given.config or given.statistics:
        needs = "--fix" if to_fix else "A space, --config or --statistics"
        raise BridgeError(
            f"{needs} needs the model's own file, but {model} already has its sidecar built in. "
            "Run parity on the model that it was made from."
        )
    if _is_address(model):
        from bridge.client import connect

        return connect(model, timeout=timeout, **server)
    return open_compiled(path)


def _staleness(model: str) -> str | None:
    from bridge.compiler import is_compiled, staleness

    return staleness(Path(model)) if not _is_address(model) and is_compiled(Path(model)) else None


def _statistics(path: Path | None, policy: "Policy", *, needed: bool) -> "Normalizers":
    """Those in `path` that fit an observation. With --against they are only a hint."""
    from bridge.normalizers import normalizer
    from bridge.readers.statistics import read_statistics

    if path is None:
        return {}
    try:
        saved = read_statistics(path)
    except BridgeError as error:
        if not needed:
            return {}
        raise BridgeError(
            str(error).replace("--statistics", "--vec-normalize"), error.code
        ) from None
    spaces, moments = policy.spec.observation_spaces.leaves, saved.moments
    if len(spaces) == len(moments) == 1:
        moments = dict(zip(spaces, moments.values(), strict=True))
    found = {
        name: normalizer(mean, std, None if saved.clip == math.inf else saved.clip)
        for name, (mean, std) in moments.items()
        if name in spaces and mean.size == spaces[name].size
    }
    if needed and not found:
        raise BridgeError(
            f"{path}: expected statistics for one of {listing(spaces)}, got none of the same name "
            "and size. Give the file of this training run."
        )
    return found


def _fix(policy: "Policy", verdict: "Verdict") -> dict[str, str | None]:
    """The files that were written, if a sidecar can cure the difference."""
    from bridge.local_policy import LocalPolicy
    from bridge.parity.fixing import write_fix

    finding = verdict.finding
    if not (finding and finding.fix and isinstance(policy, LocalPolicy)):
        return {}
    reason = f"parity --fix took a trace as the truth, for {finding.cause}. {finding.explanation}"
    sidecar, backup = write_fix(policy.model, finding.fix, reason)
    warn("note: --fix takes the trace as the truth. If the trace is what is wrong, undo this.")
    return {"sidecar": str(sidecar), "backup": str(backup) if backup else None}


def _tell(
    verdict: "Verdict", written: dict[str, str | None], *, asked_to_fix: bool, has_arguments: bool
) -> None:
    say(f"{'ok' if verdict.ok else 'FAILED'}: {verdict.summary}")
    if verdict.comparison and (not verdict.ok or verdict.comparison.near_ties):
        say_table(*verdict.comparison.table)
    for line in verdict.reasons:
        say(line)
    if written:
        closely = ", as closely as its rounding allows" if verdict.is_rounded else ""
        say(
            f"Took the trace as the truth, and wrote {written['sidecar']}: every step now "
            f"matches{closely}."
        )
        if written["backup"]:
            say(f"The sidecar that it replaced is kept as {written['backup']}.")
        if has_arguments:
            say("From now on, leave out the model's flags: they would take the sidecar's place.")
    elif verdict.finding and verdict.finding.fix:
        say("If the trace is right, add --fix to write a sidecar that matches it.")
    elif asked_to_fix:
        reason = "there is nothing to fix" if verdict.ok else "none is known to cure this"
        say(f"No sidecar was written: {reason}.")
