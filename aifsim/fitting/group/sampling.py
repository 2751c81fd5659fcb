"""Runs a group's chains until they agree, and have enough effective draws."""

import importlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aifsim.circuits.tape import Array
from aifsim.errors import ConvergenceError
from aifsim.fitting.group.chains import CHAINS, Chains, Draw
from aifsim.fitting.group.residuals import Quadratics
from aifsim.fitting.group.surrogates import Surrogates
from aifsim.roles.interfaces import Progress

R_HAT = 1.01  # which every figure must be below
_WARM_UP = ((20, 0.5), (30, 0.3), (50, 0.2), (80, 0.1))  # sweeps, and how fast they adapt
_FIRST_SWEEPS = 200
_UNSETTLED = 1.05  # an R-hat above which the sweeps so far count as more warm-up
_MOST_WARM_UP, _MOST_SWEEPS = 8_000, 60_000
_KEPT, _TEACHING = 512, 64  # draws of each chain: at most, and for fitting proposals


class Sample(NamedTuple):
    draws: Draw  # joined
    quadratics: Quadratics
    surrogates: Surrogates | None
    warm_up: int  # sweeps of each chain
    sweeps: int


def by_chain(joined: Array) -> Array:
    """(…, chain, draw), from a last axis over both."""
    return joined.reshape(*joined.shape[:-1], -1, CHAINS).swapaxes(-1, -2)


def arviz() -> Any:
    """Its diagnostics on plain arrays, which only a group's fit need wait for."""
    return importlib.import_module("arviz_stats.base").array_stats


def diagnose(joined: Array) -> tuple[Array, Array]:
    """ArviZ's bulk effective sample size, and its rank-normalised split R-hat, of each row."""
    return arviz().ess(by_chain(joined)), arviz().rhat(by_chain(joined))


class _Thinned:
    """Evenly spaced draws, which are never more than `most`."""

    def __init__(self, most: int) -> None:
        self.draws: list[Draw] = []
        self.sweeps, self._every, self._most = 0, 1, most

    def add(self, draw: Draw) -> None:
        self.sweeps += 1
        if not self.sweeps % self._every:
            self.draws.append(draw)
        if len(self.draws) > self._most:
            self.draws, self._every = self.draws[1::2], 2 * self._every

    def later(self) -> Draw:
        """Some of the last two thirds."""
        late = self.draws[len(self.draws) // 3 :]
        return Draw.joined(late[:: -(-len(late) // _TEACHING)])


def sample(chains: Chains, names: Sequence[str], ess: int, progress: Progress) -> Sample:
    """Until each of the figures, which have `names`, has `ess` effective draws and a low R-hat."""
    done, shown = 0, 0.0

    def run(kept: _Thinned, sweeps: int, expected: float) -> _Thinned:
        """`expected` is a guess at the sweeps that are left."""
        nonlocal done, shown
        first = shown
        for count in range(1, sweeps + 1):
            chains.sweep()
            kept.add(chains.draw)
            progress("sampling", shown := first + (1 - first) * count / max(expected, sweeps + 1))
        done += sweeps
        return kept

    for sweeps, chains.tuning in _WARM_UP:
        chains.adapt(taught := run(_Thinned(_KEPT), sweeps, 20 * _FIRST_SWEEPS).later())
        if done > sweeps:
            chains.fit_members(taught)
    most, limit = max(_KEPT, ess // 2), _MOST_SWEEPS * max(1, ess / 4000)
    kept, sweeps, expected = _Thinned(most), _FIRST_SWEEPS, 10.0 * _FIRST_SWEEPS
    while True:
        chains.tuning = 0.0
        run(kept, sweeps, expected)
        figures = np.hstack([draw.figures for draw in kept.draws])
        figures[-chains.model.size :] **= 2
        sizes, r_hats = diagnose(figures)
        # R-hat's excess over 1 shrinks as the effective sample size grows.
        shortfalls = np.maximum(ess / sizes, (r_hats - 1) / (R_HAT - 1))
        if (shortfall := shortfalls.max()) < 1:
            progress("sampling", 1.0)
            fits = chains.quadratics, chains.surrogates
            return Sample(Draw.joined(kept.draws), *fits, done - kept.sweeps, kept.sweeps)
        unsettled = not r_hats.max() < _UNSETTLED
        if done > (_MOST_WARM_UP if unsettled else limit):
            k = int(shortfalls.argmax())
            raise ConvergenceError(
                f"the group's chains did not converge in {done:,} sweeps: {names[k]} has an R-hat "
                f"of {r_hats[k]:.3f}, and {sizes[k]:.0f} effective draws. Its posterior may have "
                "several modes. Narrow the ranges, or fix a parameter that mimics another."
            )
        expected = kept.sweeps * (1.2 * min(shortfall, 50) - 1)
        sweeps = math.ceil(min(expected, kept.sweeps))
        if unsettled:
            chains.adapt(taught := kept.later())
            chains.fit_members(taught)
            chains.surrogates = None  # a hard posterior needs every kind of move at every sweep
            chains.tuning, sweeps = 0.1, 2 * kept.sweeps
            run(kept, 20, expected)
            kept = _Thinned(most)
