"""What ends a server: a signal, or the end of the process that started it."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from bridge.errors import BridgeError

_POLL_SECONDS = 0.2


def stopping_on_signals(stop: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
    """The first Ctrl-C or SIGTERM calls `stop`; a second ends the process at once."""

    def handle(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop()

    return handling_termination(handle, signal.SIGINT)


@contextlib.contextmanager
def handling_termination(handle: Callable[[int, object], None], *others: int) -> Iterator[None]:
    """Handle the signals that ask a process to end, and `others`. Only the main thread can."""
    numbers = [signal.SIGTERM, *others]
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)
    elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup, keep ignoring it
        numbers.append(signal.SIGHUP)
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


@contextlib.contextmanager
def repeating(action: Callable[[], None], name: str) -> Iterator[None]:
    """Call `action` a few times a second, on a thread of its own."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(_POLL_SECONDS):
            action()

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def stopping_with(pid: int, stop: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
    """Call `stop` once the process `pid` has ended, however it ends."""
    if not (0 < pid < 2**31 and _is_running(pid)):
        raise BridgeError(f"--exit-with: expected the id of a running process, got {pid}.")
    was_parent = os.getppid() == pid

    def check() -> None:
        if not _is_running(pid) or (was_parent and os.getppid() != pid):
            stop()

    return repeating(check, "exit-with")


if sys.platform == "win32":

    def _is_running(pid: int) -> bool:
        # os.kill would end the process here, even with signal 0.
        synchronize, wait_timeout, access_denied = 0x100000, 0x102, 5
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.OpenProcess.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(kernel.OpenProcess(synchronize, False, pid))
        if not handle:
            return ctypes.get_last_error() == access_denied
        try:
            return bool(kernel.WaitForSingleObject(handle, 0) == wait_timeout)
        finally:
            kernel.CloseHandle(handle)

else:

    def _is_running(pid: int) -> bool:
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
        try:
            # A zombie keeps its id until its parent waits for it.
            status = Path(f"/proc/{pid}/stat").read_bytes()
        except OSError:
            return True
        return not status.rpartition(b") ")[2].startswith(b"Z")
