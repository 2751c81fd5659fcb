"""Other starts for expectation and maximisation, where symmetry holds the given one at a saddle."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from aifsim.circuits.tape import Array

TRIAL_STEPS = 15  # that every start gets
_STARTS, _FINALISTS = 12, 3
_BETTER = 1e-3  # in log likelihood, for another start to replace the given one


class _Ascent(Protocol):
    history: list[float]


Ascent = TypeVar("Ascent", bound=_Ascent)


def changes(before: Array, after: Array, counts: Array) -> list[bytes]:
    """Each row of a table that the data bear on, sorted, as it began and as it is."""
    old, new = (np.sort(cells).reshape(-1, cells.shape[-1]) for cells in (before, after))
    free = (counts.reshape(old.shape).sum(axis=1) > 0) & (new[:, -1] < 1 - 1e-9)
    return [row.tobytes() for row in np.hstack([old, new])[free].round(9)]


def perturbed(cells: Array, random: np.random.Generator) -> Array:
    """Zeros stay, so the structure does."""
    cells = cells * random.gamma(1.5, size=cells.shape)
    return np.asarray(cells / cells.sum(-1, keepdims=True))


def best_ascent(
    given: Ascent, start: Callable[[], Ascent], climb: Callable[[Ascent, int], Ascent], steps: int
) -> Ascent:
    """The best of `given` and some from `start()`. `climb` takes one on to so many steps in all."""
    others = [climb(start(), min(TRIAL_STEPS, steps)) for _ in range(_STARTS)]
    finalists = sorted(others, key=lambda ascent: -ascent.history[-1])[:_FINALISTS]
    best = max((climb(each, steps) for each in finalists), key=lambda ascent: ascent.history[-1])
    return best if best.history[-1] > given.history[-1] + _BETTER else given
