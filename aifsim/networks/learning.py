"""A Bayes net's tables from rows of data: maximum likelihood, by expectation and maximisation.

With n the expected counts and α the smoothing, the M step sets

    P(x | parents) = (n(parents, x) + α) / Σ (n(parents, ·) + α)

which is the mode of the posterior under a Dirichlet prior of α + 1. Complete rows need one step.
"""

import math
import warnings
from collections.abc import Collection, Mapping

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data.cases import Cases
from aifsim.errors import DataError, ImpossibleError, Notice
from aifsim.filtering.restarts import best_ascent, changes, perturbed
from aifsim.model.network import Network
from aifsim.networks.expected_counts import ExpectedCounts
from aifsim.wording import listing

_SOFTENING = 1e-3  # the share of a uniform row in a start that the data would otherwise rule out


@attrs.define(eq=False)
class Ascent:
    """The steps from one start."""

    tables: Array  # end to end
    counts: Array  # expected under them
    history: list[float]  # the log likelihood at the start, and after each step
    settled: bool = False


class Learner:
    """Learns the tables `names` of `network`, by default all, from `cases`."""

    def __init__(
        self, network: Network, cases: Cases, names: Collection[str], smoothing: float
    ) -> None:
        told = network.ancestors(filter(cases.tells_of, network.tables))
        _require_controls(cases, [name for name in told if name in network.controls])
        if idle := [name for name in names or network.tables if name not in told]:
            message = f"the data say nothing of the table of {listing(idle)}, so it is unchanged."
            warnings.warn(message, Notice, stacklevel=4)
        given = {name: network.tables[name].array() for name in told if name in network.tables}
        if not (learned := [name for name in given if not names or name in names]):
            raise DataError(f"{cases.sheet.source}: these rows bear on no table to learn.")
        self._sheet, self._smoothing = cases.sheet, smoothing
        self._shapes = {name: given[name].shape for name in learned}
        below: dict[str, dict[str, int]] = {}  # each hidden variable's axis in its children
        for name in given:
            for axis, parent in enumerate(network.parents(name)):
                if not cases.tells_of(parent.name):
                    below.setdefault(parent.name, {})[name] = axis
        self._hidden = [n for n in learned if any(n in axes for axes in below.values())]
        self._has_twins = any(_has_twins(given, axes) for axes in below.values())
        self._expect = ExpectedCounts(network, given, cases)
        self._given = np.concatenate(list(given.values()), axis=None)
        # For each cell, its row's number and width, and whether it is learned.
        widths = np.concatenate([[t.shape[-1]] * (t.size // t.shape[-1]) for t in given.values()])
        self._rows, self._widths = np.arange(len(widths)).repeat(widths), widths.repeat(widths)
        self._free = np.repeat([n in learned for n in given], [t.size for t in given.values()])

    def split(self, cells: Array) -> dict[str, Array]:
        """Views of the learned tables, each (parents…, value), in `cells`."""
        spans = self._expect.spans
        return {name: cells[spans[name]].reshape(shape) for name, shape in self._shapes.items()}

    def _begin(self, tables: Array) -> Ascent:
        """A start must not rule out a row, since no step could then learn from it."""
        log, counts, row = self._expect(tables)
        if row is not None:
            tables = tables + self._free * _SOFTENING * (1 / self._widths - tables)
            log, counts, row = self._expect(tables)
        if row is not None:
            raise ImpossibleError(
                f"{self._sheet.place(row)}: this row is impossible, whatever is learned. Check it, "
                "or learn more of the tables."
            )
        return Ascent(tables, counts, [log])

    def _log_prior(self, tables: Array) -> float:
        cells = tables[self._free] if self._smoothing else np.ones(1)
        return self._smoothing * float(np.log(cells).sum()) if cells.all() else -math.inf

    def _climb(self, ascent: Ascent, steps: int, tolerance: float) -> Ascent:
        while not ascent.settled and len(ascent.history) <= steps:
            counts, before = ascent.counts + self._smoothing, self._log_prior(ascent.tables)
            totals = np.bincount(self._rows, counts)[self._rows]
            # A case of the parents that never occurs keeps its row.
            seen = self._free & (totals > 0)
            ascent.tables = np.divide(counts, totals, out=self._given.copy(), where=seen)
            log, ascent.counts, _ = self._expect(ascent.tables)
            gain = log - ascent.history[-1] + self._log_prior(ascent.tables) - before
            ascent.history.append(log)
            ascent.settled = self._expect.is_complete or gain < tolerance
        return ascent

    def _is_symmetric(self, ascent: Ascent) -> bool:
        """Whether two rows below a hidden variable began as equals, and still are."""
        old, new, counts = map(self.split, (self._given, ascent.tables, ascent.counts))
        rows = [row for n in self._hidden for row in changes(old[n], new[n], counts[n])]
        return len(set(rows)) < len(rows)

    def learn(self, steps: int, tolerance: float) -> Ascent:
        """The ascent from the network's tables; or, if those are symmetric, the best of several.

        One ends after `steps`, or once a step gains less than `tolerance` in log posterior.
        """
        given = self._climb(self._begin(self._given), steps, tolerance)
        if not (self._has_twins or self._is_symmetric(given)):
            return given
        random = np.random.default_rng(0)

        def start() -> Ascent:
            tables = self._given.copy()
            for cells in map(self.split(tables).__getitem__, self._hidden):
                cells[...] = perturbed(cells, random)
            return self._begin(tables)

        return best_ascent(given, start, lambda each, n: self._climb(each, n, tolerance), steps)


def _has_twins(tables: Mapping[str, Array], axes: Mapping[str, int]) -> bool:
    """Whether two labels of a variable are alike to all its children, where it has these `axes`."""
    sides = [np.moveaxis(tables[name], axis, 0) for name, axis in axes.items()]
    effects = np.hstack([side.reshape(len(side), -1) for side in sides])
    return len(np.unique(effects, axis=0)) < len(effects)


def _require_controls(cases: Cases, names: list[str]) -> None:
    """A control has no table by which to sum over its labels."""
    for name in names:
        for row in np.flatnonzero(cases.labels[name] < 0)[:1]:
            cause = "a control needs a label in every row. Fill it in, or leave the row out."
            raise cases.sheet.error(row, name, cause)
