"""Reads files up to a limit, and writes them so that a failure leaves the earlier file whole."""

import contextlib
import itertools
import os
import secrets
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aifsim.errors import Notice, OutputError

_PART = 2**20  # bytes or characters
unfinished: set[Path] = set()  # for a process that must leave at once to remove


def read_past(file: Any, limit: int) -> Iterator[Any]:
    """The parts of `file`, up to its end or just past `limit`.

    Asking for that much at once would set it all aside, which on Windows takes real memory.
    """
    while limit >= 0 and (part := file.read(_PART)):
        limit -= len(part)
        yield part


def _temporary(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(4)}.partial.{path.name[-100:]}")


def check_writable(path: str | Path) -> None:
    """Finds an unwritable path before the work that would fill it."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OutputError(f"{path}: cannot write here: it is a folder or a device. Name a file.")
    if target.exists() and not os.access(target, os.W_OK):
        raise OutputError(f"{path}: cannot write here: the file is read-only. Name another.")
    try:
        (trial := _temporary(target)).touch(exist_ok=False)
        trial.unlink()
    except OSError as error:
        mend = (
            "Make the folder first."
            if isinstance(error, FileNotFoundError)
            else "Name another path."
        )
        raise OutputError(f"{path}: cannot write here: {error.strerror}. {mend}") from None


def _beside(path: Path) -> Path:
    """A free name in the same folder, with the same extensions."""
    suffix = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :])
    stem = path.name.removesuffix(suffix)
    names = (path.with_name(f"{stem}.new-{number}{suffix}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _cause(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else str(error)


@contextlib.contextmanager
def replacing(path: str | Path, *, or_beside: bool = True) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` once it is complete.

    Windows cannot replace a file that another program has open. With `or_beside` the new file
    then gets a name of its own, which a warning gives.
    """
    check_writable(path)
    target = Path(path).resolve()
    temporary, notice = _temporary(target), ""
    unfinished.add(temporary)
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        try:
            temporary.replace(target)
        except OSError as error:
            if not or_beside:
                raise
            temporary.rename(other := _beside(target))
            notice = (
                f"{path} cannot be replaced ({_cause(error)}); another program may have it open. "
                f"Saved as {other} instead."
            )
    except OSError as error:
        raise OutputError(
            f"{path}: writing failed: {_cause(error)}. Any earlier file is unchanged."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
        unfinished.discard(temporary)
    if notice:
        warnings.warn(notice, Notice, stacklevel=3)


def write_text(path: str | Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
