"""Large tables that are mostly zeros, which are kept as their other cells alone.

SciPy is imported only once there is such a table.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from aifsim import limits
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.errors import LimitError
from aifsim.wording import amount

if TYPE_CHECKING:
    import scipy.sparse

Sparse: TypeAlias = "scipy.sparse.csr_array[Any, Any]"
LEAST_CELLS = 2**16  # a smaller table is quicker written out
SHARE = 8  # at most one in so many cells is other than 0


def suits(stored: float, cells: float) -> bool:
    """Whether a table of so many `cells`, of which `stored` are not 0, is better kept sparse."""
    return bool(cells > LEAST_CELLS and SHARE * stored <= cells)


def is_sparse(cells: Any) -> TypeGuard[Sparse]:
    return hasattr(cells, "indptr")


def sparse(*arguments: Any, **options: Any) -> Sparse:
    import scipy.sparse

    return scipy.sparse.csr_array(*arguments, **options)


def owners(cells: Sparse) -> Array:
    """The row of each stored cell."""
    return np.arange(cells.shape[0]).repeat(np.diff(cells.indptr))


def written_out(cells: Array | Sparse) -> Array:
    if not is_sparse(cells):
        return np.asarray(cells)
    if (size := cells.shape[0] * cells.shape[1]) > limits.TABLE_CELLS:
        raise LimitError(
            f"this needs a sparse table written out, as {amount(size)} numbers, which is past the "
            f"limit of {limits.TABLE_CELLS:,}"
        )
    return np.asarray(cells.toarray())


def times(cells: Sparse, vector: Rows) -> Rows:
    """In a circuit, the product of a matrix and a `vector`."""
    terms = vector[cells.indices], cells.data
    return vector.circuit.sums(cells.shape[0], owners(cells), *terms)


def outer(a: Sparse, b: Sparse) -> Sparse:
    """Row by row, the product of each cell of `a` with each of `b`, which changes fastest."""
    counts = np.diff(b.indptr)[rows := owners(a)]
    left = np.arange(a.nnz).repeat(counts)
    right = np.arange(len(left)) + (b.indptr[rows] - counts.cumsum() + counts)[left]
    places = rows[left], a.indices[left].astype(np.int64) * b.shape[1] + b.indices[right]
    shape = a.shape[0], a.shape[1] * b.shape[1]
    return sparse((a.data[left] * b.data[right], places), shape=shape)


class SparseRow(NamedTuple):
    """A row of `size` numbers as it is read: 0 but at the ascending `places`."""

    size: int
    places: tuple[int, ...]
    numbers: tuple[float, ...]

    @staticmethod
    def suits(stored: int, size: int) -> bool:
        """Whether a row of this `size` is long, and mostly 0."""
        return size >= SHARE * max(stored, 4)

    @classmethod
    def of(cls, row: Any) -> Any:
        """A (value, 1) `row` in this form if it is plain and that suits it; or else as it is."""
        if not (isinstance(row, np.ndarray) and cls.suits(0, len(row))):
            return row
        if not cls.suits(len(places := np.flatnonzero(row)), len(row)):
            return row
        return cls(len(row), tuple(places.tolist()), tuple(row[places, 0].tolist()))

    def written_out(self) -> Array:
        row = np.zeros((self.size, 1))
        row[list(self.places), 0] = self.numbers
        return row


class SparseRows:
    """A table's rows as they are read, each a `SparseRow` or a (value, 1) array."""

    def __init__(self, rows: Sequence[Any], size: int) -> None:
        self._rows, self._size = rows, size

    @classmethod
    def identity(cls, size: int) -> Any:
        """The (leaf, value, 1) rows of a factor that keeps its value, sparse if that suits them."""
        if not suits(size, size**2):
            return np.eye(size)[..., None]
        return cls([SparseRow(size, (k,), (1.0,)) for k in range(size)], size)

    def __getitem__(self, leaves: int | Array) -> Any:
        """One row; or several, as a (leaf, value, 1) array."""
        if isinstance(leaves, int):
            return self._rows[leaves]
        return written_out(self.matrix()[leaves])[..., None]

    def matrix(self) -> Sparse:
        places, numbers = [], []
        for row in self._rows:
            listed = isinstance(row, SparseRow)
            places.append(row.places if listed else np.flatnonzero(row))
            numbers.append(row.numbers if listed else row[places[-1], 0])
        ends = np.cumsum([0, *map(len, places)])
        parts = np.concatenate(numbers), np.concatenate(places).astype(np.int64), ends
        return sparse(parts, shape=(len(self._rows), self._size))
