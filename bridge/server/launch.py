"""From the files that a user names to a running server, with its reloading and recording."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bridge.errors import BridgeError, brief
from bridge.files import is_folder
from bridge.server.access import Access
from bridge.server.lifetime import repeating, stopping_on_signals, stopping_with
from bridge.server.recording import Recording
from bridge.server.reloading import Reloader
from bridge.server.service import Server
from bridge.server.sources import Loader, PolicyFiles
from bridge.traces.writing import variant
from bridge.wire.addresses import parse_address

# The socket's thread releases the GIL several times a request. With Python's usual switch interval
# of 5 ms, waiting for a reload or a worker to give it back would cost a game whole frames.
_SWITCH_SECONDS = 0.0002


def name_models(arguments: Sequence[str]) -> dict[str, Path]:
    """The policies of `[NAME=]MODEL...`. A file whose own name holds `=` needs no escape."""
    models: dict[str, Path] = {}
    for argument in arguments:
        name, equals, rest = argument.partition("=")
        if not equals or os.path.lexists(argument) or {"/", os.sep} & set(name):
            path = Path(argument)
            name = path.resolve().name if is_folder(path) else path.stem
        else:
            path = Path(rest).expanduser() if rest.startswith("~/") else Path(rest)
        if not (name and name.isprintable()) or (equals and not rest):
            raise BridgeError(f"MODEL: expected a path or NAME=PATH, got {brief(argument)}.")
        if name in models:
            raise BridgeError(
                f"Two policies would be named {name!r}: {models[name]} and {path}. "
                "Give each a name of its own, as NAME=MODEL."
            )
        models[name] = path
    return models


class Launched(NamedTuple):
    """`models` has each policy's model file, and `recordings` are finished after the block."""

    server: Server
    models: dict[str, Path]
    recordings: list[Recording]


@contextlib.contextmanager
def launched(
    models: Mapping[str, Path],
    load: Loader,
    address: str,
    access: Access,
    *,
    watch: bool,
    record: Path | None,
    exit_with: int | None,
    log: Callable[[str], None],
) -> Iterator[Launched]:
    """A server that listens and is ready to `run`. It loads first: an open port means ready."""
    access.check_exposure(parse_address(address))
    with contextlib.ExitStack() as stack:
        recordings = {
            name: Recording(record if len(models) == 1 else variant(record, name), log)
            for name in models
            if record is not None
        }
        sources = {name: PolicyFiles(path, load, watched=watch) for name, path in models.items()}
        loaded = {name: source.load() for name, source in sources.items()}
        files = {name: loaded[name].files[0] for name in models}
        server = Server(
            {name: loaded[name].policy for name in models},
            address,
            access=access,
            recorders={name: recording.add for name, recording in recordings.items()},
        )
        stack.enter_context(stopping_on_signals(server.stop))
        for recording in recordings.values():
            stack.callback(recording.close)
        stack.enter_context(server)
        if exit_with is not None:
            stack.enter_context(stopping_with(exit_with, server.stop))
        for name, source in sources.items() if watch else ():
            # Popped, so that nothing here keeps a replaced policy in memory.
            reloader = Reloader(source, loaded.pop(name), server.schedulers[name], log)
            stack.enter_context(repeating(reloader.poll, "watch"))
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        yield Launched(server, files, list(recordings.values()))
