"""The finished points of a sweep, kept so that it can resume."""

import contextlib
import zipfile
from pathlib import Path

import numpy as np

from aifsim.compute.replay import Array
from aifsim.errors import OutputError
from aifsim.files import replacing

Point = dict[str, Array]  # each run's value, by "SCENARIO/METRIC"


class Checkpoints:
    """Finished points, each in a file named by all that went into it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(
                f"{folder}: cannot keep finished points here: {error.strerror}. Use --out."
            ) from None

    def read(self, key: str) -> Point | None:
        try:
            with np.load(self._folder / f"{key}.npz") as stored:
                return {name: stored[f"arr_{k}"] for k, name in enumerate(stored["names"].tolist())}
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None

    def write(self, key: str, point: Point) -> None:
        with replacing(self._folder / f"{key}.npz") as temporary:
            np.savez(temporary, *point.values(), names=np.array(list(point)))

    def clear(self) -> None:
        for path in self._folder.glob("*" + "[0-9a-f]" * 32 + ".npz"):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._folder.rmdir()
