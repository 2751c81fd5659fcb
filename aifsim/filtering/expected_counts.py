"""Expected counts: what ticks add to a table, in Baum-Welch and in an agent's learning."""

from collections.abc import Sequence

import attrs
import numpy as np

from aifsim.circuits.elimination import Elimination
from aifsim.circuits.rows import Rows
from aifsim.circuits.tensors import Dim, Ring, Tensor, contract
from aifsim.filtering.forward import Actions, with_actions
from aifsim.filtering.prediction import next_axis
from aifsim.model.readings import Reading, SoftReading, centred, is_read
from aifsim.model.table import Table

TICK: Dim = ("tick",)  # the axis of tables that hold several ticks at once
_CASE, _VALUE = ("case",), ("value",)


def counted_reading(table: Table, reading: Reading, numbers: Rows) -> Rows:
    """(…, case of the parents or 1, value): what `reading` counts, in a case that is certain.

    That is the probability of each label. For a number it is (reading − mean)ᵏ, with k = 0, 1, 2.
    A missing reading counts nothing. `numbers` is the circuit's input.
    """
    if isinstance(reading, Rows) and not table.variable.is_number:
        return reading[..., None, None].equals(np.arange(table.variable.size, dtype=float))
    rows = table.leaves.read(numbers)[table.tree.dense(table.parents).leaves.ravel()]
    if isinstance(reading, SoftReading):
        return reading.posterior(rows)
    gaps = centred(reading[..., None], rows[:, 0])
    powers = is_read(table.variable, reading)[..., None].broadcast(gaps.shape), gaps, gaps * gaps
    return Rows(numbers.circuit, np.stack([power.ids for power in powers], axis=-1))


def expected_counts(
    table: Table,
    posterior: Sequence[Tensor],
    actions: Actions,
    ring: Ring,
    seen: Rows | None = None,
    *,
    normalise: bool = False,
) -> Rows:
    """(case of the parents, value): the posterior probability that a tick used each cell.

    The product of the tables in `posterior` is the belief about the states that matter:

        likelihood   e(parents, o) = seen(parents, o) · Σ q(s)
        transition   e(parents, s'ₙ) ∝ Σ q(s) · Π B(s' | s, u) · β(s')
        prior        e(s'ₙ) = Σ q(s')

    Each sum is over the other axes, of which one may be `TICK`. β is the backward message, and
    `seen` is a modality's `counted_reading`. A factor's own value has the axis `next_axis(name)`.
    `actions` led to the tick. Without `normalise` the counts have the scale of `posterior`.
    """
    ticks: list[Dim] = [TICK] * (seen is not None and len(seen.shape) > 2)
    axes = ticks + [parent.name for parent in table.parents]
    axes += [next_axis(table.name)] * (seen is None)
    tensors = [attrs.evolve(each, shrinkage=0.0) for each in with_actions(posterior, actions, axes)]
    cells = Elimination(tensors, axes, ring).result
    shares = ring.probabilities(
        (cells.normalised(ring, axes)[0] if normalise else cells).rows(axes)
    )
    if seen is None:
        return shares.reshape(-1, table.variable.size)
    by_case = Tensor.of(seen.circuit, shares.reshape(*seen.shape[:-2], -1), [*ticks, _CASE])
    alike = seen.shape[-2] == 1
    dims = [*ticks, *[_CASE] * (not alike), _VALUE]
    counted = Tensor.of(seen.circuit, seen[..., 0, :] if alike else seen, dims)
    return contract(by_case, counted, [_CASE, _VALUE]).rows([_CASE, _VALUE], copy=False)


def counted_shape(table: Table) -> tuple[int, ...]:
    """Of its expected counts, with an axis for each parent."""
    return *(parent.size for parent in table.parents), table.variable.size or 3
