"""Saved agents and policies: NumPy's zip of arrays, with some facts as JSON. Nothing is pickled."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from aifsim import limits
from aifsim.errors import DataError, LimitError
from aifsim.files import replacing
from aifsim.wording import memory


def write_archive(path: str | Path, facts: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, facts=np.frombuffer(json.dumps(facts).encode(), np.uint8), **arrays)


@contextlib.contextmanager
def archive(
    path: str | Path, what: str, writer: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yields the facts and the arrays of a `what` that `writer` saved, in the format `version`.

    A missing key or a wrong value, here or in the caller's block, is reported as damage.
    """
    try:
        with zipfile.ZipFile(path) as members:
            size = sum(member.file_size for member in members.infolist())
        if size > limits.RECORDED_BYTES:
            raise LimitError(f"{path}: it is past the limit of {memory(limits.RECORDED_BYTES)}.")
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        facts = json.loads(arrays.pop("facts").tobytes())
        if facts["format"] != version:
            raise DataError(
                f"{path}: this version reads each {what} in format {version}. Upgrade aifsim."
            )
        yield facts, arrays
    except FileNotFoundError:
        raise DataError(
            f"{path}: cannot read this {what}: there is no such file. {writer} writes one."
        ) from None
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise DataError(
            f"{path}: cannot read this {what}: it is damaged, or {writer} did not write it."
        ) from None
