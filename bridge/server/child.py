"""Calling functions in a child process, through pipes that only the two processes hold."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from typing import IO, Any

from bridge.errors import BridgeError
from bridge.server.batches import as_refusal


class ChildProcess:
    """A process that ends when this object is dropped, or when its parent ends.

    Args:
        label: What errors call it.
    """

    def __init__(self, label: object) -> None:
        program = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m._serve()"
        process = subprocess.Popen(
            [sys.executable, "-c", program, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the server, which finishes its runs first
        )
        assert process.stdin is not None
        assert process.stdout is not None
        self._label, self._process, self._pipes = label, process, (process.stdin, process.stdout)
        self._lock = threading.Lock()
        self._hang_up = weakref.finalize(self, _close, *self._pipes)
        threading.Thread(target=process.wait, name="child", daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None or not self._hang_up.alive

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """The result of `function(*arguments)` there. An exception comes back as a refusal."""
        with self._lock:
            try:
                _send((function, arguments), self._pipes[0])
                answer = pickle.load(self._pipes[1])
            except Exception:
                self._hang_up()  # what is left in the pipe must not answer a later call
                raise BridgeError(
                    f"The process for {self._label} has ended, perhaps for lack of memory. "
                    "Free some, and try again.",
                    "internal",
                ) from None
        if isinstance(answer, BridgeError):
            raise as_refusal(answer)  # a copy, or its traceback would keep the process alive
        return answer


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    questions, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the answers
    try:
        while True:
            function, arguments = pickle.load(questions)
            try:
                answer = function(*arguments)
            except Exception as failure:
                answer = as_refusal(failure)
            _send(answer, answers)
    except (OSError, EOFError, pickle.UnpicklingError):
        os._exit(0)


def _send(value: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()


def _close(*pipes: IO[bytes]) -> None:
    for pipe in pipes:
        with contextlib.suppress(OSError):
            pipe.close()
