"""What every benchmark shares."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent
SPECS = ROOT / "specs"
SHARED = ROOT.parent / "shared" / "data"


class Row(NamedTuple):
    work: str
    ours: float  # seconds
    theirs: float | None = None
    peer: str = ""
    note: str = ""

    HEADER = ("Work", "aifsim", "Fastest peer", "Ratio", "")

    def cells(self) -> tuple[str, ...]:
        if not self.theirs:
            return self.work, duration(self.ours), "", "", self.note
        peer, ratio = f"{duration(self.theirs)} {self.peer}", f"{self.theirs / self.ours:.1f}×"
        return self.work, duration(self.ours), peer, ratio, self.note


def best_of(
    work: Callable[..., Any], prepare: Callable[[], Any] | None = None, repeats: int = 5
) -> float:
    """The least time of a few calls, after one that warms caches. `prepare` is not timed."""
    times: list[float] = []
    while len(times) <= repeats and (len(times) < 3 or sum(times[1:]) < 3):
        arguments = [prepare()] if prepare else []
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return min(times[1:])


def duration(seconds: float) -> str:
    unit, scale = next(
        u for u in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= u[1] or u[0] == "µs"
    )
    return f"{seconds / scale:.3g} {unit}"
