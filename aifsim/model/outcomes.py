"""Numbers at a table's leaves, and their expectation in a circuit."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from aifsim.circuits.circuit import ZERO, Circuit
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.circuits.tensors import Ring, Tensor, contract, outer
from aifsim.model.sparse import Sparse, is_sparse
from aifsim.model.table import Table

_DENSE_CELLS = 600  # from here a table with no structure is quicker as a contraction


class Outcomes:
    """Numbers at each leaf of `table`, such as a distribution, an entropy or a reward.

    `values` is (leaf, column), and may be sparse. The methods take their expectation in a circuit.
    """

    def __init__(self, table: Table, values: "Rows | Array | Sparse") -> None:
        self.table = table
        self.values: Any = values

    @functools.cached_property
    def _excess(self) -> tuple[Array, Array]:
        """Each leaf's least entry if most have it, and the (leaf, column) values above that."""
        values = np.asarray(self.values)
        base = values.min(axis=1) if values.shape[1] > 1 else np.full(len(values), values.min())
        above = np.count_nonzero(values != base[:, None])
        if 2 * above >= values.size or (above and (base < 0).any()):
            return np.zeros_like(base), values
        return base, values - base[:, None]

    def _sparse(self) -> tuple[Array, Array, Array, Array]:
        """The least entries of `_excess`, then the (column, leaf, excess) of what is not 0."""
        if is_sparse(self.values):
            cells = self.values.tocsc().tocoo()
            return np.zeros(cells.shape[0]), cells.col, cells.row, cells.data
        base, excess = self._excess
        columns, leaves = np.nonzero(excess.T)
        return base, columns, leaves, excess[leaves, columns]

    @functools.cached_property
    def _terms(self) -> tuple[Array | None, Array, Array, Array]:
        """`_sparse` as sums by column, in which the leaf -1 stands for the least entries' mean.

        Those are None if they are all equal, since the weights sum to 1.
        """
        (base, columns, leaves, excess), size = self._sparse(), self.values.shape[1]
        equal = (base == base[0]).all()
        owners = np.concatenate([columns, np.arange(size)])
        order = owners.argsort(kind="stable")
        leaves = np.concatenate([leaves, [-1] * size])
        factors = np.concatenate([excess, [base[0] if equal else 1.0] * size])
        return None if equal else base, owners[order], leaves[order], factors[order]

    @functools.cached_property
    def _is_dense(self) -> bool:
        if is_sparse(self.values):
            return False
        terms = math.prod(self.values.shape)
        if terms >= _DENSE_CELLS and not isinstance(self.values, Rows):
            terms = np.count_nonzero(self._excess[1] != 0)
        cells = self.values.shape[1] * math.prod(parent.size for parent in self.table.tree.reads)
        return terms >= _DENSE_CELLS and 2 * terms > cells

    def weighted(self, weights: Rows, ring: Ring = Ring.PLAIN) -> Rows:
        """Σ over leaves of `weights` · values, for each column, in the arithmetic of `ring`.

        `weights` is the probability of each leaf.
        """
        circuit, size = weights.circuit, self.values.shape[1]
        if self._is_dense and (possible := weights.ids != ZERO).any():
            pair = (
                Tensor.of(circuit, weights[possible], "l"),
                Tensor.of(circuit, self.values[possible], "lv"),
            )
            return contract(*pair, "v", ring).rows()
        if isinstance(self.values, Rows):
            return circuit.dot(self.values.transpose(), weights, ring)
        base, owners, leaves, factors = self._terms
        shared = 1.0 if base is None else circuit.dot(weights, base, ring)
        return circuit.sums(size, owners, circuit.join([weights, shared])[leaves], factors, ring)

    def expected(self, circuit: Circuit, beliefs: Mapping[str, Rows], ring: Ring) -> Rows:
        """Each column's expectation in `ring`, under any independent `beliefs` of the parents.

        They are vectors of `circuit` by name. A dense table keeps the rows of one action together,
        since a run reads those alone.
        """
        reads = self.table.tree.reads
        if not (self._is_dense and reads):
            return self.weighted(self.table.expectation.weights(circuit, beliefs, ring), ring)
        parents = sorted(reads, key=lambda parent: parent.role != "control")
        weights = outer([Tensor.of(circuit, beliefs[p.name], [p.name]) for p in parents], ring)
        cells = Tensor.of(circuit, self.values[self._cases], [*(p.name for p in reads), ()])
        return contract(weights, cells, [()], ring).rows()

    def under(
        self, beliefs: Mapping[str, Rows], weights: Callable[[], Rows], late: Collection[str]
    ) -> Rows:
        """Each column's expectation under independent parents, whose vectors are `beliefs` by name.

        A control's vector is one-hot and known. A dense table has one factor summed out at a time,
        those in `late` last, so that callers who differ only in those share the rest. Any other
        table calls `weights` for the probability of each leaf.
        """
        reads = self.table.tree.reads
        factors = [parent.name for parent in reads if parent.role == "factor"]
        if not self._is_dense or len(factors) < 2:
            return self.weighted(weights())
        action = tuple(
            slice(None) if p.role == "factor" else int(beliefs[p.name].ids.argmax()) for p in reads
        )
        circuit = beliefs[factors[0]].circuit
        tensor = Tensor.of(circuit, self.values[self._cases[action]], [*factors, ()])
        for name in sorted(factors, key=late.__contains__):
            tensor = contract(
                tensor, Tensor.of(circuit, beliefs[name], [name]), set(tensor.dims) - {name}
            )
        return tensor.rows()

    def through(self, moves: Mapping[str, "Outcomes"]) -> "Outcomes | None":
        """The same expectation as one over the tick before, or None if that would save no work.

        `moves` has each factor's transition. The result is the product of the two tables.
        """
        reads = self.table.tree.reads
        move = moves.get(reads[0].name) if len(reads) == 1 else None
        if (
            not (move and move._is_dense)
            or isinstance(self.values, Rows)
            or isinstance(move.values, Rows)
        ):
            return None
        if self.values.shape[1] > move.values.shape[1] or not (
            self._is_dense or self.values.shape[1] == 1
        ):
            return None
        return Outcomes(move.table, move.values @ self.values[self._cases])

    @functools.cached_property
    def _cases(self) -> Array:
        return self.table.tree.dense(self.table.tree.reads).leaves
