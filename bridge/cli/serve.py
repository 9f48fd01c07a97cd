"""`serve` and `keygen`."""

import contextlib
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bridge.cli import options
from bridge.cli.output import say, say_json, warn
from bridge.errors import BridgeError, warn_user
from bridge.files import back_up, parse_json, read_text, write_atomically
from bridge.wire import DEFAULT_ADDRESS, TOKEN_VARIABLE

if TYPE_CHECKING:
    from bridge.server.access import Curve
    from bridge.server.launch import Launched


@options.with_model_flags
def serve(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]MODEL",
            help="One or more ONNX or TFLite files. A name defaults to the file's stem.",
            show_default=False,
        ),
    ],
    bind: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen; port 0 picks a free one.")
    ] = DEFAULT_ADDRESS,
    *,
    flags: options.ModelFlags,
    threads: options.Threads = 1,
    provider: options.Provider = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Swap in a model and its sidecar when they change.")
    ] = False,
    record: Annotated[
        Path | None,
        typer.Option(metavar="TRACE", help="Record every step in a .npz or .jsonl file."),
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(
            metavar="SECRET",
            envvar=TOKEN_VARIABLE,
            help="Answer only requests that carry this. It travels unencrypted.",
        ),
    ] = None,
    curve_key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Encrypt with this .key_secret file from `keygen`."),
    ] = None,
    curve_clients: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The clients to admit: a .key file or a folder of them."),
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Listen beyond loopback with no token or CURVE.")
    ] = False,
    ready_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the address, or the error, here as JSON."),
    ] = None,
    exit_with: Annotated[
        int | None, typer.Option(metavar="PID", help="Stop when this process ends.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Serve one or more policies over ZeroMQ, until Ctrl-C.

    The spaces and the algorithm, if given, apply to every MODEL. Where they differ, write each
    model's sidecar with `init` first.
    """
    from bridge.loading import open_policy
    from bridge.models.sessions import Hardware
    from bridge.server.access import Access
    from bridge.server.launch import launched, name_models

    try:
        given = flags.read()
        hardware = Hardware.choose(threads, provider)
        with launched(
            name_models(models),
            functools.partial(open_policy, given=given, hardware=hardware),
            bind,
            Access(token, _read_curve(curve_key, curve_clients), insecure),
            watch=watch,
            record=record,
            exit_with=exit_with,
            log=_log,
        ) as running:
            _announce(running, ready_file, as_json=as_json)
            running.server.run()
    except BridgeError as error:
        if ready_file is not None:
            with contextlib.suppress(BridgeError):
                _write_ready_file(ready_file, {"error": str(error)})
        raise
    if any(recording.failed for recording in running.recordings):
        raise typer.Exit(1)


def keygen(
    name: Annotated[
        Path, typer.Argument(metavar="NAME", help="Such as keys/server.", show_default=False)
    ],
    as_json: options.AsJson = False,
) -> None:
    """Make a CURVE key pair, NAME.key and NAME.key_secret, for a server or a client."""
    from bridge.wire.keys import create_keys

    public, secret = create_keys(name)
    if as_json:
        say_json({"public": str(public), "secret": str(secret)})
    else:
        say(f"Wrote {public}, to give to the other end, and {secret}, to keep to yourself.")


def _read_curve(key: Path | None, clients: Path | None) -> "Curve | None":
    from bridge.server.access import Curve
    from bridge.wire.keys import read_key_pair, read_public_keys

    if key is None and clients is None:
        return None
    if key is None or clients is None:
        raise BridgeError(
            "Expected --curve-key and --curve-clients together, got only one. Encryption alone "
            "would admit anyone. `policy-bridge keygen NAME` makes the keys."
        )
    return Curve(read_key_pair(key), read_public_keys(clients))


def _announce(running: "Launched", ready_file: Path | None, *, as_json: bool) -> None:
    server = running.server
    ready = {"address": server.address, "policies": list(server.schedulers)}
    if as_json:
        say_json(ready)
    else:
        for name, scheduler in server.schedulers.items():
            say(f"{name}: {running.models[name]}, revision {scheduler.served.policy.revision}")
        say(f"Listening on {server.address}. Press Ctrl-C to stop.")
    if ready_file is not None:
        _write_ready_file(ready_file, ready)


def _write_ready_file(path: Path, facts: Mapping[str, object]) -> None:
    if os.path.isfile(path) and path.stat().st_size and not _is_ready_file(path):  # noqa: PTH113
        warn_user(f"{path} was no ready file, so it is kept as {back_up(path)}.")
    write_atomically(path, json.dumps(facts) + "\n")


def _is_ready_file(path: Path) -> bool:
    try:
        facts = parse_json(read_text(path), str(path))
    except BridgeError:
        return False
    return isinstance(facts, dict) and set(facts) in ({"error"}, {"address", "policies"})


def _log(text: str) -> None:
    # Whoever started the server may have closed its pipe, which is no reason to stop serving.
    with contextlib.suppress(OSError):
        warn(text)
