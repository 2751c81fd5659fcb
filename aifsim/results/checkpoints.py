"""The finished points of a sweep, kept so that it can resume."""

import contextlib
import hashlib
import json
import os
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from aifsim.circuits.tape import Array
from aifsim.errors import Notice, OutputError
from aifsim.files import replacing

Point = dict[str, Array]  # each run's value, by "SCENARIO/METRIC"
_TRIES = 3  # another sweep may remove the folder just as this one writes to it


def _save(path: Path, points: Mapping[str, Point]) -> None:
    """As one vector, since each array of a file takes its own time."""
    sizes = {key: {name: len(a) for name, a in point.items()} for key, point in points.items()}
    values = np.concatenate([[], *(a for point in points.values() for a in point.values())])
    np.savez(path, sizes=json.dumps(sizes).encode(), values=values)


def _read(path: Path) -> dict[str, Point]:
    try:
        with np.load(path) as stored:
            sizes, values, end = json.loads(stored["sizes"].item()), stored["values"], 0
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return {}
    return {
        key: {name: values[end : (end := end + size)] for name, size in point.items()}
        for key, point in sizes.items()
    }


class Checkpoints:
    """Finished points by their keys. Those that arrive together are one file, SWEEP-PART.npz.

    The sweep's name and the keys are hashes of all that went into them.

    Sweeps may share a folder. Each reads any point that it needs, and removes only its own files.
    An equal sweep has the same files, so one that is still going writes them again.
    """

    def __init__(self, folder: Path, sweep: str, keys: Iterable[str]) -> None:
        self.done: dict[str, Point] = {}
        self._folder, self._sweep, self._warned = folder, sweep, False
        self._files: dict[Path, Mapping[str, Point]] = {}
        wanted = set(keys)
        with contextlib.suppress(OSError):
            for path in folder.glob("[!.]*.npz"):
                if points := {key: p for key, p in _read(path).items() if key in wanted}:
                    self._keep(points)
        self.restore()

    def _keep(self, points: Mapping[str, Point]) -> Path:
        part = hashlib.sha256("".join(points).encode()).hexdigest()[:32]
        self._files[path := self._folder / f"{self._sweep}-{part}.npz"] = points
        self.done |= points
        return path

    def _write(self, path: Path) -> None:
        """A point that cannot be kept is still in memory, so the sweep goes on."""
        for _ in range(_TRIES):
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                with replacing(path, or_beside=False) as temporary:
                    _save(temporary, self._files[path])
                return
            except (OSError, OutputError) as error:
                cause = error
        if not (self._warned or os.path.exists(path)):
            self._warned = True
            message = f"this sweep cannot resume if it is stopped: {cause}"
            warnings.warn(message, Notice, stacklevel=2)

    def add(self, points: Mapping[str, Point]) -> None:
        last = next(reversed(self._files), None)
        self._write(path := self._keep(points))
        if not (self._warned or os.path.exists(last or path)):
            self.restore()

    def restore(self) -> None:
        """Writes each finished point whose file is missing."""
        for path in self._files:
            if not os.path.exists(path):
                self._write(path)

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            for path in list(self._folder.glob(f"*{self._sweep}-*.npz")):
                with contextlib.suppress(OSError):
                    path.unlink()
            self._folder.rmdir()
