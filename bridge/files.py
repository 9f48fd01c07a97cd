"""Reading text as people save it, and writing files all at once or not at all."""

import codecs
import contextlib
import itertools
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from bridge.errors import BridgeError, brief
from bridge.limits import MAX_JSON_DEPTH, MAX_SIDECAR_BYTES

StrPath = str | os.PathLike[str]

_LFS_POINTER = b"version https://git-lfs"
_OPEN_FILES = Path("/proc/self/fd")


def as_path(value: object, what: str) -> Path:
    """`value` as a path, or a refusal that calls it `what`."""
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise BridgeError(f"{what}: expected a file's path, got {brief(value)}.")
    return Path(value)


def is_folder(path: Path) -> bool:
    """Unlike `Path.is_dir`, it never raises, which leaves the refusal to whoever opens the path."""
    return os.path.isdir(path)  # noqa: PTH112


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the ways in which a file fails to open into refusals that name it."""
    if is_folder(path):
        raise BridgeError(f"{path}: expected a file, got a folder. Name the file inside it.")
    try:
        yield
    except FileNotFoundError:
        raise BridgeError(f"{path}: no such file. Check the path.", "missing_file") from None
    except OSError as error:
        raise BridgeError(f"{path}: cannot be read ({error.strerror}).") from None


def read_bytes(path: Path, *, limit: int) -> bytes:
    """A whole file of at most `limit` bytes."""
    with reading(path), path.open("rb") as file:
        # Pipes report no size, so the read is capped too.
        size = os.fstat(file.fileno()).st_size
        data = b"" if size > limit else file.read(size or limit + 1)
    if max(size, len(data)) > limit:
        raise BridgeError(
            f"{path}: expected at most {limit:,} bytes, got {max(size, len(data)):,}. "
            "Check that it is the right file.",
            "too_large",
        )
    if data.startswith(_LFS_POINTER):
        raise BridgeError(
            f"{path} is a Git LFS pointer, not the file itself. "
            "Run `git lfs install` and `git lfs pull` in its repository."
        )
    return data


def text_encoding(start: bytes) -> str:
    """The codec for text that begins with `start`, by its byte order mark or its zero bytes."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if start[:1] == b"\0" else "utf-8-sig"


def decode_text(data: bytes, source: str) -> str:
    """Text from UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return data.decode(text_encoding(data[:4]))
    except UnicodeDecodeError as error:
        # Guessing a code page could silently change a name.
        raise BridgeError(
            f"{source}: expected UTF-8 or UTF-16 text, got byte 0x{error.object[error.start]:02x} "
            f"at position {error.start}. Save the file as UTF-8."
        ) from None


def read_text(path: Path, *, limit: int = MAX_SIDECAR_BYTES) -> str:
    """A whole text file, in any encoding that `decode_text` takes."""
    return decode_text(read_bytes(path, limit=limit), str(path))


def parse_json(text: str, source: str) -> Any:
    """JSON with its key order kept. A repeated key or runaway nesting is refused."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise BridgeError(f"{source}: the key {brief(key)} appears twice. Keep one.")
            members[key] = value
        return members

    try:
        document = json.loads(text, object_pairs_hook=unique)
        too_deep = _depth_exceeds(document, MAX_JSON_DEPTH)
        if "\\u" in text or not text.isascii():
            json.dumps(document, ensure_ascii=False).encode()
    except RecursionError:
        too_deep = True
    except json.JSONDecodeError as error:
        found = brief(text[error.pos : error.pos + 24]) if text[error.pos :] else "the end"
        raise BridgeError(
            f"{source}: expected JSON, but at line {error.lineno}, column {error.colno}: "
            f"{error.msg.lower()}, got {found}. Correct it there."
        ) from None
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise BridgeError(
            f"{source}: expected text, got {half}, which is half of a surrogate pair. Remove it."
        ) from None
    except ValueError:
        raise BridgeError(f"{source}: a number has too many digits. Shorten it.") from None
    if too_deep:
        raise BridgeError(
            f"{source}: expected JSON nested at most {MAX_JSON_DEPTH} deep, got more.", "too_large"
        )
    return document


def _depth_exceeds(document: Any, limit: int) -> bool:
    level = [document]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [
            child
            for item in containers
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the ways in which a file fails to be written into refusals that name it."""
    try:
        yield
    except OSError as error:
        raise BridgeError(
            f"{path}: cannot be written ({error.strerror}). Choose another place."
        ) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    target = Path(os.path.realpath(path))
    scratch = target.parent / f".{secrets.token_hex(6)}.partial{target.suffix}"
    try:
        with writing(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, scratch)
            scratch.replace(target)
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


@contextlib.contextmanager
def naming_last(path: Path) -> Iterator[IO[bytes]]:
    """Yield a new file that on Linux gets its name only when whole, so a kill leaves nothing."""
    unnamed = None
    if sys.platform == "linux" and is_folder(_OPEN_FILES):
        with contextlib.suppress(OSError):  # not every file system has such files
            unnamed = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    with path.open("wb") if unnamed is None else os.fdopen(unnamed, "wb") as file:
        yield file
        if unnamed is not None:
            file.flush()
            os.fsync(unnamed)
            # Before 3.14, Python follows the link only if it is given some folder's descriptor.
            os.link(_OPEN_FILES / str(unnamed), path, src_dir_fd=unnamed)


def backup_names(path: Path) -> Iterator[Path]:
    """`NAME.bak`, `NAME.bak2` and so on."""
    return (Path(f"{path}.bak{number if number > 1 else ''}") for number in itertools.count(1))


def back_up(path: Path) -> Path | None:
    """Copy a file that is about to be replaced to the first of its `backup_names` that is free."""
    if not path.exists():
        return None
    copy = next(name for name in backup_names(path) if not os.path.lexists(name))
    with replacing(copy) as scratch:
        shutil.copyfile(path, scratch)
    return copy


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a whole file; text goes out as UTF-8 with its line ends unchanged."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
