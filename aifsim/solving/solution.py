"""Solving a process, and the file that keeps the result. Nothing in it is pickled."""

from __future__ import annotations

import collections
import functools
import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from scipy import sparse

from aifsim.archives import archive, write_archive
from aifsim.circuits.tape import Array
from aifsim.display import Block, Grid, displayed
from aifsim.errors import DataError
from aifsim.solving.blocks import Outcomes, containing
from aifsim.solving.policy import Policy
from aifsim.solving.process import Process
from aifsim.wording import counted, duration, number

FORMAT = 1
GAP = 1e-3
WORK = 3 * 10**9  # by default, in units of about a nanosecond
_POLISH = 5 * 10**7  # past the gap. It goes unnoticed, and often gives two more digits
_KEPT = 3  # solutions, so that scenarios and a sweep's points with one model share theirs
_solved = collections.OrderedDict[object, "Solution"]()
_lock = threading.Lock()
Report = Callable[[float, float, float], None]  # called with the seconds so far, and the bounds


@displayed
@attrs.frozen(eq=False, slots=False, repr=False)
class Solution:
    """A solved policy. The optimal value lies between `lower` and `upper`.

    `seconds` is the processor time that solving took, without loading and compiling. `history` has
    a row (seconds, lower, upper) for each time that the bounds were taken. `steps` is the number
    of decisions that was solved for, or None if that was for ever.
    """

    lower: float
    upper: float
    seconds: float
    history: Array
    steps: int | None
    _process: Process
    _arrays: dict[str, Array]
    _outcomes: Outcomes

    @functools.cached_property
    def policy(self) -> Policy:
        """What acts on it."""
        arrays = self._arrays
        blocks = _blocks(self._process, arrays)
        return Policy(self._process, self._outcomes, blocks, arrays["counts"], arrays["cells"])

    def facts(self) -> dict[str, Any]:
        """The bounds, the time and the sizes, as `aifsim solve --json` prints them."""
        return {
            "lower": self.lower,
            "upper": self.upper,
            "seconds": self.seconds,
            "steps": self.steps,
            "states": self._process.shape[1],
            "vectors": int(self._arrays["counts"].sum()),
        }

    def save(self, path: str | Path) -> None:
        """Writes it to `path`, for the `policy` option of the planner `point-based`."""
        facts = {"format": FORMAT, "model": self._process.digest()}
        write_archive(path, facts, self._arrays | {"history": self.history})

    def in_words(self) -> list[str]:
        """The `facts` as sentences."""
        facts = self.facts()
        length = f"over {counted(self.steps, 'decision')}" if self.steps else "for ever"
        return [
            f"The optimal value {length} is from {self.lower:.6g} to {self.upper:.6g}.",
            f"The gap is {self.upper - self.lower:.2g} after {duration(self.seconds)}, with "
            f"{counted(facts['states'], 'state')} and {counted(facts['vectors'], 'alpha vector')}.",
        ]

    def _blocks(self) -> list[Block]:
        shown = self.history[
            np.unique(np.linspace(0, len(self.history) - 1, 6).round()).astype(int)
        ]
        rows = [
            [duration(t), *map(number, (low, high)), number(high - low, 3)]
            for t, low, high in shown
        ]
        return [*self.in_words(), Grid([["after", "lower", "upper", "gap"], *rows], 0)]

    def __repr__(self) -> str:
        return f"<Solution: the optimum is from {self.lower:.6g} to {self.upper:.6g}>"


def _blocks(process: Process, arrays: dict[str, Array]) -> sparse.csr_array:
    parts = np.ones(len(arrays["members"])), arrays["members"], arrays["starts"]
    return sparse.csr_array(parts, (len(arrays["starts"]) - 1, process.shape[1]))


def _solution(
    process: Process, outcomes: Outcomes, arrays: dict[str, Array], history: Array
) -> Solution:
    seconds, lower, upper = map(float, history[-1])
    return Solution(lower, upper, seconds, history, process.steps, process, arrays, outcomes)


def solved(
    process: Process, gap: float = GAP, seconds: float | None = None, report: Report | None = None
) -> Solution:
    """Searches until the bounds are within `gap`, or for `seconds`, or else for `WORK`."""
    from threadpoolctl import threadpool_limits

    from aifsim.solving.search import Search

    search, history, closed = Search(process), [], math.inf
    negligible = max(min(gap / 100, 1e-6 * process.scale), search.resolution)
    with threadpool_limits(1, "blas"):  # the products are small, and the time is one thread's
        began = time.thread_time()
        search.begin(gap)
        began += search.compile()
        search.advance(0)
        while True:
            spent = time.thread_time() - began
            history.append((spent, search.lower, search.upper))
            if report:
                report(*history[-1])
            left = search.work < WORK if seconds is None else spent < seconds
            width = search.upper - search.lower
            closed = min(closed, search.work if width <= gap else math.inf)
            polished = search.work > closed + _POLISH or width <= negligible
            if polished or search.is_full or not left:
                break
            search.advance(int(np.clip(search.work // 25, 200_000, 10**8)))
    if process.allowed and search.upper < process.start[0] - 2 * process.extent:
        raise process.allowed.error(
            "whatever the agent does, it may come to a belief at which no action is legal. Allow "
            "one everywhere, or end the trial there with run.until."
        )
    counts, cells = search.vectors()
    arrays = {"classes": search.outcomes.classes, "counts": counts, "cells": cells}
    arrays |= {"starts": search.blocks.indptr, "members": search.blocks.indices}
    return _solution(process, search.outcomes, arrays, np.array(history))


def shared_solution(process: Process, gap: float = GAP, seconds: float | None = None) -> Solution:
    """As `solved`, but it may be one that was made of late for the same numbers."""
    key = process.digest(exactly=True), gap, seconds
    with _lock:
        _solved[key] = solution = _solved.pop(key, None) or solved(process, gap, seconds)
        while len(_solved) > _KEPT:
            _solved.popitem(last=False)
    return solution


def read_solution(path: Path, process: Process) -> Solution:
    with archive(path, "policy", "`aifsim solve --out`", FORMAT) as (facts, arrays):
        if facts["model"] != process.digest():
            raise DataError(
                f"{path}: this policy was solved for another model, or for another discount, "
                "length or `allowed`. Solve this one with `aifsim solve --out`."
            )
        history, classes, counts, cells = (
            arrays[k] for k in ("history", "classes", "counts", "cells")
        )
        blocks, count = _blocks(process, arrays), process.shape[1]
        blocks.check_format()
        sizes = np.tile(np.diff(blocks.indptr), process.layers)
        whole = (
            classes.shape == (count,)
            and classes.dtype.kind == counts.dtype.kind == "i"
            and 0 <= classes.min() <= classes.max() < count
            and counts.shape == sizes.shape
            and (counts * sizes > 0).all()
            and cells.shape == (counts @ sizes,)
            and history.ndim == 2
            and history.size
            and math.isfinite(cells.sum() + history.sum())
        )
        outcomes = Outcomes(process, classes) if whole else None
        if not outcomes or (containing(outcomes.states, blocks) < 0).any():
            raise ValueError
        return _solution(process, outcomes, arrays, history)
