"""Writes files so that a failure leaves the earlier file whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from aifsim.errors import OutputError

unfinished: set[Path] = set()  # for a process that must leave at once to remove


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


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` once it is complete."""
    check_writable(path)
    target = Path(path).resolve()
    temporary = _temporary(target)
    unfinished.add(temporary)
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OutputError(
            f"{path}: writing failed: {cause}. Any earlier file is unchanged."
        ) from None
    finally:
        temporary.unlink(missing_ok=True)
        unfinished.discard(temporary)


def write_text(path: str | Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
