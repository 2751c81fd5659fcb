"""Baum-Welch: maximum-likelihood tables by expectation and maximisation.

The E step is forward-backward, which adds up each table's expected counts n over the ticks. The
M step sets P(value | parents) = n(parents, value) / Σ n(parents, ·). For a number it sets the
mean and standard deviation to those of the readings, each weighted by the probability of the case.
"""

import math
from collections.abc import Iterable

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data.recording import Recording
from aifsim.errors import DataError
from aifsim.filtering.discrete import Exact, Scratch
from aifsim.filtering.expected_counts import counted_shape
from aifsim.filtering.restarts import TRIAL_STEPS, best_ascent, changes, perturbed
from aifsim.model.dynamic import Model
from aifsim.model.readings import LEAST_SD
from aifsim.model.table import Table
from aifsim.wording import suggest

# Of the readings' overall sd. A case that has just one reading would have an sd of 0.
_NARROWEST = 1e-6


def chosen_tables(model: Model, names: Iterable[str]) -> dict[str, Table]:
    """By name, with NAME_initial for an initial belief. A family stands for its members."""
    known = dict(model.tables) | {f"{f.name}_initial": model.priors[f.name] for f in model.factors}
    chosen = {}
    for name in names:
        family = name.removesuffix("_initial")
        members = [v.name + name.removeprefix(family) for v in model.families.get(family, ())]
        for member in members or [name]:
            if member not in known:
                raise DataError(f"there is no table {name!r} to learn. {suggest(name, known)}")
            chosen[member] = known[member]
    return chosen or known


def _maximised(table: Table, counts: Array) -> Array:
    """The cells under which the expected `counts` are likeliest. An unseen case keeps its row."""
    old, is_number = table.array(), table.variable.is_number
    totals = counts[..., :1] if is_number else counts.sum(axis=-1, keepdims=True)
    if not totals.any():
        return old
    new = counts / np.where(totals > 1e-250, totals, 1.0)
    if is_number:  # the moments are about the old mean
        means, variances = old[..., 0] + new[..., 1], (new[..., 2] - new[..., 1] ** 2).clip(0)
        shares = totals[..., 0] / totals.sum()
        overall = (shares * (variances + (means - (shares * means).sum()) ** 2)).sum()
        least = max(_NARROWEST * (math.sqrt(overall) or np.abs(means).max() or 1.0), LEAST_SD)
        new = np.stack([means, np.sqrt(variances).clip(least)], axis=-1)
    return np.where(totals > 1e-250, new, old)


@attrs.define(eq=False)
class Ascent:
    """The steps from one start."""

    tables: dict[str, Table]
    history: list[float] = attrs.Factory(list)  # the log likelihood at the start, and after each
    settled: bool = False
    counts: dict[str, Array] = attrs.Factory(dict)  # expected under `tables`: (parents…, value)

    def climb(self, model: Model, data: Recording, steps: int, tolerance: float) -> "Ascent":
        """Goes on until it has taken `steps` in all, or one gains less than `tolerance`."""
        scratch = Scratch()
        while not self.settled and len(self.history) <= steps:
            for name, cells in self.counts.items():
                table = self.tables[name]
                self.tables[name] = Table.from_dense(
                    table.variable, table.parents, _maximised(table, cells)
                )
            logs, counts = Exact(self._in(model), scratch).counts(data, [*self.tables.values()])
            for name, table in self.tables.items():
                cells, counts = np.split(counts, [math.prod(shape := counted_shape(table))])
                self.counts[name] = cells.reshape(shape)
            self.history.append(float(logs.sum()))
            self.settled = len(self.history) > 1 and self.history[-1] - self.history[-2] < tolerance
        return self

    def _in(self, model: Model) -> Model:
        tables = self.tables
        return attrs.evolve(
            model,
            tables={name: tables.get(name, table) for name, table in model.tables.items()},
            priors={n: tables.get(f"{n}_initial", table) for n, table in model.priors.items()},
        )


def _changes(before: Table, after: Table, counts: Array) -> list[bytes]:
    """Each row that the data bear on, sorted, as it began and as it is."""
    if before.variable.is_number:
        rows = np.concatenate([before.array(), after.array()], axis=-1)[counts[..., 0] > 0]
        return [row.tobytes() for row in rows.astype(np.float32)]
    return changes(before.array(), after.array(), counts)


def _is_symmetric(model: Model, start: dict[str, Table], ascent: Ascent) -> bool:
    """Whether the start may have held the ascent at a saddle.

    Either nothing told a factor's values apart, or two rows began as equals and still are.
    """
    told = {p for name, t in model.tables.items() for p in t.tree.reads if p.name != name}
    read = {p for t in start.values() for p in t.parents if p.name != t.name}
    rows = [
        row
        for name, table in start.items()
        if any(parent.role == "factor" for parent in table.parents)
        for row in _changes(table, ascent.tables[name], ascent.counts[name])
    ]
    return any(f in read - told for f in model.factors) or len(set(rows)) < len(rows)


def _perturbed(table: Table, model: Model, data: Recording, random: np.random.Generator) -> Table:
    """A number's means are some of its readings."""
    cells = table.array()
    if table.variable.is_number:
        readings = data.readings[:, model.modalities.index(table.variable)]
        if len(readings := readings[~np.isnan(readings)]) and np.ptp(readings):
            means = random.choice(readings, cells.shape[:-1])
            cells = np.stack([means, np.full(means.shape, readings.std() / 2)], axis=-1)
        return Table.from_dense(table.variable, table.parents, cells)
    return Table.from_dense(table.variable, table.parents, perturbed(cells, random))


def baum_welch(
    model: Model, data: Recording, names: Iterable[str], steps: int, tolerance: float, seed: int
) -> Ascent:
    """The ascent from the model's tables; or, if those are symmetric, the best of several.

    `names` are the tables to learn, as `chosen_tables` takes them. An ascent ends after `steps`,
    or once one gains less than `tolerance` in log likelihood. `seed` gives the other starts.
    """
    start, model = chosen_tables(model, names), model.inferred
    given = Ascent(dict(start)).climb(model, data, steps, tolerance)
    # A call for so few steps wants single ones, and no search.
    if steps < TRIAL_STEPS or not _is_symmetric(model, start, given):
        return given
    random = np.random.default_rng(seed)
    return best_ascent(
        given,
        lambda: Ascent({name: _perturbed(t, model, data, random) for name, t in start.items()}),
        lambda ascent, count: ascent.climb(model, data, count, tolerance),
        steps,
    )
