"""The one exception that the package raises, and the phrases that its messages share."""

import difflib
import os
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path


class BridgeError(Exception):
    """A refusal. The message names the field, what was expected, what came and the fix.

    Attributes:
        code: A stable word for programs to branch on; `docs/python.md` lists them.
    """

    def __init__(self, message: str, code: str = "bad_input") -> None:
        super().__init__(message)
        self.code = code


def warn_user(message: str) -> None:
    """A `UserWarning` at the caller's own line, for what a refusal would break."""
    package = f"{Path(__file__).parent}{os.sep}"
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, level)


def brief(value: object, limit: int = 80) -> str:
    """A user's value as it may appear in a message: quoted, on one line and short."""
    text = " ".join(repr(value).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def listing(names: Iterable[object], limit: int = 24) -> str:
    """Names as `'a', 'b'`, or `none`."""
    shown = [brief(name) for name in names]
    if len(shown) > limit:
        shown[limit:] = [f"and {len(shown) - limit} more"]
    return ", ".join(shown) or "none"


def suggestion(name: object, known: Iterable[str]) -> str:
    """` Did you mean 'x'?` for a near miss, else nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(str(name)[:200].lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def quotes_removed(flag: str, text: str) -> BridgeError:
    """The refusal of JSON that passed through cmd or Windows PowerShell."""
    return BridgeError(
        f"{flag}: expected JSON, got {brief(text)}, from which the shell seems to have removed the "
        "double quotes, as cmd and Windows PowerShell do. Write a space in a form that needs "
        "none, such as move:box:2,jump:discrete:2, or put the JSON in a file and give its path."
    )


def first_line(error: BaseException, limit: int = 300) -> str:
    """The gist of another library's error."""
    lines = str(error).strip().splitlines()
    return lines[0][:limit] if lines else type(error).__name__
