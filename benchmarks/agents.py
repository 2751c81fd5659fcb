"""Apartments, against pymdp. Times are for one tick of one run."""

from collections.abc import Iterator

import models
import peer
from timing import Row

# rooms, horizon, runs, then ticks for aifsim and for pymdp
CASES = [
    (3, 3, 1, 50_000, 10_000),
    (3, 3, 256, 600, 100),
    (3, 8, 1, 2000, 40),
    (5, 3, 1, 20_000, 2000),
    (5, 3, 64, 600, 30),
    (5, 4, 1, 5000, 200),
    (5, 4, 64, 200, 8),
    (7, 3, 1, 10_000, 300),
    (7, 3, 64, 300, 8),
    (7, 4, 1, 2000, 40),
    (10, 4, 1, 600, 5),
    (10, 3, 16, 600, 5),
    (10, 3, 1, 6000, 40),
]


def rows() -> Iterator[Row]:
    for rooms, horizon, runs, ours, theirs in CASES:
        spec = models.apartment(rooms, horizon)
        work = f"{rooms} rooms, horizon {horizon}, {runs} run{'s' * (runs > 1)}"
        last = Row(
            work,
            models.seconds_a_tick(spec, runs, ours),
            peer.seconds_a_tick(spec, horizon, runs, theirs),
            "pymdp",
        )
        yield last
    for inference in ("exact", "clustered"):
        seconds = models.seconds_a_tick(models.apartment(10, agent_inference=inference), 1, 600)
        yield last._replace(
            work=f"{last.work}, `{inference}` against pymdp's mean-field", ours=seconds
        )
