"""Expected counts: what one tick adds to a table, in Baum-Welch and in an agent's learning."""

from collections.abc import Sequence

import numpy as np

from aifsim.circuits.elimination import Elimination
from aifsim.circuits.rows import Rows
from aifsim.circuits.tensors import Dim, Ring, Tensor
from aifsim.filtering.forward import Actions, with_actions
from aifsim.filtering.prediction import next_axis
from aifsim.model.readings import Reading, SoftReading, is_read
from aifsim.model.table import Table


def expected_counts(
    table: Table,
    posterior: Sequence[Tensor],
    actions: Actions,
    ring: Ring,
    reading: Reading | None = None,
    numbers: Rows | None = None,
    *,
    normalise: bool = True,
) -> Rows:
    """(case of the parents, value): the posterior probability that the tick used each cell.

    The product of the tables in `posterior` is the belief about the states that matter:

        likelihood   e(parents, o) = P(o | reading, parents) · Σ q(s)
        of a number  e(parents, k) = (reading − mean)ᵏ · Σ q(s),  for k = 0, 1, 2
        transition   e(parents, s'ₙ) ∝ Σ q(s) · Π B(s' | s, u) · β(s')
        prior        e(s'ₙ) = Σ q(s')

    Each sum is over the other axes, and β is the backward message. A factor's own value has the
    axis `next_axis(name)`. `actions` led to the tick, and a missing `reading` counts nothing.
    With a reading, `numbers` is the circuit's input. Without `normalise` the counts have the
    scale of `posterior`.
    """
    axes: list[Dim] = [parent.name for parent in table.parents]
    if reading is None:
        axes.append(next_axis(table.name))
    cells = Elimination(with_actions(posterior, actions, axes), axes, ring).result
    shares = ring.probabilities(
        (cells.normalised(ring, axes)[0] if normalise else cells).rows(axes)
    )
    if reading is None:
        return shares.reshape(-1, table.variable.size)
    if isinstance(reading, Rows) and not table.variable.is_number:
        return shares.reshape(-1, 1) * reading.equals(np.arange(table.variable.size, dtype=float))
    assert numbers is not None
    rows = table.leaves.read(numbers)[table.tree.dense(table.parents).leaves.ravel()]
    if isinstance(reading, SoftReading):
        return shares.reshape(-1, 1) * reading.posterior(rows)
    present = is_read(table.variable, reading)
    gaps, shares = present.choose(reading, 0.0) - rows[:, 0], shares.reshape(-1) * present
    return numbers.circuit.stack([shares, shares * gaps, shares * gaps * gaps]).transpose()


def counted_shape(table: Table) -> tuple[int, ...]:
    """Of its expected counts, with an axis for each parent."""
    return *(parent.size for parent in table.parents), table.variable.size or 3
