"""What `until` adds to recorded data, and to predictions beyond it."""

from typing import Any

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data.recording import Recording, for_agents
from aifsim.errors import DataError
from aifsim.model.dynamic import Model
from aifsim.model.ending import ENDS, GOES_ON, UNKNOWN
from aifsim.model.numbers import Quantity
from aifsim.model.sparse import is_sparse
from aifsim.model.table import Table
from aifsim.model.tree import Tree

_CASES = 2**16  # of a transition together with `until`


def _evidence(model: Model, data: Recording, outcomes: Array) -> list[Array]:
    assert model.ending
    ticks = np.arange(len(data), dtype=np.int32)
    trials = np.searchsorted(data.starts, ticks, "right") - 1
    firsts = np.array([span.start for span in data.sequences.values()])
    sequences = np.searchsorted(firsts, ticks, "right") - 1
    within = ticks - data.starts[trials], trials - trials[firsts][sequences]
    readings = for_agents(model, data).T
    return model.ending.evidence(readings, *(a[None] for a in (*within, outcomes)))


def with_endings(model: Model, data: Recording) -> Recording:
    """With what the rows show of `until` at each tick.

    It does not hold where an action or another tick of the trial follows. It holds where a trial
    is cut short by the next one. Where a sequence stops, the recording may just have stopped.
    """
    if not model.ending:
        return data
    outcomes, ends = np.full(len(data), GOES_ON, np.int32), data.ends
    short = ends - data.starts + 1 < model.timing.ticks
    followed = ~np.isin(ends + 1, [span.stop for span in data.sequences.values()])
    outcomes[ends] = np.where(short & followed, ENDS, UNKNOWN)
    (seen,) = _evidence(model, data, outcomes)[2] > 0
    acted = (data.actions >= 0).any(axis=1)
    outcomes[acted & ~seen] = GOES_ON  # some logs keep an action that was never carried out
    for tick in np.flatnonzero(seen & (outcomes == GOES_ON))[:1]:
        raise DataError(
            f"{data.place(tick)}: run.until ends the trial here, but its rows go on. Number the "
            "trials in a `trial` column, or use --set run.until=false."
        )
    return attrs.evolve(data, until=outcomes[:, None])


def as_inferred(model: Model, data: Recording) -> Recording:
    """With the readings of `model.inferred`."""
    if not model.ending:
        return attrs.evolve(data, readings=for_agents(model, data))
    outcomes = np.full(len(data), UNKNOWN) if data.until is None else data.until[:, 0]
    return attrs.evolve(data, readings=np.ascontiguousarray(_evidence(model, data, outcomes)[0].T))


def _ending_states(model: Model) -> Tree:
    """The tree over the factors whose leaf is 1 where a trial ends, and otherwise 0."""
    ending = model.ending
    assert ending
    if len(ending.phases) == 1:
        table = ending.chances.table
        ends = ending.chances.of(ENDS, 0, Quantity.stored)[:, 0]
        tree = table.tree.relabelled((ends > 0.5).astype(int).tolist())
        if np.allclose(ends, ends > 0.5, 0, 1e-12) and all(p.role == "factor" for p in tree.reads):
            return tree
    raise DataError(
        "a prediction holds the state where the trial ends, and run.until is not settled by the "
        "state alone. To predict as if no trial ended, use --set run.until=false."
    )


def _with_identity(table: Table) -> Any:
    """The table's rows, and then one for each value that keeps it."""
    if not is_sparse(rows := table.leaves.stored()):
        return np.vstack([rows, np.eye(table.variable.size)])
    import scipy.sparse

    return scipy.sparse.vstack([rows, scipy.sparse.eye_array(table.variable.size)], format="csr")


def stopped(model: Model) -> Model:
    """The model in which a state that ends the trial stays as it is."""
    if not model.ending:
        return model
    ends, tables = _ending_states(model), dict(model.tables)
    for factor in model.factors:
        table, own = tables[factor.name], Tree.from_dense([factor], np.arange(factor.size))
        if table.is_static:
            continue
        if (found := Tree.product([ends, table.tree, own], _CASES)) is None:
            raise DataError(
                f"{factor.name} and run.until have too many cases together. To predict as if no "
                "trial ended, use --set run.until=false."
            )
        tree, (ended, moved, kept) = found[0], found[1].T
        tree = tree.relabelled(np.where(ended, table.size + kept, moved).tolist())
        rows = Quantity.of(_with_identity(table))
        parents = tuple(dict.fromkeys((*table.parents, *tree.reads)))
        tables[factor.name] = Table(factor, parents, tree, rows)
    return attrs.evolve(model, tables=tables, learned=())
