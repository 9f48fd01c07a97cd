"""The `policy-bridge` command. Each subcommand has a module, and imports its work when it runs."""

import contextlib
import functools
import io
import itertools
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from bridge._version import __version__
from bridge.cli.bake import bake
from bridge.cli.compile import compile_model, godot_loops
from bridge.cli.decode import decode
from bridge.cli.demo import demo
from bridge.cli.drift import drift
from bridge.cli.export import export
from bridge.cli.init import init
from bridge.cli.inspect import inspect
from bridge.cli.install import install
from bridge.cli.output import say, warn
from bridge.cli.parity import parity
from bridge.cli.play import play
from bridge.cli.serve import keygen, serve
from bridge.cli.watch import watch
from bridge.errors import BridgeError, quotes_removed
from bridge.server.lifetime import handling_termination

BAD_INPUT = 2

app = typer.Typer(
    name="policy-bridge",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
# In the order in which a user meets them. Longer summaries are cut short at 80 columns.
app.command(short_help="Play a sample policy through the socket.")(demo)
app.command(short_help="Export a checkpoint or TorchScript as ONNX.")(export)
app.command(short_help="Show which numbers of a model become which action.")(inspect)
app.command(short_help="Write a model's sidecar, so that it needs no arguments.")(init)
app.command(short_help="Turn raw outputs into named actions.")(decode)
app.command(short_help="Score a policy in its game, beside random play.")(play)
app.command(short_help="Name what a game does differently from a healthy one.")(drift)
app.command(short_help="Compare with recorded actions, and explain any difference.")(parity)
app.command(short_help="Serve policies over ZeroMQ.")(serve)
app.command(short_help="Show a running server's traffic and timings.")(watch)
app.command(short_help="Make CURVE keys for a server or a client.")(keygen)
app.command(short_help="Make one ONNX file that gives finished actions.")(bake)
app.command("compile", short_help="Make one GDScript, C#, C or C++ file of a policy.")(
    compile_model
)
app.command(hidden=True)(godot_loops)
app.add_typer(install, name="install")


def _show_version(asked: bool) -> None:
    if asked:
        say(f"policy-bridge {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Give a game the named actions that a policy's trainer would have given.

    Exit codes: 0 for success, 1 for a check that failed, 2 for bad input.
    """


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit. A refusal is one message, with no traceback."""
    for stream in (sys.stdout, sys.stderr):
        # A Windows pipe may use a code page that lacks the letters in a user's names.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _refuse_split_json(sys.argv[1:] if arguments is None else arguments)
        with _plain_warnings(), handling_termination(_unwind):
            _command()(arguments, prog_name="policy-bridge")
    except BridgeError as error:
        warn(f"error: {error}")
        sys.exit(BAD_INPUT)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        warn(f"error: {place}{error.strerror or error}. Make room or access, and run it again.")
        sys.exit(BAD_INPUT)


@functools.cache
def _command() -> Callable[..., object]:
    """Calling `app` would read every signature again, which takes longer than most commands."""
    return typer.main.get_command(app)


def _refuse_split_json(arguments: list[str]) -> None:
    """cmd knows no single quotes, so it cuts JSON in them at each space."""
    for flag, value in itertools.pairwise(arguments):
        if flag.startswith("--") and value.startswith("'{") and not value.endswith("'"):
            raise quotes_removed(flag, value)


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: warn(f"warning: {message}")
        yield


def _unwind(number: int, _: object) -> None:
    """Leave as for Ctrl-C, so that no partial file stays behind. `serve` sets its own handlers."""
    with contextlib.suppress(OSError):  # after SIGHUP the terminal is gone
        warn(f"error: stopped by {signal.Signals(number).name}. No file was left half written.")
    sys.exit(128 + number)
