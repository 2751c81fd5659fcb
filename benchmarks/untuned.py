"""Models unlike the apartment, against pymdp. Times are for one tick of one run."""

from collections.abc import Iterator

import models
import peer
from timing import Row


def rows() -> Iterator[Row]:
    many = [(4, [m % 4, (m + 1) % 4]) for m in range(20)]
    cases = {
        "Dense, 3 factors of 10, horizon 3": (
            models.dense([10] * 3, [4, 1, 1], [(10, [0, 1, 2])] * 2, 3),
            3,
        ),
        "Dense, 1 factor of 100, horizon 2": (models.dense([100], [5], [(100, [0])], 2), 2),
        "Dense, 1 factor of 300, horizon 1": (models.dense([300], [4], [(300, [0])], 1), 1),
        "30×30 grid, horizon 3": (models.grid(30, 3), 3),
        "3 controls of 3, horizon 2": (
            models.dense([5] * 3, [3] * 3, [(5, [0, 1]), (5, [1, 2])], 2),
            2,
        ),
        "20 modalities, horizon 3": (models.dense([5] * 4, [4, 1, 1, 1], many, 3), 3),
    }
    for name, (spec, horizon) in cases.items():
        for runs in (1, 32):
            slow = "grid" in name
            ours = models.seconds_a_tick(spec, runs, 10_000 // (1 + 4 * slow) // (1 + runs // 4))
            theirs = peer.seconds_a_tick(
                spec, horizon, min(runs, 2) if slow else runs, 4 if slow else 1000 // runs
            )
            yield Row(
                f"{name}, {runs} run{'s' * (runs > 1)}",
                ours,
                theirs,
                "pymdp",
                "pymdp with 2 runs" * (slow and runs > 1),
            )
