"""How much sooner than SARSOP the solver reaches SARSOP's last lower bound, and its last gap.

Times are of one core's processor, without loading or compiling. SARSOP's `pomdpsol` is run if it
is on the PATH. Otherwise its figures are the recorded ones, and the column `SARSOP` says so.
"""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import aifsim
from timing import SHARED, duration

HEADER = (
    "File",
    "SARSOP",
    "Its bounds",
    "Its time",
    "Equal lower bound",
    "Sooner by",
    "Equal gap",
    "Sooner by",
)
FOLDER = SHARED / "pomdp"
_NUMBER = r"(-?[\d.]+(?:e[-+]?\d+)?)"
_REPORT = re.compile(rf"(?m)^ *{_NUMBER} +\d+ +\d+ +{_NUMBER} +{_NUMBER} ")


def side_by_side(path: Path, seconds: float) -> list[list[float]]:
    """(seconds, lower, upper) from each report of `pomdpsol`; none if it gives up on the file."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(path, Path(folder, path.name.lower()))  # it goes by the suffix
        arguments = ["pomdpsol", copy, "--timeout", str(seconds), "--precision", "0.001"]
        done = subprocess.run(arguments, capture_output=True, text=True, cwd=folder)
    if done.returncode:  # it aborts on a rounded start belief, but only after its first report
        return []
    return [list(map(float, row)) for row in _REPORT.findall(done.stdout)]


def first_time(rows: np.ndarray, reached: np.ndarray) -> float | None:
    return float(rows[reached.argmax(), 0]) if reached.any() else None


def compared(ours: np.ndarray, theirs: np.ndarray) -> Iterator[str]:
    """Where SARSOP's reports are sparse, it is credited with the one before it got there."""
    _, lower, upper = theirs[-1]
    printed = 5e-6 * abs(lower)  # it prints six digits
    for is_reached in (
        lambda rows: rows[:, 1] >= lower - printed,
        lambda rows: rows[:, 2] - rows[:, 1] <= upper - lower + printed,
    ):
        seconds = first_time(ours, is_reached(ours))
        credited = theirs[max(0, is_reached(theirs).argmax() - 1), 0]
        yield duration(seconds) if seconds else f"over {duration(ours[-1, 0])}"
        yield f"{credited / seconds:.3g}×" if seconds and credited >= 0.1 else ""


def rows() -> Iterator[tuple[str, ...]]:
    if not FOLDER.is_dir():
        return
    for file in json.loads((FOLDER / "sarsop.json").read_text())["files"]:
        if "rows" not in file:
            continue
        path, allowed = FOLDER / file["file"], max(1, round(file["rows"][-1][0]))
        run = side_by_side(path, allowed) if shutil.which("pomdpsol") else []
        theirs = np.array(run or file["rows"])
        seconds, lower, upper = theirs[-1]
        ours = aifsim.solve(path, seconds=max(0.3, seconds / 10))
        slack = 1e-5 * max(1, abs(upper))
        assert ours.lower <= upper + slack and ours.upper >= lower - slack, path
        yield (
            f"`{path.name}`",
            "run here" if run else "recorded",
            f"{lower:.4g} to {upper:.4g}",
            duration(seconds) if seconds else "under 10 ms",  # its clock's step
            *compared(ours.history, theirs),
        )
