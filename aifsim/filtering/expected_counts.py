"""Expected counts: what ticks add to a table, in Baum-Welch and in an agent's learning."""

from collections.abc import Sequence

import attrs
import numpy as np

from aifsim.circuits.elimination import Elimination
from aifsim.circuits.rows import Rows
from aifsim.circuits.tensors import Dim, Ring, Tensor, contract
from aifsim.filtering.forward import Actions, with_actions
from aifsim.filtering.prediction import next_axis
from aifsim.model.readings import Reading, is_read
from aifsim.model.table import Table

TICK: Dim = ("tick",)  # the axis of tables that hold several ticks at once
_CASE, _VALUE = ("case",), ("value",)


def counted_reading(table: Table, reading: Reading, numbers: Rows) -> Rows:
    """(…, case of the parents or 1, value): what `reading` counts, in a case that is certain.

    That is the probability of each label, or 0 for a missing reading. `numbers` is the circuit's
    input.
    """
    if isinstance(reading, Rows):
        return reading[..., None, None].equals(np.arange(table.variable.size, dtype=float))
    return reading.posterior(
        table.leaves.read(numbers)[table.tree.dense(table.parents).leaves.ravel()]
    )


def expected_moments(table: Table, posterior: Tensor, actions: Actions, readings: Rows) -> Rows:
    """(case of the parents, k): Σ q(case) · (reading − mean)ᵏ over the ticks, for k = 0, 1, 2.

    `table` is that of a number, and its `readings`, `posterior` and `actions` have the axis `TICK`.
    """
    circuit, parents = readings.circuit, [parent.name for parent in table.parents]
    axes, present = [TICK, *parents], is_read(table.variable, readings)
    shares = Elimination(with_actions([posterior], actions, axes), axes).result
    means = table.array()[..., 0]
    gaps = contract(
        Tensor.of(circuit, circuit.stack([present.choose(readings, 0.0), present]), [_VALUE, TICK]),
        Tensor.of(circuit, np.stack([np.ones(means.shape), -means]), [_VALUE, *parents]),
        axes,
    )
    pairs = (
        (shares, Tensor.of(circuit, present, [TICK])),
        (shares, gaps),
        (contract(shares, gaps, axes), gaps),
    )
    return circuit.stack(
        [contract(*pair, parents).rows(parents).reshape(-1) for pair in pairs]
    ).transpose()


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
