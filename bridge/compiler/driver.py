"""A running process that steps compiled policies, built by their language's real tools."""

import contextlib
import queue
import re
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from bridge.arrays import Array
from bridge.compiler.languages import Language
from bridge.compiler.processes import raise_if_disk_is_full
from bridge.errors import BridgeError

_SILENT_SECONDS = 600
_EXIT_SECONDS = 5


class NoRoomError(BridgeError):
    """The temporary folder cannot take the files that building and running need."""


class Driver:
    """Holds several policies of one language, since building and starting are what take time."""

    def __init__(self, language: Language, sources: Sequence[str]) -> None:
        self._tools = language.tools
        self._lock = threading.Lock()
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        with _using_temporary_files(), contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._process = subprocess.Popen(
                language.build(self._folder, sources),
                cwd=self._folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
            )
            stack.callback(_stop, self._process)
            threading.Thread(
                target=_forward, args=(self._process.stdout, self._lines), daemon=True
            ).start()
            self._release = weakref.finalize(self, stack.pop_all().close)

    def close(self) -> None:
        self._release()

    def step(self, index: int, rows: Array, seed: int | None = None) -> Array:
        """Each row's actions and next state, from its observations, masks and state."""
        with self._lock, _using_temporary_files():
            if not self._release.alive:
                raise BridgeError("the compiled policy is closed. Open it again.", "closed")
            request, reply = self._folder / "request.bin", self._folder / "reply.bin"
            # Some file systems wait for the disk when a file is overwritten, but not for a new one.
            for file in (request, reply):
                file.unlink(missing_ok=True)
            request.write_bytes(rows.astype("<f4").tobytes())
            assert self._process.stdin
            # If the process has ended, its last output says more than a broken pipe.
            with contextlib.suppress(OSError):
                line = f"{index} {len(rows)} {-1 if seed is None else seed}"
                self._process.stdin.write(f"{line}\n".encode())
            self._await_reply()
            return np.fromfile(reply, "<f4").reshape(len(rows), -1)

    def _await_reply(self) -> None:
        problem = "it printed nothing"
        with contextlib.suppress(queue.Empty):
            while (line := self._lines.get(timeout=_SILENT_SECONDS)) is not None:
                if line == "@done":
                    return
                if refusal := re.fullmatch(r"@refused (\w+) (.*)", line):
                    raise BridgeError(refusal[2], refusal[1])
                problem = line or problem
                # Godot carries on after a script fails.
                if line.startswith("SCRIPT ERROR"):
                    break
        self._process.kill()
        self.close()
        raise_if_disk_is_full(problem)
        raise BridgeError(f"{self._tools} could not run the compiled policy: {problem[:400]}")


@contextlib.contextmanager
def _using_temporary_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NoRoomError(
            f"the temporary folder cannot be used to build and run it ({error.strerror}). Make "
            "room there, or set the variable TMPDIR to another folder."
        ) from None


def _forward(output: IO[bytes], lines: "queue.SimpleQueue[str | None]") -> None:
    with output:
        for line in output:
            lines.put(line.decode(errors="replace").strip())
    lines.put(None)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    assert process.stdin
    process.stdin.close()
    try:
        process.wait(_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
