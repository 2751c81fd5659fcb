"""Baum-Welch: maximum-likelihood tables by expectation and maximisation."""

from collections.abc import Iterable

import attrs
import numpy as np

from aifsim.errors import DataError
from aifsim.model.dynamic import Model
from aifsim.model.table import Table
from aifsim.sequences.discrete import Exact
from aifsim.sequences.recording import Recording
from aifsim.wording import suggest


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


def baum_welch(
    model: Model, data: Recording, names: Iterable[str], iterations: int, tolerance: float
) -> tuple[dict[str, Table], list[float], bool]:
    """The tables; the log likelihood at the start and after each step; and whether it settled."""
    tables, history = chosen_tables(model, names), list[float]()
    while True:
        logs, _, counts = Exact(model).smooth(data, list(tables.values()))
        history.append(float(logs.sum()))
        settled = len(history) > 1 and history[-1] - history[-2] < tolerance
        if settled or len(history) > iterations:
            return tables, history, settled
        for name, table in tables.items():
            old = table.array()
            cells, counts = counts[: old.size].reshape(old.shape), counts[old.size :]
            totals = cells.sum(axis=-1, keepdims=True)
            # A case that never occurs keeps its row.
            new = np.where(totals > 0, cells / np.where(totals > 0, totals, 1.0), old)
            tables[name] = Table.from_dense(table.variable, table.parents, new)
        model = attrs.evolve(
            model,
            tables={name: tables.get(name, table) for name, table in model.tables.items()},
            priors={
                name: tables.get(f"{name}_initial", table) for name, table in model.priors.items()
            },
        )
